"""Text files and tables as people and spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from pgc_core import InputError
from pgc_runtime.limits import read_text

Content = TypeVar("Content")

SEPARATORS = ",;\t|"
TITLE_ROWS = 20  # that may stand above the header
LINE = re.compile(r".*\n|.+")
# Where two of a row's files hold the same sensor, the later column wins.
FILE_COLUMNS = {
    "file": ("path", "file", "filename", "file_name", "filepath", "file_path", "clip"),
    "video": ("video", "video_path"),
    "image": ("image", "image_path", "picture"),
    "audio": ("audio", "audio_path", "sound", "wav"),
}


@dataclass(frozen=True, slots=True)
class Row:
    line: int  # 0 where the format has no lines
    cells: dict[str, str]

    def place(self, path: Path) -> str:
        return f"{path}, line {self.line}" if self.line else str(path)


def read_json(path: Path, shape: type[Content], example: str) -> Content:
    try:
        return msgspec.json.decode(read_text(path), type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not as expected ({error}); write {example}") from error


@dataclass(frozen=True)
class Header:
    places: dict[str, int]  # of the columns that we know
    headings: list[str]  # of all, as `heading_key` gives them
    separator: str
    line: int


def heading_key(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def read_table(
    path: Path, text: str, columns: Mapping[str, Sequence[str]], required: Collection[str]
) -> Iterable[Row] | None:
    """Return the rows under a header that has the `required` columns, or None if there is none."""
    header = next(headers(path, text, columns, required), None)
    return rows_under(path, text, header) if header else None


def headers(
    path: Path, text: str, columns: Mapping[str, Sequence[str]], required: Collection[str]
) -> Iterator[Header]:
    """Yield each row near the top that has the `required` columns.

    `columns` gives the headings that each may have, in lower case with underscores, the best first.
    """
    for separator in SEPARATORS:
        for line, cells in itertools.islice(_filled_rows(path, text, separator), TITLE_ROWS):
            keys = list(map(heading_key, cells))
            places = {
                name: keys.index(present[0])
                for name, headings in columns.items()
                if (present := [heading for heading in headings if heading in keys])
            }
            if places.keys() >= set(required):
                yield Header(places, keys, separator, line)


def rows_under(path: Path, text: str, header: Header) -> Iterator[Row]:
    """Yield one row at a time, as a list may have millions."""
    width = len(header.headings)
    for line, cells in _filled_rows(path, text, header.separator):
        if line <= header.line:
            continue
        cells = [cell.strip() for cell in cells] + [""] * (width - len(cells))
        if any(cells[width:]):
            raise InputError(
                f"{path}, line {line}: there are more cells than headings; "
                "put quotes around a name that holds the separator"
            )
        if "\n" in "".join(cells):
            raise InputError(
                f"{path}, line {line}: a cell runs over several lines; close its quotes"
            )
        yield Row(line, {name: cells[place] for name, place in header.places.items()})


def _filled_rows(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    lines = (line[0] for line in LINE.finditer(text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        yield from ((reader.line_num, row) for row in reader if "".join(row).strip())
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}); save it as CSV") from error
