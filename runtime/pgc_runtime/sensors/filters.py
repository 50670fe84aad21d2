"""Pillow's resizing filters as matrices, and their products on a CPU."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

WIDEST_FILTER = 3  # in output pixels either side: Lanczos
UNIT = 2**22  # Pillow rounds its weights for bytes to whole multiples of one over this
TILE = 8  # output pixels in one product: more would multiply more zeros
STRIP = 128  # the most rows that are in floats at once, to stay in the cache

Doubles = NDArray[np.float64]
Bytes = NDArray[np.uint8]


class Axis(NamedTuple):
    """`length` pixels become `resized`. Those in `kept` are made from those in `used`."""

    length: int
    resized: int
    used: tuple[int, int]
    kept: tuple[int, int]

    def weights(self, resample: str) -> Doubles:
        """Return the (used, kept) matrix, from Pillow's own answers to impulses."""
        length, resized = self.length, self.resized
        # Impulses this far apart never meet in one pixel, so each row of the image holds many.
        spacing = 2 * math.ceil(WIDEST_FILTER * max(length / resized, 1)) + 3
        sources = np.arange(length)
        impulses = UNIT * (sources % spacing == np.arange(spacing)[:, None]).astype(np.int32)
        method = Image.Resampling[resample.upper()]
        image = Image.fromarray(impulses).resize((resized, spacing), method)
        sources, targets = sources[slice(*self.used), None], np.arange(*self.kept)
        near = np.abs(sources + 0.5 - (targets + 0.5) * length / resized) < spacing / 2
        return near * np.asarray(image)[sources % spacing, targets] / UNIT


class Resizer:
    """Gives Pillow's very bytes, but works out only the crop, with vector instructions.

    The sums are in float64, which holds Pillow's integers exactly.
    """

    def __init__(self, down: Axis, across: Axis, resample: str) -> None:
        self._used = slice(*down.used), slice(*across.used)
        self._down, self._across = (_tiles(axis.weights(resample)) for axis in (down, across))
        self._size = down.kept[1] - down.kept[0], across.kept[1] - across.kept[0]

    def __call__(self, picture: Bytes) -> Bytes:
        """Map (height, width, 3) to (*kept, 3), which is stored a colour at a time."""
        part, (height, width) = picture[self._used].swapaxes(1, 2), self._size
        narrow = np.empty((len(part), 3 * width), np.uint8)
        rows = math.ceil(len(part) / math.ceil(len(part) / STRIP))
        strip, levels = np.empty((rows, *part.shape[1:])), np.empty((3 * rows, width))
        lines = strip.reshape(3 * rows, -1)
        products = [(lines[:, used], x, levels[:, made]) for used, made, x in self._across]
        for top in (*range(0, len(part) - rows, rows), len(part) - rows):
            strip[:] = part[top : top + rows]
            for operands in products:
                np.matmul(*operands)
            narrow[top : top + rows] = _rounded(levels).reshape(rows, -1)
        crop = np.empty((height, 3 * width), np.uint8)
        for used, made, weights in self._down:
            crop[made] = _rounded(weights.T @ narrow[used].astype(np.float64))
        return crop.reshape(height, 3, width).swapaxes(1, 2)


def _tiles(matrix: Doubles) -> list[tuple[slice, slice, Doubles]]:
    """Cut a banded matrix into its rows, columns and weights that are not zero."""
    tiles = []
    for start in range(0, matrix.shape[1], TILE):
        columns = slice(start, start + TILE)
        used = np.flatnonzero(matrix[:, columns].any(axis=1))
        rows = slice(used[0], used[-1] + 1)
        tiles.append((rows, columns, matrix[rows, columns].copy()))
    return tiles


def _rounded(levels: Doubles) -> Doubles:
    """The cast to bytes, which rounds down, is left to the caller."""
    levels += 0.5
    return levels.clip(0, 255, out=levels)
