"""The class Gaussians that a calibrator holds, in one form for every method, to look at."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgc_core.adapgc import AdaPgc
from pgc_core.arrays import Array
from pgc_core.calibrator import Calibrator
from pgc_core.dota import Dota
from pgc_core.gda import Gda
from pgc_core.pgc import Pgc
from pgc_core.statistics import Statistics


@dataclass(frozen=True)
class Learned:
    """Covariances are (width, width) and computed on request; a method may keep neither kind."""

    counts: Array  # (classes,), soft
    means: Array  # (classes, width)
    pooled_covariance: Callable[[], Array] | None = None
    class_covariance: Callable[[int], Array] | None = None

    def mean_covariance(self) -> Array | None:
        """Return the plain mean over the classes, as the papers take it, or else the pooled one."""
        if self.class_covariance:
            return sum(map(self.class_covariance, range(len(self.counts)))) / len(self.counts)
        return self.pooled_covariance() if self.pooled_covariance else None


def learned_gaussians(calibrator: Calibrator[Any]) -> dict[str, Learned]:
    """Describe a NumPy calibrator, by view."""
    state = calibrator.state
    if isinstance(calibrator, Pgc):
        return {view: _of_statistics(_of_memory(calibrator, view)) for view in calibrator.views}
    if isinstance(calibrator, Gda):
        return {"fused": _of_statistics(state)}
    if isinstance(calibrator, AdaPgc):

        def covariance(index: int) -> Array:
            pending = state.pending[index, : state.pending_rows]
            return np.linalg.inv(state.settled[index] - pending.T @ pending)

        return {"fused": Learned(state.counts, state.means, class_covariance=covariance)}
    if isinstance(calibrator, Dota):
        own = None if calibrator.options.means_only else calibrator.class_covariance
        return {"fused": Learned(state.counts - 1, state.means, class_covariance=own)}
    return {}


def _of_memory(calibrator: Pgc, view: str) -> Statistics:
    """Return the sums over the remembered frames that have a view."""
    memory, index = calibrator.state.memory, calibrator.views.index(view)
    width, lengths = calibrator.heads[view].weight.shape[1], memory.frames.lengths[index]
    rows = memory.frames.features[index, :, :width] * lengths
    statistics = Statistics.empty(np.zeros((calibrator.classes, width), rows.dtype), 1)
    statistics.add(rows, memory.labels[: memory.count] * (lengths > 0))
    return statistics


def _of_statistics(statistics: Statistics) -> Learned:
    matrices = len(statistics.squares)
    return Learned(
        statistics.counts,
        statistics.means(),
        statistics.shared_covariance if matrices == 1 else None,
        statistics.class_covariance if matrices > 1 else None,
    )
