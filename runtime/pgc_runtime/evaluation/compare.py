"""Replay the same frames, in the same order, through each method."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgc_core import Calibrator
from pgc_core.head import Head
from pgc_runtime.evaluation import metrics
from pgc_runtime.evaluation.features import Frame
from pgc_runtime.evaluation.orders import Indices
from pgc_runtime.inference.result import scores_of
from pgc_runtime.progress import progress

Curve = list[tuple[int, float | None]]
Start = Callable[[], Calibrator[Any]]  # gives a new calibrator each time


@dataclass(frozen=True)
class Stream:
    frames: list[Frame]
    targets: Indices  # (frames,)
    clips: Indices  # (frames,): which clip each is from


@dataclass(frozen=True)
class Replay:
    answers: Indices
    scores: metrics.Values
    reliability: dict[str, metrics.Values]  # per view and frame; NaN where the view was absent
    active_frames: int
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
    active_frames: int  # whose logits are not the frozen model's
    suggested_alarm: metrics.Alarm | None = None
    suggested_hysteresis: float | None = None
    alarms: list[metrics.Alarm] = field(default_factory=list)


@dataclass(frozen=True)
class ViewFigures:
    clips: int  # that have the view
    accuracy: float  # of the frozen head on this view alone
    reliability: float | None
    recent_reliability: Curve


def replay(start: Start, frames: Sequence[Frame], batch: int, multi_label: bool = False) -> Replay:
    """Take each clip's frames as `pgc run` takes a file's. Only the papers' methods batch."""
    calibrator = start()
    batch = batch if calibrator.takes_batches else 1
    answers, scores, seconds, active = [], [], 0.0, 0
    reliability: dict[str, metrics.Values] = defaultdict(lambda: np.full(len(frames), np.nan))
    for rows in progress(_batches(frames, batch), calibrator.method):
        first = frames[rows.start]
        features = {
            view: np.concatenate([x.features[view] for x in frames[rows]])
            for view in first.features
        }
        began = time.perf_counter()
        if first.starts_clip:
            calibrator.cut()
        logits = calibrator.step(features, first.novelty)
        seconds += time.perf_counter() - began
        if not np.array_equal(logits, calibrator.source_logits(features)):
            active += len(logits)
        answers.append(logits.argmax(axis=1))
        scores.append(scores_of(logits, multi_label).max(axis=1))
        for view, share in calibrator.reliability.items():
            reliability[view][rows] = share if view in features else np.nan
    return Replay(
        np.concatenate(answers),
        np.concatenate(scores, dtype=np.float64),
        dict(reliability),
        active,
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
        active_frames=run.active_frames,
    )


def view_figures(
    heads: Mapping[str, Head], stream: Stream, reliability: dict[str, metrics.Values]
) -> dict[str, ViewFigures]:
    figures = {}
    for view, head in heads.items():
        present = [index for index, frame in enumerate(stream.frames) if view in frame.features]
        if present:
            rows = np.concatenate([stream.frames[index].features[view] for index in present])
            hits = head(rows).argmax(axis=1) == stream.targets[present]
            shares = reliability.get(view)
            shares = None if shares is None or np.isnan(shares).all() else shares
            figures[view] = ViewFigures(
                len(np.unique(stream.clips[present])),
                100 * float(hits.mean()),
                None if shares is None else 100 * float(np.nanmean(shares)),
                [] if shares is None else metrics.running_mean(shares),
            )
    return figures


def background_scores(
    start: Start, stream: Stream, background: list[Frame], batch: int, multi_label: bool = False
) -> list[metrics.Values]:
    """Return the background's scores, unbroken as at a site: run alone, and after the clips."""
    runs = (
        replay(start, before + background, batch, multi_label) for before in ([], stream.frames)
    )
    return [run.scores[-len(background) :] for run in runs]
