"""Lines of CSV that a spreadsheet opens rightly."""

import csv
import io
import re
from collections.abc import Iterable

MARK = "\N{ZERO WIDTH NO-BREAK SPACE}"  # without which Excel does not read UTF-8
MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
NUMBER_OR_DATE = rf"(?=.*\d)(?:[\d\s.,:/%$€£()e+-]|[ap]m|(?:{MONTH})[a-z]{{0,6}}(?![a-z]))+"
VALUE = re.compile(rf"\s*(?:true|false|#[\w/]+[!?]?)\s*|{NUMBER_OR_DATE}", re.IGNORECASE)
WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,10}")  # which shows as it was written


def as_text(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would run, or turn into a number or a date."""
    is_changed = FORMULA.match(text) or (VALUE.fullmatch(text) and not WHOLE_NUMBER.fullmatch(text))
    return f"'{text}" if is_changed else text


def csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(as_text(x) if isinstance(x, str) else x for x in cells)
    return line.getvalue()
