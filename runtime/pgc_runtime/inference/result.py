"""One frame's answer, calibrated and frozen."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgc_core.arrays import softmax
from pgc_runtime.config.schema import Watch
from pgc_runtime.sensors.sound import Floats

NOTHING = "nothing"  # the label of whatever fits no other
LISTED_SCORES = 10  # of a multi-label model, in a record

Box = tuple[float, float, float, float]  # left, top, width and height, as fractions of a picture


def scores_of(logits: Floats, multi_label: bool) -> Floats:
    """Turn (..., classes) logits into probabilities: of each label alone, or adding up to one."""
    return np.exp(-np.logaddexp(0, -logits)) if multi_label else softmax(logits)


@dataclass(frozen=True, eq=False)
class Subject:
    """Something in view. Its `id` lasts for its visit, and is never used again in this process."""

    id: int
    label: str
    score: float  # the probability of `label`
    box: Box
    features: dict[str, Floats] = field(default_factory=dict, repr=False)  # (width,), of a crop
    probabilities: Mapping[str, float] = field(default_factory=dict, repr=False)  # by label

    def top(self, count: int = 5) -> list[tuple[str, float]]:
        """Return the likeliest labels with their probabilities, best first. One is "nothing"."""
        return sorted(self.probabilities.items(), key=lambda pair: -pair[1])[:count]

    def to_dict(self) -> dict[str, Any]:
        box = [round(x, 4) for x in self.box]
        return {"id": self.id, "label": self.label, "score": round(self.score, 6), "box": box}


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """When it watches subjects, the labels and scores are the best one's, or else "nothing"."""

    labels: Sequence[str]
    logits: Floats  # (classes,), calibrated
    source_logits: Floats  # (classes,), from the frozen model
    features: dict[str, Floats]  # (width,) for each view that was used
    reliability: dict[str, float]  # each view's share of the trust, if the method weighs them
    watch: Watch = field(default="scene", kw_only=True)
    multi_label: bool = field(default=False, kw_only=True)  # if so, each label is scored alone
    subjects: tuple[Subject, ...] = field(default=(), kw_only=True)  # that fit a label, best first
    unnamed: tuple[Subject, ...] = field(default=(), kw_only=True)  # looked at, and fitting none

    @staticmethod
    def of_subjects(
        labels: Sequence[str], found: Iterable[Subject], blank: dict[str, Floats]
    ) -> "Result":
        """`labels` end with "nothing", and `blank` are the features for when none is named."""
        ranked = sorted(found, key=lambda x: -x.score)
        named = tuple(x for x in ranked if x.label != NOTHING)
        unnamed = tuple(x for x in ranked if x.label == NOTHING)
        chances = named[0].probabilities if named else {NOTHING: 1.0}
        logits = np.log(np.array([chances.get(x, 0) + 1e-12 for x in labels], np.float32))
        features = named[0].features if named else blank
        return Result(
            labels, logits, logits, features, {}, watch="subjects", subjects=named, unnamed=unnamed
        )

    def among(self, keeps: Callable[[Box], bool]) -> "Result":
        """Return the result for only the subjects whose boxes pass."""
        found = (x for x in (*self.subjects, *self.unnamed) if keeps(x.box))
        return self.of_subjects(self.labels, found, {x: 0 * y for x, y in self.features.items()})

    @property
    def scores(self) -> Floats:
        """The (classes,) probabilities of the labels."""
        return scores_of(self.logits, self.multi_label)

    @property
    def label(self) -> str:
        return self.labels[int(self.logits.argmax())]

    @property
    def score(self) -> float:
        """The probability of `label`."""
        return float(self.scores.max())

    @property
    def source_label(self) -> str:
        return self.labels[int(self.source_logits.argmax())]

    @property
    def source_score(self) -> float:
        return float(scores_of(self.source_logits, self.multi_label).max())

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(self.features)

    def top(self, count: int = 5) -> list[tuple[str, float]]:
        """Return the likeliest labels with their probabilities, best first."""
        return self._ranked(self.logits, count)

    def source_top(self, count: int = 5) -> list[tuple[str, float]]:
        return self._ranked(self.source_logits, count)

    def _ranked(self, logits: Floats, count: int) -> list[tuple[str, float]]:
        scores = scores_of(logits, self.multi_label)
        best = np.argsort(-logits, kind="stable")[:count]
        return [(self.labels[index], float(scores[index])) for index in best]

    def to_dict(self) -> dict[str, Any]:
        """Return the answer as plain values, ready for JSON."""
        more: dict[str, Any] = {}
        if self.watch == "subjects":
            more["subjects"] = [x.to_dict() for x in self.subjects]
        elif self.multi_label:
            more["scores"] = {label: round(x, 6) for label, x in self.top(LISTED_SCORES)}
        return {
            "label": self.label,
            "score": round(self.score, 6),
            "source_label": self.source_label,
            "source_score": round(self.source_score, 6),
            "views": list(self.views),
            "reliability": {view: round(share, 4) for view, share in self.reliability.items()},
        } | more

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{key}={value!r}' for key, value in self.to_dict().items())})"
