"""Open a site's cameras, change them while they run, and close them with their states saved."""

import copy
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager
from functools import partial

from pgc_core import PgcError
from pgc_runtime.capture.health import SensorStatus
from pgc_runtime.capture.moments import Capture
from pgc_runtime.capture.sensors import open_sources
from pgc_runtime.config.choices import Choices, read_choices, write_choices
from pgc_runtime.config.keys import blamed_on
from pgc_runtime.config.schema import CameraConfig, SiteConfig, ZoneConfig
from pgc_runtime.config.storage import Storage
from pgc_runtime.extras import ServerLostError
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.model import Model
from pgc_runtime.inference.state import StateFile
from pgc_runtime.pipeline.camera import Pipeline, check_labels, open_classifier
from pgc_runtime.pipeline.live_camera import LiveCamera
from pgc_runtime.pipeline.models import Models
from pgc_runtime.pipeline.observation import Observation, Origin
from pgc_runtime.pipeline.saver import Saver
from pgc_runtime.pipeline.scheduler import Outcome, Scheduler

log = logging.getLogger(__name__)

RETRY = 2.0  # seconds between tries of a server that was away at the start
PATIENCE = 30.0  # seconds for the loop to reach a change


class Site:
    """A mistake in any camera is refused on entering. A server that is away is waited for."""

    def __init__(self, config: SiteConfig, scheduler: Scheduler) -> None:
        self.config, self.scheduler, self.choices = config, scheduler, read_choices(config.storage)
        self.cameras: dict[str, LiveCamera] = {}  # by key
        self.waiting: dict[str, str] = {}  # why each camera has not opened, by its name
        self.savers: dict[Classifier, Saver] = {}
        self._opening, self._is_closed = threading.RLock(), threading.Event()

    def __enter__(self) -> "Site":
        self._models = Models(self.config.cameras, self.config.threads)
        self.storage = Storage(self.config.storage, self.config.identity)
        try:
            late = [camera for camera in self.config.cameras if not self._try(camera)]
            if not late:
                check_labels([x.pipeline for x in self.cameras.values()], self.choices.retired)
        except BaseException as error:
            self.__exit__(type(error))
            raise
        self.scheduler.is_expecting = bool(late)
        threading.Thread(target=self._await, args=[late], daemon=True).start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """A run that fails before it is under way leaves the state as it found it."""
        self._is_closed.set()
        with self._opening, ExitStack() as closing:
            closing.callback(self.storage.close)
            worthy: set[Classifier] = set()
            for camera in self.cameras.values():
                if camera.is_under_way or (camera.has_answered and not failure):
                    worthy.update(zone.classifier for zone in camera.pipeline.zones.values())
                for source in camera.capture.sources:
                    source.begin_stopping()
                    closing.callback(source.stop)
            for classifier in list(self.savers):
                closing.callback(self.release, classifier, classifier in worthy)

    def change(self, camera: LiveCamera, task: Callable[[], Outcome]) -> Outcome:
        """Run a task between two of a camera's frames, and then apply what has been chosen."""
        [written] = (x for x in self.config.cameras if x.key == camera.pipeline.config.key)

        def run() -> Outcome:
            outcome = task()
            camera.emit(
                camera.pipeline.apply(self._chosen(written, camera.pipeline.classifier.model))
            )
            return outcome

        future = self.scheduler.submit(camera, run)
        if not futures.wait([future], PATIENCE).done and future.cancel():
            raise PgcError("the loop does not answer; try again once it runs")
        return future.result()

    @contextmanager
    def choosing(self, camera: LiveCamera) -> Iterator[Choices]:
        """Yield a copy to change, which holds only if it is stored and applied. One at a time."""
        assert self.config.storage
        before = self.choices
        yield (draft := copy.deepcopy(before))
        if draft != before:
            write_choices(self.config.storage, draft)
            try:
                self.change(camera, partial(setattr, self, "choices", draft))
            except BaseException:
                self.choices = before
                write_choices(self.config.storage, before)
                raise

    def release(self, classifier: Classifier, save: bool) -> None:
        """Let go of a classifier's state file, once no pipeline will use it."""
        with self.savers.pop(classifier).writing:
            classifier.close(save)

    def _chosen(self, written: CameraConfig, model: Model) -> CameraConfig:
        return self.choices.laid_over(written, has_picture=model.network.sees)

    def _try(self, config: CameraConfig) -> bool:
        try:
            with blamed_on(config.place):
                model = self._models.of(config)
                with self._opening:
                    if not self._is_closed.is_set():
                        self._open(config, model)
        except ServerLostError as error:
            if config.name not in self.waiting:
                log.warning(f"{error} (retrying)")
            self.waiting = self.waiting | {config.name: str(error)}
            return False
        self.waiting = {name: why for name, why in self.waiting.items() if name != config.name}
        return True

    def _open(self, config: CameraConfig, model: Model) -> None:
        sources = open_sources(
            model.network,
            config.source,
            config.microphone,
            config.resolution,
            config.rotate,
            config.certificate,
        )
        for source in sources:
            source.peers = len(self.config.cameras)
        capture = Capture(sources, model.network, config.audio_hop)
        opener = partial(self._open_classifier, model, config)
        pipeline = Pipeline(self._chosen(config, model), capture.name, opener)
        camera = LiveCamera(pipeline, capture, self._deliver, partial(_log, pipeline.origin))
        self.cameras = self.cameras | {config.key: camera}
        self.scheduler.add(camera)

    def _open_classifier(self, model: Model, camera: CameraConfig, zone: ZoneConfig) -> Classifier:
        file = StateFile(zone.state, self_healing=True) if zone.state else None
        classifier = open_classifier(model, camera, zone, file)
        if file:
            peers = sum(len(x.all_zones()) for x in self.config.cameras)
            about = partial(Origin(camera.name, "").about, zone=zone.name)
            self.savers[classifier] = Saver(classifier, file, about, self.config.save_every, peers)
        return classifier

    def _deliver(self, observation: Observation) -> None:
        self.scheduler.emit(observation)
        if observation.moment and observation.is_new:
            camera = self.cameras[observation.key()]
            for zone in camera.pipeline.zones.values():
                if saver := self.savers.get(zone.classifier):
                    saver.save_if_due(camera.is_under_way)

    def _await(self, late: list[CameraConfig]) -> None:
        while late and not self._is_closed.wait(RETRY):
            for config in list(late):
                try:
                    if not self._try(config):
                        continue
                except (PgcError, OSError) as error:
                    log.error(str(error))
                    self.waiting = self.waiting | {config.name: str(error)}
                    self.scheduler.failures.append(error)
                late = [x for x in late if x is not config]
        self.scheduler.is_expecting = False


def _log(origin: Origin, status: SensorStatus) -> None:
    log.log(logging.INFO if status.up else logging.WARNING, origin.about(str(status)))
