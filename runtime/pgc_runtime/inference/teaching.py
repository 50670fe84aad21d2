"""Examples from files, for `pgc teach`."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from itertools import groupby
from pathlib import Path

import numpy as np

from pgc_core import InputError
from pgc_core.examples import check_count
from pgc_runtime.bundle.cache import digest
from pgc_runtime.bundle.files import Bundle, sha256_of
from pgc_runtime.config.region import Region
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.calibration import stored_calibrator, usual_watch
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.files import fit_for, fitted
from pgc_runtime.inference.frame import Frame, NoViewError
from pgc_runtime.inference.sound_examples import PLACES
from pgc_runtime.inference.subjects import Crop, moving_crops
from pgc_runtime.inference.subjects.boxes import WHOLE, area
from pgc_runtime.inference.subjects.finder import picture_view
from pgc_runtime.inference.subjects.tracks import STEP
from pgc_runtime.media import Fit, find_media, read_clip
from pgc_runtime.media.files import opened
from pgc_runtime.media.folders import MEDIA_SUFFIXES, SOUND_SUFFIXES
from pgc_runtime.media.labelled import LEARNING, Clip, paired, read_clips
from pgc_runtime.media.pictures import PictureFile
from pgc_runtime.progress import progress
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import Floats

log = logging.getLogger(__name__)

CHECKSUM_DIGITS = 12
MOST_MOVED = 200  # clips whose sounds are each taught at every place in the window


def example_clips(data: Sequence[Path], label: str | None) -> list[Clip]:
    if label is not None:
        files = [file for path in data for file in find_media(path)]
        clips = [Clip(label, paths) for paths in paired(files)]
    elif lone := [path for path in data if path.suffix.lower() in MEDIA_SUFFIXES]:
        raise InputError(f"{lone[0]} has no label; say what it shows with --label")
    else:
        lists = [read_clips(path, LEARNING) for path in data]
        check_count(sum(map(len, lists)))  # before a long list is made into clips
        clips = [clip for listed in lists for clip in listed]
    check_count(len(clips))
    return clips


def change_examples(
    classifier: Classifier,
    clips: Sequence[Clip],
    watch: str | None,
    numbers: Sequence[int],
    labels: Sequence[str],
) -> str:
    """Remove some examples and add one of each clip. Returns what was done, in words.

    A clip that was taught before, for the same `watch`, takes the place of its earlier example.
    """
    before = classifier.examples
    has_scene = not all(x.is_subject for x in before)
    is_subject = watch == "subjects" if watch else bool(before) and not has_scene
    keys = {label_key(label) for label in labels}
    if unknown := keys - {label_key(x.label) for x in before}:
        raise InputError(f"no example has the label {min(unknown)!r}; --list shows them")
    removed = {*numbers, *(x.number for x in before if label_key(x.label) in keys)}
    found: dict[str, tuple[Clip, str]] = {}
    for clip in progress(clips, "Listing examples"):
        source = _source(clip, classifier.region if is_subject else Region())
        first, earlier = found.setdefault(_checksum(source), (clip, source))
        if label_key(first.label) != label_key(clip.label):
            raise InputError(
                f"{earlier} and {source} are the same, as {first.label!r} and {clip.label!r}; "
                "remove one"
            )
    replaced = {
        x.number for x in before if x.is_subject == is_subject and _checksum(x.source) in found
    }
    if removed | replaced:
        classifier.forget(sorted(removed | replaced))
    moves_sounds = classifier.network.sound and len(found) <= MOST_MOVED
    teach = _teach_subjects if is_subject else _teach_each if moves_sounds else _teach_together
    teach(classifier, progress(found.values(), "Reading examples"))
    manifest = classifier.bundle.manifest
    if usual_watch(manifest, before) == "subjects" != usual_watch(manifest, classifier.examples):
        log.info(
            "These are examples of the whole picture, so a camera with this state will watch the "
            "scene. To teach a subject's crop, give --watch subjects."
        )
    known = set(map(label_key, manifest.labels))
    named = dict.fromkeys([*classifier.labels, *classifier.subject_labels])
    own = [label for label in named if label_key(label) not in known]
    return (
        f"Examples: {len(found)} taught{' as subjects' * bool(found and is_subject)}, "
        f"{len(removed)} removed, {len(classifier.examples)} in all"
        + (f". Labels that the bundle lacks: {', '.join(map(repr, own))}" if own else "")
    )


def listed(bundle: Path, state: Path) -> list[list[str]]:
    """Return a table of the examples. It takes no lock, so it works beside a run."""
    rows = []
    for x in stored_calibrator(Bundle(bundle), state).examples:
        label = x.label + " (not in this bundle)" * (x.index is None and not x.is_subject)
        rows.append([str(x.number), label, "subjects" if x.is_subject else "scene", x.source])
    return [["number", "label", "watch", "source"], *rows]


def crops_in(paths: Sequence[Path], region: Region, hop: float = STEP) -> Iterator[Crop]:
    """Yield what moves in a region of a clip, every `hop` seconds."""
    every = max(round(hop / STEP), 1)
    moments = read_clip(paths, None, hop / every, fit=Fit(region=region))
    crops = moving_crops((x.time, x.image) for x in moments if x.image is not None)
    return (x for x in crops if int(x.time / hop * every) % every == every // 2)


def _teach_each(classifier: Classifier, clips: Iterable[tuple[Clip, str]]) -> None:
    for clip, source in clips:
        with _moment(classifier, clip) as frame:
            classifier.teach(clip.label, *frame, source=source)


def _teach_together(classifier: Classifier, clips: Iterable[tuple[Clip, str]]) -> None:
    examples = [(_features(classifier, clip), clip.label, source) for clip, source in clips]
    examples.sort(key=lambda example: list(example[0]))
    for views, group in groupby(examples, key=lambda example: list(example[0])):
        rows, names, sources = zip(*group, strict=True)
        stacked = {view: np.concatenate([x[view] for x in rows]) for view in views}
        classifier.calibration.teach(stacked, names, sources)


def _teach_subjects(classifier: Classifier, clips: Iterable[tuple[Clip, str]]) -> None:
    picture_view(classifier.network)  # refuses a model that cannot see
    for clip, source in clips:
        picture, box = _subject(clip, classifier.region)
        classifier.teach(clip.label, picture, source=source, box=box)


def _subject(clip: Clip, region: Region) -> tuple[Picture, Sequence[float]]:
    """Return a picture and a subject's box in it. Of a video, it is the largest that moves."""
    path = min(clip.paths, key=lambda x: x.suffix.lower() in SOUND_SUFFIXES)
    with opened(path) as content:
        if isinstance(content, PictureFile) and not content.duration:
            return content.at(0, Fit()), astuple(region)
    largest: dict[float, float] = {}  # the area of a box, by time
    for crop in crops_in([path], region):
        largest[crop.time] = max(largest.get(crop.time, 0), area(crop.box))
    if not largest:
        raise InputError(
            f"nothing moves in {path}; give a fixed camera's video in which the subject comes "
            "into view, or a picture of it"
        )
    # The median by area, as the very largest box is often of two things that pass each other.
    times = sorted(largest, key=largest.__getitem__)
    totals = np.cumsum([largest[x] for x in times])
    time = times[np.searchsorted(totals, totals[-1] / 2)]
    crops = crops_in([path], region)
    return next(x for x in crops if (x.time, area(x.box)) == (time, largest[time])).picture, WHOLE


