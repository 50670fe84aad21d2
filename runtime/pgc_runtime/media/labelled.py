"""Labelled clips: class folders, a CSV list, or the JSON lists of the CAV-MAE benchmarks."""

import logging
import re
import sys
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import exists
from pathlib import Path
from typing import Any

import msgspec

from pgc_core import InputError
from pgc_runtime.data.labels import CLASS_HEADINGS
from pgc_runtime.data.tables import FILE_COLUMNS, Header, headers, read_json, rows_under
from pgc_runtime.limits import read_text
from pgc_runtime.media.folders import (
    LEFTOVERS,
    PICTURE_SUFFIXES,
    SOUND_SUFFIXES,
    NoMediaError,
    find_media,
    listed,
    natural_order,
    subfolders,
)

log = logging.getLogger(__name__)

# AdaPGC's lists mark a sensor as lost with these.
MISSING = {"missing_a": ("audio",), "missing_v": ("video", "image")}
FLAGS = dict.fromkeys(["true", "1", "yes"], True) | dict.fromkeys(["false", "0", "no", ""], False)
# The folders into which data sets are split, in the order that suits each use.
LEARNING = ("train", "training", "valid", "val", "validation", "dev", "eval", "testing", "test")
TESTING = LEARNING[::-1]
EXPORT_FILE, EXPORT_VERSION = "pgc-examples.json", 1


class Export(msgspec.Struct):
    """Describes the class folders that `pgc teach --export` wrote."""

    format_version: int = EXPORT_VERSION
    labels: dict[str, str] = {}  # by folder, where a label could not be a folder's name
    states: list[str] = []  # the subfolders of a whole site's export, each with class folders


@dataclass(frozen=True)
class Clip:
    label: str
    paths: tuple[Path, ...]  # one file, or a picture and its sound


class ListedClips(Sequence[Clip]):
    """A list's clips, in little more memory than its text. Each is looked for when it is taken."""

    def __init__(self, listing: Path) -> None:
        self._listing = listing
        self.labels: list[str] = []
        self._names, self._ends = bytearray(), array("Q", [0])

    def add(self, label: str, names: Sequence[str]) -> None:
        if bad := [name for name in names if "\0" in name]:
            raise InputError(f"{self._listing} names the file {bad[0]!r}; remove the zero byte")
        self.labels.append(sys.intern(label))
        self._names += "\0".join(names).encode()
        self._ends.append(len(self._names))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[x] for x in place]
        names = self._names[self._ends[place] : self._ends[place + 1]].decode().split("\0")
        return Clip(self.labels[place], tuple(located(name, self._listing) for name in names))


def labels_of(clips: Sequence[Clip]) -> list[str]:
    return clips.labels if isinstance(clips, ListedClips) else [clip.label for clip in clips]


def read_clips(data: Path, splits: Sequence[str] = TESTING) -> Sequence[Clip]:
    if data.is_dir():
        return read_class_folders(data, splits)
    clips = _read_json(data) if data.suffix.lower() == ".json" else _read_list(data)
    if not clips:
        raise InputError(f"{data} lists no clips; add some")
    return clips


def read_class_folders(folder: Path, splits: Sequence[str] = LEARNING) -> list[Clip]:
    """List the clips under each subfolder, which names their class.

    Of a data set that is split into folders, it reads the first of `splits` that is there.
    """
    if (folder / EXPORT_FILE).exists():
        return _read_export(folder)
    folder = _chosen_split(folder, splits) or folder
    if not (classes := subfolders(folder)):
        raise InputError(f"{folder} has no subfolders; put each class's clips in one of its own")
    if {path.name for path in classes} == {"images", "labels"}:
        raise InputError(f"{folder} is laid out for a detector; give a subfolder for each class")
    clips, empty = [], {}
    for path in sorted(classes, key=natural_order):
        try:
            clips += [Clip(path.name, paths) for paths in paired(find_media(path))]
        except NoMediaError as error:
            empty[path] = error
    for path, refusal in empty.items():
        if len(classes) - len(empty) < 2:
            raise refusal
        log.warning(f"Passed over {path}, which holds no recordings")
    return clips


def is_folder_name(label: str) -> bool:
    """Tell whether a class folder can have this name on any disk, and is then found."""
    is_odd = re.search(r'^[. ]|[. ]$|[/\\:*?"<>|]', label) or LEFTOVERS.fullmatch(label)
    return (
        label.isprintable() and len(label.encode()) <= 200 and not (is_odd or label == EXPORT_FILE)
    )


def _read_export(folder: Path) -> list[Clip]:
    """Return the clips in the order in which they were taught."""
    export = read_json(folder / EXPORT_FILE, Export, '{"format_version", "labels", "states"}')
    if export.format_version > EXPORT_VERSION:
        raise InputError(f"{folder} has format {export.format_version}; upgrade pgc-edge")
    inner = subfolders(folder)
    if export.states:
        if len(inner) == 1:
            return _read_export(inner[0])
        names = ", ".join(x.name for x in inner)
        raise InputError(
            f"{folder} holds a whole site's examples; give one of its folders: {names}"
        )
    clips = [
        Clip(export.labels.get(path.name, path.name), paths)
        for path in inner
        if listed(path)  # or else the user has removed all of that label
        for paths in paired(find_media(path))
    ]
    if not clips:
        raise InputError(f"{folder} has no examples left; export them again")
    return sorted(clips, key=lambda x: natural_order(Path(x.paths[0].name)))


