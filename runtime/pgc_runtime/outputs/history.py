"""Put each event in the archive, from another thread."""

import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.stills import still_of
from pgc_runtime.pipeline.feed import Feed, Output

log = logging.getLogger(__name__)

QUEUED_EVENTS = 256
FAREWELL = 5.0  # seconds


class History(Output):
    def __init__(self, archive: Archive) -> None:
        self._archive, self._failing = archive, False
        self._starts: dict[tuple[Feed, str], tuple[str, float]] = {}  # its still's id, and when
        self._writes = queue.Queue[Callable[[], None] | None](QUEUED_EVENTS)
        self._writer = threading.Thread(target=self._write_all, daemon=True)
        self._writer.start()

    def event(self, feed: Feed, record: dict[str, Any]) -> None:
        label, score, time = record["label"], record["score"], record["time"]
        if record["event"] == "start" and feed.live.latest:
            still = still_of(feed, feed.live.latest)
            self._starts[feed, label] = still.caption.id, time
            self._write(partial(self._archive.start_event, still, label, score))
        elif start := self._starts.pop((feed, label), None):
            self._write(partial(self._archive.end_event, start[0], label, score, time - start[1]))

    def close(self) -> None:
        with suppress(queue.Full):
            self._writes.put(None, timeout=FAREWELL)
        self._writer.join(FAREWELL)

    def _write(self, write: Callable[[], None]) -> None:
        try:
            self._writes.put_nowait(write)
        except queue.Full:
            self._report("the disk is too slow")

    def _write_all(self) -> None:
        while write := self._writes.get():
            try:
                write()
            except OSError as error:
                self._report(str(error))
            else:
                self._failing &= not self._writes.empty()

    def _report(self, cause: str) -> None:
        if not self._failing:
            log.warning(f"An event was left out of the history ({cause}); running on")
        self._failing = True
