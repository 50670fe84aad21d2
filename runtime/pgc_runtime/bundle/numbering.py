"""Which row of the head each label names: by its index, in a column or on its line."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.tables import SEPARATORS, TITLE_ROWS, Row

_INDEX = r"""[\[(#"']?(?P<index>\d{1,9})["']?"""
# These marks can only part a number from a name. The others may be inside one, as in `7-eleven`.
_MARK = r" *(?P<mark>\t|[;|\])]|=>|->|=|[,:.](?!\d)|,(?=\d+$)|[-–—](?= ))"
INDEX_FIRST = re.compile(rf"\{{? *{_INDEX}(?:{_MARK}| |[-_](?!\d))\s*(?P<name>\S.*)")
INDEX_LAST = re.compile(
    rf"\{{? *(?P<name>.*?[^\s:={SEPARATORS}])[\s:={SEPARATORS}]+{_INDEX}[,}}\])]?"
)
QUOTED = re.compile(r"""(["'])(.*)\1 *[,}]*""")
PLURAL = ("s", "people", "men", "children")


def whole_number(cell: str) -> int | None:
    whole = re.fullmatch(r"(\d{1,9})([.,]0*)?", cell)
    return int(whole[1]) if whole else None


def is_numbering(numbers: Sequence[int]) -> bool:
    """Whether these are 0 or 1 and onward, in any order."""
    first = min([*numbers, 1])
    return sorted(numbers) == list(range(first, first + len(numbers)))


def by_index(path: Path, rows: list[Row]) -> list[Row]:
    def index(row: Row) -> int:
        if (number := whole_number(row.cells["index"])) is None:
            raise InputError(
                f"{row.place(path)}: the index is {row.cells['index']!r}; use a whole number"
            )
        return number

    rows = sorted(rows, key=index)
    for expected, row in enumerate(rows, min(index(rows[0]), 1)):
        if index(row) != expected:
            raise InputError(
                f"{row.place(path)}: index {index(row)} stands where {expected} should; "
                "number the rows with no gap or repeat"
            )
    return rows


def numbered(path: Path, lines: Mapping[int, str]) -> list[Row] | None:
    """Part each line, given by its number, into index and name; None if they are only names."""
    for form in (INDEX_FIRST, INDEX_LAST):
        found = {n: match for n, line in lines.items() if (match := form.fullmatch(line))}
        if len(found) < 2 or len(found) <= len(lines) / 2 - TITLE_ROWS:
            continue
        numbers = [int(x["index"]) for x in found.values()]
        names = [
            QUOTED.sub(r"\2", x["name"]) if QUOTED.fullmatch(x["name"]) else x["name"]
            for x in found.values()
        ]
        is_marked = form is INDEX_FIRST and all(x["mark"] for x in found.values())
        is_dense = min(numbers) <= 1 and max(numbers) <= 1.25 * len(numbers)
        is_index = is_numbering(numbers) or (form is INDEX_FIRST and is_dense)
        if not (is_marked or (is_index and not _repeat(names))):
            continue
        bare = [n for n in lines if n not in found]
        has_title = bare and max(bare) < min(found) and (0 in numbers or _is_title(lines[bare[-1]]))
        doubt = f"line {bare[0]} has no number" if bare and not has_title else ""
        if doubt and len(found) <= len(lines) / 2:
            continue
        if not is_marked and form is INDEX_FIRST and _are_counted(numbers, names):
            doubt = "the numbers may be counts"
        if doubt and numbers == sorted(numbers) and not is_marked:
            return None  # as names, they are in the right order either way
        if doubt:
            raise InputError(
                f"{path} looks numbered, but {doubt}; write every line as '0: name', "
                "with the whole name after the colon"
            )
        if is_marked and all(_has_more_cells(x) for x in found.values()):
            raise InputError(
                f"{path} has numbered rows but no header that we know; "
                "start it with index,mid,display_name or index,display_name"
            )
        return [
            Row(line, {"index": str(number), "name": name})
            for line, number, name in zip(found, numbers, names, strict=True)
        ]
    return None


def _has_more_cells(line: re.Match[str]) -> bool:
    return line["mark"] in SEPARATORS and line["mark"] in line["name"]


def _is_title(line: str) -> bool:
    return line.endswith(":") or bool(
        re.search(r"\b(index|id|labels|classes|names?)\b", line, re.I)
    )


def _repeat(names: Sequence[str]) -> bool:
    """Whether only the numbers tell the names apart, as in `1 star`, `2 stars` or `zone 2`."""
    return len({name.lower().removesuffix("s") for name in names}) <= 0.75 * len(names)


def _are_counted(numbers: Sequence[int], names: Sequence[str]) -> bool:
    return all(x.lower().endswith(PLURAL) == (n != 1) for n, x in zip(numbers, names, strict=True))
