"""Read any file as moments, pairing its sound and pictures by time."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import av

from pgc_core import InputError
from pgc_runtime.media.clock import GAP
from pgc_runtime.media.fitting import WHOLE, Fit
from pgc_runtime.media.folders import MJPEG_SUFFIXES
from pgc_runtime.media.folders import PICTURE_SUFFIXES as PICTURE_SUFFIXES
from pgc_runtime.media.folders import SOUND_SUFFIXES as SOUND_SUFFIXES
from pgc_runtime.media.pictures import PictureFile, picture_file
from pgc_runtime.media.survey import Survey, survey
from pgc_runtime.media.timeline import Trouble
from pgc_runtime.media.tracks import Recording, Times
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.resampling import SAMPLE_RATE, Floats

log = logging.getLogger(__name__)

MOST_TROUBLES = 10  # that are told of one file
NOTHING_TAKEN = "it holds nothing that this model takes; give another file"


@dataclass(frozen=True)
class Moment:
    """An upright RGB picture and mono sound, `time` seconds into a file."""

    time: float
    image: Picture | None
    audio: Floats | None
    span: float = 0.0  # the seconds that it speaks for; a picture among others is an instant


def read_clip(
    paths: Sequence[Path],
    window: int | None,
    hop: float | None = 1.0,
    sample_rate: int = SAMPLE_RATE,
    fit: Fit | None = WHOLE,
) -> Iterator[Moment]:
    """Read one file as `read_moments` does, or a picture and its sound as one moment."""
    if window is None:  # a model that does not hear needs only the picture
        paths = [path for path in paths if path.suffix.lower() not in SOUND_SUFFIXES] or paths
    if fit is None:
        paths = [path for path in paths if path.suffix.lower() not in PICTURE_SUFFIXES] or paths
    if len(paths) == 1:
        yield from read_moments(paths[0], window, hop, sample_rate, fit)
        return
    image = audio = None
    for path in paths:
        [moment] = read_moments(path, window, None, sample_rate, fit)
        image = image if moment.image is None else moment.image
        audio = audio if moment.audio is None else moment.audio
    yield Moment(0.0, image, audio)


def read_moments(
    path: Path,
    window: int | None,
    hop: float | None = 1.0,
    sample_rate: int = SAMPLE_RATE,
    fit: Fit | None = WHOLE,
) -> Iterator[Moment]:
    """Yield the middle of every `hop` seconds, with `window` samples of sound around it.

    A picture gives one moment. So does a clip no longer than the window, or any clip when `hop`
    is None. With no `window` the sound is not read, and with no `fit` the pictures are not.
    Memory does not grow with the file's length.
    """
    seconds = (window or 0) / sample_rate
    with opened(path) as content:
        if isinstance(content, Survey):
            yield from _read_tracks(path, content, window, hop, sample_rate, fit)
        elif fit is None:
            raise InputError(NOTHING_TAKEN)
        else:
            times = _times(0.0, content.duration, hop, seconds)
            yield from (Moment(time, content.at(time, fit), None) for time in times)


@contextmanager
def opened(path: Path) -> Iterator[PictureFile | Survey]:
    """Open a picture, or survey any other file. Errors within get its name and a fix."""
    with read_errors_explained(path):
        if path.exists() and not path.is_file():
            raise InputError("it is no ordinary file; save what it gives, and name that file")
        with (
            nullcontext() if path.suffix.lower() in MJPEG_SUFFIXES else picture_file(path) as found
        ):
            if found:
                yield found
                return
        yield survey(path)


@contextmanager
def read_errors_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist; check the path") from error
    except PermissionError as error:
        raise InputError(f"cannot read {path}: permission denied; check its owner") from error
    except InputError as error:
        raise type(error)(f"cannot read {path}: {error}") from error
    except MemoryError as error:
        raise InputError(f"cannot read {path}: it needs too much memory; shrink it") from error
    except (av.FFmpegError, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise InputError(f"cannot read {path}: {cause}; copy or convert it again") from error


def _times(start: float, duration: float, hop: float | None, window: float) -> Times:
    if hop is None or duration <= max(hop, window):
        return Times(start + duration / 2, duration or 1.0, 1, math.inf)
    return Times(start + hop / 2, hop, math.ceil(duration / hop - 0.5), GAP)


def _read_tracks(
    path: Path, clip: Survey, window: int | None, hop: float | None, rate: int, fit: Fit | None
) -> Iterator[Moment]:
    times = _times(clip.start, clip.duration, hop, (window or 0) / rate)
    troubles = _Troubles(path, clip.start)
    recording = Recording(path, clip, troubles.add)
    images: Iterable[Picture | None] = repeat(None)
    sounds: Iterable[Floats | None] = repeat(None)
    found = False
    with ExitStack() as stack:
        if fit and "video" in clip.kinds:
            images = stack.enter_context(closing(recording.pictures(times, fit)))
        if window and "audio" in clip.kinds:
            sounds = stack.enter_context(closing(recording.sounds(times, window, rate)))
        for index, image, samples in zip(range(times.count), images, sounds, strict=False):
            if image is not None or samples is not None:
                found = True
                troubles.tell()
                yield Moment((index + 0.5) * times.hop, image, samples)
    if not found:
        failure = troubles.failure
        raise InputError(f"{failure}; copy or convert it again" if failure else NOTHING_TAKEN)
    troubles.tell()
    if clip.is_cut_short:
        raise InputError(f"it is cut short after {clip.duration:.1f} s; copy it again")
    if clip.has_unread_part:
        raise InputError(
            f"another recording follows its first {clip.duration:.1f} s, and this format cannot be "
            "joined byte by byte; give the parts as separate files"
        )
    if clip.was_interrupted:
        log.warning("%s, at %.1f s: the recording breaks off", path, clip.duration)


class _Troubles:
    """Logs each once, though several decoders may meet it."""

    def __init__(self, path: Path, start: float) -> None:
        self.failure = ""
        self._path, self._start = path, start
        self._lines: list[str] = []
        self._told = 0

    def add(self, trouble: Trouble) -> None:
        line = f"{self._path}, at {max(trouble.time - self._start, 0):.1f} s: {trouble.text}"
        if trouble.what == "failure":
            self.failure, line = trouble.text, f"{self._path}: {trouble.text}"
        elif len(self._lines) >= MOST_TROUBLES:
            line = f"{self._path} has more such faults"
        if line not in self._lines:
            self._lines.append(line)

    def tell(self) -> None:
        for line in self._lines[self._told :]:
            log.warning("%s", line)
            self._told += 1
