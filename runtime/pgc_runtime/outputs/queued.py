"""What every output can be told, and the queue and thread through which it is told."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import methodcaller

from pgc_runtime.limits import MEGABYTE
from pgc_runtime.pipeline.observation import Observation, Report

log = logging.getLogger(__name__)

MOST_WAITING, MOST_BYTES = 1000, 200 * MEGABYTE  # observations, and their pictures and sound
FAREWELL = 5.0  # seconds


class Output:
    """One thread calls it, and may be kept waiting. A method that raises is only reported."""

    takes_results = True  # or else only the observations that have events

    def observe(self, observation: Observation) -> None:
        pass

    def review(self, reports: Sequence[Report]) -> None:
        """Called several times a second with all the cameras, even while their loop is stuck."""

    def close(self) -> None:
        pass


class Queued:
    """Tells its outputs in order, from a thread of its own, so that no camera waits for them.

    While they are behind, observations lose their pictures and sound, then those without events
    are dropped, and only then any event.
    """

    def __init__(self, *outputs: Output) -> None:
        self._outputs, self._changed = outputs, threading.Condition()
        self._waiting: deque[Observation] = deque()
        self._reports: Sequence[Report] | None = None  # only the newest are of use
        self._bytes, self._is_closed = 0, False
        self._troubles: set[str] = set()  # that have been reported
        self._thread = threading.Thread(target=self._tell_all, daemon=True)
        self._thread.start()

    def observe(self, observation: Observation) -> None:
        has_events = bool(observation.events)
        if not (has_events or any(x.takes_results for x in self._outputs)):
            return
        with self._changed:
            if len(self._waiting) >= MOST_WAITING * (1 + has_events):
                return self._report(self._outputs[-1], "is too slow, and misses observations")
            if self._bytes > MOST_BYTES and (moment := observation.moment):
                observation = replace(observation, moment=replace(moment, image=None, audio=None))
            self._bytes += _size(observation)
            self._waiting.append(observation)
            self._changed.notify()

    def review(self, reports: Sequence[Report]) -> None:
        with self._changed:
            self._reports = reports
            self._changed.notify()

    def close(self) -> None:
        """Wait briefly for what is queued."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join(FAREWELL)

    def _has_news(self) -> bool:
        return bool(self._waiting) or self._reports is not None or self._is_closed

    def _tell_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(self._has_news)
                count, reports, self._reports = len(self._waiting), self._reports, None
            if not count and reports is None:
                return self._tell(methodcaller("close"))
            for _ in range(count):
                self._tell(methodcaller("observe", self._waiting[0]))
                with self._changed:
                    self._bytes -= _size(self._waiting.popleft())
            if reports is not None:
                self._tell(methodcaller("review", reports))

    def _tell(self, call: Callable[[Output], None]) -> None:
        for output in self._outputs:
            try:
                call(output)
            except Exception as error:
                self._report(output, "failed", f" ({error!r})")

    def _report(self, output: Output, what: str, cause: str = "") -> None:
        if (trouble := f"{type(output).__name__} {what}") not in self._troubles:
            self._troubles.add(trouble)
            log.warning(f"{trouble}{cause}; running on")


def _size(observation: Observation) -> int:
    moment = observation.moment
    return sum(x.nbytes for x in (moment.image, moment.audio) if x is not None) if moment else 0
