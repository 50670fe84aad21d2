"""Examples from files, for `pgc teach`."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pgc_core import Example, InputError
from pgc_core.examples import check_count
from pgc_runtime.bundle.cache import digest
from pgc_runtime.bundle.files import Bundle, sha256_of
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.config.region import Region
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.calibration import Calibration, stored_calibrator, usual_watch
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.example_media import ExampleMedia, kept_fit, kind_of
from pgc_runtime.inference.examples import CopiedExample, teach_copies
from pgc_runtime.inference.files import fitted
from pgc_runtime.inference.frame import Frame, NoViewError
from pgc_runtime.inference.sound_examples import PLACES
from pgc_runtime.inference.subjects import Crop, moving_crops
from pgc_runtime.inference.subjects.boxes import WHOLE, area
from pgc_runtime.inference.subjects.crops import cut
from pgc_runtime.inference.subjects.finder import picture_view
from pgc_runtime.inference.subjects.tracks import STEP
from pgc_runtime.inference.subjects.viewport import Viewport
from pgc_runtime.media import Fit, find_media, read_clip
from pgc_runtime.media.files import opened
from pgc_runtime.media.folders import MEDIA_SUFFIXES, SOUND_SUFFIXES
from pgc_runtime.media.labelled import LEARNING, Clip, paired, read_clips
from pgc_runtime.media.pictures import PictureFile
from pgc_runtime.progress import progress
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import Floats
from pgc_runtime.sensors.squeezing import crops, squeezed

log = logging.getLogger(__name__)

CHECKSUM_DIGITS = 12
MOST_MOVED = 200  # clips whose sounds are each taught at every place in the window


class Lesson(NamedTuple):
    clip: Clip
    source: str
    is_subject: bool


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
    removed = numbers_to_remove(before, numbers, labels)
    if removed:
        classifier.forget(sorted(removed))
    has_only_subjects = bool(before) and all(x.is_subject for x in before)
    lessons = lessons_of(clips, watch, has_only_subjects, classifier.region)
    copies = []
    for clip, source, is_subject in progress(lessons, "Reading examples"):
        media = read_example(classifier.network, clip.paths, classifier.region, is_subject)
        try:
            media, features = encoded(classifier, media, len(lessons) <= MOST_MOVED)
        except NoViewError as error:
            raise NoViewError(f"{clip.paths[0]}: {error}") from error
        kept = classifier.calibration.keep(media)
        copies.append(
            CopiedExample(Example(0, clip.label, None, source, is_subject, kept), features)
        )
    _teach_in_place(classifier.calibration, copies)
    manifest = classifier.bundle.manifest
    if usual_watch(manifest, before) == "subjects" != usual_watch(manifest, classifier.examples):
        log.info(
            "These are examples of the whole picture, so a camera with this state will watch the "
            "scene. To teach a subject's crop, give --watch subjects."
        )
    known = set(map(label_key, manifest.labels))
    named = dict.fromkeys([*classifier.labels, *classifier.subject_labels])
    own = [label for label in named if label_key(label) not in known]
    lacking = f". Labels that the bundle lacks: {', '.join(map(repr, own))}" * bool(own)
    return summary(lessons, len(removed), len(classifier.examples)) + lacking


def summary(lessons: Sequence[Lesson], removed: int, total: int) -> str:
    kind = " as subjects" * bool(lessons and all(x.is_subject for x in lessons))
    return f"Examples: {len(lessons)} taught{kind}, {removed} removed, {total} in all"


def numbers_to_remove(
    examples: Sequence[Example], numbers: Sequence[int], labels: Sequence[str]
) -> set[int]:
    keys = {label_key(label) for label in labels}
    if unknown := keys - {label_key(x.label) for x in examples}:
        raise InputError(f"no example has the label {min(unknown)!r}; --list shows them")
    if missing := set(numbers) - {x.number for x in examples}:
        raise InputError(f"there is no example {min(missing)}; --list shows their numbers")
    return {*numbers, *(x.number for x in examples if label_key(x.label) in keys)}


def lessons_of(
    clips: Sequence[Clip], watch: str | None, usually_subjects: bool, region: Region
) -> list[Lesson]:
    """Take each clip once. With no `watch`, an exported one is of the kind that it was."""
    found: dict[str, Lesson] = {}
    for clip in progress(clips, "Listing examples"):
        kind = kind_of(clip.paths[0]) or ("subject" if usually_subjects else "scene")
        is_subject = watch == "subjects" if watch else kind == "subject"
        source = _source(clip, region if is_subject else Region())
        first = found.setdefault(_checksum(source), Lesson(clip, source, is_subject))
        if label_key(first.clip.label) != label_key(clip.label):
            raise InputError(
                f"{first.source} and {source} are the same, as {first.clip.label!r} and "
                f"{clip.label!r}; remove one"
            )
    return list(found.values())


def marks(example: Example) -> set[object]:
    """Two examples share one if they are of the same file, or of the same picture and sound."""
    return {(x, example.is_subject) for x in (_checksum(example.source), example.media) if x}


def _teach_in_place(calibration: Calibration, copies: Sequence[CopiedExample]) -> None:
    new = {mark for x in copies for mark in marks(x.example)}
    if replaced := [x.number for x in calibration.calibrator.examples if marks(x) & new]:
        calibration.calibrator.forget(replaced)
    teach_copies(calibration, copies)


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
    moving = moving_crops((x.time, x.image) for x in moments if x.image is not None)
    return (x for x in moving if int(x.time / hop * every) % every == every // 2)


def read_example(
    network: Network, paths: Sequence[Path], region: Region, is_subject: bool
) -> ExampleMedia:
    """Read a subject's crop, or a clip's middle, or its loudest window if there is only sound.

    A kept or exported picture has had its region cut out already.
    """
    kind = kind_of(paths[0])
    region = Region() if kind else region
    if is_subject:
        picture_view(network)  # refuses a model that cannot see
        return ExampleMedia("subject", _subject(paths, region))
    window, rate = network.window_samples, network.sample_rate
    fit = kept_fit(network.picture, region) if network.sees else None
    [moment] = read_clip(paths, window, None, rate, fit)
    sound = moment.audio
    if window and moment.image is None:
        moments = read_clip(paths, window, window / rate / PLACES, rate, None)
        sound = max((x.audio for x in moments if x.audio is not None), key=np.var)
    return ExampleMedia("zone" if kind == "zone" else "scene", moment.image, sound, rate)


def encoded(
    classifier: Classifier, media: ExampleMedia, moves_sound: bool = True
) -> tuple[ExampleMedia, dict[str, Floats]]:
    """Return the media that count, as they are kept, and their (rows, width) features.

    The features are of the kept picture, so that an export teaches exactly the same.
    """
    pixels = classifier.network.picture
    shown = (media := media.reduced(pixels)).picture
    if shown is not None and media.kind == "subject":
        return ExampleMedia("subject", shown), classifier.crop_features(cut(shown, WHOLE))
    if shown is not None and media.kind == "zone" and pixels and crops(pixels):
        shown = squeezed(shown, pixels)
    with fitted(classifier):
        features = classifier.features(shown, media.sound, media.sample_rate)
        used = classifier.media_of(Frame(media.picture, media.sound, media.sample_rate), features)
    if moves_sound:
        features = classifier.example_rows(features, used.sound, used.sample_rate)
    return replace(used, kind=media.kind), features


def _subject(paths: Sequence[Path], region: Region) -> Picture:
    """Return the crop of a picture's region, or of the largest thing that moves in a video's."""
    path = min(paths, key=lambda x: x.suffix.lower() in SOUND_SUFFIXES)
    with opened(path) as content:
        if isinstance(content, PictureFile) and not content.duration:
            whole = Viewport.of(content.at(0, Fit()), "rgb", Region())
            return cut(whole.picture, *whole.inward([region.numbers]))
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
    moving = crops_in([path], region)
    return next(x for x in moving if (x.time, area(x.box)) == (time, largest[time])).picture


def _source(clip: Clip, part: Region) -> str:
    """One picture may show several subjects, so its `part` counts in the checksum.

    So does an exported file's name, as a state may hold one picture twice.
    """
    digits = sum(int(sha256_of(path), 16) for path in clip.paths if path.is_file())
    digits += int(digest(astuple(part)), 16) * (part != Region())
    digits += int(digest(clip.paths[0].stem), 16) * bool(kind_of(clip.paths[0]))
    return f"{clip.paths[0]} #{f'{digits:064x}'[-CHECKSUM_DIGITS:]}"


def _checksum(source: str) -> str:
    """A site adds the id of its still to the source of what was posted to it."""
    match = re.search(rf" #([0-9a-f]{{{CHECKSUM_DIGITS}}})( #\w+)?$", source)
    return match[1] if match else ""
