"""Linear discriminant analysis of one view, in its principal subspace, from soft labels."""

from pgc_core.arrays import TINY, Array, identity
from pgc_core.pgc.fit import Fit
from pgc_core.pgc.frames import Heads
from pgc_core.pgc.memory import Memory
from pgc_core.pgc.options import PgcOptions

ROUNDING = 100  # epsilons of the strongest direction, within which another may be noise


def fit_subspace(heads: Heads, fit: Fit, memory: Memory, index: int, weights: Array) -> None:
    """Move a view's basis toward the principal subspace by one power iteration.

    The (n,) `weights` sum to 1. The memory and the head are projected anew, once for all rounds.
    """
    xp, span, count = heads.xp, heads.spans[index], memory.end
    rows, rank = (
        memory.frames.features[:count, span],
        min(fit.basis.shape[1], heads.widths[index], count - 1),
    )
    centre, basis = weights @ rows, fit.basis[span, :rank]
    is_unused = 1 - xp.sign(xp.sum(basis * basis, axis=0))
    basis = basis + is_unused * (rows[count - rank :, :] - centre).T
    basis = _orthonormal(heads, rows.T @ (weights[:, None] * (rows @ basis - centre @ basis)))
    fit.basis[span, :], memory.points[:count, index, :], fit.head_directions[index, ...] = 0, 0, 0
    fit.basis[span, :rank], memory.points[:count, index, :rank] = basis, rows @ basis
    head = (heads.heads[index].weight @ basis).T
    fit.head_directions[index, :rank, : heads.known] = head - xp.mean(head, axis=1, keepdims=True)


def _orthonormal(heads: Heads, columns: Array) -> Array:
    """Return a basis of the columns' span, and then zeros, which QR would fill from rounding."""
    xp = heads.xp
    precise = xp.astype(columns, xp.float64)
    squares, axes = (xp.flip(x, axis=-1) for x in xp.linalg.eigh(precise.T @ precise))
    own, squared = (ROUNDING * float(xp.finfo(x.dtype).eps) for x in (columns, precise))
    is_spanned = xp.astype(squares > (own**2 + squared) * squares[0] + TINY, xp.float64)
    return xp.astype(
        precise @ (axes * (is_spanned / xp.sqrt(xp.abs(squares) + TINY))), columns.dtype
    )


def weight(heads: Heads, counts: Array, shuffled: Array, options: PgcOptions) -> Array:
    """Return the Gaussians' weight, of 2 that they share with the head, for (classes,) counts.

    The error of a class's mean falls as the root of its frames, and the head's stays. `shuffled`
    is the evidence, from 0 to 1, that many classes come in no order.
    """
    xp, shares = heads.xp, heads.normalised(counts)
    frames = xp.sum(counts) * xp.exp(shares @ xp.log(shares + TINY))  # of a typical frame's class
    ratio = (frames / options.prior_frames) ** (shuffled * xp.min(heads.is_known) / 2)
    return 2 * ratio / (1 + ratio)


def fit_discriminant(
    heads: Heads, fit: Fit, memory: Memory, index: int, weights: Array, options: PgcOptions
) -> None:
    """Refit a view to the memory's labels, by (n,) weights that sum to 1.

    Each class's direction has unit length within a class, so that a class with a noisy mean is not
    scored down for it.
    """
    xp, count, examples = heads.xp, memory.end, memory.examples
    rank = min(fit.basis.shape[1], count)  # so many frames span no more
    labels, points = memory.labels[:count, :], memory.points[:count, index, :rank]
    origin, centre = weights @ points, weights @ memory.frames.features[:count, heads.spans[index]]
    points = points - origin
    weighted = points.T * weights
    total = weighted @ points
    sums, per_frame = weighted @ labels, weights @ weights
    within = total - (sums / (weights @ labels + per_frame + TINY)) @ sums.T
    spread = xp.maximum(1 - centre @ centre, heads.zero) + float(xp.finfo(points.dtype).eps) ** 0.5
    ridge = options.shrinkage * spread * xp.maximum(per_frame, heads.one / count)
    precision = xp.linalg.inv(within + ridge * identity(points, rank))

    prior, toward = _unit(heads, fit.head_directions[index, :rank, :], precision)
    reach = weights @ xp.max(points @ toward, axis=1)  # of a frame toward its class
    counted = xp.sign(weights)
    counted[:examples] *= options.example_weight**fit.diversity
    means = (points.T * counted) @ labels + options.prior_frames * reach * prior
    _, directions = _unit(heads, means, precision)
    if examples:  # among many classes, the frames that examples guide give better means than they
        own = labels[:examples, :] * xp.sign(weights[:examples])[:, None]
        toward = _toward_examples(heads, points[:examples, :], own, total)
        directions += toward * (1 - fit.diversity * heads.is_known)
    directions *= 2 - heads.is_known  # for a class that the head lacks, they stand in for it
    fit.directions[index, ...] = 0
    fit.directions[index, :rank, :], fit.intercepts[index, :] = directions, -(origin @ directions)


def _toward_examples(heads: Heads, points: Array, labels: Array, total: Array) -> Array:
    """Return (rank, classes) directions to the examples' class means, which no mistake has fed.

    They start at the examples' own centre, so that a change of conditions cancels.
    """
    xp, counts = heads.xp, heads.xp.sum(labels, axis=0)
    means, taught = (points.T @ labels) / (counts + TINY), xp.sign(counts)
    others = xp.sum(means, axis=1, keepdims=True) - means
    means = taught * (means - others / xp.maximum(xp.sum(taught) - 1, heads.one))
    maturity = xp.sqrt(counts / (counts + 2))
    # Less where few classes are taught, or those would gain on the rest; more with no head row.
    coverage = xp.mean(taught) ** 2 + (1 - heads.is_known)
    return _unit(heads, means, total)[0] * (maturity * coverage)


def _unit(heads: Heads, columns: Array, metric: Array) -> tuple[Array, Array]:
    """Return the columns at unit length in a metric, and the metric times those."""
    xp = heads.xp
    columns = columns / (xp.max(xp.abs(columns)) + TINY)
    mapped = metric @ columns
    squares = xp.abs(xp.sum(columns * mapped, axis=0))
    lengths = xp.sqrt(squares + float(xp.finfo(columns.dtype).eps) ** 2)
    return columns / lengths, mapped / lengths
