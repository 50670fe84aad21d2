"""What the recordings hold, known before any is decoded, and how densely to read them."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pgc_core import InputError
from pgc_runtime.bundle.cache import digest
from pgc_runtime.bundle.files import sha256_of
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.result import NOTHING
from pgc_runtime.limits import LimitError
from pgc_runtime.media import find_media
from pgc_runtime.media.files import opened
from pgc_runtime.media.labelled import Clip, paired, read_class_folders
from pgc_runtime.media.pictures import PictureFile
from pgc_runtime.progress import progress
from pgc_runtime.sensors.inputs import PICTURE, SOUND

log = logging.getLogger(__name__)

MOST_RECORDINGS = 200_000
WINDOWS = (1.0, 2.0)  # seconds: a live run's hop, and the longest that we choose unasked
NOUNS = {PICTURE: "pictures", SOUND: "sound"}
ROBOFLOW_MARK = re.compile(r"\.rf\.[0-9a-zA-Z]+\.\w+$")  # ends each altered copy of a picture


@dataclass(frozen=True)
class Recording:
    clip: Clip
    sensors: frozenset[str]
    seconds: float  # 0 for a picture
    key: str  # changes when its files do

    @property
    def original(self) -> str:
        """The same for recordings that were made from one, and so must share a fold."""
        return ROBOFLOW_MARK.sub("", str(self.clip.paths[0]))


def labelled_recordings(data: Path, background: Path | None) -> tuple[list[Recording], list[str]]:
    """Return the recordings in class folders, and the classes, of which "nothing" is the last."""
    if not data.is_dir():
        raise InputError(
            f"{data} is a file; give a folder with a subfolder for each class, or a --teacher"
        )
    clips = read_class_folders(data)
    quiet = paired(find_media(background)) if background else []
    given = {x[0].resolve() for x in quiet}  # their folder may lie among the classes'
    clips = [x for x in clips if x.paths[0].resolve() not in given]
    quiet += [x.paths for x in clips if label_key(x.label) == NOTHING]
    clips = [x for x in clips if label_key(x.label) != NOTHING] + [Clip(NOTHING, x) for x in quiet]
    labels = list(dict.fromkeys(clip.label for clip in clips))
    if labels == [NOTHING]:
        raise InputError(f"{data} has only background; add a subfolder of clips for each class")
    if len(labels) == 1 and all(x.paths[0].parent.name != labels[0] for x in clips):
        raise InputError(f"{data} has one class, which holds only folders; give {data / labels[0]}")
    recordings = _surveyed(data, clips)
    if lost := set(labels) - {x.clip.label for x in recordings}:
        raise InputError(f"each file of {min(lost)!r} is in another class too; sort them again")
    return recordings, labels


def unlabelled_recordings(data: Path) -> list[Recording]:
    return _surveyed(data, [Clip("", paths) for paths in paired(find_media(data))])


def sensors_of(recordings: Sequence[Recording]) -> set[str]:
    return {sensor for x in recordings for sensor in x.sensors}


def fitting_window(recordings: Sequence[Recording]) -> float:
    """Return the seconds that hold most of the sounds whole. More would drown a brief one."""
    lengths = [x.seconds for x in recordings if SOUND in x.sensors and x.clip.label != NOTHING]
    return round(float(np.clip(np.quantile(lengths or [0], 0.75), *WINDOWS)), 1)


def widened(hop: float, recordings: Sequence[Recording], most: int) -> float:
    """Return a hop, no shorter than this one, at which long recordings give `most` frames."""
    return max(hop, sum(x.seconds for x in recordings) / most)


def count_frames(recordings: Sequence[Recording], hop: float) -> int:
    """Estimate how many moments they give."""
    return sum(max(round(x.seconds / hop), 1) for x in recordings)


def check_classes(data: Path, labels: Sized) -> None:
    if len(labels) < 2:
        raise InputError(f"{data} has one class; add a subfolder of clips for at least one more")


def too_few_recordings(label: str) -> InputError:
    return InputError(
        f"the class {label!r} has too few recordings to keep one for validation; "
        "add more, or train unchecked with --validation 0"
    )


def _surveyed(data: Path, clips: Sequence[Clip]) -> list[Recording]:
    if len(clips) > MOST_RECORDINGS:
        raise LimitError(f"{data} holds over {MOST_RECORDINGS:,} recordings; give a part of them")
    recordings = []
    for clip in progress(_distinct(clips), "Listing recordings"):
        sensors, lengths = zip(*map(_contents, clip.paths), strict=True)
        key = digest([(x, x.stat().st_size, x.stat().st_mtime_ns) for x in clip.paths])
        recordings.append(Recording(clip, frozenset().union(*sensors), max(lengths), key))
    return recordings


def _distinct(clips: Sequence[Clip]) -> list[Clip]:
    """Keep one of each set of copies, which a fold would split, or none if classes differ."""
    sizes = [tuple(x.stat().st_size if x.is_file() else 0 for x in clip.paths) for clip in clips]
    counts, copies = Counter(sizes), defaultdict(list)
    for clip, size in zip(clips, sizes, strict=True):
        may_repeat = counts[size] > 1 and all(size)
        copies[tuple(map(sha256_of, clip.paths)) if may_repeat else clip].append(clip)
    kept = [x[0] for x in copies.values() if len({clip.label for clip in x}) == 1]
    if repeated := [x for x in copies.values() if len(x) > 1]:
        same = max(repeated, key=lambda x: len({clip.label for clip in x}))
        other = max(same[1:], key=lambda clip: clip.label != same[0].label)
        log.warning(
            f"Left out: {len(clips) - len(kept)} of the recordings, which are copies, or lie in "
            f"two classes; {other.paths[0]} is the same as {same[0].paths[0]}"
        )
    return kept


def _contents(path: Path) -> tuple[set[str], float]:
    with opened(path) as found:
        if isinstance(found, PictureFile):
            return {PICTURE}, found.duration
    tracks = {PICTURE: found.video, SOUND: found.audio}
    return {sensor for sensor, track in tracks.items() if track is not None}, found.duration
