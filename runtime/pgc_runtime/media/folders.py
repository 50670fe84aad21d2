"""Find the recordings under a folder, and say what was passed over."""

import logging
import os
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import av
from PIL import Image

from pgc_core import InputError
from pgc_runtime.media.pictures import identified
from pgc_runtime.media.survey import check_format
from pgc_runtime.media.timeline import Timeline, Trouble, open_container

log = logging.getLogger(__name__)


def _suffixes(names: str) -> set[str]:
    return {f".{name}" for name in names.split()}


PICTURE_SUFFIXES = _suffixes(
    "avif bmp heic heif hif jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp"
)
SOUND_SUFFIXES = _suffixes(
    "aac ac3 aif aifc aiff amr au caf flac m4a m4b mka mp2 mp3 oga ogg opus w64 wav weba wma wv"
)
MJPEG_SUFFIXES = _suffixes("mjpeg mjpg")  # JPEG pictures in a row, of which Pillow sees one
VIDEO_SUFFIXES = MJPEG_SUFFIXES | _suffixes(
    "264 265 3gp avi flv gif h264 h265 hevc m2ts m4v mkv mov mp4 mpeg mpg mts ogv ts webm wmv"
)
MEDIA_SUFFIXES = PICTURE_SUFFIXES | SOUND_SUFFIXES | VIDEO_SUFFIXES
# A playlist would only repeat the files beside it.
TEXT_SUFFIXES = _suffixes("csv ffconcat html json m3u m3u8 md mpd sdp srt tsv txt xml yaml yml")
PACKETS_TRIED = 300
# What systems, file servers and archives leave in folders, beside names that start with a dot.
LEFTOVERS = re.compile(
    r"__MACOSX|__pycache__|@eaDir|@Recycle|@Recently-Snapshot|#recycle|#snapshot|\$RECYCLE\.BIN"
    r"|RECYCLER|System Volume Information|lost\+found|Network Trash Folder|Temporary Items"
    r"|PaxHeaders?(\.\d+)?|(eh)?thumbs(_vista)?\.db|desktop\.ini|Icon\r"
    r"|AlbumArt(Small|_\{.*)\.jpg|.*[:\uf03a]Zone\.Identifier",
    re.IGNORECASE,
)


class NoMediaError(InputError):
    """A folder holds no recordings."""


def find_media(path: Path) -> list[Path]:
    """Return a file as it is, or the media under a folder in natural order (2 before 10)."""
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    if not path.is_dir():
        return [path]
    files: list[Path] = []
    others: list[Path] = []
    closed: list[Path] = []
    for file in _walk(path, closed):
        (files if _is_media(file) else others).append(file)
    _count(closed, "folder", "could not be read")
    if not files:
        raise NoMediaError(f"{path} holds no videos, sound files or pictures; check the path")
    _count(others, "file", "could not be read as video, sound or a picture")
    return sorted(files, key=natural_order)


def natural_order(path: Path) -> tuple[str, Path]:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path).casefold()), path


def listed(folder: Path) -> list[Path]:
    """Return what a person put in a folder: nothing hidden, and no system's leftovers."""
    return sorted(
        x for x in folder.iterdir() if x.name[0] != "." and not LEFTOVERS.fullmatch(x.name)
    )


def subfolders(folder: Path) -> list[Path]:
    return list(filter(os.path.isdir, listed(folder)))  # which never raises


def _walk(root: Path, closed: list[Path]) -> Iterator[Path]:
    """Yield the files that are `listed`, entering each folder once, by a link only if need be."""
    entered = set(root.resolve().parents)  # a link upwards is a loop too
    folders = deque([root])
    while folders:
        folder = folders.popleft()
        if (real := folder.resolve()) in entered:
            continue
        entered.add(real)
        try:
            paths = listed(folder)
        except OSError:
            closed.append(folder)
            continue
        for path in paths:
            if not os.path.isdir(path):  # noqa: PTH112 - never raises
                yield path
            elif path.is_symlink():
                folders.append(path)
            else:
                folders.appendleft(path)


def _is_media(path: Path) -> bool:
    """A usual suffix is believed, so that damage is an error. Otherwise the content decides."""
    suffix = path.suffix.lower()
    if suffix in MEDIA_SUFFIXES or suffix in TEXT_SUFFIXES:
        return suffix in MEDIA_SUFFIXES
    try:
        if not path.is_file():
            return False
        if image := identified(path):
            image.close()
            return True
        with open_container(path) as container:
            check_format(container)
            troubles: list[Trouble] = []
            timeline = Timeline(container, report=troubles.append)
            # Any bytes may pass for one frame of MP3, but not for many.
            frames = sum(len(timeline.decode(x)) for x in islice(timeline.packets(), PACKETS_TRIED))
            return frames + len(timeline.flush()) > 4 * len(troubles)
    except Image.DecompressionBombError:
        return True
    except (av.FFmpegError, OSError, ValueError, InputError):
        return False


def _count(paths: list[Path], noun: str, reason: str) -> None:
    if paths:
        first = min(paths, key=natural_order)
        which = f"s that {reason}, such as" if len(paths) > 1 else f" that {reason}:"
        log.warning("Passed over %d %s%s %s", len(paths), noun, which, first)
