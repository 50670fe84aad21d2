"""One evaluation, from its settings to its figures."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from importlib.metadata import version
from os.path import exists
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from pgc_core import (
    DEFAULT_METHOD,
    METHODS,
    InputError,
    MemoryLimitError,
)
from pgc_core.head import Head
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Manifest
from pgc_runtime.data.labels import label_key, read_labels
from pgc_runtime.engines import open_engine
from pgc_runtime.engines.onnx_runtime import usable_cores
from pgc_runtime.evaluation import compare, metrics
from pgc_runtime.evaluation.corruptions import Corruption, WatchedCorruption
from pgc_runtime.evaluation.features import Extractor, Frame
from pgc_runtime.evaluation.orders import Indices, arrange
from pgc_runtime.inference.calibration import FROZEN as FROZEN
from pgc_runtime.inference.calibration import UNCALIBRATED, fresh_calibrator, stored_calibrator
from pgc_runtime.inference.parity import verify, verify_once
from pgc_runtime.media import find_media
from pgc_runtime.media.labelled import Clip, labels_of, paired, read_clips

STATE = "state"  # the method that starts from a state file
# Products a frame, past which the papers' methods take minutes and gigabytes: width 768 is within.
MOST_PRODUCTS = 5e8


@dataclass(frozen=True)
class Settings:
    bundle: Path
    data: Path
    labels: Path | None
    methods: list[str] | None
    order: str
    seed: int
    batch: int
    corruption: Corruption
    background: Path | None
    false_alarms: float
    device: str | None
    threads: int | None
    state: Path | None = None


@dataclass(frozen=True)
class Evaluation:
    version: str
    settings: Settings
    model_id: str
    precision: str
    labels: list[str]
    clips: int
    frames: int
    background_frames: int
    methods: dict[str, compare.MethodFigures]
    skipped_methods: dict[str, str]
    views: dict[str, compare.ViewFigures]
    absent_views: list[str]
    unreadable: list[str]
    state_method: str | None


def evaluate(settings: Settings) -> Evaluation:
    bundle = Bundle(settings.bundle)
    manifest = bundle.manifest
    names = list(dict.fromkeys([FROZEN, *(settings.methods or METHODS)]))
    if unknown := set(names) - METHODS.keys():
        raise InputError(f"there is no method {min(unknown)!r}; choose from {', '.join(METHODS)}")
    if settings.corruption.sound and not manifest.network.window_samples:
        raise InputError(f"{settings.bundle} does not hear; leave out --corrupt-sound")
    if settings.corruption.picture and not manifest.network.sees:
        raise InputError(f"{settings.bundle} does not see; leave out --corrupt-picture")
    skipped = {} if settings.methods else _slow_methods(bundle)
    if multi_label := manifest.multi_label:
        reason = f"calibration, as {UNCALIBRATED}; and the labels that no clip has"
        names, skipped = [FROZEN], {DEFAULT_METHOD: reason}
    starts: dict[str, compare.Start] = {
        name: partial(fresh_calibrator, bundle, name, "numpy", {})
        for name in names
        if name not in skipped
    }
    labels, state_method = manifest.labels, None
    if settings.state:
        starts[STATE] = partial(stored_calibrator, bundle, settings.state)
        resumed = starts[STATE]()
        labels, state_method = list(resumed.labels), resumed.method
        del resumed
    with threadpool_limits(1, "blas"):
        stream, background, unreadable = _extract(bundle, labels, settings)
        if multi_label:  # a bark that is first of all an animal is no mistake
            others = np.isin(np.arange(len(labels)), stream.targets, invert=True)
            for view, head in bundle.heads.items():
                bundle.heads[view] = Head(head.weight, np.where(others, -1e4, head.bias))
        replays, methods, batch = {}, {}, settings.batch
        for name, start in starts.items():
            try:
                run = replays[name] = compare.replay(start, stream.frames, batch, multi_label)
            except MemoryLimitError as error:
                skipped[name] = str(error)
                continue
            figures = methods[name] = compare.method_figures(run, replays[FROZEN], stream)
            if len(background) >= metrics.background_needed(settings.false_alarms):
                # Replayed apart, so that the other figures do not depend on it.
                quiet = compare.background_scores(start, stream, background, batch, multi_label)
                figures.suggested_alarm, figures.alarms = metrics.alarms(
                    run.answers == stream.targets, run.scores, quiet, settings.false_alarms
                )
                if alarm := figures.suggested_alarm:
                    figures.suggested_hysteresis = metrics.hysteresis(alarm.threshold, quiet)
    reliability = next((x.reliability for x in reversed(replays.values()) if x.reliability), {})
    views = compare.view_figures(starts[FROZEN]().heads, stream, reliability)
    return Evaluation(
        version("pgc-edge"),
        settings,
        manifest.model_id,
        manifest.precision,
        labels,
        len(np.unique(stream.clips)),
        len(stream.frames),
        len(background),
        methods,
        skipped,
        views,
        [view for view in manifest.network.views if view not in views],
        unreadable,
        state_method,
    )


def _slow_methods(bundle: Bundle) -> dict[str, str]:
    """Return the methods with whole covariances, and why, if the model is too large for them."""
    heads = fresh_calibrator(bundle, FROZEN, "numpy", {}).heads
    classes, width = max(head.weight.shape for head in heads.values())
    return {
        name: f"{name} is slow for {classes} classes of width {width}; to run it, give --methods"
        for name in METHODS
        if name not in (FROZEN, DEFAULT_METHOD) and max(classes, width) * width**2 > MOST_PRODUCTS
    }


class _Paths(Sequence[tuple[Path, ...]]):
    def __init__(self, clips: Sequence[Clip]) -> None:
        self._clips = clips

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, index: Any) -> Any:
        return self._clips[index].paths


def _extract(
    bundle: Bundle, labels: Sequence[str], settings: Settings
) -> tuple[compare.Stream, list[Frame], list[str]]:
    """Return the labelled stream, the background's frames, and why some clips are in neither."""
    clips = read_clips(settings.data)
    targets = _targets(labels_of(clips), labels, bundle.manifest, settings.labels)
    if not any(exists(path) for clip in clips for path in clip.paths):  # noqa: PTH110 - never raises
        raise InputError(
            f"none of the {len(clips)} clips can be used: {clips[0].paths[0]} does not exist; "
            "give paths from the list's folder"
        )
    quiet_clips = paired(find_media(settings.background)) if settings.background else []
    # One clip a thread keeps the cores busier than one graph on all of them.
    workers = settings.threads or usable_cores()
    engine = open_engine(bundle, settings.device, threads=1, callers=workers, verify=verify)
    verify_once(bundle, engine)
    damage = WatchedCorruption(*astuple(settings.corruption))
    extract = Extractor(bundle, engine, workers, damage, settings.seed)
    found = extract(_Paths(clips), "Extracting features")
    readable = np.flatnonzero([bool(frames) for frames in found])
    if not len(readable):
        raise InputError(f"none of the {len(clips)} clips can be used: {extract.unreadable[0]}")
    for sensor, name in (("picture", damage.picture), ("sound", damage.sound)):
        if name and sensor not in damage.reached:
            raise InputError(
                f"no clip in {settings.data} has any {sensor} to put {name} on; "
                f"leave out --corrupt-{sensor}"
            )
    rng = np.random.default_rng(settings.seed)
    order = readable[arrange(targets[readable], settings.order, rng)]
    background = [x for frames in extract(quiet_clips, "Background") for x in frames]
    if quiet_clips and not background:
        raise InputError(f"no background clip can be used: {extract.unreadable[-1]}")
    of_frames = np.repeat(order, [len(found[index]) for index in order])
    frames = [frame for index in order for frame in found[index]]
    stream = compare.Stream(frames, targets[of_frames], of_frames)
    return stream, background, extract.unreadable


