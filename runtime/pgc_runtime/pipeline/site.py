"""Open a site's cameras, change them while they run, and close them with their states saved."""

import copy
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from pgc_core import Calibrator, InputError, PgcError
from pgc_runtime.capture.health import SensorStatus
from pgc_runtime.capture.moments import Capture
from pgc_runtime.capture.sensors import open_sources
from pgc_runtime.capture.source import cause_of
from pgc_runtime.config.choices import Choices, read_choices, write_choices
from pgc_runtime.config.keys import blamed_on
from pgc_runtime.config.recognition import recognised
from pgc_runtime.config.schema import CameraConfig, SiteConfig, ZoneConfig
from pgc_runtime.config.storage import Storage
from pgc_runtime.extras import ServerLostError
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.inference.model import Model
from pgc_runtime.pipeline.camera import Pipeline
from pgc_runtime.pipeline.labels import unknown_labels
from pgc_runtime.pipeline.live_camera import LiveCamera
from pgc_runtime.pipeline.models import Models
from pgc_runtime.pipeline.moves import settle
from pgc_runtime.pipeline.observation import Observation, Origin
from pgc_runtime.pipeline.saver import frozen
from pgc_runtime.pipeline.scheduler import Outcome, Scheduler
from pgc_runtime.pipeline.state_files import StateFiles
from pgc_runtime.pipeline.unused import Unused, find_unused, stored_examples

log = logging.getLogger(__name__)

RETRY = 2.0  # seconds between tries of a server that was away at the start
PATIENCE = 30.0  # seconds for the loop to reach a change


