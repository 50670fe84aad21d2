"""Save the state now and then from another thread, as seldom as an SD card would like."""

import copy
import logging
import threading
import time
from typing import Any

from pgc_core import Calibrator, PgcError
from pgc_runtime.inference.state import StateFile

log = logging.getLogger(__name__)

SHORTEST_INTERVAL = 300  # seconds
BYTES_A_DAY = 500e6


def usual_interval(state_bytes: int) -> float:
    return max(SHORTEST_INTERVAL, 86_400 * state_bytes / BYTES_A_DAY)


class Saver:
    """A save that fails, as on a full disk, is reported and tried again at the next interval."""

    def __init__(
        self, file: StateFile, calibrator: Calibrator[Any], interval: float | None
    ) -> None:
        self._file, self._calibrator = file, calibrator
        self._interval = interval or usual_interval(calibrator.nbytes)
        self._due = time.monotonic() + self._interval
        self._writer = threading.Thread()
        self._failing = False

    def tick(self) -> None:
        """Call between frames. It costs one copy of the state, and never waits for the disk."""
        if time.monotonic() >= self._due and not self._writer.is_alive():
            self._due = time.monotonic() + self._interval
            frozen = copy.copy(self._calibrator)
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
