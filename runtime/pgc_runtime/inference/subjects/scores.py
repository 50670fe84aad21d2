"""From a crop's features and its background's to the probabilities of the labels and "nothing"."""

from typing import Any

import numpy as np

from pgc_core import Calibrator
from pgc_core.arrays import softmax
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.result import NOTHING
from pgc_runtime.sensors.sound import Floats

RISE = 1.5  # of a label's logit above the background's, at which it is as likely as not
STEEPNESS = 2.0
ALIKE = 0.85  # the cosine with an example at which a crop is as likely as not the same thing


def subject_probabilities(logits: Floats, background_logits: Floats) -> Floats:
    """Map crops' (..., classes) logits and their backgrounds' to (..., classes + 1).

    The last column is "nothing".
    """
    rise = logits - background_logits
    rivals = (rise.sum(-1, keepdims=True) - rise) / rise.shape[-1]  # "nothing" never rises
    is_new = sigmoid(STEEPNESS * (rise - rivals - RISE))
    # A label that the background has too, and that has not risen, is that of the place.
    is_of_place = softmax(background_logits) * (1 - is_new)
    named = softmax(logits + np.log(1 - is_of_place + 1e-6)) * is_new
    return np.concatenate([named, np.maximum(1 - named.sum(-1, keepdims=True), 0)], -1)


def subject_labels(calibrator: Calibrator[Any]) -> tuple[str, ...]:
    names = dict.fromkeys(
        [*calibrator.labels, *(x.label for x in calibrator.examples if x.is_subject)]
    )
    return tuple(x for x in names if label_key(x) != NOTHING)


class Scorer:
    """A bundle's head, and the examples that a calibrator holds at one moment."""

    def __init__(self, head: Any, calibrator: Calibrator[Any], view: str) -> None:
        self.head, self.examples = head, calibrator.examples
        self.labels = (*subject_labels(calibrator), NOTHING)
        places = {label: index for index, label in enumerate(self.labels)}
        own = (*calibrator.labels[: calibrator.catalogue.known], NOTHING)
        self._columns = np.array([places.get(x, -1) for x in own])
        self._taught = np.array([places.get(x.label, -1) for x in self.examples], int)
        self._features = calibrator.example_features(view)

    def frozen(self, crop: Floats, background: Floats) -> Floats:
        """Map two (width,) features to the probability of each of `labels`, by the head alone."""
        total = np.zeros(len(self.labels), np.float32)
        np.add.at(
            total, self._columns, subject_probabilities(self.head(crop), self.head(background))
        )
        return total

    def __call__(self, crop: Floats, background: Floats) -> Floats:
        total = self.frozen(crop, background)
        if self.examples:
            cosines = self._features @ crop / np.linalg.norm(crop)
            weight = sigmoid(40 * (cosines.max() - ALIKE))
            total *= 1 - weight
            np.add.at(total, self._taught, weight * softmax(40 * cosines))
        return total


def sigmoid(x: Floats) -> Floats:
    return (1 + np.tanh(x / 2)) / 2
