"""Live sensors for a program's own classifier."""

import logging
from collections.abc import Callable, Iterator

from pgc_core import InputError
from pgc_runtime.capture.health import Health, SensorStatus
from pgc_runtime.capture.moments import Capture
from pgc_runtime.capture.sensors import open_sources
from pgc_runtime.config.schema import RESOLUTION, CameraConfig
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.pipeline.camera import Pipeline
from pgc_runtime.pipeline.live_camera import POLL, LiveCamera
from pgc_runtime.pipeline.observation import LiveResult
from pgc_runtime.pipeline.worker import Worker

log = logging.getLogger(__name__)


class Live:
    """An iterator of results from live sensors, until `stop` or the end of a recording.

    `camera` is a number, a device, a GStreamer pipeline, a URL or a file. `microphone` is
    "default", a device's number or name, a URL or a file. Sound is taken every `audio_hop`
    seconds, by default a tenth of the model's window, from 0.25 to 1. Pictures are at least `hop`
    seconds apart; by default a scene's are taken as fast as they can be, and those of subjects five
    times a second. `resolution` is asked of a local camera, and `rotate` turns its pictures
    clockwise, in degrees. `certificate` is the one to trust, as "sha256:FINGERPRINT" or a PEM file.
    `on_status` hears of each change of a sensor, also while there are no results, and of a model
    that is lost, which is retried.
    """

    def __init__(
        self,
        classifier: Classifier,
        camera: int | str | None = None,
        microphone: int | str | None = None,
        *,
        audio_hop: float | None = None,
        hop: float = 0.0,
        resolution: tuple[int, int] = RESOLUTION,
        rotate: int = 0,
        certificate: str | None = None,
        on_status: Callable[[SensorStatus], object] = log.warning,
    ) -> None:
        if not ((audio_hop is None or audio_hop > 0) and hop >= 0):
            raise InputError(f"audio_hop is {audio_hop} and hop is {hop}; give positive seconds")
        camera, microphone = (None if x is None else str(x) for x in (camera, microphone))
        sources = open_sources(
            classifier.network, camera, microphone, resolution, rotate, certificate
        )
        self.classifier, self.capture = classifier, Capture(sources, classifier.network, audio_hop)
        config = CameraConfig(watch=classifier.watch, hop=hop)
        pipeline = Pipeline(config, self.capture.name, lambda _: classifier)
        self._camera = LiveCamera(pipeline, self.capture, lambda _: None, on_status)
        self._worker = Worker(self._camera)
        self.capture.start(self._worker.news.set)

    def __iter__(self) -> Iterator[LiveResult]:
        try:
            while self._camera.running:
                if result := self._turn(POLL):
                    yield result
        finally:
            self.close()

    def poll(self) -> LiveResult | None:
        """Classify what is new, if anything is, without waiting."""
        return self._turn(0)

    def health(self) -> Health:
        """Say how things stand at this moment. Safe in another thread."""
        return self._camera.report().health

    def stop(self) -> None:
        """End the iteration after the frame in hand. Safe in a signal handler or another thread."""
        self._camera.running = False

    def close(self) -> None:
        self.stop()
        for source in self.capture.sources:
            source.stop()

    def __enter__(self) -> "Live":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _turn(self, patience: float) -> LiveResult | None:
        camera, before = self._camera, self._camera.pipeline.latest
        self._worker.turn(patience)
        if camera.fault and camera.has_failed:
            raise camera.fault
        latest = camera.pipeline.latest
        return None if latest is before else latest.live_result(latest.answers[0])
