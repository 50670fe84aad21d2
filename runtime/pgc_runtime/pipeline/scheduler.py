"""Run a worker for each device, and tell the outputs of their observations and their health."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Protocol, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from pgc_core import InputError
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

Outcome = TypeVar("Outcome")


class Listener(Protocol):
    """Any thread may call it, and it never waits."""

    def observe(self, observation: Observation) -> None: ...

    def review(self, reports: Sequence[Report]) -> None: ...


class Scheduler:
    """A camera that fails is reported and retried beside the others.

    While `is_expecting`, the run goes on even with no camera that works, as more are to come.
    """

    def __init__(self, outputs: Sequence[Listener] = ()) -> None:
        self.cameras: Sequence[LiveCamera] = ()  # replaced whole, for other threads
        self.outputs, self.is_expecting = list(outputs), False
        self.failures: list[Exception] = []  # of cameras that never came
        self._workers = defaultdict[str, Worker](Worker)  # by device, as their threads are
        self._threads = dict[str, ThreadPoolExecutor]()
        self._is_stopped = False
        self._crash: Exception | None = None
        self._stalled: set[LiveCamera] = set()
        self._ended: set[LiveCamera] = set()
        self._checked: dict[LiveCamera, Exception] = {}  # the last fault that was looked into
        self._strikes: dict[Model, int] = {}

    def add(self, camera: LiveCamera) -> None:
        """Start its sensors. Safe in one other thread."""
        self._threads.setdefault(device := camera.pipeline.classifier.device, ThreadPoolExecutor(1))
        camera.capture.start(self._workers[device].news.set)
        self.cameras = (*self.cameras, camera)

    def submit(self, camera: LiveCamera, task: Callable[[], Outcome]) -> "Future[Outcome]":
        """Run a task between two frames, on the thread that owns the camera."""
        return self._threads[camera.pipeline.classifier.device].submit(task)

    def emit(self, observation: Observation) -> None:
        for output in self.outputs:
            output.observe(observation)

    def run(self) -> None:
        """Return after `stop`, or when all were recordings and have ended. Raise if all fail."""
        admitted = 0
        # Each step sets this limit and restores the one before, which threads would get wrong.
        with threadpool_limits(1, "blas"):
            try:
                while not self._is_stopped and self._has_hope():
                    for camera in self.cameras[admitted:]:
                        self.submit(camera, partial(self._admit, camera))
                        admitted += 1
                    time.sleep(HEALTH_INTERVAL)
                    self._review()
            finally:
                self.stop()
                wait([self.submit(camera, camera.cut) for camera in self.cameras])
        if self._crash:
            raise self._crash

    def stop(self) -> None:
        """Safe in a signal handler or another thread."""
        self._is_stopped = True

    def _admit(self, camera: LiveCamera) -> None:
        worker = self._workers[device := camera.pipeline.classifier.device]
        worker.cameras.append(camera)
        camera.emit(camera.pipeline.latest)
        if len(worker.cameras) == 1:
            self._threads[device].submit(self._turn, device)

    def _turn(self, device: str) -> None:
        """Each turn queues the next, behind the tasks that have come meanwhile."""
        try:
            if not self._is_stopped:
                self._workers[device].turn()
                self._check_device(self._workers[device].cameras)
                self._threads[device].submit(self._turn, device)
        except Exception as error:
            self._crash, self._is_stopped = error, True

    def _check_device(self, cameras: Sequence[LiveCamera]) -> None:
        """End the run if a model fails on a blank frame too, as after an error that CUDA keeps."""
        for camera in cameras:
            if (fault := camera.fault) and fault is not self._checked.get(camera):
                self._checked[camera], model = fault, camera.pipeline.classifier.model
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
        if failures and not is_expecting:
            raise failures[0]
        return is_expecting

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
        self._stalled = {camera for camera, report in reports.items() if report.health.stalled}
        for output in self.outputs:
            output.review(list(reports.values()))


def _works(model: Model) -> bool:
    network = model.network
    picture = np.zeros((*network.picture.size, 3), np.uint8) if network.picture else None
    sound = np.zeros(network.window_samples, np.float32) if network.window_samples else None
    try:
        list(model.encode([model.session()], [Frame(picture, sound, network.sample_rate)]))
    except Exception as error:
        return isinstance(error, InputError | ServerLostError)
    return True
