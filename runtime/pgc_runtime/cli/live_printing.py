"""A live run on standard output."""

import json
import shutil
from typing import Any

from rich.cells import set_cell_size

from pgc_runtime.cli.printing import views_text
from pgc_runtime.cli.streams import Outlet
from pgc_runtime.cli.terminal import CLEAR_LINE, printable
from pgc_runtime.live.health import Health, duration
from pgc_runtime.live.loop import LiveResult
from pgc_runtime.live.service import Feed, Output

LOG_INTERVAL = 1.0  # seconds between a log's lines, at the least


class LiveJson(Output):
    def __init__(self, outlet: Outlet, events_only: bool) -> None:
        self._outlet, self._events_only = outlet, events_only

    def result(self, feed: Feed, result: LiveResult) -> None:
        if not self._events_only:
            self._outlet.write(json.dumps({"input": feed.live.name} | result.to_dict()) + "\n")

    def event(self, feed: Feed, record: dict[str, Any]) -> None:
        if self._events_only:
            self._outlet.write(json.dumps(record) + "\n")


class LiveText(Output):
    """A terminal gets one live line under the events, and a log gets each new label."""

    def __init__(self, outlet: Outlet, events_only: bool) -> None:
        self._outlet, self._events_only = outlet, events_only
        self._logged: dict[Feed, LiveResult] = {}

    def result(self, feed: Feed, result: LiveResult) -> None:
        if self._events_only or self._outlet.isatty():
            return
        last = self._logged.get(feed)
        if not last or (result.label != last.label and result.time - last.time >= LOG_INTERVAL):
            self._logged[feed] = result
            self._outlet.write(f"{result.utc}  {_summary(result, feed.live.health())}\n")

    def event(self, feed: Feed, record: dict[str, Any]) -> None:
        line = f"{record['utc']}  {record['event']:5}  {record['label']} ({record['score']:.0%})"
        self._outlet.write(f"{CLEAR_LINE * self._outlet.isatty()}{printable(line)}\n")

    def health(self, feed: Feed, health: Health) -> None:
        if self._outlet.isatty() and not (self._events_only or self._outlet.is_behind):
            line = _summary(feed.live.latest, health)
            columns = shutil.get_terminal_size().columns - 1
            self._outlet.write(CLEAR_LINE + set_cell_size(line, columns))

    def close(self) -> None:
        self._outlet.write(CLEAR_LINE * self._outlet.isatty())


def _summary(result: LiveResult | None, health: Health) -> str:
    parts = [f"{x.sensor} down{_since(x.age)}" for x in health.sensors if not x.up]
    if health.stalled:
        parts.append(f"stuck{_since(health.result_age)}")
    elif result:
        parts.append(f"{result.label} ({result.score:.0%})")
        parts.append(f"frozen {result.source_label} ({result.source_score:.0%})")
        parts += [views_text(result), f"{health.rate:.1f} frames/s"]
    return printable("  ".join(parts))


def _since(age: float | None) -> str:
    return "" if age is None else f" for {duration(age)}"