def _features(classifier: Classifier, clip: Clip) -> dict[str, Floats]:
    with _moment(classifier, clip) as frame:
        return classifier.features(*frame)


@contextmanager
def _moment(classifier: Classifier, clip: Clip) -> Iterator[Frame]:
    """Give a clip's middle, or its loudest window if there is only sound."""
    window, rate = classifier.network.window_samples, classifier.network.sample_rate
    [moment] = read_clip(clip.paths, window, None, rate, fit_for(classifier))
    sound = moment.audio
    if window and moment.image is None:
        moments = read_clip(clip.paths, window, window / rate / PLACES, rate, None)
        sound = max((x.audio for x in moments if x.audio is not None), key=np.var)
    try:
        with fitted(classifier):
            yield Frame(moment.image, sound, rate)
    except NoViewError as error:
        raise NoViewError(f"{clip.paths[0]}: {error}") from error


def _source(clip: Clip, part: Region) -> str:
    """One picture may show several subjects, so its `part` counts in the checksum."""
    digits = sum(int(sha256_of(path), 16) for path in clip.paths if path.is_file())
    digits += int(digest(astuple(part)), 16) * (part != Region())
    return f"{clip.paths[0]} #{f'{digits:064x}'[-CHECKSUM_DIGITS:]}"


def _checksum(source: str) -> str:
    return source.rpartition(" #")[2]
