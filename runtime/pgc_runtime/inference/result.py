"""One frame's answer, calibrated and frozen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgc_core.arrays import softmax
from pgc_runtime.sensors.sound import Floats


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    labels: Sequence[str]
    logits: Floats  # (classes,), calibrated
    source_logits: Floats  # (classes,), from the frozen model
    features: dict[str, Floats]  # (width,) for each view that was used
    reliability: dict[str, float]  # each view's share of the trust, if the method weighs them

    @property
    def label(self) -> str:
        return self.labels[int(self.logits.argmax())]

    @property
    def score(self) -> float:
        """The probability of `label`."""
        return float(softmax(self.logits).max())

    @property
    def source_label(self) -> str:
        return self.labels[int(self.source_logits.argmax())]

    @property
    def source_score(self) -> float:
        return float(softmax(self.source_logits).max())

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(self.features)

    def top(self, count: int = 5) -> list[tuple[str, float]]:
        """Return the likeliest labels with their probabilities, best first."""
        return self._ranked(self.logits, count)

    def source_top(self, count: int = 5) -> list[tuple[str, float]]:
        return self._ranked(self.source_logits, count)

    def _ranked(self, logits: Floats, count: int) -> list[tuple[str, float]]:
        scores, best = softmax(logits), np.argsort(-logits, kind="stable")[:count]
        return [(self.labels[index], float(scores[index])) for index in best]

    def to_dict(self) -> dict[str, Any]:
        """Return the answer as plain values, ready for JSON."""
        return {
            "label": self.label,
            "score": round(self.score, 6),
            "source_label": self.source_label,
            "source_score": round(self.source_score, 6),
            "views": list(self.views),
            "reliability": {view: round(share, 4) for view, share in self.reliability.items()},
        }

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{key}={value!r}' for key, value in self.to_dict().items())})"
