"""What the likelihood cannot know: whether many classes come, and which views and frames count."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgc_core.arrays import TINY, Array, Numbers, to_numpy
from pgc_core.calibrator import FUSED
from pgc_core.pgc.frames import Frames, Heads
from pgc_core.pgc.likelihood import Parameters, gathered
from pgc_core.pgc.options import PgcOptions

NORMAL_SKEWNESS_VARIANCE = 6  # over the number of draws


def ramp(value: float, full: float) -> float:
    """Rise from 0 to 1 as `value` goes from half of `full` to `full`."""
    return float(min(max(2 * value / full - 1, 0), 1))


def ramps(heads: Heads, shares: Array) -> Array:
    """The same on the device, for values that are given as shares of `full`."""
    return heads.xp.minimum(heads.xp.maximum(2 * shares - 1, heads.zero), heads.zero + 1)


class Verdict(NamedTuple):
    many: float  # how surely many classes come
    leader: int  # the head's commonest answer
    standing: float  # how surely that class really fills the stream
    persistence: float  # how far a frame's logits follow the last one's


def judge(heads: Heads, gaps: Array, answers: Numbers, options: PgcOptions) -> Verdict:
    """Tell a shift from a scene, by (n, classes) logits less their means, and the head's answers.

    Where many classes come, each logit is low in most frames and high in a few, whatever its
    shift: it is skewed. That of a class which fills the stream is not, and taking its mean for a
    shift would erase it.
    """
    xp, (count, classes) = heads.xp, gaps.shape
    gaps = gaps / (xp.max(xp.abs(gaps)) + TINY)  # so that no cube overflows
    squares = gaps * gaps
    moments = [xp.sum(x, axis=0) for x in (squares, squares * gaps, gaps[1:, :] * gaps[:-1, :])]
    second, third, lagged = to_numpy(xp.stack(moments)).astype(float) / count
    second += float(xp.finfo(gaps.dtype).eps)
    each, correlation = third / second**1.5, max(lagged.sum() / second.sum(), 0)
    independent = count * classes * (1 - correlation) / (1 + correlation)
    # A rare frame that only lowers the leader skews all the other logits, but not their pool.
    skewness = min(each.mean(), third.mean() / second.mean() ** 1.5)
    skewness -= (NORMAL_SKEWNESS_VARIANCE / independent) ** 0.5
    shares = np.bincount(answers, minlength=classes) / count
    leader = int(shares.argmax())
    is_flat = 1 - ramp(each[leader], options.skewness)
    standing = is_flat * ramp(shares[leader], options.standing_share)
    many, persistence = ramp(skewness, options.skewness), ramp(correlation, options.correlation)
    return Verdict(many, leader, standing, persistence)


def sensor_weights(
    heads: Heads, gaps: Array, weights: Array, options: PgcOptions
) -> tuple[Array, float]:
    """Return (views, 1, 1), from (views, n, classes) logits less their means, and (n, 1) weights.

    A sensor counts if a regression on the sensors explains the fused view, and needs that one.
    Otherwise it is junk, or lacks something that the fused view has. Also return their agreement.
    """
    xp, is_fused = heads.xp, np.array([view == FUSED for view in heads.heads])
    if is_fused.all() or not is_fused.any():
        return 1 - heads.is_fused, 1
    flat = xp.reshape(gaps * xp.sqrt(weights), (heads.views, -1))
    covariance = to_numpy(flat @ flat.T).astype(float)
    target, slopes = covariance[is_fused][0], np.zeros(heads.views)
    among_sensors = covariance[np.ix_(~is_fused, ~is_fused)]
    slopes[~is_fused] = np.linalg.lstsq(among_sensors, target[~is_fused], rcond=None)[0]
    residual = abs(target[is_fused][0] - slopes @ target) + TINY
    explained = ramp(slopes @ target / residual, options.explained)
    needed = [ramp(x / (slopes.max() + TINY), options.slope_share) for x in slopes]
    agreement = 1 - explained * _conflict(among_sensors, gaps.shape[1], heads.known, options)
    return explained * heads.array(needed)[:, None, None], agreement


def _conflict(covariance: Numbers, count: int, classes: int, options: PgcOptions) -> float:
    """Return how surely two sensors both vary, and tell of different things.

    A class that both tell of raises one logit in each, so they correlate by 1 / classes or more.
    """
    deviations = np.sqrt(covariance.diagonal()) + TINY
    correlation = (covariance / np.outer(deviations, deviations)).min() + (count * classes) ** -0.5
    is_loud = ramp(deviations.min() / deviations.max(), options.loudness)
    return is_loud * (1 - ramp(correlation * classes, 1))


def is_usual(heads: Heads, frames: Frames, options: PgcOptions) -> Array:
    """Return (n, 1): 0 for features out of all proportion to the newest ones, and otherwise 1."""
    xp = heads.xp
    lengths = xp.sum(frames.lengths, axis=0) / (xp.sum(frames.present, axis=0) + TINY)
    newest = xp.sort(lengths[max(lengths.shape[0] - options.newest, 0) :, 0])
    median = newest[newest.shape[0] // 2]
    is_near = (lengths < median * options.outlier) & (median < lengths * options.outlier)
    return xp.astype(is_near, lengths.dtype)


def strangeness(
    heads: Heads, fits: Sequence[Parameters], frames: Frames, shares: Array, options: PgcOptions
) -> Array:
    """Return (n, 1), from 0 to 1: how much lower the head's best logits are than usual.

    What was learned of many classes says nothing of a frame from somewhere else.
    """
    xp = heads.xp
    gaps = gathered(heads, fits, "best_logits") - xp.max(frames.logits, axis=2, keepdims=True)
    gaps /= gathered(heads, fits, "best_deviations") + TINY
    return ramps(heads, xp.sum(shares * shares * gaps, axis=0) / options.deviations)
