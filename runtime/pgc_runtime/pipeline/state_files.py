"""The state files that a site has open: one for each calibrator, and those of shared examples."""

import logging
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pgc_core import Calibrator, InputError, PgcError
from pgc_runtime.config.schema import CameraConfig, SiteConfig, ZoneConfig
from pgc_runtime.config.storage import Storage
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.model import Model
from pgc_runtime.inference.state import StateFile
from pgc_runtime.pipeline.camera import open_classifier
from pgc_runtime.pipeline.observation import Origin
from pgc_runtime.pipeline.renewal import renew
from pgc_runtime.pipeline.saver import Saver

log = logging.getLogger(__name__)


class StateFiles:
    """One thread at a time opens or closes them. Any may read `savers` and `shared`."""

    def __init__(self, site: SiteConfig, storage: Storage) -> None:
        self._storage, self._schedule = storage, (site.save_every, 0)
        self.paths: set[Path] = set()  # of the open files
        self.savers: dict[Calibration, Saver] = {}
        self.shared: dict[Path, Calibration] = {}  # never stepped, and changed only by replacing
        self.follow(site)

    def follow(self, site: SiteConfig) -> None:
        self._site, self._names = site, {x.key: x.name for x in site.cameras}
        schedule = site.save_every, sum(len(x.all_zones()) for x in site.cameras)
        for saver in self.savers.values() if schedule != self._schedule else ():
            saver.schedule(schedule[0], max(schedule[1], len(self.savers)))
        self._schedule = schedule

    def open_classifier(self, model: Model, camera: CameraConfig, zone: ZoneConfig) -> Classifier:
        file = self._file(zone.state) if zone.state else None
        classifier = open_classifier(model, camera, zone, file)
        if file:
            self._add(classifier.calibration, file, partial(self._about, camera.key, zone.name))
            views = list(classifier.encoder.sources)
            renew(classifier.calibration, file, model, views, self._storage.folder)
        return classifier

    def shared_with(self, zone: ZoneConfig) -> Calibration | None:
        path = self._site.shared_state(zone)
        return self.shared.get(path) if path else None

    def open_shared(
        self, model: Model, camera: CameraConfig, zone: ZoneConfig
    ) -> Calibrator[Any] | None:
        """Return what holds the examples that a camera or zone shares with others."""
        path = self._site.shared_state(zone)
        if path and path not in self.shared and (zone.group or path.exists()):
            file = self._file(path)
            calibration = Calibration(model.bundle, camera.method, "numpy", file, {})
            self._add(calibration, file, Origin(zone.group, "").about)
            renew(calibration, file, model, None, self._storage.folder)
            if file.renewed:  # as nothing saves it at intervals
                with suppress(OSError):
                    file.save(calibration.calibrator)
            self.shared = self.shared | {path: calibration}
        shared = self.shared_with(zone)
        return shared.calibrator if shared else None

    def keep_only(
        self, in_use: Collection[Calibration | None], worthy: Collection[Calibration] = ()
    ) -> None:
        """Close the others, and save the `worthy`. All examples are on the disk already."""
        for calibration in [x for x in self.savers if x not in in_use]:
            try:
                self._close(calibration, save=calibration in worthy)
            except (OSError, PgcError) as error:
                log.warning(f"A state was not saved ({error}); running on")

    def close(self, worthy: Collection[Calibration]) -> None:
        """Save some, and close all even if a save fails."""
        with ExitStack() as closing:
            for calibration in self.savers:
                closing.callback(self._close, calibration, calibration in worthy)

    def _close(self, calibration: Calibration, save: bool) -> None:
        saver = self.savers[calibration]
        self.savers = {x: y for x, y in self.savers.items() if x is not calibration}
        self.shared = {x: y for x, y in self.shared.items() if y is not calibration}
        self.paths.discard(saver.file.path)
        with saver.writing:
            calibration.close() if save else calibration.abandon()

    def _file(self, path: Path) -> StateFile:
        if path.resolve() in self.paths:
            raise InputError(f"{path} is another camera's or zone's too; give each its own file")
        return StateFile(path, self_healing=True, storage=self._storage)

    def _add(self, calibration: Calibration, file: StateFile, about: Callable[[str], str]) -> None:
        interval, peers = self._schedule
        saver = Saver(calibration, file, about, interval, max(len(self.savers) + 1, peers))
        self.savers = self.savers | {calibration: saver}
        self.paths.add(file.path)

    def _about(self, camera_key: str, zone: str, text: str) -> str:
        return Origin(self._names.get(camera_key, ""), "").about(text, zone)
