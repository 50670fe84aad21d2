"""Examples that serve several cameras or zones. They have one state file, and each has copies."""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from pgc_core import Calibrator, Example
from pgc_runtime.config.names import digest
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.inference.examples import CopiedExample, copy_examples, teach_copies
from pgc_runtime.inference.state import is_same_network

BORROWED = "shared example "  # begins the source of a copy

_copies = WeakKeyDictionary[Calibrator[Any], dict[str, CopiedExample]]()


def is_borrowed(example: Example) -> bool:
    return example.source.startswith(BORROWED)


def borrow(calibration: Calibration, lender: Calibrator[Any] | None) -> bool:
    """Bring a calibration's copies up to date with the lender's examples, if it can use those."""
    own, lent = calibration.calibrator, _lent(lender) if lender else {}
    can_use = not (lender and lent) or (own.learns_examples and is_same_network(lender, own))
    wanted = lent if can_use else {}
    held = {x.source: x.number for x in own.examples if is_borrowed(x)}
    if stale := [number for source, number in held.items() if source not in wanted]:
        own.forget(stale)
    teach_copies(calibration, (x for source, x in wanted.items() if source not in held))
    return can_use


def _lent(lender: Calibrator[Any]) -> dict[str, CopiedExample]:
    """Return the copies by their sources. A lender never changes, so they are made once."""
    if lender not in _copies:
        copies = {}
        for example, features in copy_examples(
            lender, lambda x: x.is_subject or x.index is not None
        ):
            numbers = (rows.tobytes().hex() for rows in features.values())
            source = BORROWED + digest(str(example.number), example.label, *numbers)
            copies[source] = CopiedExample(replace(example, source=source), features)
        _copies[lender] = copies
    return _copies[lender]
