"""Linear discriminant analysis of one view, in its principal subspace, from soft labels."""

from pgc_core.arrays import TINY, Array, identity
from pgc_core.pgc.fit import Discriminant
from pgc_core.pgc.frames import Heads
from pgc_core.pgc.options import PgcOptions


def principal_basis(heads: Heads, rows: Array, centre: Array, weights: Array, last: Array) -> Array:
    """Move a (width, rank) basis toward the principal subspace of rows, by one power iteration."""
    xp, count = heads.xp, rows.shape[0]
    rank = min(last.shape[1], count - 1)
    start = last[:, :rank]
    is_unused = 1 - xp.sign(xp.sum(start * start, axis=0))
    start = start + is_unused * (rows[count - rank :, :] - centre).T
    scores = weights[:, None] * (rows @ start - centre @ start)
    basis = xp.zeros_like(last)
    basis[:, :rank] = xp.linalg.qr(rows.T @ scores)[0]
    return basis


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
    heads: Heads,
    view: Discriminant,
    head: Array,
    rows: Array,
    labels: Array,
    weights: Array,
    examples: int,
    diversity: Array,
    options: PgcOptions,
) -> None:
    """Refit to (n, width) unit rows with (n, classes) labels, of which the first are examples.

    `head` is the view's weights, and the (n,) `weights` sum to 1. Each class's direction has unit
    length within a class, so that a class with a noisy mean is not scored down for it.
    """
    xp, centre = heads.xp, weights @ rows
    view.basis = principal_basis(heads, rows, centre, weights, view.basis)
    origin = centre @ view.basis
    points = rows @ view.basis - origin
    weighted = points.T * weights
    total = weighted @ points
    sums, per_frame = weighted @ labels, weights @ weights
    within = total - (sums / (weights @ labels + per_frame + TINY)) @ sums.T
    spread = xp.maximum(1 - centre @ centre, heads.zero) + float(xp.finfo(rows.dtype).eps) ** 0.5
    ridge = options.shrinkage * spread * xp.maximum(per_frame, heads.one / rows.shape[0])
    precision = xp.linalg.inv(within + ridge * identity(rows, total.shape[0]))

    prior = heads.zeros(total.shape[0], heads.classes)
    projected = (head @ view.basis).T
    prior[:, : heads.known] = projected - xp.mean(projected, axis=1, keepdims=True)
    prior = _unit(heads, prior, precision)
    reach = weights @ xp.max(points @ (precision @ prior), axis=1)  # of a frame toward its class
    counted = xp.sign(weights)
    counted[:examples] *= options.example_weight**diversity
    means = points.T @ (labels * counted[:, None]) + options.prior_frames * reach * prior
    view.directions = precision @ _unit(heads, means, precision)
    if examples:  # among many classes, the frames that examples guide give better means than they
        own = labels[:examples, :] * xp.sign(weights[:examples])[:, None]
        toward = _toward_examples(heads, points[:examples, :], own, total)
        view.directions += toward * (1 - diversity * heads.is_known)
    view.directions *= 2 - heads.is_known  # for a class that the head lacks, they stand in for it
    view.intercepts = -(origin @ view.directions)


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
    return _unit(heads, means, total) * (maturity * coverage)


def _unit(heads: Heads, columns: Array, metric: Array) -> Array:
    xp = heads.xp
    columns = columns / (xp.max(xp.abs(columns)) + TINY)
    squares = xp.abs(xp.sum(columns * (metric @ columns), axis=0))
    return columns / xp.sqrt(squares + float(xp.finfo(columns.dtype).eps) ** 2)
