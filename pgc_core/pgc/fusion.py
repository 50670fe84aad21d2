"""Weigh the views by how they relate to the frozen answer, and to each other."""

from itertools import combinations

from pgc_core.arrays import TINY, Array, identity, probabilities
from pgc_core.calibrator import FUSED
from pgc_core.pgc.centring import rounding
from pgc_core.pgc.fit import Fit
from pgc_core.pgc.frames import Frames, Heads
from pgc_core.pgc.options import PgcOptions


def fit_mixture(heads: Heads, fit: Fit, frames: Frames, weights: Array) -> Array:
    """Regress the fused logits on the sensors', and return how well that explains them, 0 to 1.

    Views that do not explain the fused one are junk, or lack something that it has.
    """
    xp, count = heads.xp, len(heads.views)
    if count == 1 or FUSED not in heads.views:
        return heads.one
    weights = heads.normalised(xp.min(weights, axis=1))  # of the frames that have every view
    means = xp.stack([weights @ frames.logits[:, index, :] for index in range(count)])
    roots = xp.sqrt(weights)[:, None]
    gaps = [xp.reshape((frames.logits[:, x, :] - means[x, :]) * roots, (-1,)) for x in range(count)]
    covariance = xp.stack([xp.stack([one @ other for other in gaps]) for one in gaps])
    covariance /= (
        variance := heads.is_fused @ covariance @ heads.is_fused + rounding(heads, means**2)
    )
    # The precision's fused row is the residual of that regression, up to scale.
    ridge = float(xp.finfo(weights.dtype).eps) ** 0.5 * (1 + xp.max(covariance))
    row = xp.linalg.inv(covariance + ridge * identity(weights, count)) @ heads.is_fused
    residual = row / (row @ heads.is_fused)
    explained = 1 - heads.ramp(residual @ covariance @ residual, 0.5)
    fit.mixture = residual * xp.sign(explained) / xp.sqrt(variance)
    fit.mixture_mean = fit.mixture @ means
    slopes = xp.maximum(1 - xp.sum(residual), heads.one)
    fit.intercept = explained * (residual @ means) / slopes
    return explained


def view_weights(
    heads: Heads, fit: Fit, frames: Frames, weights: Array, explained: Array, options: PgcOptions
) -> Array:
    """Weigh alike the views that the frozen answer follows, by (n, views) weights of frames.

    It has no slope on a junk view. The fused view yields to the sensors, whose evidence it repeats.
    """
    xp, frozen, each = heads.xp, heads.frozen(frames), []
    # Where a view answers alone, the frozen answer follows it whatever it is worth.
    is_complete = xp.min(heads.present(frames), axis=1)
    for index in range(len(heads.views)):
        logits = frames.logits[:, index, :] - fit.offsets[index, :]
        own = heads.normalised(weights[:, index] * (is_complete + TINY**0.25))
        energy = own @ (logits * logits)
        covariance = xp.sum(own @ ((logits - own @ logits) * frozen))
        each.append(covariance / (xp.sum(energy) + rounding(heads, energy)))
    slopes = xp.stack(each)
    weights = heads.ramp(slopes / (xp.max(xp.abs(slopes)) + TINY), options.share)
    weights *= heads.is_fused + (1 - heads.is_fused) * explained**2
    return weights / (1 + heads.is_fused * (weights @ (1 - heads.is_fused)))


def conflict(heads: Heads, fit: Fit, frames: Frames, weights: Array, options: PgcOptions) -> Array:
    """Return, from 0 to 1, how surely two sensors give varied answers that are unrelated.

    Then one of them reports something else, and nothing tells which. Two sensors that are each as
    right as they are sure have a covariance near the product of their variances.
    """
    xp, worst = heads.xp, heads.zero
    weights = heads.normalised(xp.min(weights, axis=1))  # of the frames that have every view
    sensors = [index for index, view in enumerate(heads.views) if view != FUSED]
    answers = [probabilities(frames.logits[:, x, :] + fit.intercept) for x in sensors]
    for one, other in combinations([x - weights @ x for x in answers], 2):
        first, second, shared = (xp.sum(weights @ x) for x in (one**2, other**2, one * other))
        # Less its standard error, as a few frames agree by chance.
        products = xp.sum(one * other, axis=1) - shared
        shared = shared - xp.sqrt((weights * weights) @ (products * products))
        agreement = heads.ramp(shared / (first * second + TINY), options.separation)
        variety = heads.ramp(xp.minimum(first, second), 1 - options.sure)
        worst = xp.maximum(worst, variety * (1 - agreement))
    return worst
