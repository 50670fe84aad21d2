"""Lists of what happens when in recordings: a table with a header, or Audacity's labels."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.data.labels import CLASS_HEADINGS
from pgc_runtime.data.tables import FILE_COLUMNS, SEPARATORS, Header, Row, headers, rows_under
from pgc_runtime.limits import read_text


def _in_seconds(*names: str) -> list[str]:
    units = ("", "_s", "_sec", "_secs", "_seconds", "_(s)", "_(sec)", "_(seconds)", "_[s]")
    return [
        name + time + unit for name in names for time in ("", "_time", "time") for unit in units
    ]


COLUMNS = {
    "file": (*(x for names in FILE_COLUMNS.values() for x in names), "input", "recording"),
    "label": (*CLASS_HEADINGS, "event_label", "event", "annotation", "name"),
    "start": _in_seconds("start", "begin", "onset", "from"),
    "end": _in_seconds("end", "stop", "offset", "to"),
    "duration": _in_seconds("duration", "length"),
}
TIME = re.compile(
    r"(?:(?:(\d+):)?(\d+):(?=[0-5]?\d\b))?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d\d?)? ?s?", re.I
)
# One of its first two cells is a number, so it is no title.
LIKE_A_ROW = re.compile(rf"([^{SEPARATORS}]*[{SEPARATORS}])?\W*\d[\d.:]*([{SEPARATORS}]| +\d)")
MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
EXAMPLE = "start it with the header file,label,start,end, or export Audacity's labels"


@dataclass(frozen=True, slots=True)
class Span:
    file: str  # empty where the list is of one recording
    label: str
    times: tuple[float, float] | None  # the start and the end in seconds, if the row has them
    place: str  # for messages


def read_spans(path: Path) -> list[Span]:
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    header = span_header(path, text)
    rows = list(rows_under(path, text, header) if header else _bare_rows(path, text))
    _check_commas(path, rows)
    if header and "file" in header.places and any(x.cells["file"] for x in rows):
        for row in (x for x in rows if not x.cells["file"]):
            raise InputError(f"{row.place(path)}: the row names no file; give it one")
    return [_span(row.cells, row.place(path)) for row in rows]


def span_header(path: Path, text: str) -> Header | None:
    found = headers(path, text, COLUMNS, ["label", "start"])
    return next((x for x in found if x.places.keys() & {"end", "duration"}), None)


def _bare_rows(path: Path, text: str) -> Iterator[Row]:
    """Lines of a start, an end and a label. After a backslash, Audacity gives frequencies."""
    title, has_rows = None, False
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip(SEPARATORS + " ") or line.lstrip().startswith(("\\", "# ")):
            continue
        if cells := _bare_cells(line.strip()):
            has_rows = True
            yield Row(number, cells)
        elif has_rows or LIKE_A_ROW.match(line):
            raise InputError(
                f"{path}, line {number}: expected a start, an end and a label; {EXAMPLE}"
            )
        else:
            title = number
    if title and not has_rows:
        raise InputError(f"{path} is no list of spans that we know; {EXAMPLE}")


def _bare_cells(line: str) -> dict[str, str] | None:
    for separator in (r"\t", ";", r"\|", r"(?<=\d) ", ","):  # a comma may be a decimal one
        start, end, label = [*re.split(rf" *{separator}\s*", line, maxsplit=2), "", ""][:3]
        cells = {"start": start, "end": end, "label": label.rstrip(SEPARATORS)}
        cells = {name: re.sub(r'^"(.*)"$', r"\1", cell.strip()) for name, cell in cells.items()}
        if TIME.fullmatch(cells["start"]) and TIME.fullmatch(cells["end"]):
            return cells
    return None


def _check_commas(path: Path, rows: Iterable[Row]) -> None:
    """1,250 is read as 1.25 only beside another time that must have a decimal comma."""
    with_comma = [
        (row, cell)
        for row in rows
        for name in ("start", "end", "duration")
        if "," in (cell := row.cells.get(name, ""))
    ]
    if with_comma and all(MAY_BE_THOUSANDS.fullmatch(cell) for _, cell in with_comma):
        row, cell = with_comma[0]
        raise InputError(
            f"{row.place(path)}: {cell} may be {cell.replace(',', '.')} or "
            f"{cell.replace(',', '')} seconds; write it as one of those"
        )


def _span(cells: dict[str, str], place: str) -> Span:
    last = "end" if "end" in cells else "duration"
    times = None
    if cells["start"] or cells[last]:
        start, end = (_seconds(cells[name], name, place) for name in ("start", last))
        times = start, end if last == "end" else start + end
        if times[1] < start:
            raise InputError(
                f"{place}: it ends at {cells[last]}, before its start at {cells['start']}; "
                "give both as times in the recording"
            )
    return Span(cells.get("file", ""), cells["label"], times, place)


def _seconds(cell: str, name: str, place: str) -> float:
    if not (found := TIME.fullmatch(cell)):
        raise InputError(
            f"{place}: the {name} is {repr(cell[:40]) if cell else 'missing'}; "
            "give seconds into the recording, or h:mm:ss"
        )
    hours, minutes, seconds, exponent = found.groups("")
    seconds = seconds.replace(",", ".") + exponent
    return 3600 * float(hours or 0) + 60 * float(minutes or 0) + float(seconds)
