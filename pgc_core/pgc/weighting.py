"""How much each remembered frame counts, so that a common class does not pass for a shift."""

from pgc_core.arrays import TINY, Array, probabilities
from pgc_core.pgc.centring import blended
from pgc_core.pgc.fit import Fit
from pgc_core.pgc.frames import Frames, Heads
from pgc_core.pgc.memory import Memory
from pgc_core.pgc.options import PgcOptions


def plain(heads: Heads, memory: Memory, options: PgcOptions) -> Array:
    """Return (n,): 1 for a frame, and less for an example, which may be of other conditions."""
    weights = heads.xp.sum(memory.labels[: memory.end, :], axis=1)
    if memory.examples:
        weights[: memory.examples] *= min(1, options.window / memory.examples)
    return weights


def balanced(heads: Heads, memory: Memory, fit: Fit, options: PgcOptions) -> Array:
    """Return (n,) weights that sum to 1, in which a common class counts for less."""
    xp, own, labels = heads.xp, plain(heads, memory, options), memory.labels[: memory.end, :]
    counts = own @ labels + options.prior_frames
    second = xp.sort(counts)[max(0, heads.classes - 2)]
    rarity = (xp.minimum(counts, second) / counts) ** (fit.diversity / 2) / xp.sqrt(counts)
    weights = labels @ rarity
    # Our own labels would not do for this: once centring has scattered a class, it looks rare.
    discounts = xp.take(
        fit.discounts**fit.diversity, xp.argmax(heads.frozen(memory.frames[: memory.end]), axis=1)
    )
    usual = heads.normalised(own * discounts) @ weights
    capped = xp.where(discounts < 1, xp.minimum(weights, usual * discounts), weights)
    return heads.normalised(own * capped)


def discounts(heads: Heads, frames: Frames, own: Array, options: PgcOptions) -> Array:
    """Return (classes,) factors that make the commonest answer count as a usual one, if it is true.

    A shift favours a class in every frame, so the frames that answer it barely stand out by its
    logit. Those of a class that is really there stand out by `prominence` deviations.
    """
    xp, frozen, present = heads.xp, heads.frozen(frames), heads.present(frames)
    answers = heads.answers(frozen)
    counts = own @ answers
    # Scores settle a tie, so that the order of the classes does not.
    places = xp.arange(heads.classes, device=heads.device)
    commonest = xp.astype(
        places == xp.argmax(counts + heads.normalised(own) @ probabilities(frozen)), frozen.dtype
    )
    inside = own * (answers @ commonest)
    outside = heads.normalised(own - inside)
    by_view = heads.normalised(own[:, None] * present, axis=0)
    gaps = blended(heads, frames, by_view, heads.leading, heads.zero)
    gaps -= outside @ gaps
    deviation = xp.mean(xp.sqrt(outside @ (gaps * gaps)))
    prominence = heads.normalised(inside) @ gaps @ commonest / (deviation + TINY)
    usual = xp.sum(own - inside) / xp.maximum(xp.sum(xp.sign(counts)) - 1, heads.one) + 1
    ratio = xp.minimum((usual + xp.sqrt(usual)) / (xp.sum(inside) + TINY), heads.one)
    return ratio ** (commonest * heads.ramp(prominence, options.prominence))
