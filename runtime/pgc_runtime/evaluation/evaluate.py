"""One evaluation, from its settings to its figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from pgc_core import METHODS, InputError, MemoryLimitError
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.labels import label_key, read_labels
from pgc_runtime.bundle.manifest import Manifest
from pgc_runtime.bundle.parity import verify_once
from pgc_runtime.engines import open_engine
from pgc_runtime.engines.onnx_runtime import usable_cores
from pgc_runtime.evaluation import compare, metrics
from pgc_runtime.evaluation.corruptions import Corruption
from pgc_runtime.evaluation.features import Extractor, Frame
from pgc_runtime.evaluation.labelled import Clip, paired, read_clips
from pgc_runtime.evaluation.orders import Indices, arrange
from pgc_runtime.media import find_media

FROZEN = "source"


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
    unreadable: list[str]


def evaluate(settings: Settings) -> Evaluation:
    bundle = Bundle(settings.bundle)
    manifest = bundle.manifest
    names = list(dict.fromkeys([FROZEN, *(settings.methods or METHODS)]))
    if unknown := set(names) - METHODS.keys():
        raise InputError(f"there is no method {min(unknown)!r}; choose from {', '.join(METHODS)}")
    if settings.corruption.sound and not manifest.network.filterbank:
        raise InputError(f"{settings.bundle} does not hear; leave out --corrupt-sound")
    rng = np.random.default_rng(settings.seed)
    with threadpool_limits(1, "blas"):
        stream, background, unreadable = _extract(bundle, settings, rng)
        replays, methods, skipped = {}, {}, {}
        for name in names:
            try:
                replays[name] = compare.replay(bundle, name, stream.frames, settings.batch)
            except MemoryLimitError as error:
                skipped[name] = str(error)
                continue
            figures = compare.method_figures(replays[name], replays[FROZEN], stream)
            if background:  # replayed apart, so that the other figures do not depend on it
                run = replays[name]
                quiet = compare.background_scores(bundle, name, stream, background, settings.batch)
                figures.suggested_alarm, figures.alarms = metrics.alarms(
                    run.answers == stream.targets, run.scores, quiet, settings.false_alarms
                )
            methods[name] = figures
    reliability = next((run.reliability for run in replays.values() if run.reliability), {})
    return Evaluation(
        version("pgc-edge"),
        settings,
        manifest.model_id,
        manifest.precision,
        manifest.labels,
        len(np.unique(stream.clips)),
        len(stream.frames),
        len(background),
        methods,
        skipped,
        compare.view_figures(bundle, stream, reliability),
        unreadable,
    )


def _extract(
    bundle: Bundle, settings: Settings, rng: np.random.Generator
) -> tuple[compare.Stream, list[Frame], list[str]]:
    """Return the labelled stream, the background's frames, and why some clips are in neither."""
    clips = read_clips(settings.data)
    targets = _targets(clips, bundle.manifest, settings.labels)
    quiet_clips = paired(find_media(settings.background)) if settings.background else []
    # One clip a thread keeps the cores busier than one graph on all of them.
    engine = open_engine(bundle, settings.device, threads=1)
    verify_once(bundle, engine)
    workers = settings.threads or usable_cores()
    extract = Extractor(bundle.manifest, engine, workers, settings.corruption, settings.seed)
    found = extract([clip.paths for clip in clips], "Extracting features")
    readable = np.flatnonzero([bool(frames) for frames in found])
    if not len(readable):
        raise InputError(f"none of the {len(clips)} clips can be used: {extract.unreadable[0]}")
    order = readable[arrange(targets[readable], settings.order, rng)]
    background = [x for frames in extract(quiet_clips, "Background") for x in frames]
    if quiet_clips and not background:
        raise InputError(f"no background clip can be used: {extract.unreadable[-1]}")
    of_frames = np.repeat(order, [len(found[index]) for index in order])
    frames = [frame for index in order for frame in found[index]]
    stream = compare.Stream(frames, targets[of_frames], of_frames)
    return stream, background, extract.unreadable


def _targets(clips: Sequence[Clip], manifest: Manifest, label_file: Path | None) -> Indices:
    """Find each clip's class by its name or its `mid`; failing that, by a name spelled loosely."""
    known = [*enumerate(manifest.label_ids), *enumerate(manifest.labels)]
    if label_file:
        labels = read_labels(label_file)
        if len(labels) != len(manifest.labels):
            raise InputError(
                f"{label_file} has {len(labels)} labels, but the bundle has "
                f"{len(manifest.labels)}; give the list that the model was trained with"
            )
        places = {label_key(name): index for index, name in enumerate(manifest.labels)}
        by_name = [places.get(label_key(label.name), -1) for label in labels]
        same_names = sorted(by_name) == list(range(len(labels)))
        rows = zip(by_name if same_names else range(len(labels)), labels, strict=True)
        known += [(index, name) for index, label in rows for name in (label.name, label.mid)]
    exact = {name: index for index, name in known}
    loose = {label_key(name): index for index, name in known}
    targets = [exact.get(clip.label, loose.get(label_key(clip.label), -1)) for clip in clips]
    if strangers := sorted({x.label for x, i in zip(clips, targets, strict=True) if i < 0}):
        raise InputError(
            f"the bundle has no label {', '.join(map(repr, strangers[:3]))} ({len(strangers)} "
            "unknown in all); rename them, give --labels the list of mids, or use --background"
        )
    return np.array(targets)