def _chosen_split(folder: Path, splits: Sequence[str]) -> Path | None:
    """One such name among others is a class: a train, say, beside a bus."""
    inner = subfolders(folder)
    named = {x.name.casefold(): x for x in inner if x.name.casefold() in splits}
    if len(named) < 2 and len(inner) != 1:
        return None
    if len(inner) == 1 and not (named and subfolders(inner[0])):  # as an archive unpacks
        return None if inner[0].is_symlink() else _chosen_split(inner[0], splits)
    ranked = [named[name] for name in splits if name in named]
    chosen = next(filter(subfolders, ranked), ranked[0])  # a test set may have no labels
    log.info(f"Reading {chosen}, as {folder} is a data set in splits")
    return chosen


def paired(files: Sequence[Path]) -> list[tuple[Path, ...]]:
    """Join a picture and a sound file that differ only in their suffix into one clip."""
    namesakes = defaultdict(list)
    for file in files:
        namesakes[file.with_suffix("")].append(file)
    clips: list[tuple[Path, ...]] = []
    for group in namesakes.values():
        suffixes = {file.suffix.lower() for file in group}
        is_pair = len(group) == 2 and suffixes & PICTURE_SUFFIXES and suffixes & SOUND_SUFFIXES
        clips += [tuple(group)] if is_pair else [(file,) for file in group]
    return clips


def located(name: str, listing: Path) -> Path:
    """A relative path starts at the list, or, as in the papers' programs, where we are run."""
    beside = listing.parent / name.replace("\\", "/")
    return Path(name) if not exists(beside) and exists(name) else beside  # noqa: PTH110 - never raises


def _is_set(flag: object, place: str) -> bool:
    word = str(flag or "").strip().lower()
    if word not in FLAGS:
        raise InputError(f"{place}: missing_a or missing_v is {flag!r}; write true or false")
    return FLAGS[word]


def list_header(path: Path, text: str) -> Header | None:
    columns = FILE_COLUMNS | {"label": (*CLASS_HEADINGS, "mid")} | {x: (x,) for x in MISSING}
    found = headers(path, text, columns, ["label"])
    return next((x for x in found if x.places.keys() & FILE_COLUMNS.keys()), None)


def _read_list(path: Path) -> ListedClips:
    text = read_text(path)
    if not (header := list_header(path, text)):
        raise InputError(
            f"{path} has no header that we know; start it with path,label or image,audio,label, "
            "or with file,label,start,end for pgc eval to count events"
        )
    clips, flags = ListedClips(path), [flag for flag in MISSING if flag in header.places]
    for row in rows_under(path, text, header):
        cells = row.cells
        for flag in (x for x in flags if _is_set(cells[x], row.place(path))):
            if cells.get("file") or (
                flag == "missing_a" and cells.get("video") and not cells.get("audio")
            ):
                raise InputError(
                    f"{row.place(path)}: {flag} cannot leave out part of a file; "
                    "give the picture and the sound in the columns image and audio"
                )
            cells |= dict.fromkeys(MISSING[flag], "")
        names = [name for column in FILE_COLUMNS if (name := cells.get(column))]
        if not names or not cells["label"]:
            raise InputError(f"{row.place(path)}: give the clip both a file and a label")
        clips.add(cells["label"], names)
    return clips


class _Entry(msgspec.Struct, gc=False):
    labels: str | int
    wav: str | None = None
    video_id: str | int | None = None
    video_path: str | None = None
    missing_a: bool | int | str | None = None
    missing_v: bool | int | str | None = None


class _BenchmarkList(msgspec.Struct):
    data: list[_Entry]


def _read_json(path: Path) -> ListedClips:
    example = '{"data": [{"wav", "labels", "video_id", "video_path"}]}'
    clips, entries = ListedClips(path), read_json(path, _BenchmarkList, example).data
    for number, entry in enumerate(entries, 1):
        names, place = [], f"{path}, clip {number}"
        if not _is_set(entry.missing_v, place):
            if entry.video_id is None or entry.video_path is None:
                raise InputError(f"{place}: give it a video_id and a video_path, or set missing_v")
            names.append(f"{entry.video_path or '.'}/frame_5/{entry.video_id}.jpg")
        if not _is_set(entry.missing_a, place):
            if not entry.wav:
                raise InputError(f"{place}: give it a wav, or set missing_a")
            names.append(entry.wav)
        if names:
            clips.add(str(entry.labels), names)
    if empty := len(entries) - len(clips):
        log.warning(f"Left out: {empty} of the clips in {path}, which miss both sound and picture")
    return clips
