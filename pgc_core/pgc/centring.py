"""Undo what conditions do to the logits, as far as the stream tells that from its classes."""

from collections.abc import Callable
from typing import NamedTuple

from pgc_core.arrays import TINY, Array, probabilities
from pgc_core.pgc.fit import Fit
from pgc_core.pgc.frames import Frames, Heads
from pgc_core.pgc.options import PgcOptions


def blended(
    heads: Heads, frames: Frames, weights: Array, shares: Callable[[Array], Array], intercept: Array
) -> Array:
    """Return (n, classes) logits, blended by the `shares` of the views that are present.

    A frame that lacks a view has other offsets, which would pass for another class. So each
    gets the mean, by (n, views) weights, of a frame with every view that has been seen.
    """
    xp = heads.xp
    means = xp.stack([weights[:, x] @ frames.logits[:, x, :] for x in range(len(heads.views))])
    own, whole = shares(heads.present(frames)), shares(xp.sign(xp.sum(weights, axis=0))[None, :])
    sensors = whole @ (1 - heads.is_fused)
    return heads.blend(frames, own) - (own - whole) @ means + sensors * intercept


def diversity(heads: Heads, logits: Array, weights: Array, options: PgcOptions) -> Array:
    """Return the evidence, from 0 to 1, that (n, classes) logits come from many classes.

    Then each logit is low in most frames and high in a few, whatever its offset: it is skewed.
    A fixed scene's noise can be skewed too, but it is a small share of the logits' energy.
    """
    xp, shape = heads.xp, _shape(heads, logits, weights)
    each = xp.sum(shape.skewness) / heads.known
    skewness = xp.sqrt(xp.maximum(each, heads.zero) * xp.maximum(shape.pooled_skewness, heads.zero))
    return heads.ramp(skewness, options.skewness) * heads.ramp(shape.varying, options.share)


def prevalence(heads: Heads, logits: Array, weights: Array, options: PgcOptions) -> Array:
    """Return (classes,): 1 for a class that really fills much of the stream, and 0 for the rest.

    The head often answers it, and its logit is not skewed, as that of a class which a shift
    favours still is. The logits also vary, as a ruined sensor's do not.
    """
    shape = _shape(heads, logits, weights)
    is_flat = 1 - heads.ramp(shape.skewness, 0.75 * options.skewness)
    return (
        _is_common(heads, logits, weights) * is_flat * heads.ramp(shape.varying, 1 - options.share)
    )


def dominance(heads: Heads, logits: Array, weights: Array, options: PgcOptions) -> Array:
    """Return the evidence, from 0 to 1, that one class is truly in most frames.

    The head often answers it, and its logit is skewed to the left: high but for the other frames.
    """
    is_skewed = heads.ramp(-_shape(heads, logits, weights).skewness, options.skewness)
    return heads.xp.max(_is_common(heads, logits, weights) * is_skewed)


def _is_common(heads: Heads, logits: Array, weights: Array) -> Array:
    return heads.ramp(weights @ heads.answers(logits), 0.5)


class _Shape(NamedTuple):
    skewness: Array  # (classes,)
    pooled_skewness: Array
    varying: Array  # the variance's share of the mean square


def _shape(heads: Heads, logits: Array, weights: Array) -> _Shape:
    xp, floor = heads.xp, float(heads.xp.finfo(logits.dtype).eps)
    logits = logits / (xp.max(xp.abs(logits)) + TINY)  # so that no cube overflows
    mean = weights @ logits
    gaps = logits - mean
    squares = gaps * gaps
    second, third = weights @ squares, weights @ (squares * gaps)
    return _Shape(
        third / (second + floor) ** 1.5,
        xp.mean(third) / (xp.mean(second) + floor) ** 1.5,
        xp.mean(second) / (xp.mean(second + mean * mean) + floor),
    )


def rounding(heads: Heads, squares: Array) -> Array:
    """Return a variance below which that of numbers with these mean squares means nothing."""
    return float(heads.xp.finfo(squares.dtype).eps) * (heads.xp.mean(squares) + 1)


def sharpening(heads: Heads, energy: Array, options: PgcOptions) -> Array:
    """Return the factor that brings logits of this mean square within the usual deviations."""
    xp = heads.xp
    least = options.head_spread / xp.sqrt(energy + rounding(heads, energy))
    return xp.minimum(xp.maximum(least, heads.one), least * 2)


def offset_size(heads: Heads, logits: Array, weights: Array) -> Array:
    """Return the squared mean of (n, classes) logits over their variance."""
    xp, mean = heads.xp, weights @ logits
    variance = xp.abs(weights @ (logits * logits) - mean * mean)
    return mean @ mean / (xp.sum(variance) + rounding(heads, mean * mean))


def significance(heads: Heads, size: Array, weights: Array) -> Array:
    """Return the share of an offset of this size that is not chance: James-Stein shrinkage."""
    return heads.xp.maximum(1 - weights @ weights / (size + TINY), heads.zero)


def doubt(heads: Heads, logits: Array, weights: Array, options: PgcOptions) -> Array:
    """Return how much a head has left to gain, from 0 to 1."""
    xp = heads.xp
    scale = xp.minimum(sharpening(heads, xp.mean(weights @ (logits * logits)), options), heads.one)
    confidence = weights @ xp.max(probabilities(scale * logits), axis=1)
    return heads.xp.minimum((1 - confidence) / (1 - options.sure), heads.one)


def fit_offsets(heads: Heads, fit: Fit, frames: Frames, weights: Array, strengths: Array) -> None:
    """Set each view's offsets, by (n, views) weights and (views, classes) strengths."""
    xp = heads.xp
    for index in range(len(heads.views)):
        logits, own, strength = frames.logits[:, index, :], weights[:, index], strengths[index, :]
        mean = own @ logits
        gaps = logits - mean
        # Winsorised, so that a common class's own frames do not raise its offset.
        offset = mean + own @ xp.minimum(gaps, xp.sqrt(own @ (gaps * gaps)) / 2)
        offset = strength * heads.is_known * (offset - xp.sum(offset) / heads.known)
        intercept = (1 - heads.is_fused[index]) * fit.intercept
        fit.offsets[index, :] = offset - (1 - strength) * intercept


def fit_scales(
    heads: Heads, fit: Fit, frames: Frames, weights: Array, strength: Array, options: PgcOptions
) -> None:
    """Give every class's logit the same noise, and a flat head a usual sharpness."""
    xp, shares = heads.xp, fit.shares(heads, heads.present(frames))
    logits = heads.blend(frames, shares) - shares @ fit.offsets
    mean = weights @ logits
    gaps = logits - mean
    variance = weights @ (gaps * gaps)
    gaps = xp.minimum(gaps, xp.sqrt(variance) / 2)
    noise = xp.abs(weights @ (gaps * gaps) - (weights @ gaps) ** 2)
    scales = heads.is_known * (noise + rounding(heads, variance)) ** (-strength / 2)
    scales *= heads.known / xp.sum(scales)
    energy = xp.sum((variance + mean * mean) * scales * scales) / heads.known
    fit.scales = scales * sharpening(heads, energy, options)
