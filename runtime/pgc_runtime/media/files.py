"""Find media files, and pair each one's sound and pictures by timestamp."""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
from av.audio.stream import AudioStream
from PIL import Image, ImageOps

from pgc_core import InputError
from pgc_runtime.limits import LimitError, check_pixels, too_many_pixels
from pgc_runtime.media.survey import open_container, survey
from pgc_runtime.media.tracks import GAP, PictureTrack, SoundTrack
from pgc_runtime.sensors.picture import Picture, as_picture
from pgc_runtime.sensors.sound import SAMPLE_RATE, Floats


def _suffixes(names: str) -> set[str]:
    return {f".{name}" for name in names.split()}


PICTURE_SUFFIXES = _suffixes("avif bmp jfif jpeg jpg pgm png ppm tif tiff webp")
SOUND_SUFFIXES = _suffixes("aac aif aiff flac m4a mka mp3 oga ogg opus wav wma")
VIDEO_SUFFIXES = _suffixes("3gp avi flv gif m2ts m4v mkv mov mp4 mpeg mpg mts ogv ts webm wmv")
MEDIA_SUFFIXES = PICTURE_SUFFIXES | SOUND_SUFFIXES | VIDEO_SUFFIXES


@dataclass(frozen=True)
class Moment:
    """An upright RGB picture and mono sound, `time` seconds into a file."""

    time: float
    image: Picture | None
    audio: Floats | None


def find_media(path: Path) -> list[Path]:
    """Return a file as it is, or the media under a folder in natural order (2 before 10)."""
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path")
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.rglob("*")
        if file.suffix.lower() in MEDIA_SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and not file.is_dir()
    ]
    if not files:
        raise InputError(f"{path} holds no videos, sound files or pictures; check the path")
    return sorted(files, key=natural_order)


def natural_order(path: Path) -> tuple[str, Path]:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path).casefold()), path


def read_clip(
    paths: Sequence[Path],
    window: int | None,
    hop: float | None = 1.0,
    sample_rate: int = SAMPLE_RATE,
) -> Iterator[Moment]:
    """Read one file as `read_moments` does, or a picture and its sound as one moment."""
    if window is None:  # a model that does not hear needs only the picture
        paths = [path for path in paths if path.suffix.lower() not in SOUND_SUFFIXES] or paths
    if len(paths) == 1:
        yield from read_moments(paths[0], window, hop, sample_rate)
        return
    image = audio = None
    for path in paths:
        [moment] = read_moments(path, window, None, sample_rate)
        image = image if moment.image is None else moment.image
        audio = audio if moment.audio is None else moment.audio
    yield Moment(0.0, image, audio)


def read_moments(
    path: Path, window: int | None, hop: float | None = 1.0, sample_rate: int = SAMPLE_RATE
) -> Iterator[Moment]:
    """Yield the middle of every `hop` seconds, with `window` samples of sound around it.

    A picture gives one moment. So does a clip no longer than the window, or any clip when `hop`
    is None. With no `window` the sound is not read. Memory does not grow with the file's length.
    """
    with read_errors_explained(path):
        if path.suffix.lower() in PICTURE_SUFFIXES:
            yield Moment(0.0, _read_picture(path), None)
        else:
            yield from _read_tracks(path, window, hop, sample_rate)


@contextmanager
def read_errors_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist; check the path") from error
    except PermissionError as error:
        raise InputError(f"cannot read {path}: permission denied; check its owner") from error
    except LimitError as error:
        raise LimitError(f"cannot read {path}: {error}") from error
    except (av.FFmpegError, OSError, InputError, SyntaxError) as error:  # Pillow raises the last
        cause = getattr(error, "strerror", None) or str(error)
        raise InputError(f"cannot read {path}: {cause}; copy or convert it again") from error


def _read_picture(path: Path) -> Picture:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            with Image.open(path) as image:
                check_pixels(*image.size)
                ImageOps.exif_transpose(image, in_place=True)
                return as_picture(image)
        except Image.DecompressionBombError as error:
            raise too_many_pixels() from error
        except ValueError as error:
            raise InputError(str(error)) from error


def _read_tracks(path: Path, window: int | None, hop: float | None, rate: int) -> Iterator[Moment]:
    clip = survey(path)
    if hop is None or clip.duration <= max(hop, (window or 0) / rate):
        hop, count, reach = clip.duration, 1, math.inf
    else:
        count, reach = math.ceil(clip.duration / hop - 0.5), GAP
    # Each track has a reader of its own, so neither is buffered while the other is awaited.
    with ExitStack() as stack:
        sound = pictures = None
        if clip.audio is not None and window:
            container = stack.enter_context(open_container(path))
            audio = container.streams[clip.audio]
            assert isinstance(audio, AudioStream)
            sound = SoundTrack(container.decode(audio), window, rate)
        if clip.video is not None:
            pictures = stack.enter_context(closing(PictureTrack(path, clip.video)))
        found = False
        for time in ((index + 0.5) * hop for index in range(count)):
            image = pictures.at(clip.start + time, reach) if pictures else None
            samples = sound.at(clip.start + time, reach) if sound else None
            if image is not None or samples is not None:
                found = True
                yield Moment(time, image, samples)
    if not found:
        raise InputError("it holds nothing that this model takes")