class Site:
    """A mistake in any camera is refused on entering. A server that is away is waited for.

    Any thread but a camera's own may change it, and one does at a time.
    """

    def __init__(self, config: SiteConfig, scheduler: Scheduler) -> None:
        self.config, self.scheduler = config, scheduler
        self.cameras: dict[str, LiveCamera] = {}  # by key
        self.waiting: dict[str, str] = {}  # why each camera has not opened, by its name
        self._changing, self._is_closed = threading.RLock(), threading.Event()
        self._missing_labels: Sequence[str] = ()

    def __enter__(self) -> "Site":
        self._models = Models(self.config.cameras, self.config.threads)
        self.storage = Storage(self.config.storage, self.config.identity)
        self.files = StateFiles(self.config, self.storage)
        try:
            self._stored = read_choices(self.config.storage)
            self.choices = copy.deepcopy(self._stored)
            self.config = recognised(self.config, self.choices)
            self._check_labels()
            late = [camera for camera in self.config.cameras if not self._try(camera)]
            self._settle(*self.cameras.values())
            for unused in (x for x in self.unused() if not x.is_deliberate):
                log.warning(f"{unused}. The page can take it up again, or delete it")
        except BaseException as error:
            self.__exit__(type(error))
            raise
        self.scheduler.is_expecting = bool(late)
        threading.Thread(target=self._await, args=[late], daemon=True).start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """A run that fails before it is under way leaves the state as it found it."""
        self._is_closed.set()
        with self._changing, ExitStack() as closing:
            closing.callback(self.storage.close)
            worthy: set[Calibration] = set()
            for camera in self.cameras.values():
                if camera.is_under_way or (camera.has_answered and not failure):
                    worthy.update(x.classifier.calibration for x in camera.pipeline.zones.values())
                for source in camera.capture.sources:
                    source.begin_stopping()
                    closing.callback(source.stop)
            closing.callback(self.files.close, worthy)

    @property
    def notices(self) -> list[str]:
        """Say what does not work as the user meant it to."""
        of_states = (x for saver in self.files.savers.values() for x in saver.notices)
        of_zones = (x for camera in self.cameras.values() for x in camera.pipeline.notices)
        return [*of_states, *of_zones, *self._missing_labels]

    def unused(self) -> list[Unused]:
        choices = self.choices
        cameras = [self._chosen(x, choices) for x in self.config.cameras]
        return find_unused(self.config, cameras, choices)

    def change(self, camera: LiveCamera, task: Callable[[], Outcome]) -> Outcome:
        """Run a task between two of a camera's frames, and then apply what has been chosen."""
        [written] = (x for x in self.config.cameras if x.key == camera.pipeline.config.key)

        def run() -> Outcome:
            outcome = task()
            camera.apply(self._chosen(written, self.choices))
            return outcome

        with self._changing:
            future = self.scheduler.submit(camera, run)
            if not futures.wait([future], PATIENCE).done and future.cancel():
                raise PgcError("the loop does not answer; try again once it runs")
            outcome = future.result()
            self._review_labels()
            return outcome

    @contextmanager
    def choosing(self, *cameras: LiveCamera) -> Iterator[Choices]:
        """Yield a copy to change, which holds only if it is stored and applied."""
        with self._changing:
            yield (draft := copy.deepcopy(self.choices))
            self.choose(draft, *cameras)

    def choose(self, choices: Choices, *cameras: LiveCamera) -> None:
        with self._changing:
            before = self.choices
            self._store(choices)
            self.choices = choices
            try:
                for camera in cameras if choices != before else ():
                    self.change(camera, lambda: None)
            except BaseException:
                self.choices = before
                self._store(before)
                raise
            finally:
                self._close_unused_states()

    def change_examples(
        self, camera: LiveCamera, calibration: Calibration, edit: Callable[[Calibration], object]
    ) -> None:
        """The change is on the disk when this returns, or else undone."""

        def apply() -> tuple[Calibrator[Any], Calibrator[Any]]:
            before = frozen(calibration.calibrator)
            edit(calibration)
            return before, frozen(calibration.calibrator)

        with self._changing, (saver := self.files.savers[calibration]).writing:
            if calibration in self.files.shared.values():
                draft = copy.copy(calibration)
                draft.calibrator = frozen(calibration.calibrator)
                self.change(camera, partial(edit, draft))
                saver.file.save(draft.calibrator)
                calibration.calibrator = draft.calibrator
                for each in (x for x in self.cameras.values() if calibration in self._held_by(x)):
                    with suppress(PgcError):  # one that is stuck catches up at its next change
                        self.change(each, lambda: None)
                return
            before, after = self.change(camera, apply)
            try:
                saver.file.save(after)
            except (OSError, PgcError):
                self.change(camera, partial(setattr, calibration, "calibrator", before))
                raise

    def _held_by(self, camera: LiveCamera) -> list[Calibration | None]:
        shared = map(self.files.shared_with, camera.pipeline.config.all_zones())
        return [*(x.calibration for x in camera.pipeline.classifiers.values()), *shared]

    def _close_unused_states(self) -> None:
        self.files.keep_only({x for y in self.cameras.values() for x in self._held_by(y)})

    def _store(self, choices: Choices) -> None:
        if self.config.storage and choices != self._stored:
            write_choices(self.config.storage, choices)
            self._stored = choices

    def _chosen(self, written: CameraConfig, choices: Choices) -> CameraConfig:
        if not (storage := self.config.storage):
            return written
        has_picture = bool(written.source) and self._models.bundle(written).manifest.network.sees
        return choices.laid_over(written, storage, has_picture)

    def _check_labels(self) -> None:
        """Refuse a label that no bundle or state has. That takes no model, and so no server."""
        unused = [path for x in self.unused() for path in x.states]

        def labels_of(camera: CameraConfig, zone: ZoneConfig) -> list[str]:
            labels = [*self._models.bundle(camera).manifest.labels, *self.choices.retired]
            if not (named := [*zone.only, *zone.among]) or set(named) <= set(labels):
                return labels
            for path in (zone.state, camera.state, self.config.shared_state(zone), *unused):
                examples = stored_examples(path)  # of which a damaged state may have had any
                labels += named if examples is None else [x.label for x in examples]
            return [*labels, *zone.among] if self.config.preview and self.config.storage else labels

        cameras = [self._chosen(x, self.choices) for x in self.config.cameras]
        known = [(x, labels_of(y, x)) for y in cameras for x in y.all_zones()]
        written = [(zone, labels) for zone, labels in known if zone.among_from]
        for mistake in (*unknown_labels(known, "only"), *unknown_labels(written, "among")):
            raise InputError(mistake)

    def _review_labels(self) -> None:
        """Report the labels that are missing for now, as after a state was refused."""
        if len(self.cameras) < len(self.config.cameras):
            return
        zones = [x for camera in self.cameras.values() for x in camera.pipeline.zones.values()]
        subjects = [(x.config, x.classifier.subject_labels) for x in zones if x.finds_subjects]
        missing = [
            *unknown_labels(((x.config, x.answer.labels) for x in zones), "only"),
            *unknown_labels(subjects, "among"),
        ]
        for notice in (x for x in missing if x not in self._missing_labels):
            log.warning(notice)
        self._missing_labels = missing

    def _settle(self, *cameras: LiveCamera) -> None:
        try:
            if self.config.storage:
                settle(self, *cameras)
        except OSError as error:
            log.warning(f"The names and places of the cameras were not saved ({error}); running on")
        self._review_labels()

    def _try(self, config: CameraConfig) -> bool:
        try:
            with blamed_on(config.place):
                model = self._models.of(config)
                with self._changing:
                    try:
                        if not self._is_closed.is_set():
                            self._open(config, model)
                    finally:
                        self._close_unused_states()
        except ServerLostError as error:
            self._wait(config, str(error))
            return False
        self.waiting = {name: why for name, why in self.waiting.items() if name != config.name}
        return True

    def _wait(self, config: CameraConfig, reason: str) -> None:
        if config.name not in self.waiting:
            log.warning(f"{reason} (retrying)")
        self.waiting = self.waiting | {config.name: reason}

    def _open(self, config: CameraConfig, model: Model) -> None:
        sources = open_sources(
            model.network,
            config.source,
            config.microphone,
            config.resolution,
            config.rotate,
            config.certificate,
            config.clip_seconds if self.config.preview and self.config.history_mb else 0.0,
            config.decoder,
        )
        for source in sources:
            source.peers = len(self.config.cameras)
        capture = Capture(sources, model.network, config.audio_hop)
        opener = partial(self.files.open_classifier, model, config)
        lender = partial(self.files.open_shared, model, config)
        pipeline = Pipeline(self._chosen(config, self.choices), capture.name, opener, lender)
        camera = LiveCamera(pipeline, capture, self._deliver, partial(_log, pipeline.origin))
        self.cameras = self.cameras | {config.key: camera}
        self.scheduler.add(camera)

    def _deliver(self, observation: Observation) -> None:
        self.scheduler.emit(observation)
        if observation.moment and observation.is_new:
            camera = self.cameras[observation.key()]
            for zone in camera.pipeline.zones.values():
                if saver := self.files.savers.get(zone.classifier.calibration):
                    saver.save_if_due(camera.is_under_way)

    def _await(self, late: list[CameraConfig]) -> None:
        while late and not self._is_closed.wait(RETRY):
            late = [config for config in late if self._is_still_late(config)]
        self.scheduler.is_expecting = False

    def _is_still_late(self, config: CameraConfig) -> bool:
        try:
            if self._try(config) and config.key in self.cameras:
                self._settle(self.cameras[config.key])
        except (PgcError, OSError) as error:
            log.error(str(error))
            self.waiting = self.waiting | {config.name: str(error)}
            self.scheduler.failures.append(error)
            return False
        except Exception as error:  # a server that is starting up may answer anything
            self._wait(config, f"{config.place or 'The model'}: {cause_of(error)}")
        return config.key not in self.cameras


def _log(origin: Origin, status: SensorStatus) -> None:
    log.log(logging.INFO if status.up else logging.WARNING, origin.about(str(status)))
