"""Results on standard output, for people and for programs."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from rich.cells import cell_len

from pgc_runtime.cli.spreadsheet import MARK, csv_line
from pgc_runtime.cli.streams import write_in_utf_8
from pgc_runtime.cli.terminal import padded, printable
from pgc_runtime.inference.result import NOTHING, Result, Subject
from pgc_runtime.pipeline.events import Event
from pgc_runtime.pipeline.observation import Observation

WIDEST_COLUMN = 32
RESULT_COLUMNS = ("input", "time", "label", "score", "source_label", "source_score", "views")
EVENT_COLUMNS = ("input", "label", "start", "end", "score")
SUBJECT_COLUMNS = ("id", "box")

Record = dict[str, Any]


def views_text(result: Result) -> str:
    """List the views in use, each with its reliability if the method has one."""
    shares = {view: f" {share:.0%}" for view, share in result.reliability.items()}
    return ", ".join(view + shares.get(view, "") for view in result.views)


def label_text(found: Event | Subject) -> str:
    subject = found.subject if isinstance(found, Event) else found
    return f"{found.label}{f' #{subject.id}' if subject else ''} ({found.score:.0%})"


def answer_text(result: Result) -> str:
    """List the subjects, or the best label and any others that are more likely than not."""
    if result.watch == "subjects":
        return ", ".join(map(label_text, result.subjects)) or NOTHING
    count = max(int((result.scores > 0.5).sum()), 1)
    return ", ".join(f"{label} ({score:.0%})" for label, score in result.top(count))


def file_printer(
    form: str, labels: Sequence[str], files: Sequence[Path], events_only: bool, has_subjects: bool
) -> Callable[[Observation], None]:
    """Return what prints each observation's result, or else a row for each event that it ends."""
    if form == "text":
        return EventTable(labels, has_subjects) if events_only else Table(labels)
    columns = EVENT_COLUMNS + SUBJECT_COLUMNS * has_subjects if events_only else RESULT_COLUMNS
    write = _record_printer(form, columns, labels, files)

    def show(observation: Observation) -> None:
        name, [answer] = {"input": observation.input}, observation.answers
        for event in _ended(observation) if events_only else ():
            numbers = {"start": event.start, "end": event.since, "score": event.score}
            rounded = {key: round(x, 4) for key, x in numbers.items()}
            write(name | {"label": event.label} | rounded | event.located())
        if observation.moment and answer.result and not events_only:
            write(name | {"time": round(observation.moment.time, 4)} | answer.result.to_dict())

    return show


def _ended(observation: Observation) -> list[Event]:
    return [event for _, event in observation.events if event.event == "end"]


def csv_row(record: Record, columns: Sequence[str]) -> str:
    cells = (record.get(column) for column in columns)
    return csv_line(" ".join(map(str, x)) if isinstance(x, list) else x for x in cells)


def _record_printer(
    form: str, columns: Sequence[str], labels: Sequence[str], files: Sequence[Path]
) -> Callable[[Record], None]:
    if form == "jsonl":
        return lambda record: click.echo(json.dumps(record))

    def write(text: str) -> None:
        sys.stdout.write(text)  # click would strip what looks like a colour code from a label
        sys.stdout.flush()

    write_in_utf_8()
    is_plain = all(str(text).isascii() for text in (*labels, *files))
    write(MARK * (not is_plain and not sys.stdout.isatty()) + csv_line(columns))
    return lambda record: write(csv_row(record, columns))


def _label_width(labels: Sequence[str]) -> int:
    longest = min(max(cell_len(printable(label)) for label in labels), WIDEST_COLUMN)
    return max(longest + len(" (100%)"), len("calibrated"))


def _clock(seconds: float) -> str:
    """As a player shows it."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"


class EventTable:
    def __init__(self, labels: Sequence[str], has_subjects: bool) -> None:
        self._width = _label_width(labels) + len(" #999") * has_subjects
        self._row("start", "end", "label", "input")

    def __call__(self, observation: Observation) -> None:
        for event in _ended(observation):
            self._row(
                _clock(event.start), _clock(event.since), label_text(event), observation.input
            )

    def _row(self, start: str, end: str, label: str, name: str) -> None:
        label = padded(printable(label), self._width)
        click.echo(f"{start:>10}  {end:>10}  {label}  {printable(name)}")


class Table:
    """The frozen and the calibrated answer side by side, starred where they differ."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._width, self._started = _label_width(labels), False

    def __call__(self, observation: Observation) -> None:
        if not (observation.moment and (result := observation.answers[0].result)):
            return None
        name, time = observation.input, observation.moment.time
        if result.watch == "subjects" or result.multi_label:
            return click.echo(printable(f"{time:8.2f}  {answer_text(result)}  {name}"))
        if not self._started:
            self._row("time", "frozen", " ", "calibrated", "views", "input")
            self._started = True
        self._row(
            f"{time:.2f}",
            f"{result.source_label} ({result.source_score:.0%})",
            " " if result.label == result.source_label else "*",
            answer_text(result),
            views_text(result),
            name,
        )

    def _row(self, time: str, frozen: str, star: str, ours: str, views: str, name: str) -> None:
        frozen, ours = (padded(printable(x), self._width) for x in (frozen, ours))
        click.echo(f"{time:>8}  {frozen} {star} {ours}  {views:31}  {printable(name)}")
