"""The geometry of boxes: left, top, width and height, as fractions of a picture."""

import math
from collections.abc import Iterable

from pgc_runtime.inference.result import Box

WHOLE: Box = (0.0, 0.0, 1.0, 1.0)


def area(box: Box) -> float:
    return box[2] * box[3]


def centre(box: Box) -> tuple[float, float]:
    return box[0] + box[2] / 2, box[1] + box[3] / 2


def intersection(a: Box, b: Box) -> Box:
    left, top = max(a[0], b[0]), max(a[1], b[1])
    right, bottom = min(a[0] + a[2], b[0] + b[2]), min(a[1] + a[3], b[1] + b[3])
    return left, top, max(right - left, 0.0), max(bottom - top, 0.0)


def union(boxes: Iterable[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*((x, y, x + w, y + h) for x, y, w, h in boxes), strict=True)
    return min(lefts), min(tops), max(rights) - min(lefts), max(bottoms) - min(tops)


def iou(a: Box, b: Box) -> float:
    shared = area(intersection(a, b))
    return shared / (area(a) + area(b) - shared)


def share_within(box: Box, other: Box) -> float:
    return area(intersection(box, other)) / area(box)


def padded(box: Box, share: float) -> Box:
    """Add this share of a box's width to each side, and of its height above and below."""
    x, y = share * box[2], share * box[3]
    return box[0] - x, box[1] - y, box[2] + 2 * x, box[3] + 2 * y


def slices(box: Box, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Return the rows and the columns that a box touches, in a picture of this shape."""
    rows, columns = (
        slice(max(math.floor(start * side + 1e-6), 0), math.ceil((start + size) * side - 1e-6))
        for start, size, side in ((box[1], box[3], shape[0]), (box[0], box[2], shape[1]))
    )
    return rows, columns
