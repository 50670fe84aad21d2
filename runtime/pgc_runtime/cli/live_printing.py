"""A live run on standard output."""

import json
import shutil
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from rich.cells import set_cell_size

from pgc_runtime.capture.health import Health, duration
from pgc_runtime.cli.printing import RESULT_COLUMNS, Record, csv_row, views_text
from pgc_runtime.cli.spreadsheet import MARK, csv_line
from pgc_runtime.cli.streams import Outlet, write_in_utf_8
from pgc_runtime.cli.terminal import CLEAR_LINE, printable
from pgc_runtime.pipeline.feed import Feed, Output
from pgc_runtime.pipeline.loop import LiveResult

LOG_INTERVAL = 1.0  # seconds between a log's lines, at the least
EVENT_COLUMNS = ("input", "time", "event", "label", "score")


def live_printer(form: str, outlet: Outlet, events_only: bool) -> Output:
    if form == "text":
        return LiveText(outlet, events_only)
    if form == "jsonl":
        return LiveRecords(outlet, events_only, lambda record: json.dumps(record) + "\n")
    columns = ("utc", "camera", "zone", *(EVENT_COLUMNS if events_only else RESULT_COLUMNS))
    write_in_utf_8()
    outlet.write(MARK * (not outlet.isatty()) + csv_line(columns))  # any label may yet be taught
    return LiveRecords(outlet, events_only, lambda record: csv_row(record, columns))


class LiveRecords(Output):
    def __init__(self, outlet: Outlet, events_only: bool, line: Callable[[Record], str]) -> None:
        self._outlet, self._events_only, self._line = outlet, events_only, line

    def result(self, feed: Feed, result: LiveResult) -> None:
        if not self._events_only:
            self._outlet.write(self._line(feed.origin | result.to_dict()))

    def event(self, feed: Feed, record: dict[str, Any]) -> None:
        if self._events_only:
            self._outlet.write(self._line(record))


class LiveText(Output):
    """A terminal gets one live line under the events, and a log gets each new label."""

    def __init__(self, outlet: Outlet, events_only: bool) -> None:
        self._outlet, self._events_only = outlet, events_only
        self._logged = WeakKeyDictionary[Feed, tuple[str, float]]()  # the last label, and when

    def result(self, feed: Feed, result: LiveResult) -> None:
        if self._events_only or self._outlet.isatty():
            return
        last = self._logged.get(feed)
        if not last or (result.label != last[0] and result.time - last[1] >= LOG_INTERVAL):
            self._logged[feed] = result.label, result.time
            summary = feed.about(_summary(result, feed.live.health()))
            self._outlet.write(f"{result.utc}  {printable(summary)}\n")

    def event(self, feed: Feed, record: dict[str, Any]) -> None:
        label = feed.about(f"{record['label']} ({record['score']:.0%})")
        line = f"{record['utc']}  {record['event']:5}  {label}"
        self._outlet.write(f"{CLEAR_LINE * self._outlet.isatty()}{printable(line)}\n")

    def review(self, feeds: Sequence[Feed]) -> None:
        if self._outlet.isatty() and not (self._events_only or self._outlet.is_behind):
            parts = [x.about(_summary(x.live.latest, x.health, len(feeds) > 1)) for x in feeds]
            columns = shutil.get_terminal_size().columns - 1
            self._outlet.write(CLEAR_LINE + set_cell_size(printable(" | ".join(parts)), columns))

    def close(self) -> None:
        self._outlet.write(CLEAR_LINE * self._outlet.isatty())


def _summary(result: LiveResult | None, health: Health, is_brief: bool = False) -> str:
    parts = [f"{x.sensor} down{_since(x.age)}" for x in health.sensors if not x.up]
    if health.stalled:
        parts.append(f"stuck{_since(health.result_age)}")
    elif result:
        parts.append(f"{result.label} ({result.score:.0%})")
        if not is_brief:
            parts.append(f"frozen {result.source_label} ({result.source_score:.0%})")
            parts += [views_text(result), f"{health.rate:.1f} frames/s"]
    return "  ".join(parts)


def _since(age: float | None) -> str:
    return "" if age is None else f" for {duration(age)}"
