"""Label files: a table, one name a line with or without its number, or JSON."""

import csv
import logging
import re
import unicodedata
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from pgc_core import InputError
from pgc_runtime.data.numbering import by_index, is_numbering, numbered, whole_number
from pgc_runtime.data.tables import (
    SEPARATORS,
    TITLE_ROWS,
    Header,
    Row,
    headers,
    heading_key,
    rows_under,
)
from pgc_runtime.limits import LARGEST_LABEL_FILE, LONGEST_LABEL, MOST_LABELS, LimitError, read_text

log = logging.getLogger(__name__)

CLASS_HEADINGS = ("label", "labels", "class_name", "label_name", "class", "category")
COLUMNS = {
    "index": ("index", "idx", "class_index", "label_index"),
    "mid": ("mid",),
    "name": ("display_name", "displayname", "name", "class_name", "label_name", *CLASS_HEADINGS),
}
EVERYDAY_HEADINGS = ("name", "label", "class", "category")  # which a model may well have as labels
FILLED_LINE = re.compile(rf"[^\s{SEPARATORS}].*")
NO_LABEL = re.compile(r'[{}]|""|```\w*|sep=.')  # lines that tools put around a list
JSON_EXAMPLE = '["cat", "dog"] or {"0": "cat", "1": "dog"}'


@dataclass(frozen=True)
class Label:
    name: str
    mid: str = ""  # what the papers' data lists call the class


@lru_cache(2**15)  # as each example or change of a zone goes through all the labels
def label_key(name: str) -> str:
    """Make one name equal however it is capitalised, spaced or composed, as in a folder's name."""
    words = re.sub(r"_|,(?=[\s_])", " ", unicodedata.normalize("NFKC", name).casefold()).split()
    return re.sub(r"^(\d+)\.0$", r"\1", " ".join(words))  # as pandas writes a class number


def read_labels(path: Path) -> list[Label]:
    """Return the labels in the order of the head's rows."""
    text = read_text(path, LARGEST_LABEL_FILE).replace("\N{NO-BREAK SPACE}", " ")
    if next(islice(FILLED_LINE.finditer(text), MOST_LABELS + TITLE_ROWS, None), None):
        raise _too_many(path)
    if path.suffix.lower() == ".json":
        rows = _json_rows(path, text)
    elif header := _header(path, text):
        rows = _table_rows(path, text, header)
    else:
        rows = _list_rows(path, text)
    if not rows:
        raise InputError(f"{path} holds no labels; write one a line")
    labels = [
        _label(path, row) for row in (by_index(path, rows) if "index" in rows[0].cells else rows)
    ]
    if len(labels) > MOST_LABELS or any(len(x.name + x.mid) > LONGEST_LABEL for x in labels):
        raise _too_many(path)
    return labels


def _too_many(path: Path) -> LimitError:
    return LimitError(
        f"{path} is over the limit of {MOST_LABELS:,} labels of {LONGEST_LABEL:,} characters; "
        "write one short name a line"
    )


def _label(path: Path, row: Row) -> Label:
    mid = row.cells.get("mid", "")
    if not (name := row.cells.get("name", mid)):  # Kinetics50's mids are its names
        raise InputError(f"{row.place(path)}: the label has no name; give it one")
    return Label(re.sub(r"(?<=[^\s_])_ ", ", ", name), mid)  # VGGSound's stand-in for a comma


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv")


def _header(path: Path, text: str) -> Header | None:
    """Find a header of two or more columns. A line such as `tag, label` in a list is not one."""
    for required in (["index", "name"], ["index", "mid"]):
        if header := next(headers(path, text, COLUMNS, required), None):
            return header
    for header in (x for x in headers(path, text, COLUMNS, ["name"]) if any(x.headings[1:])):
        lines = [x.rstrip(" " + SEPARATORS) for x in text.split("\n")]
        parted = [header.separator in line for line in lines[header.line :] if line]
        if parted and (sum(parted) > len(parted) / 2 if _is_table(path) else all(parted)):
            above = lines[header.line - 2] if header.line > 1 else ""
            heading = header.headings[header.places["name"]]
            if header.separator in above and above[0] != "#" and heading in EVERYDAY_HEADINGS:
                raise _heading_or_label(path, header.line, heading)
            return header
    return None


