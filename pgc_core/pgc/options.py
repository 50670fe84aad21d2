"""Every constant of pgc. docs/calibrator.md gives the equation in which each one stands."""

from dataclasses import dataclass, fields

from pgc_core.calibrator import check_number
from pgc_core.errors import InputError

SHARES = ("growth", "switch", "misnamed", "fused_weight", "run_discount", "equalising")
WHOLE_NUMBERS = ("capacity", "rank")


@dataclass(frozen=True)
class PgcOptions:
    """Distances are squared. A steady stream shows a few scenes, and a varied one many classes."""

    # The memory and its refits
    capacity: int = 2048  # frames kept
    rank: int = 48  # principal components of each view
    growth: float = 0.2  # the share of new frames after which a refit begins
    window: float = 400.0  # frames over which a frame's weight in recent averages falls by e

    # The priors
    prior_frames: float = 6.0  # what a zero shift, and a class mean at the centre, are worth
    unseen_frames: float = 0.7  # added to the count of every class, and of none
    steady_ridge: float = 0.1  # the share of the spread that is added to a steady covariance

    # The head's part of the likelihood, in a varied stream
    head_weight: float = 0.85
    scaling: float = 0.7  # the power of each logit's deviation that it is divided by
    balancing: float = 0.6  # the power of the weights that make a common class a usual one

    # The Gaussians' part, in log odds for each standard deviation
    varied_weight: float = 0.8
    steady_weight: float = 2.0

    # The class frequencies are raised to these powers, as each confirms its own labels
    relabelling_power: float = 0.4  # in the E-step
    steady_power: float = 0.65  # in a steady stream
    none_power: float = 0.85  # for the odds of none

    # None of these
    none_odds: float = 0.5  # the log odds that the Gaussians have to beat
    margin: float = 3.5  # logits below the surest class's, within which a label still fits
    misnamed: float = 0.1  # the least probability of none in a steady stream

    # Runs of one class
    switch: float = 0.008  # the chance, each frame, that the usual length of a run changes
    run_discount: float = 0.5  # the share of the frequencies' power that long runs take away

    # Examples
    varied_contrast: float = 1.4  # logits from the examples' centre to their class's mean
    steady_contrast: float = 2.4
    varied_frames: float = 2.5  # what an example is worth in its class's Gaussian
    steady_frames: float = 1.0
    presence: float = 2.5  # logits given to each of several classes that a steady scene was taught
    equalising: float = 0.65  # the share of the head's bias between them that is taken out
    copy_odds: float = 5.0  # the log odds of an example's label, for a copy of it
    radius: float = 0.25  # the distance at which those are 0, as a share of the spread
    noise: float = 0.002  # the distance between two takes of one scene

    # The safeguards
    repeat: float = 0.02  # the distance within which a frame repeats another
    outlier: float = 4.0  # the factor from the median length past which a frame is left out
    skewness: float = 0.42  # of the logits, at which a stream is varied
    standard_errors: float = 1.5  # taken off the measured skewness
    variance_share: float = 0.37  # of the logits' mean square, at which a stream is varied
    explained: float = 0.8  # the share of the fused logits' variance that sensors must explain
    slope_share: float = 0.3  # of the steepest sensor's slope, at which another counts in full
    fused_weight: float = 0.4  # beside sensors that explain it, whose weight is 1

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            check_number(field.name, value, 1 if field.name in SHARES else 1e6)
            is_whole = field.name in WHOLE_NUMBERS
            if value <= 0 or (is_whole and not isinstance(value, int)):
                kind = "whole number" if is_whole else "number"
                raise InputError(f"{field.name} is {value!r}; give a {kind} above 0")
