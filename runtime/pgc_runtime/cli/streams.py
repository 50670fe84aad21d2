"""Standard output and error: the one place where a command's text leaves, without its secrets."""

import io
import logging
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast

import click

from pgc_runtime.config.addresses import tidy
from pgc_runtime.config.secrets import after_host, concealed, redacted

log = logging.getLogger(__name__)

QUEUED_LINES = 4096
RETRY, FAREWELL = 0.5, 1.0  # seconds


class Redacting(io.TextIOBase):
    def __init__(self, stream: TextIO) -> None:
        self.stream: TextIO = stream.stream if isinstance(stream, Redacting) else stream

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self.stream.encoding

    def write(self, text: str) -> int:
        self._send(redacted(text))
        return len(text)

    def _send(self, text: str) -> None:
        self.stream.write(text)

    def flush(self) -> None:
        self.stream.flush()

    def close(self) -> None:
        pass

    def isatty(self) -> bool:
        return self.stream.isatty()

    def fileno(self) -> int:
        return self.stream.fileno()


class Program(click.Group):
    """Redacts for the rest of the process, so usage errors and tracebacks are covered too."""

    def main(self, args: Sequence[str] | None = None, *more: Any, **options: Any) -> Any:
        settings = [value for name, value in os.environ.items() if name.startswith("PGC_")]
        for given in [*(sys.argv[1:] if args is None else args), *settings]:
            if not os.path.exists(given):  # noqa: PTH110 (Path.exists raises for a long name)
                concealed(tidy(given), after_host(tidy(given)) if given in settings else ())
        for name in ("stdin", "stdout", "stderr"):
            # A closed one is opened, or the next file would take its number and its text.
            stream = getattr(sys, name) or Path(os.devnull).open("r+")  # noqa: SIM115
            setattr(sys, name, stream if name == "stdin" else Redacting(stream))
        return super().main(args, *more, **options)


class Outlet(Redacting):
    """Writes from a thread, so that a slow reader or a full disk holds up and raises nothing.

    While the stream takes nothing, the newest lines wait and older ones are dropped. Given a
    `name`, it logs that.
    """

    def __init__(self, stream: TextIO, name: str = "") -> None:
        super().__init__(stream)
        self.is_abandoned = False  # its reader has left
        self._name, self._is_terminal = name, self.stream.isatty()
        # Not through the stream, whose lock a stuck thread would hold at exit.
        self.descriptor = os.dup(self.stream.fileno()) if _is_standard(self.stream) else None
        self._waiting: deque[str] = deque(maxlen=QUEUED_LINES)
        self._dropped = self._written = 0
        self._news, self._is_closed = threading.Event(), False
        self._writer = threading.Thread(target=self._write_all, daemon=True)
        self._writer.start()

    @property
    def is_behind(self) -> bool:
        return bool(self._waiting)

    def isatty(self) -> bool:
        return self._is_terminal

    def flush(self) -> None:
        pass

    def close(self) -> None:
        """Write what waits, for as long as the stream keeps taking it."""
        if self._is_closed:
            return
        self._is_closed, written = True, -1
        self._news.set()
        while self._writer.is_alive() and written < self._written:
            written = self._written
            self._writer.join(FAREWELL)
        if self._writer.is_alive():
            self._report(f"never took {self._dropped + len(self._waiting) + 1} line(s)")
        elif self.descriptor is not None:
            os.close(self.descriptor)

    def _send(self, text: str) -> None:
        if text and not self.is_abandoned:
            is_full = len(self._waiting) == QUEUED_LINES
            self._waiting.append(text)
            self._dropped += is_full
            self._news.set()
            if is_full and self._dropped == 1:
                self._report("takes nothing; running on, and dropping the oldest lines")

    def _write_all(self) -> None:
        while self._waiting or not self._is_closed:
            self._news.wait()
            self._news.clear()
            while self._waiting:
                self._write(self._waiting.popleft())
                self._written += 1
            if dropped := self._dropped:
                self._dropped = 0
                self._report(f"is flowing again, and lost {dropped} line(s)")

    def _write(self, text: str) -> None:
        if self.descriptor is None:
            self.stream.write(text)
            return self.stream.flush()
        rest, has_failed = text.encode(self.encoding, "backslashreplace"), False
        while rest and not self.is_abandoned:
            try:
                rest = rest[os.write(self.descriptor, rest) :]
            except BrokenPipeError:
                self.is_abandoned = True
            except OSError as error:
                if not has_failed:
                    self._report(f"cannot be written ({error.strerror}); running on")
                has_failed = True
                time.sleep(RETRY)

    def _report(self, state: str) -> None:
        if self._name:
            log.warning(f"{self._name} {state}")


@contextmanager
def outlets() -> Iterator[Outlet]:
    """Send all that is printed through outlets, and yield that of standard output."""
    errors, results = Outlet(sys.stderr), Outlet(sys.stdout, "Standard output")
    with (
        closing(errors),
        redirect_stderr(cast(TextIO, errors)),
        _native_messages_to(errors),
        closing(results),
        redirect_stdout(cast(TextIO, results)),
    ):
        yield results


@contextmanager
def _native_messages_to(outlet: Outlet) -> Iterator[None]:
    """Catch what FFmpeg, GStreamer and ALSA write to descriptor 2 by themselves."""
    if outlet.descriptor is None:
        yield
        return

    def relay() -> None:
        with os.fdopen(reading, errors="replace") as lines:
            outlet.writelines(lines)

    reading, writing = os.pipe()
    os.dup2(writing, 2)
    os.close(writing)
    relaying = threading.Thread(target=relay, daemon=True)
    relaying.start()
    try:
        yield
    finally:
        os.dup2(outlet.descriptor, 2)
        relaying.join(FAREWELL)


def write_in_utf_8() -> None:
    """Whatever the locale, as a file for another program has to be."""
    stream = getattr(sys.stdout, "stream", sys.stdout)
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def wait_for_reader(has_given_up: Callable[[], bool]) -> bool:
    """Wait until standard output has room for a line, and say whether it has."""
    if _is_standard(getattr(sys.stdout, "stream", sys.stdout)):
        while not select.select([], [sys.stdout], [], RETRY)[1]:
            if has_given_up():
                return False
    return True


def _is_standard(stream: object) -> bool:
    return stream is sys.__stdout__ or stream is sys.__stderr__