def _targets(
    given: Sequence[str], labels: Sequence[str], manifest: Manifest, label_file: Path | None
) -> Indices:
    """Find each clip's class by its name or its `mid`; failing that, by a name spelled loosely."""
    namings: list[Iterable[tuple[int, str]]] = [enumerate(labels), enumerate(manifest.label_ids)]
    # ImageNet's names list synonyms, as in "goldfish, Carassius auratus".
    namings.append((index, label.partition(",")[0]) for index, label in enumerate(labels))
    if label_file:
        listed = read_labels(label_file)
        if len(listed) != len(manifest.labels):
            raise InputError(
                f"{label_file} has {len(listed)} labels, but the bundle has "
                f"{len(manifest.labels)}; give the list that the model was trained with"
            )
        places = {label_key(name): index for index, name in enumerate(manifest.labels)}
        by_name = [places.get(label_key(label.name), -1) for label in listed]
        rows = by_name if sorted(by_name) == list(range(len(listed))) else range(len(listed))
        namings[:0] = (
            zip(rows, [label.mid for label in listed], strict=True),
            zip(rows, [label.name for label in listed], strict=True),
        )
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for naming in map(list, reversed(namings)):  # the first wins
        for known, key in ((exact, str), (loose, label_key)):
            classes = defaultdict(list)
            for index, name in naming:
                classes[key(name)].append(index)
            known |= classes
    matches = {name: exact.get(name) or loose.get(label_key(name), []) for name in set(given)}
    if strangers := sorted(name for name, found in matches.items() if not found):
        raise InputError(
            f"the bundle has no label {', '.join(map(repr, strangers[:3]))} ({len(strangers)} "
            "unknown in all); rename them, give --labels the list of mids, or use --background"
        )
    if shared := sorted(name for name, found in matches.items() if len(found) > 1):
        raise InputError(
            f"several of the bundle's classes are called {shared[0]!r}; "
            "label those clips by their mid, or give --labels a list with distinct names"
        )
    return np.array([matches[name][0] for name in given])
