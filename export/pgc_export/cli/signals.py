"""Ctrl-C, SIGTERM and SIGHUP, for the commands that train."""

from collections.abc import Iterator
from contextlib import contextmanager

from pgc_export.stopping import Stop, Stopped
from pgc_runtime.cli.terminal import note, on_stop_signals


@contextmanager
def stopped_by_signals(stop: Stop, farewell: str) -> Iterator[None]:
    try:
        with on_stop_signals(stop.request):
            yield
    except Stopped as stopped:
        note(farewell)
        raise SystemExit(128 + stopped.signal) from None
