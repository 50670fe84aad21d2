"""What the model made of a track's crops, and when it is worth showing it another."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pgc_runtime.inference.result import Box
from pgc_runtime.inference.subjects.boxes import area, iou
from pgc_runtime.inference.subjects.motion import opencv
from pgc_runtime.inference.subjects.scores import TINY, Scorer, sigmoid
from pgc_runtime.inference.subjects.tracks import ROUNDING, SAME_PLACE, SETTLED, Track
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import Floats

LOOKS_KEPT = 4
SOON = 0.4  # seconds to the next look at a doubtful track
RARELY = 30.0  # the most seconds between two looks at something that keeps changing
FRUITLESS = 0.85  # the probability of nothing above which a look was in vain
# The next five are in log odds.
START = -1.5  # of each label
DOUBT = 1.0  # taken from a poor look, and given to a label that is sure
SURE = 1.4
WORST_LOOK = -1.3  # as a subject that is half hidden often looks like nothing
SUREST = 3.8


@dataclass(frozen=True, eq=False)
class Look:
    box: Box
    thumbnail: Floats
    features: Floats  # (width,)
    logits: Floats  # (classes,), calibrated
    background: Floats  # (width,), of the same part of the background
    is_against_blank: bool = False  # for want of a background
    is_poor: bool = False  # a repeat, or of something cut by the edge or that never travelled
    is_small: bool = False  # so that one look, however sure, is not enough
    others: Collection[str] = ()  # the labels of the subjects beside it, which the crop may show


def thumbnail(crop: Picture) -> Floats:
    cv2 = opencv()
    return cv2.resize(crop, (12, 12), interpolation=cv2.INTER_AREA).astype(np.float32)


def is_alike(a: Floats, b: Floats) -> bool:
    """Compare two thumbnails."""
    return bool(np.abs(a - b).mean() < 1 + 0.05 * a.std())


class Evidence:
    """A cumulative sum (CUSUM) of each label's log odds, over one track's looks.

    What a detector found is `trusted` to be something, and its labels start even.
    """

    def __init__(self, scorer: Scorer, trusted: bool) -> None:
        self.looks: deque[Look] = deque(maxlen=LOOKS_KEPT)
        self._start = 0.0 if trusted else START
        self._age = 0.0  # of the track, at the last look
        self._wait = 0.0  # from then to the next
        self.rescore(scorer)

    @property
    def label(self) -> str:
        return self._scorer.labels[self._best]

    @property
    def is_sure(self) -> bool:
        """Whether a label holds firmly, and the last look agreed with it."""
        return self._best >= 0 and self._odds[self._best] >= SURE and self._agrees

    @property
    def was_fruitless(self) -> bool:
        return bool(self._each[-1][-1] > FRUITLESS)

    @property
    def features(self) -> Floats:
        """Those of the recent crop that fits the label best, or of the largest if none fits."""
        if self._best < 0:
            return max(self.looks, key=lambda x: area(x.box)).features
        return self.looks[int(np.argmax([x[self._best] for x in self._each]))].features

    def rescore(self, scorer: Scorer) -> None:
        """Judge the looks that are kept afresh, as when the examples have changed."""
        self._scorer, self._best, self._agrees = scorer, -1, True
        self._odds = np.full(len(scorer.labels) - 1, self._start)
        self._each: deque[Floats] = deque(maxlen=LOOKS_KEPT)  # each look's probabilities
        self.probabilities: dict[str, float] = {}
        for look in self.looks:
            self._weigh(look)
        self._wait = min(self._wait, SOON)

    def add(self, look: Look, age: float) -> None:
        self.looks.append(look)
        self._weigh(look)
        is_watchful = self._scorer.is_taught.any()  # as what was taught is known only in some poses
        if self.is_sure:
            wait = max(2 * self._wait, SETTLED if is_watchful else RARELY / 4)
        elif self._best >= 0 and not self._agrees:
            wait = SOON
        else:
            wait = max(SOON, 1.3 * self._wait) * (
                3 if self.was_fruitless and not is_watchful else 1
            )
        self._age, self._wait = age, min(wait, RARELY)

    def is_due(self, track: Track) -> bool:
        """Tell whether a track that has had a look needs another."""
        wait, last = self._wait, self.looks[-1].box
        has_jumped, has_grown = track.jumped > self._age, area(track.box) > 2 * area(last)
        if (has_jumped and track.steady >= SOON) or (has_grown and not self.is_sure):
            wait = min(max(wait / 3, SOON), 3 * SETTLED)
        if track.is_named and track.still >= SETTLED and iou(track.box, last) < SAME_PLACE:
            wait = min(wait, 2 * SETTLED)  # what came to rest may be only something left behind
        return track.age - self._age >= wait - ROUNDING

    def _weigh(self, look: Look) -> None:
        self._each.append(
            self._scorer(look.features, look.background, look.is_against_blank, look.logits)
        )
        chances, is_taught = self._each[-1][:-1].copy(), self._scorer.is_taught[:-1]
        holder, steps = self._best, np.full(len(chances), -DOUBT * (look.is_poor or look.is_small))
        if holder >= 0 and self._odds[holder] >= SURE:
            steps[holder] = DOUBT
            if is_taught[holder]:  # to look like any person is nothing against being the postman
                chances[holder] += chances[~is_taught].sum()
                chances[~is_taught] = 0
        steps += np.log((chances + TINY) / (1 - np.minimum(chances, 1) + TINY))
        most = np.full(len(steps), SURE - START - DOUBT if look.is_small else np.inf)
        most[[self._scorer.labels.index(x) for x in look.others if x in self._scorer.labels]] = 0
        odds = (self._odds + steps.clip(WORST_LOOK, most)).clip(START, SUREST)
        if holder >= 0 and odds[holder] > 0:  # it must fall before another of the head's may rise
            may_rise = is_taught | (np.arange(len(odds)) == holder)
            odds = np.where(may_rise, odds, np.minimum(odds, 0))
        self._odds, self._best = odds, int(odds.argmax()) if odds.max(initial=0) > 0 else -1
        self._agrees = self._best < 0 or bool(chances[self._best] > 0.5)
        self._share_out()

    def _share_out(self) -> None:
        """The best label has the probability of its odds, and the rest share what is left."""
        mean = np.mean(self._each, axis=0, dtype=float) + TINY
        named = float(sigmoid(self._odds.max(initial=-np.inf)))
        score = named if self._best >= 0 else min(max(mean[-1], 1 - named), 1)
        mean[self._best] = 0
        mean *= (1 - score) / (mean.sum() or 1)
        mean[self._best] = score
        self.probabilities = dict(zip(self._scorer.labels, mean.tolist(), strict=True))
