"""What the model made of a track's crops, and when it is worth showing it another."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pgc_runtime.inference.result import Box
from pgc_runtime.inference.subjects.boxes import area, iou
from pgc_runtime.inference.subjects.motion import opencv
from pgc_runtime.inference.subjects.scores import Scorer, sigmoid
from pgc_runtime.inference.subjects.tracks import SAME_PLACE, SETTLED, Track
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import Floats

LOOKS_KEPT = 4
SOON = 0.4  # seconds to the next look at a doubtful track
RARELY = 30.0  # the most seconds between two looks at something that keeps changing
# The next four are in log odds.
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
    background: Floats  # (width,), of the same part of the background
    is_poor: bool = False  # a repeat, or of something cut by the edge or that never travelled
    is_small: bool = False  # so that one look, however sure, is not enough
    others: Collection[str] = ()  # the labels of the subjects beside it, which the crop may show


def thumbnail(crop: Picture) -> Floats:
    cv2 = opencv()
    return cv2.resize(crop, (12, 12), interpolation=cv2.INTER_AREA).astype(np.float32)


def is_alike(a: Floats, b: Floats) -> bool:
    """Compare two thumbnails."""
    return bool(np.abs(a - b).mean() < 0.5 + 0.05 * a.std())


class Evidence:
    """A cumulative sum (CUSUM) of each label's log odds, over one track's looks.

    What a detector found is `trusted` to be something, and its labels start even.
    """

    def __init__(self, scorer: Scorer, trusted: bool) -> None:
        self.looks: deque[Look] = deque(maxlen=LOOKS_KEPT)
        self._start = 0.0 if trusted else START
        self._age = 0.0  # of the track, at the last look
        self._wait = 0.0
        self.rescore(scorer)

    @property
    def is_sure(self) -> bool:
        return bool(self._odds.max(initial=0) >= SURE)

    @property
    def is_shaken(self) -> bool:
        """Whether the last look spoke against a label that still holds."""
        return self.label != self._scorer.labels[-1] and self._each[-1][self._odds.argmax()] < 0.5

    @property
    def was_fruitless(self) -> bool:
        return bool(self._each[-1][-1] > 0.85)

    @property
    def features(self) -> Floats:
        """Those of the recent crop that fits best, or of the largest if none fits."""
        if self.label == self._scorer.labels[-1]:
            return max(self.looks, key=lambda x: area(x.box)).features
        return self.looks[int(np.array(self._each)[:, self._odds.argmax()].argmax())].features

    def rescore(self, scorer: Scorer) -> None:
        """Judge the looks that are kept afresh, as when the examples have changed."""
        self._scorer, self.label = scorer, scorer.labels[-1]
        self._odds = np.full(len(scorer.labels) - 1, self._start)
        self._each: deque[Floats] = deque(maxlen=LOOKS_KEPT)
        self.probabilities: dict[str, float] = {}
        for look in self.looks:
            self._weigh(look)
        self._wait = min(self._wait, SOON)

    def add(self, look: Look, age: float) -> None:
        before = self.is_sure and not self.is_shaken
        self.looks.append(look)
        self._weigh(look)
        if self.is_sure and not self.is_shaken:
            self._wait = max(2 * self._wait, RARELY / 4)
        elif self.label != self._scorer.labels[-1] and (before or self.is_shaken):
            self._wait = SOON
        else:
            self._wait = max(SOON, self._wait * 1.3) * (3 if self.was_fruitless else 1)
        self._age, self._wait = age, min(self._wait, RARELY)

    def is_due(self, track: Track) -> bool:
        """Tell whether a track that has had a look needs another."""
        wait, last = self._wait, self.looks[-1].box
        has_jumped = track.jumped > self._age
        if not self.is_sure and (has_jumped or area(track.box) > 2 * area(last)):
            wait = SOON if track.steady >= SOON else wait  # it may be clearer now
        elif has_jumped and not track.is_at_edge:
            wait = min(wait, 2 * SETTLED)
        elif track.is_named and track.still >= SETTLED and iou(track.box, last) < SAME_PLACE:
            wait = min(wait, 2 * SETTLED)  # what came to rest may be only something left behind
        return track.age - self._age >= wait - 1e-6

    def _weigh(self, look: Look) -> None:
        self._each.append(chances := self._scorer(look.features, look.background))
        named = chances[:-1].clip(1e-6, 1 - 1e-6)
        handicap = np.where(self._odds >= SURE, -DOUBT, DOUBT * look.is_poor)
        step = np.maximum(np.log(named / (1 - named)) - handicap, WORST_LOOK)
        step = np.minimum(step, SURE - START - DOUBT if look.is_small else np.inf)
        for index in map(self._scorer.labels.index, set(look.others) & set(self._scorer.labels)):
            step[index] = min(step[index], 0)
        odds = (self._odds + step).clip(START, SUREST)
        if self._odds.max(initial=0) > 0 and odds[holder := self._odds.argmax()] > 0:
            odds = np.where(np.arange(len(odds)) == holder, odds, odds.clip(START, 0))
        self._odds = odds  # a label must fall before another takes its place
        # The best label has the probability of its odds, and the rest share what is left.
        mean, best = np.mean(self._each, axis=0, dtype=float) + 1e-9, -1
        if self._odds.max(initial=0) > 0:
            best = int(self._odds.argmax())
            score = float(sigmoid(self._odds[best]))
        else:
            score = max(mean[-1], 1 - float(sigmoid(self._odds.max(initial=-SUREST))))
        mean *= (1 - score) / (mean.sum() - mean[best] + 1e-12)
        mean[best] = score
        self.label = self._scorer.labels[best]
        self.probabilities = dict(zip(self._scorer.labels, mean.clip(0, 1).tolist(), strict=True))
