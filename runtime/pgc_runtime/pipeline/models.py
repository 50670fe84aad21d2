"""One copy of each network on each device, however many cameras and lists of labels use it."""

import copy
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pgc_runtime.bundle.files import Bundle
from pgc_runtime.config.keys import blamed_on
from pgc_runtime.config.schema import CameraConfig
from pgc_runtime.inference.calibration import usual_watch
from pgc_runtime.inference.model import Model

LARGEST_BATCH = 8
CROPS = 4  # of one picture, as a rule: two subjects and their backgrounds


class Models:
    def __init__(
        self, cameras: Sequence[CameraConfig], threads: int | None, patience: float | None = 0
    ) -> None:
        self._bundles: dict[Path, Bundle] = {}
        self._threads, self._patience = threads, patience
        self._frames = Counter[tuple[Path, str]]()  # that may be due at once
        self._models: dict[tuple[Path, str], Model] = {}
        for camera in cameras:
            if (folder := camera.bundle.resolve()) not in self._bundles:
                with blamed_on(camera.place and f"{camera.place}.bundle"):
                    self._bundles[folder] = Bundle(camera.bundle)
            usual = usual_watch(self._bundles[folder].manifest)
            has_subjects = any((x.watch or usual) == "subjects" for x in camera.all_zones())
            self._frames[self._key(camera)] += CROPS if has_subjects else len(camera.all_zones())

    def bundle(self, camera: CameraConfig) -> Bundle:
        return self._bundles[camera.bundle.resolve()]

    def of(self, camera: CameraConfig) -> Model:
        if (key := self._key(camera)) not in self._models:
            self._models[key] = self._open(self._bundles[key[0]], key[1], self._frames[key])
        return self._models[key]

    def _key(self, camera: CameraConfig) -> tuple[Path, str]:
        folder = camera.bundle.resolve()
        return folder, camera.device or self._bundles[folder].manifest.target

    def _open(self, bundle: Bundle, device: str, frames: int) -> Model:
        for model in self._models.values():
            if model.device == device and _graphs(model.bundle) == _graphs(bundle):
                twin = copy.copy(model)  # the head is no part of the engine
                twin.bundle = bundle
                return twin
        batch = min(frames, LARGEST_BATCH)
        return Model(
            bundle, device=device, threads=self._threads, batch=batch, patience=self._patience
        )


def _graphs(bundle: Bundle) -> object:
    manifest = bundle.manifest
    checksums = [manifest.files[graph.name].sha256 for graph in manifest.network.graphs]
    return manifest.network, manifest.target, manifest.precisions, checksums
