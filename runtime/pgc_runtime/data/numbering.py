"""Which row of the head each label names: by its index, in a column or on its line."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.data.tables import SEPARATORS, TITLE_ROWS, Row

_INDEX = r"""[\[(#"']?(?P<index>\d{1,9})["']?"""
# These marks can only part a number from a name. The others may be inside one, as in `7-eleven`.
_MARK = r" *(?P<mark>\t|[;|\])]|=>|->|=|[,:.](?!\d)|,(?=\d+$)|[-–—](?= ))"
INDEX_FIRST = re.compile(rf"\{{? *{_INDEX}(?:{_MARK}| |[-_](?!\d))\s*(?P<name>\S.*)")
INDEX_LAST = re.compile(
    rf"\{{? *(?P<name>.*?[^\s:={SEPARATORS}])(?P<gap>[\s:={SEPARATORS}]+){_INDEX}[,}}\])]?"
)
QUOTED = re.compile(r"""(["'])(.*)\1 *[,}]*""")
FEWEST_TRAILING = 5  # fewer may end in 1 to n by chance, as `gate 2` and `lane 1` do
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
        if len(found) < 2:
            continue
        numbers = [int(x["index"]) for x in found.values()]
        names = [_unquoted(x["name"]) for x in found.values()]
        bare = [n for n in lines if n not in found]
        if bare and max(bare) < min(found) and len(bare) <= TITLE_ROWS:
            bare = [] if 0 in numbers or _is_title(lines[bare[-1]]) else bare
        is_marked = form is INDEX_FIRST and all(x["mark"] for x in found.values())
        if len(bare) >= len(found) or not (is_marked or _may_be_indices(form, numbers, names)):
            continue
        is_parted = is_marked or (
            form is INDEX_LAST and all(x["gap"] != " " for x in found.values())
        )
        if bare:
            doubt = f"line {bare[0]} has no number"
        elif not is_parted and _may_be_names(form, numbers, names):
            doubt = "the numbers may be counts, or part of the names"
        elif is_marked and all(map(_has_more_cells, found.values())):
            raise InputError(
                f"{path} has numbered rows but no header that we know; "
                "start it with index,mid,display_name or index,display_name"
            )
        else:
            return [
                Row(line, {"index": str(number), "name": name})
                for line, number, name in zip(found, numbers, names, strict=True)
            ]
        if is_marked or numbers != sorted(numbers):  # or else the order is right either way
            raise InputError(
                f"{path} looks numbered, but {doubt}; write every line as '0: name', "
                "with the whole name after the colon"
            )
        return None
    return None


def _may_be_indices(form: re.Pattern[str], numbers: list[int], names: list[str]) -> bool:
    """A numbering with a slip in it counts, so that the slip is reported."""
    if _repeat(names):
        is_one_thing = len(_stems(names)) == 1 or _are_counted(numbers, names)
        return is_numbering(numbers) and not is_one_thing
    is_dense = min(numbers) <= 1 and max(numbers) <= 1.25 * len(numbers)
    return is_numbering(numbers) or (form is INDEX_FIRST and is_dense)


def _may_be_names(form: re.Pattern[str], numbers: list[int], names: list[str]) -> bool:
    if form is INDEX_LAST and 0 not in numbers and len(numbers) < FEWEST_TRAILING:
        return True
    return _repeat(names) or (form is INDEX_FIRST and _are_counted(numbers, names))


def _unquoted(name: str) -> str:
    return quoted[2] if (quoted := QUOTED.fullmatch(name)) else name


def _stems(names: Sequence[str]) -> set[str]:
    return {name.lower().removesuffix("s") for name in names}


def _has_more_cells(line: re.Match[str]) -> bool:
    return line["mark"] in SEPARATORS and line["mark"] in line["name"]


def _is_title(line: str) -> bool:
    return line.endswith(":") or bool(
        re.search(r"\b(index|id|labels|classes|names?)\b", line, re.I)
    )


def _repeat(names: Sequence[str]) -> bool:
    """Whether only the numbers tell the names apart, as in `1 star`, `2 stars` or `zone 2`."""
    return len(_stems(names)) <= 0.75 * len(names)


def _are_counted(numbers: Sequence[int], names: Sequence[str]) -> bool:
    return all(x.lower().endswith(PLURAL) == (n != 1) for n, x in zip(numbers, names, strict=True))
