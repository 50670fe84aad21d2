"""Run a worker for each device, and tell the outputs of their observations and their health."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Protocol

from threadpoolctl import threadpool_limits

from pgc_runtime.capture.health import ENDED, duration
from pgc_runtime.pipeline.live_camera import LiveCamera
from pgc_runtime.pipeline.observation import Observation, Report
from pgc_runtime.pipeline.worker import POLL, Outcome, Worker

log = logging.getLogger(__name__)

HEALTH_INTERVAL = 0.25  # seconds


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
        self._workers = defaultdict[str, Worker](Worker)  # by device
        self._is_stopped = False
        self._stalled: set[LiveCamera] = set()
        self._ended: set[LiveCamera] = set()

    def add(self, camera: LiveCamera) -> None:
        """Start its sensors. Safe in one other thread."""
        worker = self._workers[camera.pipeline.classifier.device]
        camera.capture.start(worker.news.set)
        worker.submit(lambda: worker.cameras.append(camera))
        worker.submit(lambda: camera.emit(camera.pipeline.latest))
        self.cameras = (*self.cameras, camera)

    def submit(self, camera: LiveCamera, task: Callable[[], Outcome]) -> "Future[Outcome]":
        """Run a task on the thread that owns the camera."""
        return self._workers[camera.pipeline.classifier.device].submit(task)

    def emit(self, observation: Observation) -> None:
        for output in self.outputs:
            output.observe(observation)

    def run(self) -> None:
        """Return after `stop`, or when all were recordings and have ended. Raise if all fail."""
        is_over, threads = threading.Event(), dict[Worker, threading.Thread]()
        crashes: list[BaseException] = []

        def work(worker: Worker) -> None:
            try:
                while not is_over.is_set():
                    worker.turn()
            except BaseException as error:
                crashes.append(error)

        # Each step sets this limit and restores the one before, which threads would get wrong.
        with threadpool_limits(1, "blas"):
            try:
                turn = 0
                while not (self._is_stopped or crashes) and self._has_hope():
                    for worker in set(self._workers.copy().values()) - threads.keys():
                        threads[worker] = threading.Thread(target=work, args=[worker])
                        threads[worker].start()
                    is_over.wait(POLL)
                    if turn % round(HEALTH_INTERVAL / POLL) == 0:
                        self._review()
                    turn += 1
            finally:
                is_over.set()
                for thread in threads.values():
                    thread.join()
                for worker in self._workers.copy().values():
                    worker.close()
        if crashes:
            raise crashes[0]

    def stop(self) -> None:
        """Safe in a signal handler or another thread."""
        self._is_stopped = True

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
