"""What the commands share: one-line errors, notes and progress, all on standard error."""

import errno
import logging
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import wraps
from typing import ParamSpec, TypeVar

import click

from pgc_runtime.progress import Display, display

Item = TypeVar("Item")
Arguments = ParamSpec("Arguments")

PACKAGES = ("pgc_runtime", "pgc_export")
CLEAR_LINE = "\r\x1b[K"


def printable(text: str) -> str:
    """Spell out control characters, so that a label or a file name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)


def aligned(table: Sequence[Sequence[str]], left: int = 1) -> str:
    """Lay out rows in columns, the first `left` of them to the left and the others to the right."""
    from rich.cells import cell_len

    rows = [list(map(printable, row)) for row in table]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    to_left = [index < left for index in range(len(widths))]
    return "\n".join("  ".join(map(padded, row, widths, to_left)).rstrip() for row in rows)


def padded(text: str, width: int, to_left: bool = True) -> str:
    """Fill `width` columns of a terminal, in which a Chinese letter or an emoji takes two."""
    from rich.cells import cell_len

    room = " " * (width - cell_len(text))
    return text + room if to_left else room + text


def note(text: str) -> None:
    """Write a line to standard error, over the live line or above a progress bar."""
    with suppress(OSError):  # there is nowhere else to say so
        sys.stderr.write(f"{CLEAR_LINE * sys.stderr.isatty()}{printable(text)}\n")


class Bars(Display):
    def progress(
        self, items: Iterable[Item], description: str, total: int | None, beside_results: bool
    ) -> Iterable[Item]:
        """Show a bar if someone is watching and sees nothing else move."""
        if not sys.stderr.isatty() or (beside_results and sys.stdout.isatty()):
            yield from items
            return
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            yield from bar.track(items, total, description=description)

    @contextmanager
    def spinner(self, description: str) -> Iterator[None]:
        """Announce work of unknown length, and show the time that it has taken."""
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

        note(description)
        columns, hidden = (SpinnerColumn(), TimeElapsedColumn()), not sys.stderr.isatty()
        with Progress(
            *columns, console=Console(stderr=True), transient=True, disable=hidden
        ) as bar:
            bar.add_task("", total=None)
            yield


class Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def shown() -> Iterator[None]:
    """Show what the packages log, and their progress."""
    loggers, handler = [logging.getLogger(name) for name in PACKAGES], Notes()
    token = display.set(Bars())
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        display.reset(token)
        for logger in loggers:
            logger.removeHandler(handler)


@contextmanager
def on_stop_signals(handle: Callable[[int], object], with_hangup: bool = True) -> Iterator[None]:
    """Hand Ctrl-C, SIGTERM and SIGHUP to `handle`, so that work ends between frames."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if with_hangup and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signals.append(signal.SIGHUP)
    before = [signal.signal(x, lambda number, _: handle(number)) for x in signals]
    try:
        yield
    finally:
        for number, handler in zip(signals, before, strict=True):
            signal.signal(number, handler)


def plain_errors(command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """End a command with one line and status 1 on any fault that the user can mend."""

    @wraps(command)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        from pgc_core import PgcError
        from pgc_runtime.extras import EXTRAS, install_hint

        try:
            with shown():
                command(*args, **kwargs)
        except PgcError as error:
            raise click.ClickException(printable(str(error))) from error
        except ModuleNotFoundError as error:
            if error.name not in EXTRAS:
                raise
            raise click.ClickException(install_hint(error.name)) from error
        except OSError as error:
            if error.errno == errno.EPIPE:  # click ends quietly when a reader such as head leaves
                raise
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(printable(cause)) from error

    return guarded
