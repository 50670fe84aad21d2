"""From a crop's features and its background's to the probabilities of the labels and "nothing"."""

from typing import Any

import numpy as np

from pgc_core import Calibrator
from pgc_core.arrays import softmax
from pgc_core.head import Head
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.result import NOTHING
from pgc_runtime.sensors.sound import Floats

RISE = 1.5  # of a label's logit over the background's, past the others', for even odds
STEEPNESS = 2.0  # the log odds that each further unit of that rise adds
NEARNESS = 0.42  # a crop's distance from an example, over its background's, for even odds
NEARNESS_TO_BLANK = 0.3  # the same over a blank picture's, which is further from everything
LATITUDE = 0.7  # the share by which both widen for a crop that the head has no label for
SHARPNESS = 10.0  # the power of that ratio that gives the odds
TINY = 1e-6


def subject_probabilities(
    logits: Floats, background_logits: Floats, calibrated: Floats | None = None
) -> Floats:
    """Map crops' (..., classes) logits and their backgrounds' to (..., classes + 1).

    The last column is "nothing". A label must be the crop's best, and also have risen. The
    `calibrated` logits say which is best; the rise is the frozen head's, as a shift cancels in it.
    """
    rise = logits - background_logits
    # Blur or light moves all logits alike. The median of all but the highest says how far.
    rivals = np.sort(np.concatenate([rise, np.zeros_like(rise[..., :1])], -1))[..., :-1]
    is_new = sigmoid(STEEPNESS * (rise - np.median(rivals, -1, keepdims=True) - RISE))
    # A label that the background has too, and that has not risen, is that of the place.
    is_of_place = softmax(background_logits) * (1 - is_new)
    best = logits if calibrated is None else calibrated
    named = softmax(best + np.log(1 - is_of_place + TINY)) * is_new
    return np.concatenate([named, np.maximum(1 - named.sum(-1, keepdims=True), 0)], -1)


def subject_labels(calibrator: Calibrator[Any]) -> tuple[str, ...]:
    taught = (x.label for x in calibrator.examples if x.is_subject)
    names = dict.fromkeys([*calibrator.labels, *taught])
    return tuple(x for x in names if label_key(x) != NOTHING)


class Scorer:
    """A bundle's head, and the examples that a calibrator holds at one moment.

    `labels` end with "nothing", and `is_taught` marks those of them that only examples name.
    """

    def __init__(self, head: Head, calibrator: Calibrator[Any], view: str) -> None:
        self.examples, self.labels = calibrator.examples, (*subject_labels(calibrator), NOTHING)
        places = {label: index for index, label in enumerate(self.labels)}
        own = (*calibrator.labels[: calibrator.catalogue.known], NOTHING)
        self._head, self._columns = head, np.array([places.get(x, -1) for x in own])
        self.is_taught = ~np.isin(self.labels, own)
        features = calibrator.example_features(view)
        rows = [
            row
            for row, x in enumerate(self.examples)
            if features[row].any() and (x.label in places or label_key(x.label) == NOTHING)
        ]
        self._features = features[rows]
        self._classes = np.array([places.get(self.examples[row].label, -1) for row in rows], int)

    def __call__(
        self, crop: Floats, background: Floats, is_blank: bool = False, logits: Floats | None = None
    ) -> Floats:
        """Map two (width,) features, and the crop's calibrated logits, to the labels' chances."""
        total = np.zeros(len(self.labels), np.float32)
        frozen = subject_probabilities(self._head(crop), self._head(background), logits)
        np.add.at(total, self._columns, frozen)
        if len(self._features):
            # Distances differ in scale from model to model, so the background's is the unit.
            near, unit = (self._log_distances(x) for x in (crop, background))
            nearest, even = near.argmin(), NEARNESS_TO_BLANK if is_blank else NEARNESS
            even *= 1 + LATITUDE * total[-1]
            share = sigmoid(SHARPNESS * (np.log(even) + unit[nearest] - near[nearest]))
            total *= 1 - share
            np.add.at(total, self._classes, share * softmax(-2 * SHARPNESS * near))
        return total

    def _log_distances(self, features: Floats) -> Floats:
        cosines = self._features @ features / (np.linalg.norm(features) + TINY)
        return np.log(np.maximum(1 - cosines, TINY))


def sigmoid(x: Floats) -> Floats:
    return (1 + np.tanh(x / 2)) / 2
