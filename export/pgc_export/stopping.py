"""How a command asks long work to stop."""

from collections.abc import Iterator
from contextlib import contextmanager


class Stopped(BaseException):
    def __init__(self, signal: int) -> None:
        self.signal = signal


class Stop:
    """`request` is for a signal's handler. It raises at once, unless a step is to end first."""

    def __init__(self) -> None:
        self._signal, self._is_deferred = 0, False

    def request(self, signal: int) -> None:
        is_repeated, self._signal = bool(self._signal), signal
        if is_repeated or not self._is_deferred:
            self.check()

    def check(self) -> None:
        if self._signal:
            raise Stopped(self._signal)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._is_deferred = True
        try:
            yield
        finally:
            self._is_deferred = False
        self.check()
