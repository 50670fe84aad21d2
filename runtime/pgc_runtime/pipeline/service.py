"""Run feeds, a thread for each device, and tell the outputs of their results, events and health."""

import logging
import threading
from collections.abc import Sequence
from functools import partial
from operator import methodcaller

from threadpoolctl import threadpool_limits

from pgc_runtime.capture.health import ENDED, MODEL, duration
from pgc_runtime.pipeline.events import Event
from pgc_runtime.pipeline.feed import Feed, Output
from pgc_runtime.pipeline.loop import POLL, LiveResult, may_pass, utc_now
from pgc_runtime.pipeline.worker import Worker

log = logging.getLogger(__name__)

HEALTH_INTERVAL = 0.25  # seconds


class Service:
    """Feeds whose `Live` have one `news` event share a thread.

    A feed that fails is reported and retried beside the others. While `is_expecting`, the run
    goes on even with no feed that works, as more are to come.
    """

    def __init__(self, feeds: Sequence[Feed] = (), outputs: Sequence[Output] = ()) -> None:
        self.feeds: Sequence[Feed] = ()  # replaced whole, for other threads
        self.outputs, self.is_expecting = list(outputs), False
        self.failures: list[Exception] = []  # of feeds that never came
        self._workers: dict[threading.Event, Worker] = {}
        self._telling, self._is_stopped = threading.RLock(), False
        self._failed: set[Output] = set()
        self._ended: set[Feed] = set()
        self.add(feeds)

    def add(self, feeds: Sequence[Feed]) -> None:
        """Safe in another thread."""
        with self._telling:
            for feed in feeds:
                news = feed.live.news
                worker = self._workers.setdefault(news, Worker(news, self._deliver))
                worker.submit(partial(worker.feeds.append, feed))
            self.feeds = (*self.feeds, *feeds)

    def remove(self, feed: Feed) -> None:
        """Call it on the feed's worker."""
        self.worker_of(feed).feeds.remove(feed)
        with self._telling:
            self.announce(feed, feed.detector.end_all(feed.live.elapsed))
            self.feeds = tuple(x for x in self.feeds if x is not feed)

    def worker_of(self, feed: Feed) -> Worker:
        return self._workers[feed.live.news]

    def run(self) -> None:
        """Return after `stop`, or when all were recordings and have ended. Raise if all fail."""
        is_over, threads = threading.Event(), dict[Worker, threading.Thread]()
        crashes: list[BaseException] = []

        def work(worker: Worker) -> None:
            try:
                worker.run(is_over)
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
                    if turn % round(HEALTH_INTERVAL / POLL) == 0:
                        self._review()
                    turn += 1
                    is_over.wait(POLL)
            finally:
                is_over.set()
                for thread in threads.values():
                    thread.join()
                for worker in self._workers.copy().values():
                    worker.close()
                for feed in self.feeds:
                    self.announce(feed, feed.detector.end_all(feed.live.elapsed))
        if crashes:
            raise crashes[0]

    def stop(self) -> None:
        """Safe in a signal handler or another thread."""
        self._is_stopped = True

    def announce(self, feed: Feed, events: Sequence[Event]) -> None:
        """Pass on what a feed's detector has just returned."""
        if not events:
            return
        with self._telling:
            feed.active = feed.detector.active
            for event in events:
                record = {"event": event.event, "label": event.label}
                rounded = {"score": round(event.score, 4), "time": round(event.time, 3)}
                self._tell("event", feed, feed.origin | record | rounded | {"utc": utc_now()})

    def _has_hope(self) -> bool:
        is_expecting, failures = self.is_expecting, list(self.failures)
        for feed in self.feeds:
            running, fault = feed.live.running, feed.live.fault
            if fault and not may_pass(fault):
                failures.append(fault)
            elif running:
                return True
        if failures and not is_expecting:
            raise failures[0]
        return is_expecting

    def _deliver(self, feed: Feed, result: LiveResult | None) -> None:
        live = feed.live
        if live.running and tuple(live.status.values()) != feed.health.sensors:
            self._report(feed)
        if result:
            self.announce(feed, feed.detector.update(result, result.time))
            self._tell("result", feed, result)
        elif not (live.latest and live.running):  # what cannot be seen may not stay announced
            self.announce(feed, feed.detector.end_all(live.elapsed))

    def _review(self) -> None:
        with self._telling:
            for feed in self.feeds:
                self._report(feed)
            self._tell("review", self.feeds)

    def _report(self, feed: Feed) -> None:
        with self._telling:
            health, before = feed.live.health(), feed.health
            feed.health = health
            if feed.live.running:
                for status in (x for x in health.sensors if x not in before.sensors):
                    if feed.leads or status.sensor == MODEL:
                        level = logging.INFO if status.up else logging.WARNING
                        log.log(level, feed.about(str(status)))
            elif feed.leads and feed.camera and feed not in self._ended:
                self._ended.add(feed)
                log.warning(feed.about(f"Stopped: {feed.live.fault or ENDED}"))
            if feed.leads and health.stalled and not before.stalled:
                waited = duration(health.result_age or feed.live.elapsed)
                log.warning(feed.about(f"The loop is stuck, with no result for {waited}"))
            elif feed.leads and before.stalled and not health.stalled:
                log.warning(feed.about("The loop is running again"))
            self._tell("health", feed, health)

    def _tell(self, method: str, *arguments: object) -> None:
        with self._telling:
            for output in self.outputs:
                try:
                    methodcaller(method, *arguments)(output)
                except Exception as error:
                    if output not in self._failed:
                        self._failed.add(output)
                        log.warning(f"{type(output).__name__} failed ({error!r}); running on")