def _heading_or_label(path: Path, line: int, word: str) -> InputError:
    return InputError(
        f"{path}, line {line}: {word!r} may be a heading or a label; put a heading on line 1"
    )


def _table_rows(path: Path, text: str, header: Header) -> list[Row]:
    """With no `index` heading, a column that numbers the rows is the index under any heading."""
    rows = list(rows_under(path, text, header))
    if "index" in header.places:
        return rows
    for place, heading in islice(enumerate(header.headings), TITLE_ROWS):
        if place == header.places["name"]:
            continue
        indexed = list(
            rows_under(path, text, replace(header, places=header.places | {"index": place}))
        )
        numbers = [x for row in indexed if (x := whole_number(row.cells["index"])) is not None]
        is_id = heading.rpartition("_")[2] == "id" and numbers != sorted(numbers)
        if len(numbers) == len(rows) and (is_numbering(numbers) or is_id):
            return indexed
    return rows


def _list_rows(path: Path, text: str) -> list[Row]:
    lines = {
        number: line.strip()
        for number, line in enumerate(text.split("\n"), 1)
        if FILLED_LINE.search(line) and not NO_LABEL.fullmatch(line.strip())
    }
    for number, line in lines.items():
        if len(line) > LONGEST_LABEL:
            raise _too_many(path)
        if _is_table(path):  # a spreadsheet quotes the names that hold commas
            if line.startswith('"') and line.count('"') % 2:
                raise InputError(f"{path}, line {number}: a name is cut short; close its quotes")
            lines[number] = ",".join(next(csv.reader([line]))).strip(" " + SEPARATORS)
    start = _first_line(path, lines)
    lines = {number: line for number, line in lines.items() if number >= start}
    if rows := numbered(path, lines):
        return rows
    first, *others = lines or [0]
    if len(others) > 1 and others[0] > first + 1 and others[-1] - others[0] < len(others):
        log.info(f"{path}: took {lines[first]!r} for a label; if it is a title, remove it")
    return [Row(number, {"name": line}) for number, line in lines.items()]


def _first_line(path: Path, lines: dict[int, str]) -> int:
    """Return the number of the line after any comments, title and heading."""
    start, above = 1, list[str]()
    for number, line in islice(lines.items(), TITLE_ROWS):
        if not above and line.startswith("# "):
            start = number + 1
        elif heading_key(line.rstrip(":")) in COLUMNS["name"]:
            is_everyday = line.lower() in EVERYDAY_HEADINGS
            if not above and is_everyday and not _is_table(path):
                log.info(
                    f"{path}: took {line!r} for a heading; if it is a label, put 'labels' above it"
                )
            is_set_apart = number - 1 not in lines and all(" " in title for title in above)
            if not above or is_set_apart or line.endswith(":") or "_" in heading_key(line):
                return number + 1
            longest = max((len(x.split()) for n, x in lines.items() if n > number), default=99)
            if all(len(title.split()) > max(longest, 2) for title in above):
                raise _heading_or_label(path, number, line)
            break
        else:
            above.append(line)
    return start


def _json_rows(path: Path, text: str) -> list[Row]:
    """A list, a map between numbers and names, or a Hugging Face config that holds one."""
    try:
        content: Any = msgspec.json.decode(text, type=list[str] | dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not as expected ({error}); write {JSON_EXAMPLE}") from error
    if isinstance(content, dict) and isinstance(content.get("id2label"), dict):
        content = content["id2label"]
    rows = []
    for pair in content.items() if isinstance(content, dict) else enumerate(content):
        match pair:
            case (index, str(name)) | (str(name), int(index)):
                cells = {"name": name.strip()}
            case (index, [str(mid), str(name)]):  # as in Keras's ImageNet index
                cells = {"name": name.strip(), "mid": mid}
            case _:
                raise InputError(f"{path} has no name at {pair[0]!r}; write {JSON_EXAMPLE}")
        rows.append(Row(0, cells | {"index": str(index)}))
    return rows
