"""Replay the same frames, in the same order, through each method."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pgc_core.arrays import softmax
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.evaluation import metrics
from pgc_runtime.evaluation.features import Frame
from pgc_runtime.evaluation.orders import Indices
from pgc_runtime.inference.calibration import fresh_calibrator
from pgc_runtime.progress import progress

Curve = list[tuple[int, float]]


@dataclass(frozen=True)
class Stream:
    frames: list[Frame]
    targets: Indices  # (frames,)
    clips: Indices  # (frames,): which clip each is from


@dataclass(frozen=True)
class Replay:
    answers: Indices
    scores: metrics.Values
    reliability: dict[str, metrics.Values]  # per view and frame; 0 where the view was absent
    milliseconds: float
    megabytes: float


@dataclass
class MethodFigures:
    """Shares are in percent, and `gain` is in points over the frozen model."""

    accuracy: float
    gain: float
    gain_margin: float
    calibration_error: float
    milliseconds: float
    megabytes: float
    recent_accuracy: Curve
    confusions: list[tuple[int, int, int]]
    suggested_alarm: metrics.Alarm | None = None
    alarms: list[metrics.Alarm] = field(default_factory=list)


@dataclass(frozen=True)
class ViewFigures:
    clips: int  # that have the view
    accuracy: float  # of the frozen head on this view alone
    reliability: float | None
    recent_reliability: Curve


def replay(bundle: Bundle, method: str, frames: Sequence[Frame], batch: int) -> Replay:
    """Take each clip's frames as `pgc run` takes a file's. Only the papers' methods batch."""
    calibrator = fresh_calibrator(bundle, method, "numpy", {})
    batch = batch if calibrator.takes_batches else 1
    answers, scores, seconds = [], [], 0.0
    reliability: dict[str, metrics.Values] = defaultdict(lambda: np.zeros(len(frames)))
    for rows in progress(_batches(frames, batch), method):
        first = frames[rows.start]
        features = {
            view: np.concatenate([x.features[view] for x in frames[rows]])
            for view in first.features
        }
        start = time.perf_counter()
        if first.starts_clip:
            calibrator.cut()
        logits = calibrator.step(features, first.novelty)
        seconds += time.perf_counter() - start
        answers.append(logits.argmax(axis=1))
        scores.append(softmax(logits).max(axis=1))
        for view, share in calibrator.reliability.items():
            reliability[view][rows] = share
    return Replay(
        np.concatenate(answers),
        np.concatenate(scores, dtype=np.float64),
        dict(reliability),
        milliseconds=1e3 * seconds / len(frames),
        megabytes=calibrator.nbytes / 1e6,
    )


def _batches(frames: Sequence[Frame], size: int) -> list[slice]:
    """A batch also ends where the views change."""
    starts = [0]
    for index, frame in enumerate(frames):
        if (
            index - starts[-1] == size
            or frame.features.keys() != frames[starts[-1]].features.keys()
        ):
            starts.append(index)
    return [slice(*ends) for ends in zip(starts, [*starts[1:], len(frames)], strict=True)]


def method_figures(run: Replay, frozen: Replay, stream: Stream) -> MethodFigures:
    targets = stream.targets
    hits, frozen_hits = run.answers == targets, frozen.answers == targets
    return MethodFigures(
        accuracy=100 * float(hits.mean()),
        gain=100 * float(hits.mean() - frozen_hits.mean()),
        gain_margin=metrics.gain_margin(hits, frozen_hits, stream.clips),
        calibration_error=metrics.calibration_error(hits, run.scores),
        milliseconds=run.milliseconds,
        megabytes=run.megabytes,
        recent_accuracy=metrics.running_mean(hits),
        confusions=metrics.confusions(targets, run.answers),
    )


def view_figures(
    bundle: Bundle, stream: Stream, reliability: dict[str, metrics.Values]
) -> dict[str, ViewFigures]:
    figures = {}
    for view in bundle.manifest.network.views:
        present = [index for index, frame in enumerate(stream.frames) if view in frame.features]
        if present:
            rows = np.concatenate([stream.frames[index].features[view] for index in present])
            hits = (rows @ bundle.weight.T + bundle.bias).argmax(axis=1) == stream.targets[present]
            shares = reliability.get(view)
            figures[view] = ViewFigures(
                len(np.unique(stream.clips[present])),
                100 * float(hits.mean()),
                None if shares is None else 100 * float(shares[present].mean()),
                [] if shares is None else metrics.running_mean(shares),
            )
    return figures


def background_scores(
    bundle: Bundle, method: str, stream: Stream, background: list[Frame], batch: int
) -> list[metrics.Values]:
    """Return the background's scores, unbroken as at a site: run alone, and after the clips."""
    runs = (replay(bundle, method, before + background, batch) for before in ([], stream.frames))
    return [run.scores[-len(background) :] for run in runs]
