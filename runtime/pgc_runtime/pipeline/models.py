"""One copy of each network on each device, however many cameras and lists of labels use it."""

import copy
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pgc_runtime.bundle.files import Bundle
from pgc_runtime.config.keys import blamed_on
from pgc_runtime.config.schema import CameraConfig
from pgc_runtime.inference.calibration import usual_watch
from pgc_runtime.inference.model import Model

LARGEST_BATCH = 8
CROPS = 4  # of one picture, as a rule: two subjects and their backgrounds


class _LoadedBundle(Bundle):
    """Keeps what a new calibrator reads, as the folder may be replaced while it is in use."""

    def __init__(self, folder: Path) -> None:
        self.stamp = _stamp(folder)
        super().__init__(folder)
        self._probes = super().arrays("probes")

    def arrays(self, role: str) -> dict[str, NDArray[Any]]:
        return dict(self._probes) if role == "probes" else super().arrays(role)


class Models:
    """Reads the bundles at once, and loads each model when it is first asked for.

    It takes over from `earlier` whatever has not changed on the disk.
    """

    def __init__(
        self,
        cameras: Sequence[CameraConfig],
        threads: int | None,
        patience: float | None = 0,
        earlier: "Models | None" = None,
    ) -> None:
        self._threads, self._patience = threads, patience
        self._folders = {path: path.resolve() for path in {x.bundle for x in cameras}}
        self._bundles: dict[Path, _LoadedBundle] = {}
        self._frames = Counter[tuple[Path, str]]()  # that may be due at once
        for camera in cameras:
            if (folder := self._folders[camera.bundle]) not in self._bundles:
                with blamed_on(camera.place and f"{camera.place}.bundle"):
                    known = earlier._bundles.get(folder) if earlier else None
                    self._bundles[folder] = _current(camera.bundle, known)
            usual = usual_watch(self._bundles[folder].manifest)
            has_subjects = any((x.watch or usual) == "subjects" for x in camera.all_zones())
            self._frames[self._key(camera)] += CROPS if has_subjects else len(camera.all_zones())
        self._models: dict[tuple[Path, str], Model] = {}
        if earlier and earlier._threads == threads:
            for key in self._frames:
                if model := _alike(list(earlier._models.values()), self._bundles[key[0]], key[1]):
                    self._models[key] = model

    def bundle(self, camera: CameraConfig) -> Bundle:
        return self._bundles[self._folders[camera.bundle]]

    def loaded(self, camera: CameraConfig) -> Model | None:
        return self._models.get(self._key(camera))

    def of(self, camera: CameraConfig) -> Model:
        if (key := self._key(camera)) not in self._models:
            bundle, device = self._bundles[key[0]], key[1]
            self._models[key] = _alike(list(self._models.values()), bundle, device) or Model(
                bundle,
                device=device,
                threads=self._threads,
                batch=min(self._frames[key], LARGEST_BATCH),
                patience=self._patience,
            )
        return self._models[key]

    def _key(self, camera: CameraConfig) -> tuple[Path, str]:
        return self._folders[camera.bundle], camera.device or self.bundle(camera).manifest.target


def _current(folder: Path, known: _LoadedBundle | None) -> _LoadedBundle:
    if known and known.stamp == _stamp(folder):
        return known
    bundle = _LoadedBundle(folder)
    if known and known.manifest == bundle.manifest:  # it was only copied there again
        known.stamp = bundle.stamp
        return known
    return bundle


def _stamp(folder: Path) -> object:
    """Return what changes with any of its files, without reading them."""
    with suppress(OSError):
        files = {path.name: path.stat() for path in folder.iterdir()}
        return {name: (x.st_ino, x.st_size, x.st_ctime_ns) for name, x in files.items()}
    return object()


def _alike(models: Sequence[Model], bundle: Bundle, device: str) -> Model | None:
    """Return the bundle's own model, or else one with the engine of a bundle of the same graphs."""
    models = [x for x in models if x.device == device and _graphs(x.bundle) == _graphs(bundle)]
    for model in (x for x in models if x.bundle is bundle):
        return model
    if not models:
        return None
    twin = copy.copy(models[0])  # the head is no part of the engine
    twin.bundle = bundle
    return twin


def _graphs(bundle: Bundle) -> object:
    manifest = bundle.manifest
    checksums = [manifest.files[graph.name].sha256 for graph in manifest.network.graphs]
    return manifest.network, manifest.target, manifest.precisions, checksums
