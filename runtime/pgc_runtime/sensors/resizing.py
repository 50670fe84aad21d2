"""Pillow's resizing as two matrix products, which suit a GPU."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from pgc_core.arrays import Array
from pgc_runtime.sensors.arrays import Banded, library_of
from pgc_runtime.sensors.picture import WIDEST_FILTER, Pixels

UNIT = 2**22  # Pillow rounds its weights for bytes to whole multiples of one over this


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
    sources, wholes = seen_part(pixels, height, width), pixels.spans(height, width, whole=True)
    for axis, length in ((1, width), (0, height)):
        source, whole = sources[axis], wholes[axis]
        kept = (source.start, source.stop), (whole.offset, whole.offset + pixels.size[axis])
        weights = _weights(xp, dtype, pixels.resample, length, whole.resized, *kept)
        levels = weights.times(planes)
        levels += 0.5
        planes = levels.clip(0, 255).astype(np.uint8).swapaxes(2, 3)
    return planes.transpose(0, 2, 3, 1)


@lru_cache(64)
def _weights(
    xp: Any,
    dtype: Any,
    resample: str,
    length: int,
    resized: int,
    rows: tuple[int, int],
    columns: tuple[int, int],
) -> Banded:
    """Return part of the (length, resized) matrix, from Pillow's own answers to impulses."""
    # Impulses this far apart never meet in one pixel, so each row of the image holds many.
    spacing = 2 * math.ceil(WIDEST_FILTER * max(length / resized, 1)) + 3
    sources = np.arange(length)
    impulses = UNIT * (sources % spacing == np.arange(spacing)[:, None]).astype(np.int32)
    image = Image.fromarray(impulses).resize((resized, spacing), Image.Resampling[resample.upper()])
    sources, targets = sources[slice(*rows), None], np.arange(*columns)
    near = np.abs(sources + 0.5 - (targets + 0.5) * length / resized) < spacing / 2
    return Banded(xp, (near * np.asarray(image)[sources % spacing, targets] / UNIT).astype(dtype))
