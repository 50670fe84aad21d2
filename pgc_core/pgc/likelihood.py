"""The model's parameters, and the probability that they give each class for a frame alone."""

from collections.abc import Sequence
from typing import NamedTuple

from pgc_core.arrays import TINY, WIDEST_GAP, Array, probabilities
from pgc_core.pgc.frames import Frames, Heads, products, random_matrix, side_by_side

LEAST_WEIGHT = 1e-4  # of a view, so that one without a say still answers when it is alone


class Parameters:
    """They start as the frozen head. An axis of length 1 stands for the frames."""

    def __init__(self, heads: Heads, classes: int, rank: int) -> None:
        zeros, views, rank = heads.zeros, heads.views, min(rank, heads.width)
        self.variety = zeros(1, 1)  # from 0 for a steady stream to 1 for a varied one
        self.many = zeros(1, 1)  # how surely many classes come
        self.standing = zeros(1, classes)  # and that one of them really fills the stream
        self.persistence = zeros(1, 1)
        self.power = zeros(1, 1) + 1  # of the labels' odds in an answer
        self.view_weights = heads.is_fused + 0.0
        self.centres = zeros(views, 1, heads.width)  # of the recent frames
        self.best_logits, self.best_deviations = zeros(views, 1, 1), zeros(views, 1, 1) + 1
        self.sizes = zeros(views, 1, 1)  # the logits' root mean square
        self.spreads = zeros(views, 1, 1)  # the mean squared distance from the memory's centre

        self.shifts = zeros(views, 1, classes)
        self.scales = zeros(views, 1, classes) + 1
        self.log_frequencies = zeros(1, classes)
        self.taught_share = zeros(1, 1) + 1  # of the recent frames
        self.none_odds = zeros(1, 1)
        self.misfits = zeros(1, classes)  # the chance that a class's Gaussian holds no such thing

        # The Gaussians, in each view's principal subspace
        self.basis = zeros(views, 1, 1) + heads.array(random_matrix(heads.width, rank))
        self.origins = zeros(views, 1, rank)
        self.precisions = zeros(views, 1, rank)  # over a usual frame's Mahalanobis distance
        self.directions = zeros(views * rank, classes)
        self.leverages = zeros(
            views, classes
        )  # of a usual frame on its own score, in a steady stream
        self.separations = zeros(views, 1, 1)  # of the classes, in standard deviations


class Posterior(NamedTuple):
    labels: Array  # (n, classes), given that the frame is of some class
    none: Array  # (n, 1): the probability that it is of none
    head: Array  # (n, classes): the head's logits, corrected and taught
    shares: Array  # (views, n, 1): the weight of each view


def between(steady: Array, varied: Array, variety: Array) -> Array:
    return steady + variety * (varied - steady)


def gathered(heads: Heads, fits: Sequence[Parameters], name: str) -> Array:
    """Return one parameter of one camera, or of several along the axis of the frames."""
    arrays = [getattr(fit, name) for fit in fits]
    return arrays[0] if len(arrays) == 1 else heads.xp.concat(arrays, axis=-2)


def shares_of(heads: Heads, present: Array, weights: Array) -> Array:
    """Return (views, n, 1) weights of the views that are present, whose squares sum to 1."""
    shares = present * (weights + LEAST_WEIGHT)
    return shares / (heads.xp.sqrt(heads.xp.sum(shares * shares, axis=0)) + TINY)


def posterior(
    heads: Heads,
    fits: Sequence[Parameters],
    frames: Frames,
    taught: Array,
    power: float = 1.0,
    own: Array | None = None,
) -> Posterior:
    """Apply Bayes' rule to n frames, with one set of parameters or with one for each frame.

    `taught` adds to the head's (n, classes) logits, and `power` is that of the class frequencies.
    Frames that the Gaussians were fitted to give their `own` labels, whose part is left out.
    """
    xp = heads.xp

    def each(name: str) -> Array:
        return gathered(heads, fits, name)

    shares = shares_of(heads, frames.present, each("view_weights"))
    head = frames.logits - each("shifts")
    head *= each("scales")
    head *= shares
    head = xp.sum(head, axis=0) + taught

    points = products(frames.features, [fit.basis for fit in fits]) - each("origins")
    distances = xp.sum(points * points * each("precisions"), axis=2, keepdims=True)
    weights = shares * 2 / (1 + distances)  # as in Student's t, a far frame says less
    evidence = products(side_by_side(points * weights), [fit.directions for fit in fits])
    if own is not None:
        evidence -= own * (side_by_side(distances * weights) @ fits[0].leverages)

    evidence += xp.log(probabilities(head + power * each("log_frequencies")))
    most = xp.max(evidence, axis=1, keepdims=True)
    odds = xp.exp(xp.maximum(evidence - most, heads.zero - WIDEST_GAP))
    total = xp.sum(odds, axis=1, keepdims=True)
    against_none = most + xp.log(total) - each("none_odds")
    none = (1 - xp.tanh(against_none / 2)) / 2
    return Posterior(odds / total, none, head, shares)
