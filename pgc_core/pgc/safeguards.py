"""Two things that the likelihood cannot know: whether many classes come, and which views to trust.

The third, whether a frame is a new observation at all, is decided before it reaches the memory.
"""

import numpy as np

from pgc_core.arrays import TINY, Array, to_numpy
from pgc_core.pgc.frames import Heads
from pgc_core.pgc.options import PgcOptions

NORMAL_SKEWNESS_VARIANCE = 6  # over the number of draws


def ramp(value: float, full: float) -> float:
    """Rise from 0 to 1 as `value` goes from half of `full` to `full`."""
    return min(max(2 * value / full - 1, 0.0), 1.0)


def variety(heads: Heads, gaps: Array, mean: Array, options: PgcOptions) -> float:
    """Return how surely many classes come, from (n, classes) logits less their (classes,) mean.

    Then each logit is low in most frames and high in a few, whatever its shift: it is skewed.
    With one or two in view, taking the mean for a shift would erase them.
    """
    xp, (count, classes) = heads.xp, gaps.shape
    size = xp.max(xp.abs(gaps)) + xp.max(xp.abs(mean)) + TINY  # so that no cube overflows
    gaps, mean = gaps / size, mean / size
    squares = gaps * gaps
    moments = xp.stack([xp.mean(squares, axis=0), xp.mean(squares * gaps, axis=0), mean * mean])
    second, third, offset = to_numpy(moments).astype(float)
    second += float(xp.finfo(gaps.dtype).eps) ** 2
    # A rare frame that only lowers the leader skews all other logits, but not their pool.
    skewness = min(np.mean(third / second**1.5), third.mean() / second.mean() ** 1.5)
    skewness -= options.standard_errors * (NORMAL_SKEWNESS_VARIANCE / (count * classes)) ** 0.5
    share = second.sum() / (second.sum() + offset.sum())
    return float(ramp(skewness, options.skewness) * ramp(share, options.variance_share))


def sensor_weights(heads: Heads, gaps: Array, options: PgcOptions) -> list[float]:
    """Return each view's weight, from (views, n, classes) logits less their means over the frames.

    A sensor counts if a regression on the sensors explains the fused view, and needs that one.
    Otherwise it is junk, or lacks something that the fused view has.
    """
    is_fused = to_numpy(heads.is_fused).ravel() > 0
    if is_fused.all() or not is_fused.any():
        return [0.0 if x else 1.0 for x in is_fused]
    flat = heads.xp.reshape(gaps, (heads.views, -1))
    flat = flat / (heads.xp.max(heads.xp.abs(flat)) + TINY)
    covariance = to_numpy(flat @ flat.T).astype(float)
    target, slopes = covariance[is_fused][0], np.zeros(heads.views)
    among_sensors = covariance[np.ix_(~is_fused, ~is_fused)]
    slopes[~is_fused] = np.linalg.lstsq(among_sensors, target[~is_fused], rcond=None)[0]
    explained = ramp(slopes @ target / (target[is_fused][0] + TINY), options.explained)
    return [float(explained * ramp(x / (slopes.max() + TINY), options.slope_share)) for x in slopes]
