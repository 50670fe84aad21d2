"""One copy of each network on each device, however many cameras and lists of labels use it."""

import copy
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from pgc_runtime.bundle.files import Bundle
from pgc_runtime.config.file import blamed_on
from pgc_runtime.config.plan import CameraPlan
from pgc_runtime.inference.model import Model

LARGEST_BATCH = 8


class Models:
    def __init__(self, cameras: Sequence[CameraPlan], threads: int | None) -> None:
        self.news = defaultdict[str, threading.Event](threading.Event)  # by device
        self._bundles: dict[Path, Bundle] = {}
        self._threads, self._feeds = threads, Counter[tuple[Path, str]]()
        self._models: dict[tuple[Path, str], Model] = {}
        for camera in cameras:
            if (folder := camera.bundle.resolve()) not in self._bundles:
                with blamed_on(camera.place and f"{camera.place}.bundle"):
                    self._bundles[folder] = Bundle(camera.bundle)
            self._feeds[self._key(camera)] += len(camera.zones)

    def of(self, camera: CameraPlan) -> Model:
        if (key := self._key(camera)) not in self._models:
            self._models[key] = self._open(self._bundles[key[0]], key[1], self._feeds[key])
        return self._models[key]

    def _key(self, camera: CameraPlan) -> tuple[Path, str]:
        folder = camera.bundle.resolve()
        return folder, camera.device or self._bundles[folder].manifest.target

    def _open(self, bundle: Bundle, device: str, feeds: int) -> Model:
        for model in self._models.values():
            if model.device == device and _graphs(model.bundle) == _graphs(bundle):
                twin = copy.copy(model)  # the head is no part of the engine
                twin.bundle = bundle
                return twin
        batch = min(feeds, LARGEST_BATCH)
        return Model(bundle, device=device, threads=self._threads, batch=batch, patience=0)


def _graphs(bundle: Bundle) -> object:
    manifest = bundle.manifest
    checksums = [manifest.files[graph.name].sha256 for graph in manifest.network.graphs]
    return manifest.network, manifest.target, manifest.precisions, checksums
