"""Examples from files, for `pgc teach`."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from pgc_core import InputError, load_calibrator
from pgc_core.examples import check_count
from pgc_runtime.bundle.files import Bundle, sha256_of
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.calibration import fresh_calibrator
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.files import fit_for, fitted
from pgc_runtime.inference.frame import NoViewError
from pgc_runtime.inference.state import continued
from pgc_runtime.media import find_media, read_clip
from pgc_runtime.media.folders import MEDIA_SUFFIXES
from pgc_runtime.media.labelled import Clip, paired, read_clips
from pgc_runtime.progress import progress
from pgc_runtime.sensors.sound import Floats

CHECKSUM_DIGITS = 12


def example_clips(data: Sequence[Path], label: str | None) -> list[Clip]:
    if label is not None:
        files = [file for path in data for file in find_media(path)]
        clips = [Clip(label, paths) for paths in paired(files)]
    elif lone := [path for path in data if path.suffix.lower() in MEDIA_SUFFIXES]:
        raise InputError(f"{lone[0]} has no label; say what it shows with --label")
    else:
        lists = [read_clips(path) for path in data]
        check_count(sum(map(len, lists)))  # before a long list is made into clips
        clips = [clip for listed in lists for clip in listed]
    check_count(len(clips))
    return clips


def change_examples(
    classifier: Classifier, clips: Sequence[Clip], numbers: Sequence[int], labels: Sequence[str]
) -> str:
    """Remove some examples and add the middle of each clip. Returns what was done, in words.

    A clip that was taught before takes the place of its earlier example.
    """
    before = classifier.examples
    keys = {label_key(label) for label in labels}
    if unknown := keys - {label_key(x.label) for x in before}:
        raise InputError(f"no example has the label {min(unknown)!r}; --list shows them")
    removed = {*numbers, *(x.number for x in before if label_key(x.label) in keys)}
    found: dict[str, tuple[dict[str, Floats], str, str]] = {}
    for clip in progress(clips, "Reading examples"):
        features, source = _features(classifier, clip), _source(clip)
        _, label, earlier = found.setdefault(_checksum(source), (features, clip.label, source))
        if label_key(label) != label_key(clip.label):
            raise InputError(
                f"{earlier} and {source} are the same, as {label!r} and {clip.label!r}; remove one"
            )
    replaced = {x.number for x in before if _checksum(x.source) in found}
    if removed | replaced:
        classifier.forget(sorted(removed | replaced))
    by_views = sorted(found.values(), key=lambda example: list(example[0]))
    for views, group in groupby(by_views, key=lambda example: list(example[0])):
        rows, names, sources = zip(*group, strict=True)
        stacked = {view: np.concatenate([x[view] for x in rows]) for view in views}
        classifier.calibration.teach(stacked, names, sources)
    own = classifier.labels[len(classifier.bundle.manifest.labels) :]
    return (
        f"Examples: {len(found)} taught, {len(removed)} removed, {len(classifier.examples)} in all"
        + (f". Labels that the bundle lacks: {', '.join(map(repr, own))}" if own else "")
    )


def listed(bundle: Path, state: Path) -> list[list[str]]:
    """Return a table of the examples. It takes no lock, so it works beside a run."""
    opened = Bundle(bundle)
    stored = load_calibrator(state)
    calibrator = continued(state, stored, fresh_calibrator(opened, stored.method, "numpy", {}))
    rows = [
        [str(x.number), x.label + " (not in this bundle)" * (x.index is None), x.source]
        for x in calibrator.examples
    ]
    return [["number", "label", "source"], *rows]


def _features(classifier: Classifier, clip: Clip) -> dict[str, Floats]:
    window, rate = classifier.network.window_samples, classifier.network.sample_rate
    [moment] = read_clip(clip.paths, window, None, rate, fit_for(classifier))
    try:
        with fitted(classifier):
            return classifier.features(moment.image, moment.audio, rate)
    except NoViewError as error:
        raise NoViewError(f"{clip.paths[0]}: {error}") from error


def _source(clip: Clip) -> str:
    digits = sum(int(sha256_of(path), 16) for path in clip.paths if path.is_file())
    return f"{clip.paths[0]} #{f'{digits:064x}'[-CHECKSUM_DIGITS:]}"


def _checksum(source: str) -> str:
    return source.rpartition(" #")[2]
