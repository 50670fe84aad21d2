"""Run a worker for each device, and tell the outputs of their observations and their health."""

import logging
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Protocol
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from threadpoolctl import threadpool_limits

from pgc_core import InputError, PgcError
from pgc_runtime.capture.health import ENDED, duration
from pgc_runtime.capture.source import cause_of
from pgc_runtime.extras import DeviceError, ServerLostError
from pgc_runtime.inference.frame import Frame
from pgc_runtime.inference.model import Model
from pgc_runtime.pipeline.live_camera import LiveCamera
from pgc_runtime.pipeline.observation import Observation, Report
from pgc_runtime.pipeline.worker import Worker

log = logging.getLogger(__name__)

HEALTH_INTERVAL = 0.25  # seconds
MOST_STRIKES = 4  # failures of a model in a row, with the pauses of retries between them


class Listener(Protocol):
    """Any thread may call it, and it never waits."""

    def observe(self, observation: Observation) -> None: ...

    def review(self, reports: Sequence[Report]) -> None: ...


class Scheduler:
    """A camera that fails is reported and retried beside the others.

    While `is_expecting`, the run goes on even with no camera that works, as more are to come. One
    that `outlives_failures` goes on with cameras that have all failed, as a reload may mend them.
    """

    def __init__(self, outputs: Sequence[Listener] = ()) -> None:
        self.cameras: Sequence[LiveCamera] = ()  # these two are replaced whole, for other threads
        self.outputs = list(outputs)
        self.is_expecting = self.outlives_failures = self.is_stopped = False
        self.failures: list[Exception] = []  # of cameras that never came
        self._workers: dict[str, Worker] = {}  # by device
        self._by_key: dict[str, LiveCamera] = {}
        self._crash: Exception | None = None
        self._stalled, self._ended = WeakSet[LiveCamera](), WeakSet[LiveCamera]()
        self._strikes = WeakKeyDictionary[Model, int]()

    def add(self, camera: LiveCamera) -> None:
        """Start its sensors, unless it takes those over from the camera of its key."""
        key = _key(camera)
        self._workers.setdefault(_device(camera), Worker())
        earlier, self._by_key[key] = self._by_key.get(key), camera
        if not earlier or earlier.capture is not camera.capture:
            camera.capture.start(lambda: self._announce(key))
        self.cameras = tuple(self._by_key.values())

    def keep_only(self, cameras: Collection[LiveCamera]) -> None:
        self.cameras, self._by_key = tuple(cameras), {_key(x): x for x in cameras}

    def emit(self, observation: Observation) -> None:
        for output in self.outputs:
            output.observe(observation)

    def run(self) -> None:
        """Return after `stop`, or when all were recordings and have ended. Raise if all fail."""
        threads: dict[str, threading.Thread] = {}
        # Each step sets this limit and restores the one before, which threads would get wrong.
        with threadpool_limits(1, "blas"):
            try:
                while not self.is_stopped and self._has_hope():
                    for device in set(map(_device, self.cameras)) - threads.keys():
                        threads[device] = threading.Thread(target=self._work, args=[device])
                        threads[device].start()
                    time.sleep(HEALTH_INTERVAL)
                    self._review()
            finally:
                self.stop()
                for thread in threads.values():
                    thread.join()
                for camera in self.cameras:
                    with suppress(PgcError), camera.owner.held():
                        camera.cut()
        if self._crash:
            raise self._crash

    def stop(self) -> None:
        """Safe in a signal handler or another thread."""
        self.is_stopped = True

    def _announce(self, key: str) -> None:
        if camera := self._by_key.get(key):
            self._workers[_device(camera)].news.set()

    def _work(self, device: str) -> None:
        worker, known = self._workers[device], None
        try:
            while not self.is_stopped:
                if known is not self.cameras:
                    known = self.cameras
                    worker.serve([x for x in known if _device(x) == device])
                worker.turn()
                self._check_device(worker.cameras)
        except Exception as error:
            self._crash, self.is_stopped = error, True

    def _check_device(self, cameras: Sequence[LiveCamera]) -> None:
        """End the run if a model fails on a blank frame too, as after an error that CUDA keeps."""
        for camera in cameras:
            if (fault := camera.fault) and fault is not camera.checked_fault:
                camera.checked_fault, model = fault, camera.pipeline.classifier.model
                if isinstance(fault, InputError | ServerLostError):
                    continue
                self._strikes[model] = 0 if _works(model) else self._strikes.get(model, 0) + 1
                if self._strikes[model] >= MOST_STRIKES:
                    raise DeviceError(
                        f"the model fails on {model.device} ({cause_of(fault)}); start pgc again"
                    ) from fault

    def _has_hope(self) -> bool:
        is_expecting, failures = self.is_expecting, list(self.failures)
        for camera in self.cameras:
            running, fault = camera.running, camera.fault
            if fault and camera.has_failed:
                failures.append(fault)
            elif running:
                return True
        if is_expecting or self.is_expecting or (failures and self.outlives_failures):
            return True
        if failures:
            raise failures[0]
        return False

    def _review(self) -> None:
        reports = {camera: camera.report() for camera in self.cameras}
        for camera, report in reports.items():
            if not camera.running and report.camera and camera not in self._ended:
                self._ended.add(camera)
                log.warning(report.about(f"Stopped: {camera.fault or ENDED}"))
            if report.health.stalled and camera not in self._stalled:
                waited = duration(report.health.result_age or camera.capture.elapsed)
                log.warning(report.about(f"The loop is stuck, with no result for {waited}"))
            elif camera in self._stalled and not report.health.stalled:
                log.warning(report.about("The loop is running again"))
        self._stalled = WeakSet(x for x, report in reports.items() if report.health.stalled)
        for output in self.outputs:
            output.review(list(reports.values()))


def _key(camera: LiveCamera) -> str:
    return camera.pipeline.config.key


def _device(camera: LiveCamera) -> str:
    return camera.pipeline.classifier.device


def _works(model: Model) -> bool:
    network = model.network
    picture = np.zeros((*network.picture.size, 3), np.uint8) if network.picture else None
    sound = np.zeros(network.window_samples, np.float32) if network.window_samples else None
    try:
        list(model.encode([model.session()], [Frame(picture, sound, network.sample_rate)]))
    except Exception as error:
        return isinstance(error, InputError | ServerLostError)
    return True
