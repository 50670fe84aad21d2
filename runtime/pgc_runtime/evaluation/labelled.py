"""Labelled clips: class folders, a CSV list, or the JSON lists of the CAV-MAE benchmarks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import exists
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.bundle.labels import CLASS_HEADINGS
from pgc_runtime.media.files import PICTURE_SUFFIXES, SOUND_SUFFIXES, find_media, natural_order
from pgc_runtime.tables import read_json, read_table, read_text

# Where two of a row's files hold the same sensor, the later column wins.
FILE_COLUMNS = {
    "file": ("path", "file", "filename", "file_name", "filepath", "file_path", "clip"),
    "video": ("video", "video_path"),
    "image": ("image", "image_path", "picture"),
    "audio": ("audio", "audio_path", "sound", "wav"),
}


@dataclass(frozen=True)
class Clip:
    label: str
    paths: tuple[Path, ...]  # one file, or a picture and its sound


def read_clips(data: Path) -> list[Clip]:
    if data.is_dir():
        return read_class_folders(data)
    clips = _read_json(data) if data.suffix.lower() == ".json" else _read_list(data)
    if not clips:
        raise InputError(f"{data} lists no clips; add some")
    return clips


def read_class_folders(folder: Path) -> list[Clip]:
    """List the clips under each subfolder, which names their class."""
    classes = [path for path in folder.iterdir() if path.is_dir() and path.name[0] != "."]
    if not classes:
        raise InputError(f"{folder} has no subfolders; put each class's clips in one of its own")
    return [
        Clip(path.name, paths)
        for path in sorted(classes, key=natural_order)
        for paths in paired(find_media(path))
    ]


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


def _located(name: str | Path, listing: Path) -> Path:
    """A relative path starts at the list, or, as in the papers' programs, where we are run."""
    if "\0" in str(name):
        raise InputError(f"{listing} names the file {str(name)!r}; remove the zero byte")
    beside = listing.parent / str(name).replace("\\", "/")
    return Path(name) if not exists(beside) and exists(name) else beside  # noqa: PTH110 - never raises


def _read_list(path: Path) -> list[Clip]:
    columns = FILE_COLUMNS | {"label": (*CLASS_HEADINGS, "mid")}
    rows = read_table(path, read_text(path), columns, ["label"])
    if rows is None or (rows and not rows[0].cells.keys() & FILE_COLUMNS.keys()):
        raise InputError(
            f"{path} has no header that we know; start it with path,label or image,audio,label"
        )
    clips = []
    for row in rows:
        names = [name for column in FILE_COLUMNS if (name := row.cells.get(column))]
        if not names or not row.cells["label"]:
            raise InputError(f"{path}, line {row.line}: give the clip both a file and a label")
        clips.append(Clip(row.cells["label"], tuple(_located(name, path) for name in names)))
    return clips


@dataclass(frozen=True)
class _Entry:
    wav: str
    labels: str | int
    video_id: str | int
    video_path: str


@dataclass(frozen=True)
class _BenchmarkList:
    data: list[_Entry]


def _read_json(path: Path) -> list[Clip]:
    def clip(entry: _Entry) -> Clip:
        picture = Path(entry.video_path, "frame_5", f"{entry.video_id}.jpg")
        return Clip(str(entry.labels), (_located(picture, path), _located(entry.wav, path)))

    example = '{"data": [{"wav", "labels", "video_id", "video_path"}]}'
    return [clip(entry) for entry in read_json(path, _BenchmarkList, example).data]
