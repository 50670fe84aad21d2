"""Examples that serve several cameras or zones. They have one state file, and each has copies."""

from dataclasses import replace
from typing import Any

from pgc_core import Calibrator, Example
from pgc_runtime.config.names import digest
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.inference.examples import CopiedExample, copy_examples, teach_copies

BORROWED = "shared example "  # begins the source of a copy


def is_borrowed(example: Example) -> bool:
    return example.source.startswith(BORROWED)


def borrow(calibration: Calibration, lender: Calibrator[Any] | None) -> None:
    """Bring a calibration's copies up to date with the lender's examples."""
    lent = copy_examples(lender, lambda x: x.is_subject or x.index is not None) if lender else []
    wanted = {_source_of(x): x for x in lent}
    held = {x.source: x.number for x in calibration.calibrator.examples if is_borrowed(x)}
    if stale := [number for source, number in held.items() if source not in wanted]:
        calibration.calibrator.forget(stale)
    missing = ((source, x) for source, x in wanted.items() if source not in held)
    teach_copies(
        calibration, (y._replace(example=replace(y.example, source=x)) for x, y in missing)
    )


def _source_of(lent: CopiedExample) -> str:
    features = (rows.tobytes().hex() for rows in lent.features.values())
    return BORROWED + digest(str(lent.example.number), lent.example.label, *features)
