"""Figures from a method's answers. Shares are in percent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgc_runtime.evaluation.orders import Indices

Values = NDArray[Any]
BINS = 10
CURVE_POINTS = 100
Z_95 = 1.645  # one-sided
WIDEST_HYSTERESIS = 0.3  # the default of pgc run


def calibration_error(hits: Values, scores: Values) -> float:
    """Return the mean gap between score and accuracy, over ten bins of the score."""
    bins = np.minimum(scores * BINS, BINS - 1).astype(int)
    return 100 * float(np.abs(np.bincount(bins, hits - scores)).sum() / len(hits))


def running_mean(values: Values) -> list[tuple[int, float | None]]:
    """Return (frames seen, mean over the last tenth of the stream) at evenly spaced frames.

    A NaN is no value, and a stretch with none has no mean.
    """
    span = min(max(len(values) // 10, 20), len(values))
    ends = np.unique(np.linspace(span, len(values), CURVE_POINTS).astype(int))
    recent = ((int(end), values[end - span : end]) for end in ends)
    return [(end, None if np.isnan(x).all() else 100 * float(np.nanmean(x))) for end, x in recent]


def gain_margin(hits: Values, frozen_hits: Values, clips: Indices) -> float:
    """Return half the 95% interval of the gain, taking clips, but not frames, as independent."""
    gains = hits.astype(float) - frozen_hits
    return 100 * 1.96 * float(np.linalg.norm(np.bincount(clips, gains - gains.mean())) / len(hits))


def confusions(targets: Indices, answers: Indices) -> list[tuple[int, int, int]]:
    """Return (true class, answer, count) for each pair that occurred."""
    pairs, counts = np.unique(np.stack([targets, answers], axis=1), axis=0, return_counts=True)
    return [(int(true), int(given), int(n)) for (true, given), n in zip(pairs, counts, strict=True)]


@dataclass(frozen=True)
class Alarm:
    """What happens when scores of `threshold` or more raise an alarm."""

    threshold: float
    recall: float  # of labelled frames, with the right label
    false_alarms: float  # of background frames


def alarms(
    hits: Values, scores: Values, backgrounds: Sequence[Values], allowed: float
) -> tuple[Alarm | None, list[Alarm]]:
    """Return the lowest threshold within `allowed` percent of false alarms, and the whole curve.

    Of several runs over the background, the worst counts. A threshold that finds nothing is None.
    """

    def at(threshold: float) -> Alarm:
        false = max(float(np.mean(x >= threshold)) for x in backgrounds)
        recall = float(np.mean(hits & (scores >= threshold)))
        return Alarm(float(threshold), 100 * recall, 100 * false)

    ranked = np.sort(backgrounds)[:, ::-1].max(axis=0)
    loudest_refused = ranked[min(int(allowed / 100 * len(ranked)), len(ranked) - 1)]
    threshold = (np.floor(float(loudest_refused) * 1e4) + 1) / 1e4  # a number that can be typed
    # Ranks spaced by ratio, since rare false alarms are what matters.
    passed = ranked[np.geomspace(1, len(ranked), CURVE_POINTS).round().astype(int) - 1]
    curve = [at(x) for x in np.unique([0, *np.nextafter(passed, np.inf)])]
    return alarm if (alarm := at(threshold)).recall else None, curve


def background_needed(allowed: float) -> int:
    """Return the fewest frames in which one false alarm is within `allowed` percent, or 1%."""
    return math.ceil(round(100 / (allowed or 1), 6))


def upper_bound(share: float, count: int) -> float:
    """Return Wilson's one-sided 95% bound on a percentage of `count` independent frames."""
    rate, pull = share / 100, Z_95**2 / count
    reach = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return 100 * (rate + pull / 2 + reach) / (1 + pull)


def most_expected(count: int) -> float:
    """Return the one-sided 95% bound on a Poisson mean, by Wilson and Hilferty's approximation."""
    return (count + 1) * (1 - 1 / (9 * count + 9) + Z_95 / math.sqrt(9 * count + 9)) ** 3


def hysteresis(threshold: float, backgrounds: Sequence[Values]) -> float:
    """An event should end at the background's usual score, and never need a score of zero."""
    usual = max(float(np.median(x)) for x in backgrounds)
    return math.floor(1e4 * max(min(WIDEST_HYSTERESIS, threshold / 2, threshold - usual), 0)) / 1e4
