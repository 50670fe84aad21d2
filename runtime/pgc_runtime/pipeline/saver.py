"""Save the state now and then from another thread, as seldom as an SD card would like."""

import copy
import logging
import math
import random
import threading
import time
from collections.abc import Callable
from typing import Any

from pgc_core import Calibrator, PgcError
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.inference.state import StateFile

log = logging.getLogger(__name__)

SHORTEST_INTERVAL = 300  # seconds
BYTES_A_DAY = 500e6


def usual_interval(state_bytes: int) -> float:
    return max(SHORTEST_INTERVAL, 86_400 * state_bytes / BYTES_A_DAY)


def frozen(calibrator: Calibrator[Any]) -> Calibrator[Any]:
    """Return a copy that later frames and examples leave alone."""
    twin = copy.copy(calibrator)
    twin.state = copy.deepcopy(calibrator.state)
    return twin


class Saver:
    """A save that fails, as on a full disk, is reported and tried again at the next interval.

    Whoever writes the file holds `writing` from before it copies the state, so that an older copy
    never replaces a newer. The disk is shared with `peers` states in all.
    """

    def __init__(
        self,
        calibration: Calibration,
        file: StateFile,
        about: Callable[[str], str],
        interval: float | None,
        peers: int,
    ) -> None:
        self.file, self.writing = file, threading.Lock()
        self._calibration, self._about = calibration, about
        self._must_replace, self._failure, self._due = bool(file.refusal), "", math.inf
        self.schedule(interval, peers)

    def schedule(self, interval: float | None, peers: int) -> None:
        """A save that is due is never put off."""
        self._interval = interval or usual_interval(peers * self._calibration.calibrator.nbytes)
        # Out of step, so that a site never holds a copy of every state at once.
        self._due = min(self._due, time.monotonic() + self._interval * random.uniform(1 / peers, 1))

    @property
    def notices(self) -> list[str]:
        refusal = f"{self.file.refusal}, so it starts afresh" * self.file.is_afresh
        return [self._about(x) for x in (refusal, self._failure) if x]

    def save_if_due(self, is_under_way: bool) -> None:
        """A save costs the loop one copy of the state, and no wait for the disk."""
        is_due = time.monotonic() >= self._due or (self._must_replace and is_under_way)
        if is_due and self.writing.acquire(blocking=False):
            self._due, self._must_replace = time.monotonic() + self._interval, False
            try:
                twin = frozen(self._calibration.calibrator)
                threading.Thread(target=self._write, args=[twin]).start()
            except BaseException:
                self.writing.release()
                raise

    def _write(self, calibrator: Calibrator[Any]) -> None:
        try:
            self.file.save(calibrator)
        except (OSError, PgcError) as error:
            failure = f"The state was not saved ({error}); running on, and trying again later"
            if not self._failure:
                log.warning(self._about(failure))
            self._failure = failure
        else:
            if self._failure:
                log.warning(self._about("The state is being saved again"))
            self._failure = ""
        finally:
            self.writing.release()
