"""What a site is to run. Making a plan refuses its mistakes, and changes nothing that runs."""

import copy
from collections.abc import Collection
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.capture.moments import Capture
from pgc_runtime.capture.sensors import is_local, open_sources
from pgc_runtime.config.addresses import tidy
from pgc_runtime.config.choices import Choices
from pgc_runtime.config.keys import blamed_on
from pgc_runtime.config.recognition import recognised
from pgc_runtime.config.schema import WHOLE, CameraConfig, SiteConfig, ZoneConfig
from pgc_runtime.config.storage import Storage
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.state import StateFile
from pgc_runtime.pipeline.camera import open_classifier
from pgc_runtime.pipeline.labels import unknown_labels
from pgc_runtime.pipeline.models import Models
from pgc_runtime.pipeline.unused import Unused, find_unused, stored_examples


class Plan:
    """`config` is what the user wrote, with each feed's key, and `choices` are from the page."""

    def __init__(self, written: SiteConfig, choices: Choices, models: Models) -> None:
        self.choices, self.models = copy.deepcopy(choices), models
        self.config = recognised(written, self.choices)
        self.cameras = {x.key: x for x in self.config.cameras}

    def chosen(self, key: str) -> CameraConfig:
        """Return all of a camera's settings."""
        written = self.cameras[key]
        if not (storage := self.config.storage):
            return written
        has_picture = bool(written.source) and self.models.bundle(written).manifest.network.sees
        return self.choices.laid_over(written, storage, has_picture)

    def unused(self) -> list[Unused]:
        return find_unused(self.config, list(map(self.chosen, self.cameras)), self.choices)

    def capture_settings(self, key: str) -> tuple[object, ...]:
        """Return all that a camera's sources cannot change while they are open."""
        x = self.cameras[key]
        network = self.models.bundle(x).manifest.network
        inputs = network.sees, network.window_samples, network.sample_rate
        own = x.resolution if is_local(tidy(x.source or "")) else self._has_clips(x)
        return *inputs, x.source, x.microphone, x.certificate, x.decoder, own

    def capture(self, key: str) -> Capture:
        """Return a camera's sources, which have yet to be started."""
        x = self.cameras[key]
        network = self.models.bundle(x).manifest.network
        with blamed_on(x.place):
            sources = open_sources(
                network,
                x.source,
                x.microphone,
                x.resolution,
                x.rotate,
                x.certificate,
                clip_seconds=x.clip_seconds * self._has_clips(x),
                decoder=x.decoder,
            )
        for source in sources:
            source.peers = len(self.cameras)
        return Capture(sources, network, x.audio_hop)

    def check_labels(self) -> None:
        """Refuse a label that no bundle or state has. That takes no model, and so no server."""
        unused = [path for x in self.unused() for path in x.states]

        def labels_of(camera: CameraConfig, zone: ZoneConfig) -> list[str]:
            labels = [*self.models.bundle(camera).manifest.labels, *self.choices.retired]
            if set(named := [*zone.only, *zone.among]) <= set(labels):
                return labels
            for path in (zone.state, camera.state, self.config.shared_state(zone), *unused):
                examples = stored_examples(path)  # of which a damaged state may have had any
                labels += named if examples is None else [x.label for x in examples]
            return [*labels, *zone.among] if self.config.preview and self.config.storage else labels

        zones = [(x, y) for x in map(self.chosen, self.cameras) for y in x.all_zones()]
        known = [(y, labels_of(x, y)) for x, y in zones if y.only or y.among]
        written = [(zone, labels) for zone, labels in known if zone.among_from]
        for mistake in (*unknown_labels(known, "only"), *unknown_labels(written, "among")):
            raise InputError(mistake)

    def rehearse(self, storage: Storage, in_use: Collection[Path]) -> None:
        """Raise what opening the cameras would, before a running one is closed to make way."""
        tried = dict[object, Classifier]()
        for config in map(self.chosen, self.cameras):
            with blamed_on(config.place):
                for path in (x.state.resolve() for x in config.all_zones() if x.state):
                    if path not in in_use and not storage.guards(path):
                        StateFile(path, self_healing=True, storage=storage).close()
                if not (model := self.models.loaded(config)):
                    continue
                if (kind := (model, config.method, config.arrays, str(config.views))) not in tried:
                    tried[kind] = open_classifier(model, config, config.zone(WHOLE), None)
                zones = (x for x in config.all_zones() if not (x.ignore or x.group))
                if any(x.watch == "subjects" for x in zones):
                    tried[kind].check_subjects()

    def _has_clips(self, camera: CameraConfig) -> bool:
        return bool(camera.clip_seconds and self.config.preview and self.config.history_mb)
