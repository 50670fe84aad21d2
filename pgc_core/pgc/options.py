"""Every constant of pgc. docs/calibrator.md gives the equation in which each one stands."""

from dataclasses import dataclass, fields

from pgc_core.calibrator import check_number
from pgc_core.errors import InputError

SHARES = ("switch", "fused_weight", "overlap", "run_discount", "run_doubt")
WHOLE_NUMBERS = ("capacity", "rank", "newest")


@dataclass(frozen=True)
class PgcOptions:
    """Distances are squared. A steady stream shows a few scenes, and a varied one many classes."""

    # The memory and its refits
    capacity: int = 2048  # frames kept
    rank: int = 64  # principal components of each view
    growth: float = 0.12  # the share of new frames after which a refit begins
    interval: float = 130.0  # the most new frames between two refits
    window: float = 400.0  # frames over which a frame's weight in recent means falls by e
    prior_frames: float = 7.5  # what a zero shift, and a class mean at the centre, are worth

    # The head, in a varied stream
    balancing: float = 0.8  # the power of the weights that make a common class a usual one
    scaling: float = 0.6  # the power of its deviation that each logit is divided by
    head_weight: float = 1.22
    overlap: float = 0.46  # the share of the head's evidence that sure Gaussians repeat
    least_size: float = 1.8  # the root mean square to which a flat head's logits are raised

    # The Gaussians
    steady_weight: float = 1.6  # log odds for each standard deviation
    persistent_weight: float = 4.0
    varied_weight: float = 0.85
    run_doubt: float = 0.46  # the share of that lost in runs, where the next class is often new
    stand_in: float = 0.22  # the share added for a class that the head has no row for
    steady_ridge: float = 0.3  # the share of the spread that is added to the covariance
    scene_variance: float = 0.02  # of one scene's own frames, which is added too

    # The class frequencies
    unseen_frames: float = 0.25  # added to every count
    bias_variance: float = 0.05  # of the counts of equally common classes, over their mean
    steady_power: float = 0.47  # to which the frequencies are raised
    varied_power: float = 1.45
    run_discount: float = 0.68  # the share of that lost in runs, where the filter knows better
    relabelling_power: float = 0.3  # a further one in the E-step, where they confirm themselves

    # None of these
    steady_none: float = 0.1  # log odds that it is given
    varied_none: float = 1.1  # log odds that it is denied
    least_none: float = 0.1  # the odds that a steady stream adds to its frequency
    margin: float = 7.5  # logits below the best scene's, at which no label fits another
    outvoted: float = 0.5  # the share of the head's best score that a scene's label may lack

    # The filter
    switch: float = 0.008  # the chance, each frame, that the usual length of a run changes
    usual_power: float = 0.85  # of a steady stream's usual answer, which a frame is set against
    tempering: float = 0.4  # the power of its labels' odds, as its frames share their errors

    # Examples
    steady_contrast: float = 3.6  # logits from the examples' centre to their class's mean
    varied_contrast: float = 1.5
    steady_frames: float = 0.3  # what an example is worth in its class's Gaussian
    varied_frames: float = 2.4
    presence: float = 2.3  # logits given to each of several classes that a steady scene was taught
    equalising: float = 0.37  # the share of the head's bias between those that is taken out
    copy_odds: float = 5.0  # the log odds of an example's label, for a copy of it
    radius: float = 0.1  # the distance at which those fall to 0, as a share of the spread
    noise: float = 0.002  # the distance between two takes of one scene

    # The safeguards
    skewness: float = 0.36  # of the logit of a class that comes now and then
    correlation: float = 0.8  # of successive frames' logits, at which they are persistent
    standing_share: float = 0.5  # of the head's answers, at which a class may fill the stream
    explained: float = 4.0  # the odds by which sensors must explain the fused logits' variance
    slope_share: float = 0.3  # of the steepest sensor's slope, at which another counts in full
    loudness: float = 0.7  # of the other sensor's deviation, at which one can contradict it
    fused_weight: float = 0.2  # beside sensors that explain it, whose weight is 1
    repeat: float = 0.02  # the distance within which a frame repeats another
    crowding: float = 0.2  # the share of the memory's spacing within which a frame adds nothing
    deviations: float = 2.5  # of the best logit below its mean, at which a frame is strange
    outlier: float = 4.0  # the factor from the median length past which a frame is left out
    newest: int = 128  # frames that give that median

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            check_number(field.name, value, 1 if field.name in SHARES else 1e6)
            is_whole = field.name in WHOLE_NUMBERS
            if value <= 0 or (is_whole and not isinstance(value, int)):
                kind = "whole number" if is_whole else "number"
                raise InputError(f"{field.name} is {value!r}; give a {kind} above 0")
