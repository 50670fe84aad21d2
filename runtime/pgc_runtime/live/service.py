"""Run cameras on one thread, and tell the outputs of their results, events and health."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from operator import methodcaller
from typing import Any

from pgc_runtime.live.events import Event, EventDetector
from pgc_runtime.live.health import Health, duration
from pgc_runtime.live.loop import POLL, Live, LiveResult, utc_now

log = logging.getLogger(__name__)

HEALTH_INTERVAL = 0.25  # seconds


@dataclass(eq=False)
class Feed:
    """One camera, with its microphone. `health` is what the outputs were last told."""

    live: Live
    detector: EventDetector
    health: Health = field(default_factory=Health)


class Output:
    """No method may wait for anything. One that raises is reported, and the loop goes on."""

    def result(self, feed: Feed, result: LiveResult) -> None:
        pass

    def event(self, feed: Feed, record: dict[str, Any]) -> None:
        pass

    def health(self, feed: Feed, health: Health) -> None:
        """Called several times a second from another thread, even while the loop is stuck."""

    def close(self) -> None:
        """This alone may wait, briefly."""


class Service:
    """`news` is the event that every feed's `Live` was given."""

    def __init__(
        self, feeds: Sequence[Feed], outputs: Sequence[Output], news: threading.Event
    ) -> None:
        self._feeds, self._outputs, self._news = feeds, outputs, news
        self._reporting, self._over = threading.Lock(), threading.Event()
        self._failed: set[Output] = set()

    def run(self) -> None:
        """Return after `stop`, or when every feed was a recording and has ended."""
        monitor = threading.Thread(target=self._monitor, daemon=True)
        monitor.start()
        try:
            while feeds := [feed for feed in self._feeds if feed.live.running]:
                self._news.clear()
                if not sum(self._turn(feed) for feed in feeds):
                    self._news.wait(POLL)
        finally:
            self._over.set()
            monitor.join()
            for feed in self._feeds:
                self._announce(feed, feed.detector.end_all(feed.live.elapsed))

    def stop(self) -> None:
        """Safe in a signal handler or another thread."""
        for feed in self._feeds:
            feed.live.stop()

    def _turn(self, feed: Feed) -> bool:
        live = feed.live
        result = live.poll()
        if tuple(live.status.values()) != feed.health.sensors:
            self._report(feed)
        if result:
            self._announce(feed, feed.detector.update(result, result.time))
            self._tell(methodcaller("result", feed, result))
        elif not (live.latest and live.running):  # what cannot be seen may not stay announced
            self._announce(feed, feed.detector.end_all(live.elapsed))
        return result is not None

    def _announce(self, feed: Feed, events: list[Event]) -> None:
        for event in events:
            rounded = {"score": round(event.score, 4), "time": round(event.time, 3)}
            record = {"input": feed.live.name} | asdict(event) | rounded | {"utc": utc_now()}
            self._tell(methodcaller("event", feed, record))

    def _monitor(self) -> None:
        while not self._over.wait(HEALTH_INTERVAL):
            for feed in self._feeds:
                self._report(feed)

    def _report(self, feed: Feed) -> None:
        with self._reporting:
            before, health = feed.health, feed.live.health()
            feed.health = health
            for status in (x for x in health.sensors if x not in before.sensors):
                log.log(logging.INFO if status.up else logging.WARNING, str(status))
            if health.stalled and not before.stalled:
                waited = duration(health.result_age or feed.live.elapsed)
                log.warning(f"The loop is stuck, with no result for {waited}")
            elif before.stalled and not health.stalled:
                log.warning("The loop is running again")
            self._tell(methodcaller("health", feed, health))

    def _tell(self, call: Callable[[Output], None]) -> None:
        for output in self._outputs:
            try:
                call(output)
            except Exception as error:
                if output not in self._failed:
                    self._failed.add(output)
                    log.warning(f"{type(output).__name__} failed ({error!r}); running on")
