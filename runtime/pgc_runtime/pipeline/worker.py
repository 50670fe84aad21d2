"""The thread of one device, which serves its feeds in turn."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from pgc_runtime.pipeline.feed import Feed
from pgc_runtime.pipeline.loop import POLL, LiveResult, Take, answer_all

Answer = TypeVar("Answer")


class Worker:
    """A feed that has had its turn goes to the back, and gives its newest frame at the next.

    So overload lowers every feed's rate alike, and nothing waits in a queue. `deliver` gets each
    result, and None for each feed several times a second.
    """

    def __init__(
        self, news: threading.Event, deliver: Callable[[Feed, LiveResult | None], None]
    ) -> None:
        self.feeds: list[Feed] = []  # change it only through `submit`
        self._news, self._deliver = news, deliver
        self._tasks: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._watched, self._is_closed = -math.inf, False

    def submit(self, task: Callable[[], Answer]) -> "Future[Answer]":
        """Run a task between two frames. It may use the feeds' classifiers."""
        future: Future[Answer] = Future()
        self._tasks.append((task, future))
        self._news.set()
        if self._is_closed:
            self._run_tasks()
        return future

    def run(self, is_over: threading.Event) -> None:
        while not is_over.is_set():
            self._news.clear()
            self._run_tasks()
            if time.monotonic() - self._watched >= POLL:
                self._watched = time.monotonic()
                for feed in self.feeds:
                    feed.live.watch()
                    self._deliver(feed, None)
            if batch := self._next_batch():
                results = answer_all({feed.live: take for feed, take in batch.items()})
                for feed in batch:
                    self._deliver(feed, results[feed.live])
            else:
                self._news.wait(POLL)

    def close(self) -> None:
        """Once `run` has returned, let each task run in the thread that submits it."""
        self._is_closed = True
        self._run_tasks()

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

    def _next_batch(self) -> dict[Feed, Take]:
        """Take the first feed that has a frame, and as many more as its model runs at once."""
        batch: dict[Feed, Take] = {}
        model = None
        for feed in self.feeds:
            if model in (None, feed.live.classifier.model) and (take := feed.live.take()):
                batch[feed], model = take, feed.live.classifier.model
                if len(batch) >= model.engine.batch:
                    break
        self.feeds.sort(key=batch.__contains__)
        return batch
