"""Save the state now and then from another thread, as seldom as an SD card would like."""

import copy
import logging
import threading
import time
from typing import Any

from pgc_core import Calibrator, PgcError
from pgc_runtime.inference.state import StateFile
from pgc_runtime.live.loop import LiveResult
from pgc_runtime.live.service import Feed, Output

log = logging.getLogger(__name__)

SHORTEST_INTERVAL = 300  # seconds
BYTES_A_DAY = 500e6


def usual_interval(state_bytes: int) -> float:
    return max(SHORTEST_INTERVAL, 86_400 * state_bytes / BYTES_A_DAY)


class Saver(Output):
    """A save that fails, as on a full disk, is reported and tried again at the next interval."""

    def __init__(self, feed: Feed, file: StateFile, interval: float | None) -> None:
        self._feed, self._file = feed, file
        self._interval = interval or usual_interval(feed.live.classifier.calibrator.nbytes)
        self._due = time.monotonic() + self._interval
        self._must_replace = file.is_refused
        self._writer = threading.Thread()
        self._failing = False

    def result(self, feed: Feed, result: LiveResult) -> None:
        """A save costs the loop one copy of the state, and no wait for the disk."""
        if feed is not self._feed or self._writer.is_alive():
            return
        if time.monotonic() >= self._due or (self._must_replace and feed.live.is_under_way):
            self._due, self._must_replace = time.monotonic() + self._interval, False
            frozen = copy.copy(feed.live.classifier.calibrator)
            frozen.state = copy.deepcopy(frozen.state)
            self._writer = threading.Thread(target=self.save, args=[frozen])
            self._writer.start()

    def save(self, calibrator: Calibrator[Any]) -> None:
        try:
            self._file.save(calibrator)
        except (OSError, PgcError) as error:
            if not self._failing:
                log.warning(
                    f"The state was not saved ({error}); running on, and trying again later"
                )
            self._failing = True
        else:
            if self._failing:
                log.warning("The state is being saved again")
            self._failing = False

    def close(self) -> None:
        if self._writer.is_alive():
            self._writer.join()
