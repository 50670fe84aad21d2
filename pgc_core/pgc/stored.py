"""What a state file holds for pgc, and the frames that the earlier formats stand for."""

from typing import Any

import numpy as np

from pgc_core.arrays import TINY, Numbers
from pgc_core.calibrator import FUSED
from pgc_core.pgc.state import State
from pgc_core.schema import Entry
from pgc_core.state_file import Snapshot
from pgc_core.statistics import Statistics

COUNT, EXAMPLES, EXAMPLE_LENGTHS = "memory.count", "examples.features", "examples.lengths"
LASTING_OPTIONS = ("capacity", "repeat")  # of format 2, which mean what they meant
Views = dict[str, Numbers]


def entries(state: State) -> dict[str, Entry]:
    memory, fit, count = state.memory, state.fit, state.memory.count
    return {
        EXAMPLES: Entry(state.taught, "features"),
        EXAMPLE_LENGTHS: Entry(state.taught, "lengths"),
        COUNT: Entry(memory, "count"),
        "memory.features": Entry(memory, "features", count),
        "memory.lengths": Entry(memory, "lengths", count),
        "memory.logits": Entry(memory, "logits", count),
        "memory.levels": Entry(memory, "levels", count),
        "memory.labels": Entry(memory, "labels", count),
        "memory.none": Entry(memory, "none", count),
        "memory.keys": Entry(memory, "keys", count),
        "memory.spacing": Entry(memory, "spacing"),
        "stream.variety": Entry(fit, "variety"),
        "stream.many": Entry(fit, "many"),
        "stream.standing": Entry(fit, "standing"),
        "stream.persistence": Entry(fit, "persistence"),
        "stream.power": Entry(fit, "power"),
        "stream.view_weights": Entry(fit, "view_weights"),
        "stream.centres": Entry(fit, "centres"),
        "stream.best_logits": Entry(fit, "best_logits"),
        "stream.best_deviations": Entry(fit, "best_deviations"),
        "stream.sizes": Entry(fit, "sizes"),
        "stream.spreads": Entry(fit, "spreads"),
        "stream.log_frequencies": Entry(fit, "log_frequencies"),
        "stream.taught_share": Entry(fit, "taught_share"),
        "head.shifts": Entry(fit, "shifts"),
        "head.scales": Entry(fit, "scales"),
        "none.odds": Entry(fit, "none_odds"),
        "none.misfits": Entry(fit, "misfits"),
        "gaussians.basis": Entry(fit, "basis"),
        "gaussians.origins": Entry(fit, "origins"),
        "gaussians.precisions": Entry(fit, "precisions"),
        "gaussians.directions": Entry(fit, "directions"),
        "gaussians.leverages": Entry(fit, "leverages"),
        "gaussians.separations": Entry(fit, "separations"),
        "runs.beliefs": Entry(state.runs, "beliefs"),
        "runs.counts": Entry(state.runs, "counts"),
        "runs.is_cut": Entry(state.runs, "is_cut"),
        "last.key": Entry(state, "last_key"),
        "last.novelty": Entry(state, "novelty"),
        "refit.new_frames": Entry(state, "new_frames"),
        "refit.steps_left": Entry(state, "steps_left"),
    }


def is_earlier(snapshot: Snapshot) -> bool:
    return snapshot.format_version < 3


def options(snapshot: Snapshot) -> dict[str, Any]:
    kept = LASTING_OPTIONS if is_earlier(snapshot) else snapshot.options
    return {name: value for name, value in snapshot.options.items() if name in kept}


def examples(snapshot: Snapshot) -> tuple[Numbers, Numbers]:
    return snapshot.arrays[EXAMPLES], snapshot.arrays[EXAMPLE_LENGTHS]


def earlier_frames(snapshot: Snapshot, widths: list[int], most: int) -> tuple[Views, Numbers]:
    """Return (n, width) features for each view, the examples' first, and (n, classes) labels."""
    if snapshot.format_version == 1:
        return _drawn_frames(snapshot, most)
    features, lengths, labels = (
        np.asarray_chkfinite(snapshot.arrays[f"memory.{x}"])
        for x in ("features", "lengths", "labels")
    )
    views = np.split(features, np.cumsum(widths)[:-1], axis=1)
    return {x: views[i] * lengths[:, [i]] for i, x in enumerate(snapshot.views)}, labels


def _drawn_frames(snapshot: Snapshot, most: int) -> tuple[Views, Numbers]:
    """Format 1 kept class Gaussians, and too few frames. Frames drawn from them stand in."""
    learned = {view: _statistics(snapshot, view) for view in snapshot.views}
    counts = max((statistics.counts for statistics in learned.values()), key=np.sum)
    rng, count = np.random.default_rng(0), min(most, int(counts.sum()))
    quantiles = (np.arange(count) + 0.5) * counts.sum() / max(count, 1)
    labels = rng.permutation(np.searchsorted(np.cumsum(counts), quantiles))
    centres, noises = {}, {}
    for view, statistics in learned.items():
        if statistics.counts.sum() >= 1:
            variances, axes = np.linalg.eigh(statistics.shared_covariance())
            draws = rng.standard_normal((count, len(axes))) * np.sqrt(np.maximum(variances, 0))
            centre = statistics.sums.sum(axis=0) / statistics.counts.sum()
            means = np.where(statistics.counts[:, None] > TINY, statistics.means(), centre)
            centres[view], noises[view] = means[labels], draws @ axes.T
    if FUSED in noises and len(noises) == len(snapshot.views) > 1:
        noises[FUSED] = _fused_noise(snapshot, noises)
    return {view: centres[view] + noises[view] for view in noises}, np.eye(len(counts))[labels]


def _fused_noise(snapshot: Snapshot, noises: Views) -> Numbers:
    """The fused view varies with the sensors, as the stored covariance of their logits says."""
    covariance = np.asarray_chkfinite(snapshot.arrays["remix.covariance"], np.float64)
    slopes = np.linalg.lstsq(covariance[1:, 1:], covariance[1:, 0], rcond=None)[0]
    unexplained = max(0, 1 - slopes @ covariance[1:, 0] / (covariance[0, 0] + TINY))
    sensors = np.stack([noise for view, noise in noises.items() if view != FUSED], axis=-1)
    return sensors @ slopes + np.sqrt(unexplained) * noises[FUSED]


def _statistics(snapshot: Snapshot, view: str) -> Statistics:
    """Return a view's sums, with the frames that were waiting to be added."""

    def stored(name: str) -> Numbers:
        return np.asarray_chkfinite(snapshot.arrays[f"views.{view}.gaussians.{name}"], np.float64)

    statistics = Statistics(*(stored(f"statistics.{x}") for x in ("counts", "sums", "squares")))
    waiting = slice(snapshot.numbers[f"views.{view}.gaussians.waiting"])
    statistics.add(stored("rows")[waiting], stored("labels")[waiting])
    return statistics
