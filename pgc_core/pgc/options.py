"""Every tuned constant of pgc, each with its reason."""

from dataclasses import dataclass, fields

from pgc_core.errors import InputError

FRACTIONS = ("share", "sure", "switch")
FEWEST_FRAMES = 4  # from which anything can be fitted


@dataclass(frozen=True)
class PgcOptions:
    """Distances are squared, between features of unit length."""

    # Frames kept: several for each of a few hundred classes, within 48 MB.
    capacity: int = 2048
    # Principal components of each view. More gain nothing, and a refit costs in proportion.
    rank: int = 96
    # The memory grows by this share between refits, so a refit costs each frame the same.
    growth: float = 0.15
    # Nearer than this, a frame repeats another: above a sensor's noise, below two recordings.
    repeat: float = 0.02
    # Within about this distance an example decides the answer: one scene under heavy noise.
    radius: float = 0.1
    # The logits' skewness when many classes come. One or two classes give under half of it.
    skewness: float = 0.55
    # Deviations by which a true class's frames stand out. Those that a shift favours reach 2.
    prominence: float = 2.8
    # A substantial share: of the logits' energy, of a view's signal, of the spread, of the time.
    share: float = 0.37
    # The share of the variance that true classes explain. Splitting one scene gives under half.
    separation: float = 0.15
    # The divergence from equal frequencies, in nats, that a biased head alone does not cause.
    imbalance: float = 0.55
    # A head surer than this has little to gain. Also the most that a static scene can score by
    # what it taught itself, which is below the usual threshold of an event.
    sure: float = 0.799
    # The least deviation of the head's logits, so that a flat head holds its own against the
    # Gaussians, whose unit is one deviation within a class.
    head_spread: float = 1.2
    # How many frames the head's own idea of a class is worth.
    prior_frames: float = 12.0
    # Frames' worth of variance added in every direction, as a covariance needs many.
    shrinkage: float = 0.75
    # Deviations, or a factor of length, that chance does not reach: a frame so far out is an
    # outlier, and one view counts no more than this against a class, as its sensor may be wrong.
    outlier: float = 4.0
    # The frames in which a change of conditions is looked for: the fewest that show skewness.
    window: int = 48
    # The shift of the mean, over the spread, at which starting afresh gains more than it loses.
    change: float = 0.03
    # Logits between two taught classes' examples and their midpoint: more than a head errs by.
    # Also how many frames an example is worth in its class's mean.
    example_weight: float = 5.0
    # The chance, each frame, that the stream changes its kind or that a frame misleads.
    switch: float = 0.008
    # The power of a frame's likelihood, since the head and the Gaussians share their evidence.
    tempering: float = 0.8

    def __post_init__(self) -> None:
        for field in fields(self):
            value, whole = getattr(self, field.name), field.type is int
            lowest = FEWEST_FRAMES if whole else 1e-6
            highest = 0.999 if field.name in FRACTIONS else 1e6
            if not isinstance(value, int | field.type) or not lowest <= value <= highest:
                kind = "whole number" if whole else "number"
                raise InputError(
                    f"{field.name} is {value!r}; give a {kind} from {lowest:g} to {highest:g}"
                )
