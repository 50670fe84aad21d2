"""The one live loop, which serves the cameras of a device in turn."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from pgc_runtime.capture.moments import Moment
from pgc_runtime.pipeline.live_camera import LiveCamera, answer_all

Outcome = TypeVar("Outcome")

POLL = 0.05  # seconds


class Worker:
    """A camera that has had its turn goes to the back, and gives its newest frame at the next.

    So overload lowers every camera's rate alike, and nothing waits in a queue.
    """

    def __init__(self) -> None:
        self.cameras: list[LiveCamera] = []  # from another thread, change it through `submit`
        self.news = threading.Event()
        self._tasks: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._watched, self._is_closed = -math.inf, False

    def submit(self, task: Callable[[], Outcome]) -> "Future[Outcome]":
        """Run a task between two frames. It may use the cameras' pipelines."""
        future: Future[Outcome] = Future()
        self._tasks.append((task, future))
        self.news.set()
        if self._is_closed:
            self._run_tasks()
        return future

    def turn(self, patience: float = POLL) -> None:
        """Answer what is due, or else wait that many seconds for news."""
        self.news.clear()
        self._run_tasks()
        if time.monotonic() - self._watched >= POLL:
            self._watched = time.monotonic()
            for camera in self.cameras:
                camera.watch()
        if batch := self._next_batch():
            answer_all(batch)
        else:
            self.news.wait(patience)

    def close(self) -> None:
        """After the last turn, end all events, and let each task run in the thread that asks."""
        self._is_closed = True
        self._run_tasks()
        for camera in self.cameras:
            camera.cut()

    def _run_tasks(self) -> None:
        while self._tasks:
            try:
                task, future = self._tasks.popleft()
            except IndexError:  # while closing, another thread took it
                return
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(task())
                except Exception as error:
                    future.set_exception(error)

    def _next_batch(self) -> dict[LiveCamera, Moment]:
        """Take the first camera that has a frame, and as many more as its model runs at once."""
        batch: dict[LiveCamera, Moment] = {}
        model = None
        for camera in self.cameras:
            if model in (None, own := camera.pipeline.classifier.model) and (due := camera.take()):
                batch[camera], model = due, own
                if len(batch) >= model.engine.batch:
                    break
        self.cameras.sort(key=batch.__contains__)
        return batch
