"""Gaussian discriminant analysis from N, S and Q, as the papers print it.

Nothing is forgotten and every answer solves afresh, so this is the plain estimator to measure
against, not one to leave running. It works in float64 whatever the head's dtype, since
Q/N − μμᵀ cancels.
"""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pgc_core.arrays import Array, softmax
from pgc_core.calibrator import FUSED, Calibrator, Features, check_number
from pgc_core.errors import InputError
from pgc_core.schema import Entry
from pgc_core.state_file import Snapshot
from pgc_core.statistics import ROUNDING, SMALLEST_SQUARE, Statistics

COVARIANCES = ("identity", "shared", "class")
SMALLEST_PROBABILITY = 1e-12  # gives every class a mean where the softmax underflows
WORKING_MATRICES = 2  # of width × width, while one covariance is solved
LEAST_VARIANCE = 1e-3  # of the mean square, in the identity that a covariance shrinks toward
RELEASED_FLOOR = 1000 * 2.0**-23  # what a state that was summed in float32 has always had


@dataclass(frozen=True)
class GdaOptions:
    covariance: str = "shared"
    shrinkage: float = 0.1  # how far each covariance moves toward the identity of equal trace
    gamma: float = 1.0  # the weight of the Gaussian score beside the source logits
    floor: float = 0.0  # added to every variance, as a share of the features' mean square

    def __post_init__(self) -> None:
        if self.covariance not in COVARIANCES:
            raise InputError(f"covariance is {self.covariance!r}; choose from {COVARIANCES}")
        check_number("shrinkage", self.shrinkage, highest=1)
        check_number("gamma", self.gamma)
        check_number("floor", self.floor)

    def matrices(self, classes: int) -> int:
        return {"identity": 0, "shared": 1, "class": classes}[self.covariance]


class Gda(Calibrator[Statistics]):
    """The rows of one `step` are one batch, labelled by the frozen head: update, then score."""

    method = "gda"
    Options = GdaOptions

    @classmethod
    def state_numbers(cls, classes: int, width: int, views: int, options: Any) -> int:
        matrices = options.matrices(classes)
        wide = 2 * classes * width + (matrices + WORKING_MATRICES * bool(matrices)) * width**2
        return 2 * wide

    def gaussian_scores(self, rows: Array) -> Array:
        """Return ln π + ln N(z; μ, Σ), (n, classes), of (n, width) fused rows; zeros at first."""
        xp, statistics = self.xp, self.state
        rows, total = self._checked({FUSED: rows})[FUSED], xp.sum(statistics.counts)
        if not total > 0:
            return self._zeros(rows.shape[0], self.classes)
        rows, means, counts = self._wide(rows), statistics.means(), statistics.counts
        if self.options.covariance == "class":
            columns = [
                self._densities(
                    rows, means[c : c + 1, :], statistics.class_covariance(c), counts[c]
                )
                for c in range(self.classes)
            ]
            densities = xp.concat(columns, axis=1)
        else:
            shared = statistics.shared_covariance() if self.options.covariance == "shared" else None
            densities = self._densities(rows, means, shared, total)
        return xp.astype(xp.log(counts / total) + densities, self.dtype)

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        if snapshot.arrays["sums"].itemsize == 4:
            self.options = replace(self.options, floor=RELEASED_FLOOR)

    def _initial_state(self) -> Statistics:
        return Statistics.empty(self._wide(self.weight), self.options.matrices(self.classes))

    def _entries(self) -> dict[str, Entry]:
        return {
            "counts": Entry(self.state, "counts"),
            "sums": Entry(self.state, "sums"),
            "squares": Entry(self.state, "squares"),
        }

    def _predict(self, features: Features) -> Array:
        logits = self.source_logits(features)
        if FUSED not in features:
            return logits
        return logits + self.options.gamma * self.gaussian_scores(features[FUSED])

    def _step(self, features: Features, novelty: Mapping[str, float]) -> Array:
        if FUSED in features:
            labels = softmax(self._wide(self.source_logits(features))) + SMALLEST_PROBABILITY
            self.state.add(self._wide(features[FUSED]), labels)
        return self._predict(features)

    def _densities(
        self, rows: Array, means: Array, covariance: Array | None, frames: Array
    ) -> Array:
        """Return (n, k) log densities around (k, width) means; no covariance is the identity."""
        xp, count = self.xp, rows.shape[0]
        centre = xp.mean(means, axis=0)  # so that the expanded square below does not cancel
        solved = gaps = xp.concat([rows, means]) - centre
        constant = self.width * math.log(2 * math.pi)
        if covariance is not None:
            self._shrink(covariance, means, float(frames))
            solved = xp.linalg.solve(covariance, gaps.T).T
            constant += xp.linalg.slogdet(covariance)[1]
        lengths = xp.sum(gaps * solved, axis=1)
        distances = (
            lengths[:count, None] + lengths[count:] - 2 * gaps[:count, :] @ solved[count:, :].T
        )
        return -(distances + constant) / 2

    def _shrink(self, covariance: Array, means: Array, frames: float) -> None:
        """Move a covariance, in place, toward the identity of equal trace, and above rounding."""
        xp, options = self.xp, self.options
        variance = float(xp.mean(xp.linalg.diagonal(covariance)))
        mean_square = float(xp.mean(means * means)) + variance + SMALLEST_SQUARE
        # A few frames, or equal ones, show no spread; so assume what one stranger would add.
        variance = max(variance, mean_square * max(1 / (1 + frames), LEAST_VARIANCE))
        floor = options.floor + ROUNDING * sys.float_info.epsilon
        lift = self._eye(self.width, xp.float64)
        lift *= options.shrinkage * variance + floor * mean_square
        covariance *= 1 - options.shrinkage
        covariance += lift

    def _wide(self, array: Array) -> Array:
        return self.xp.astype(array, self.xp.float64)
