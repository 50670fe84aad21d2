"""Carry examples from one calibrator to another of the same network."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from pgc_core import Calibrator, Example
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.sensors.sound import Floats


class CopiedExample(NamedTuple):
    example: Example
    features: dict[str, Floats]  # (rows, width) for each view that it has


def copy_examples(
    calibrator: Calibrator[Any], is_wanted: Callable[[Example], bool]
) -> list[CopiedExample]:
    wanted = filter(is_wanted, calibrator.examples)
    return [CopiedExample(x, dict(calibrator.example_rows(x.number))) for x in wanted]


def teach_copies(calibration: Calibration, copies: Iterable[CopiedExample]) -> None:
    """Those of one row and of one kind are taught together, as each call is a new fit."""
    kinds = defaultdict[tuple[object, ...], list[CopiedExample]](list)
    for copy in copies:
        example, count = copy.example, len(next(iter(copy.features.values())))
        if count == 1:
            kinds[(example.is_subject, *copy.features)].append(copy)
        else:
            label, source = [example.label], [example.source]
            calibration.teach(
                copy.features, label, source, example.is_subject, as_one=True, media=[example.media]
            )
    for same in kinds.values():
        features = {x: np.concatenate([y.features[x] for y in same]) for x in same[0].features}
        labels, sources = [x.example.label for x in same], [x.example.source for x in same]
        media = [x.example.media for x in same]
        calibration.teach(features, labels, sources, same[0].example.is_subject, media=media)


def still_id_of(example: Example) -> str:
    """Return the id of the still that was taught on the page, or "" for any other example."""
    _, mark, still_id = example.source.rpartition(" #")
    return still_id if mark and still_id.isalnum() else ""
