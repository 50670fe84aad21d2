"""What every output can be told, and the queue and thread through which it is told."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from operator import methodcaller

from pgc_runtime.limits import MEGABYTE
from pgc_runtime.pipeline.observation import Observation, Report

log = logging.getLogger(__name__)

MOST_WAITING, MOST_BYTES = 1000, 200 * MEGABYTE  # observations, and their pictures and sound
FAREWELL, REMINDER = 5.0, 600.0  # seconds
MOST_TROUBLES = 20  # of one output, that are logged between reminders, as each message may differ
CLOSE = methodcaller("close")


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
    are dropped, and only then any event. They hear nothing until the queue `after` has closed.
    """

    def __init__(self, *outputs: Output, after: "Queued | None" = None) -> None:
        self._outputs, self._calls = outputs, queue.SimpleQueue[Callable[[Output], None]]()
        self._troubles: dict[tuple[str, str], float] = {}  # when each output's was logged
        if after:
            self._calls.put(lambda _: after._thread.join(FAREWELL))
        self._thread = threading.Thread(target=self._tell_all, daemon=True)
        self._thread.start()

    def observe(self, observation: Observation) -> None:
        has_events, waiting, moment = (
            bool(observation.events),
            self._calls.qsize(),
            observation.moment,
        )
        if not (has_events or any(x.takes_results for x in self._outputs)):
            return
        if waiting >= MOST_WAITING * (1 + has_events):
            return self._report(self._outputs[-1], "is too slow, and misses observations")
        if (
            moment
            and waiting * sum(x.nbytes for x in (moment.image, moment.audio) if x is not None)
            > MOST_BYTES
        ):
            observation = observation.without_media()
        self._calls.put(methodcaller("observe", observation))

    def review(self, reports: Sequence[Report]) -> None:
        if self._calls.qsize() < MOST_WAITING:
            self._calls.put(methodcaller("review", reports))

    def close(self) -> None:
        """Wait briefly for what is queued."""
        self._calls.put(CLOSE)
        self._thread.join(FAREWELL)

    def _tell_all(self) -> None:
        call = None
        while call is not CLOSE:
            call = self._calls.get()
            for output in self._outputs:
                try:
                    call(output)
                except Exception as error:
                    self._report(output, f"failed ({error!r})")

    def _report(self, output: Output, what: str) -> None:
        """Log each different trouble at once, and one that goes on again from time to time."""
        name, now = type(output).__name__, time.monotonic()
        recent = {x: when for x, when in self._troubles.items() if now - when < REMINDER}
        if (name, what) not in recent and sum(x == name for x, _ in recent) < MOST_TROUBLES:
            self._troubles = recent | {(name, what): now}
            log.warning(f"{name} {what}; running on")
