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
from pgc_runtime.inference.files import Outcome
from pgc_runtime.inference.result import Result
from pgc_runtime.pipeline.spans import Span

WIDEST_COLUMN = 32
RESULT_COLUMNS = ("input", "time", "label", "score", "source_label", "source_score", "views")
EVENT_COLUMNS = ("input", "label", "start", "end", "score")

Record = dict[str, Any]


def views_text(result: Result) -> str:
    """List the views in use, each with its reliability if the method has one."""
    shares = {view: f" {share:.0%}" for view, share in result.reliability.items()}
    return ", ".join(view + shares.get(view, "") for view in result.views)


def result_printer(
    form: str, labels: Sequence[str], files: Sequence[Path]
) -> Callable[[Any], None]:
    """Return what prints each `Outcome`."""
    if form == "text":
        return Table(labels)
    write = _record_printer(form, RESULT_COLUMNS, labels, files)
    return lambda x: write({"input": str(x[0]), "time": round(x[1], 4)} | x[2].to_dict())


def event_printer(form: str, labels: Sequence[str], files: Sequence[Path]) -> Callable[[Any], None]:
    """Return what prints each `Span`."""
    if form == "text":
        return EventTable(labels)
    write = _record_printer(form, EVENT_COLUMNS, labels, files)

    def show(span: Span) -> None:
        numbers = {name: round(getattr(span, name), 4) for name in ("start", "end", "score")}
        write({"input": str(span.path), "label": span.label} | numbers)

    return show


def csv_row(record: Record, columns: Sequence[str]) -> str:
    cells = (record.get(column) for column in columns)
    return csv_line(" ".join(x) if isinstance(x, list) else x for x in cells)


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
    def __init__(self, labels: Sequence[str]) -> None:
        self._width = _label_width(labels)
        self._row("start", "end", "label", "input")

    def __call__(self, span: Span) -> None:
        label = f"{span.label} ({span.score:.0%})"
        self._row(_clock(span.start), _clock(span.end), label, str(span.path))

    def _row(self, start: str, end: str, label: str, name: str) -> None:
        label = padded(printable(label), self._width)
        click.echo(f"{start:>10}  {end:>10}  {label}  {printable(name)}")


class Table:
    """The frozen and the calibrated answer side by side, starred where they differ."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._width, self._started = _label_width(labels), False

    def __call__(self, outcome: Outcome) -> None:
        path, time, result = outcome
        if not self._started:
            self._row("time", "frozen", " ", "calibrated", "views", "input")
            self._started = True
        self._row(
            f"{time:.2f}",
            f"{result.source_label} ({result.source_score:.0%})",
            " " if result.label == result.source_label else "*",
            f"{result.label} ({result.score:.0%})",
            views_text(result),
            str(path),
        )

    def _row(self, time: str, frozen: str, star: str, ours: str, views: str, name: str) -> None:
        frozen, ours = (padded(printable(x), self._width) for x in (frozen, ours))
        click.echo(f"{time:>8}  {frozen} {star} {ours}  {views:31}  {printable(name)}")
