"""A live run on standard output."""

import json
import shutil
from collections.abc import Callable, Sequence

from rich.cells import set_cell_size

from pgc_runtime.capture.health import Health, duration
from pgc_runtime.cli.printing import (
    RESULT_COLUMNS,
    SUBJECT_COLUMNS,
    Record,
    answer_text,
    csv_row,
    label_text,
    views_text,
)
from pgc_runtime.cli.spreadsheet import MARK, csv_line
from pgc_runtime.cli.streams import Outlet, write_in_utf_8
from pgc_runtime.cli.terminal import CLEAR_LINE, printable
from pgc_runtime.inference.result import Result
from pgc_runtime.outputs.queued import Output
from pgc_runtime.pipeline.observation import Observation, Report

LOG_INTERVAL = 1.0  # seconds between a log's lines, at the least
EVENT_COLUMNS = ("input", "time", "event", "label", "score")


def live_printer(form: str, outlet: Outlet, events_only: bool, has_subjects: bool) -> Output:
    if form == "text":
        return LiveText(outlet, events_only)
    if form == "jsonl":
        return LiveRecords(outlet, events_only, lambda record: json.dumps(record) + "\n")
    of_events = EVENT_COLUMNS + SUBJECT_COLUMNS * has_subjects
    columns = ("utc", "camera", "zone", *(of_events if events_only else RESULT_COLUMNS))
    write_in_utf_8()
    outlet.write(MARK * (not outlet.isatty()) + csv_line(columns))  # any label may yet be taught
    return LiveRecords(outlet, events_only, lambda record: csv_row(record, columns))


class LiveRecords(Output):
    def __init__(self, outlet: Outlet, events_only: bool, line: Callable[[Record], str]) -> None:
        self._outlet, self.takes_results, self._line = outlet, not events_only, line

    def observe(self, observation: Observation) -> None:
        if not self.takes_results:
            self._outlet.writelines(map(self._line, observation.event_records()))
        elif observation.is_new:
            for answer in observation.answers:
                if result := observation.live_result(answer):
                    names = observation.names(answer.zone.name)
                    self._outlet.write(self._line(names | result.to_dict()))


class LiveText(Output):
    """A terminal gets one live line under the events, and a log gets each new label."""

    def __init__(self, outlet: Outlet, events_only: bool) -> None:
        self._outlet, self.takes_results = outlet, not events_only
        self._latest: dict[str, Observation] = {}  # by camera
        self._healths: dict[str, Health] = {}
        self._logged: dict[str, tuple[str, float]] = {}  # each zone's last label, and when

    def observe(self, observation: Observation) -> None:
        for answer, event in observation.events:
            label = observation.about(label_text(event), answer.zone.name)
            line = f"{observation.utc}  {event.event:5}  {label}"
            self._outlet.write(f"{CLEAR_LINE * self._outlet.isatty()}{printable(line)}\n")
        if self.takes_results:
            self._latest[observation.camera] = observation
            if not self._outlet.isatty():
                self._log(observation)

    def review(self, reports: Sequence[Report]) -> None:
        self._healths = {report.camera: report.health for report in reports}
        self._latest = {name: x for name, x in self._latest.items() if name in self._healths}
        if self._outlet.isatty() and self.takes_results and not self._outlet.is_behind:
            zones = [(x, y) for x in self._latest.values() for y in x.answers if not y.zone.ignore]
            parts = [
                x.about(self._summary(x, y.result, len(zones) > 1), y.zone.name) for x, y in zones
            ]
            columns = shutil.get_terminal_size().columns - 1
            self._outlet.write(CLEAR_LINE + set_cell_size(printable(" | ".join(parts)), columns))

    def close(self) -> None:
        self._outlet.write(CLEAR_LINE * self._outlet.isatty())

    def _log(self, observation: Observation) -> None:
        for zone, result in ((x.zone.name, x.result) for x in observation.answers if x.result):
            label, when = self._logged.get(key := observation.key(zone), (None, -LOG_INTERVAL))
            if result.label != label and observation.made - when >= LOG_INTERVAL:
                self._logged[key] = result.label, observation.made
                summary = observation.about(self._summary(observation, result), zone)
                self._outlet.write(f"{observation.utc}  {printable(summary)}\n")

    def _summary(
        self, observation: Observation, result: Result | None, is_brief: bool = False
    ) -> str:
        health = self._healths.get(observation.camera, Health())
        parts = [f"{x.sensor} down{_since(x.age)}" for x in health.sensors if not x.up]
        if health.stalled:
            parts.append(f"stuck{_since(health.result_age)}")
        elif result:
            parts.append(answer_text(result))
            if result.watch == "scene" and not (is_brief or result.multi_label):
                parts.append(f"frozen {result.source_label} ({result.source_score:.0%})")
                parts.append(views_text(result))
            parts += [f"{health.rate:.1f} frames/s"] * (not is_brief)
        return "  ".join(parts)


def _since(age: float | None) -> str:
    return "" if age is None else f" for {duration(age)}"
