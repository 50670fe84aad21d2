"""How much of a window of sound was not in the one before, so that it is worked on only once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

ANCHOR_SAMPLES = 32
NEAR = 2**17  # samples at a window's end, which are searched first
STRIDE = 2048  # between the places at which a long window is first looked at
HASH = np.array([0x1F3779B97F4A7C15, 0x42B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x27D4EB2F165667C5])


def same(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """`array_equal`, but quick for arrays that differ in the middle."""
    middle = slice(len(first) // 2, len(first) // 2 + 4)
    return np.array_equal(first[middle], second[middle]) and np.array_equal(first, second)


def new_samples(earlier: NDArray[Any], later: NDArray[Any]) -> int:
    """Count the samples at the end of a window that an earlier one of the recording lacks."""
    if same(earlier, later):
        return 0
    # The earlier window's last changing samples are looked for, as silence would match anywhere.
    anchor = _last_change(earlier)
    if anchor is None:
        return len(later)
    split = max(len(later) - NEAR, 0)
    searched = [(split, len(later)), (0, split)]
    if _overlap_is_short(earlier, later):
        searched = [(0, 2 * STRIDE)]
    for start, stop in searched:
        places = start + np.flatnonzero(later[start:stop] == earlier[anchor])
        for back in range(1, min(ANCHOR_SAMPLES, anchor + 1)):
            if len(places) < 2:
                break
            places = places[places >= back]
            places = places[later[places - back] == earlier[anchor - back]]
        for place in places[::-1][:ANCHOR_SAMPLES]:
            end = place + len(earlier) - anchor  # of the earlier window, within the later one
            overlap = min(end, len(earlier))
            if same(later[end - overlap : end], earlier[-overlap:]):
                return int(len(later) - end)
    return len(later)


def _overlap_is_short(earlier: NDArray[Any], later: NDArray[Any]) -> bool:
    """Rule out an overlap of two strides or more, without reading all of a long window.

    With one, a run at a whole stride of `later` would be among the last runs of `earlier`.
    """
    alike = earlier.dtype == later.dtype and earlier.flags.c_contiguous and later.flags.c_contiguous
    if not alike or min(len(earlier), len(later)) < NEAR:
        return False
    size, run = later.itemsize, HASH.nbytes // later.itemsize
    start = (len(earlier) - STRIDE - run) * size
    last_runs = np.ndarray((STRIDE, len(HASH)), np.int64, earlier, start, (size, 8))
    count = (len(later) - run) // STRIDE + 1
    spread_runs = np.ndarray((count, len(HASH)), np.int64, later, 0, (STRIDE * size, 8))
    hashes = np.concatenate([last_runs, spread_runs]) @ HASH
    hashes.sort()
    return not (hashes[1:] == hashes[:-1]).any()


def _last_change(samples: NDArray[Any]) -> int | None:
    """Return the place of the last sample that differs from the one before it."""
    for tail in (samples[-ANCHOR_SAMPLES:], samples):
        changing = tail[1:] != tail[:-1]
        if changing.any():
            return len(samples) - 1 - int(changing[::-1].argmax())
    return None
