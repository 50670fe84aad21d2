"""A lock that gives a camera to one thread at a time, and lets a change go before the loop."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pgc_core import PgcError

PATIENCE = 30.0  # seconds for the loop to finish its frame


class Owner:
    def __init__(self) -> None:
        self._next, self._lock = threading.Lock(), threading.Lock()
        self.is_retired = False  # so the loop never has it again
        self.is_held = False

    def borrow(self) -> bool:
        """For the loop, which never waits. After True, call `give_back`."""
        if self._next.locked() or not self._lock.acquire(blocking=False):
            return False
        if is_retired := self.is_retired:
            self._lock.release()
        return not is_retired

    def give_back(self) -> None:
        self._lock.release()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Have the camera between two of its frames."""
        with self._next:
            if not self._lock.acquire(timeout=PATIENCE):
                raise PgcError("the loop does not answer; try again once it runs")
            try:
                self.is_held = True
                yield
            finally:
                self.is_held = False
                self._lock.release()
