"""Label files: a table with `index` and `display_name` columns, or one name a line."""

import csv
import re
import unicodedata
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.limits import LARGEST_LABEL_FILE, LONGEST_LABEL, MOST_LABELS, LimitError
from pgc_runtime.tables import SEPARATORS, TITLE_ROWS, Row, read_table, read_text

CLASS_HEADINGS = ("label", "labels", "class", "class_name", "category")
COLUMNS = {
    "index": ("index",),
    "mid": ("mid",),
    "name": ("display_name", "displayname", "name", *CLASS_HEADINGS),
}
FILLED_LINE = re.compile(rf"[^\s{SEPARATORS}].*")
NUMBERED_ROW = re.compile(rf"\"?\d+\"?\s*[{SEPARATORS}]")


@dataclass(frozen=True)
class Label:
    name: str
    mid: str = ""  # what the papers' data lists call the class


def label_key(name: str) -> str:
    """Make one name equal however it is capitalised, spaced or composed, as in a folder's name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def read_labels(path: Path) -> list[Label]:
    """Return the labels in the order of the head's rows."""
    text = read_text(path, LARGEST_LABEL_FILE).replace("\N{NO-BREAK SPACE}", " ")
    if next(islice(FILLED_LINE.finditer(text), MOST_LABELS + TITLE_ROWS, None), None):
        raise _too_many(path)
    is_table = path.suffix.lower() in (".csv", ".tsv")
    rows = read_table(path, text, COLUMNS, ["index", "name"])
    if rows is not None:
        rows = _by_index(path, rows)
    elif is_table:
        rows = read_table(path, text, COLUMNS, ["name"])
    labels = _plain_list(path, text, is_table) if rows is None else [_label(path, x) for x in rows]
    if not labels:
        raise InputError(f"{path} holds no labels; write one a line")
    if len(labels) > MOST_LABELS or any(len(x.name + x.mid) > LONGEST_LABEL for x in labels):
        raise _too_many(path)
    return labels


def _too_many(path: Path) -> LimitError:
    return LimitError(
        f"{path} is over the limit of {MOST_LABELS:,} labels of {LONGEST_LABEL:,} characters; "
        "write one short name a line"
    )


def _label(path: Path, row: Row) -> Label:
    if not row.cells["name"]:
        raise InputError(f"{path}, line {row.line}: the label has no name; give it one")
    return Label(row.cells["name"], row.cells.get("mid", ""))


def _by_index(path: Path, rows: list[Row]) -> list[Row]:
    def index(row: Row) -> int:
        if not (whole := re.fullmatch(r"(\d{1,9})([.,]0*)?", row.cells["index"])):
            raise InputError(
                f"{path}, line {row.line}: the index is {row.cells['index']!r}; use a whole number"
            )
        return int(whole[1])

    rows = sorted(rows, key=index)
    for expected, row in enumerate(rows, min(index(rows[0]), 1) if rows else 0):
        if index(row) != expected:
            raise InputError(
                f"{path}, line {row.line}: index {index(row)} stands where {expected} should; "
                "number the rows with no gap or repeat"
            )
    return rows


def _plain_list(path: Path, text: str, is_table: bool) -> list[Label]:
    lines = [line.strip() for line in text.split("\n") if FILLED_LINE.search(line)]
    if lines and lines[0].lower().rstrip(":") in COLUMNS["name"]:
        del lines[0]
    if sum(bool(NUMBERED_ROW.match(line)) for line in lines) > len(lines) / 2:
        raise InputError(
            f"{path} has numbered rows but no header that we know; "
            "start it with index,mid,display_name or index,display_name"
        )
    if is_table:  # a spreadsheet quotes the names that hold commas
        lines = [",".join(next(csv.reader([x]))).strip(" " + SEPARATORS) for x in lines]
    return [Label(line) for line in lines]
