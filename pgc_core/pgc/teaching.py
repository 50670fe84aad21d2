"""What examples say of a frame: which class mean it is nearer to, and whether it is one of them."""

from pgc_core.arrays import TINY, WIDEST_GAP, Array, probabilities
from pgc_core.pgc.fit import Fit
from pgc_core.pgc.frames import Frames, Heads
from pgc_core.pgc.memory import Memory
from pgc_core.pgc.options import PgcOptions


def fit_contrasts(
    heads: Heads, fit: Fit, memory: Memory, logits: Array, spread_out: Array, options: PgcOptions
) -> None:
    """Set each view's linear scores, which are 1 at a class's mean example and 0 at their centre.

    A lone taught class is set against the stream's mean, if there is a stream. `spread_out` is
    the evidence, from 0 to 1, that the frames are shared among many classes. `logits` are the
    head's for the memory's rows.
    """
    xp, examples = heads.xp, memory.frames[: memory.examples]
    present, rows = heads.present(examples), slice(memory.examples)
    # Where the head gets the examples right, they have less to add than their own noise.
    error = 1 - xp.mean(xp.sum(probabilities(logits[rows, :]) * memory.labels[rows, :], axis=1))
    need = (xp.abs(error) / options.share) ** (spread_out * heads.is_known / 2)
    # To be unlike a lone class's examples is no evidence against it: the next person differs too.
    has_rivals = xp.sum(xp.sign(xp.sum(memory.labels[rows, :], axis=0))) > 1
    fit.contrast_floor = -WIDEST_GAP * xp.astype(has_rivals, logits.dtype)
    for index, span in enumerate(heads.spans):
        labels = memory.labels[: memory.examples, :] * present[:, index : index + 1]
        counts = xp.sum(labels, axis=0)
        means, taught = (examples.features[:, span].T @ labels) / (counts + TINY), xp.sign(counts)
        stream, classes = fit.centres[span, index], xp.sum(taught)
        is_alone = xp.sign(stream @ stream) * (1 - xp.sign(xp.abs(classes - 1)))
        centre = (means @ taught + is_alone * stream) / (classes + is_alone + TINY)
        gaps = taught * (means - centre[:, None])
        # The mean of a few examples is noisy, so the weight is shared among the taught classes.
        size = xp.sum(gaps * gaps) + classes * options.repeat + TINY
        contrasts = gaps * (options.example_weight * (2 - is_alone) / size)
        # Among many classes, the line between a few examples says little of the untaught ones.
        contrasts *= need * (1 - spread_out * (1 - xp.mean(taught) ** 2))
        fit.contrasts[span, :] = contrasts
        # A class that was shown does come here, which the others may not.
        presence = taught * (1 - spread_out) * options.example_weight * options.share
        fit.contrast_intercepts[index, :] = presence - centre @ contrasts
        fit.taught_views[index] = xp.sign(classes)


def contrast_logits(heads: Heads, fit: Fit, frames: Frames, present: Array) -> Array:
    """Return (n, classes), averaged over the views that both the frame and the examples have."""
    total = frames.features @ fit.contrasts + present @ fit.contrast_intercepts
    total /= heads.xp.maximum(present @ fit.taught_views, heads.one)[:, None]
    return heads.xp.maximum(total, fit.contrast_floor)


def likeness(heads: Heads, fit: Fit, memory: Memory, frames: Frames, options: PgcOptions) -> Array:
    """Return (n, classes): a kernel vote of the examples, which is 1 for a copy of a lone one."""
    xp, examples = heads.xp, memory.frames[: memory.examples]
    ours, theirs = heads.present(frames), heads.present(examples)
    shared = ours @ theirs.T
    of_features = 2 - 2 * (frames.features @ examples.features.T) / (shared + TINY)
    near, far = (xp.reshape(x.logits, (len(x), -1)) for x in (frames, examples))
    near_squares, far_squares = (xp.sum(x.logits * x.logits, axis=2) for x in (frames, examples))
    size = near_squares @ theirs.T
    of_logits = (size + ours @ far_squares.T - 2 * (near @ far.T)) / (size + heads.classes)
    # Where frames of many classes lie close together, so must a frame and its example.
    excess = xp.maximum(options.radius - options.share * xp.mean(fit.spreads), heads.zero)
    radius = options.radius - fit.diversity * excess + TINY
    exponents = xp.abs(of_features) / radius + xp.abs(of_logits) / options.radius
    exponents = xp.minimum(exponents, WIDEST_GAP * heads.one)
    votes = (xp.sign(shared) * xp.exp(-exponents)) @ memory.labels[: memory.examples, :]
    return votes / xp.maximum(xp.sum(votes, axis=1, keepdims=True), heads.one)


def lifted(heads: Heads, logits: Array, near: Array, options: PgcOptions) -> Array:
    """Raise each of (n, classes) logits toward a clear lead, by its `likeness`."""
    lead = heads.xp.max(logits, axis=1, keepdims=True) + options.example_weight
    return logits + near * (lead - logits)
