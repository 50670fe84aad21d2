"""Pillow's resizing as two matrix products, which suit a GPU."""

from functools import lru_cache
from typing import Any

import numpy as np

from pgc_core.arrays import Array
from pgc_runtime.sensors.arrays import Banded, library_of
from pgc_runtime.sensors.filters import Axis
from pgc_runtime.sensors.picture import Pixels


def seen_part(pixels: Pixels, height: int, width: int) -> tuple[slice, slice]:
    """Return the rows and columns of a picture that the model's crop is made from."""
    down, across = pixels.spans(height, width, whole=False)
    return down.source, across.source


def resize(pixels: Pixels, parts: Array, height: int, width: int, exact: bool) -> Array:
    """Map the (n, rows, columns, 3) `seen_part` of pictures to (n, *size, 3) bytes.

    With `exact`, the sums are in float64, and equal Pillow's when it resizes the width first.
    """
    xp, dtype = library_of(parts), np.float64 if exact else np.float32
    planes = parts.transpose(0, 3, 1, 2)
    for axis in reversed(pixels.axes(height, width)):
        levels = _weights(xp, dtype, pixels.resample, axis).times(planes)
        levels += 0.5
        planes = levels.clip(0, 255).astype(np.uint8).swapaxes(2, 3)
    return planes.transpose(0, 2, 3, 1)


@lru_cache(64)
def _weights(xp: Any, dtype: Any, resample: str, axis: Axis) -> Banded:
    return Banded(xp, axis.weights(resample).astype(dtype))
