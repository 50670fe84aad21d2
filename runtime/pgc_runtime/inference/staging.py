"""Put what is new in a frame into pinned memory, from where the GPU fetches and prepares it."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgc_core.arrays import Array
from pgc_runtime.inference.frame import Reading
from pgc_runtime.sensors.channels import has_inverted, mix, to_mono
from pgc_runtime.sensors.inputs import PICTURE, SOUND, Frame
from pgc_runtime.sensors.novelty import new_samples, same
from pgc_runtime.sensors.picture import Color, Picture, Pixels
from pgc_runtime.sensors.resampling import has_matrix
from pgc_runtime.sensors.resizing import resize, seen_part
from pgc_runtime.sensors.sound import Sound

Pinned = Callable[[tuple[int, ...], Any], NDArray[Any]]  # from a shape and a dtype

MOST_PIXELS_SENT = 4096 * 2304  # larger pictures are resized first, to bound the GPU's memory
DTYPES_SENT = [np.dtype(x) for x in ("float32", "float64", "int16", "int32")]


@dataclass(frozen=True)
class PictureFormat:
    pixels: Pixels
    size: tuple[int, int] | None  # height and width; None if it is the model's crop already
    color: Color
    exact: bool

    def prepare(self, parts: Array) -> Array:
        """Map (n, rows, columns, 3) bytes to the graphs' input."""
        crops = resize(self.pixels, parts, *self.size, self.exact) if self.size else parts
        return self.pixels(crops if self.color == "rgb" else crops[..., ::-1])


@dataclass(frozen=True)
class SoundFormat:
    sound: Sound
    channels: int
    sample_rate: int
    dtype: np.dtype[Any]

    def prepare(self, samples: Array) -> Array:
        """Map (n, samples * channels), interleaved, to the graphs' input."""
        mono = mix(samples.reshape(len(samples), -1, self.channels).transpose(2, 0, 1))
        return self.sound(self.sound.window(mono, self.sample_rate))


@dataclass(frozen=True, eq=False)
class Staged:
    reading: Reading
    format: PictureFormat | SoundFormat
    pinned: NDArray[Any]  # what the GPU prepares
    repeated: int = 0  # values at its start, with which the reading before it ended
    buffer: NDArray[Any] | None = None  # which holds `pinned` up to `end`, and is free past that
    end: int = 0

    def check(self) -> None:
        """Refuse new sound that `to_mono` would refuse, mixing it only if it looks wrong."""
        if isinstance(self.format, SoundFormat) and self.pinned.dtype.kind == "f":
            new = self.pinned[self.repeated :]
            # In one pass: the exponent's top bit is set from 2 upwards, and in a NaN.
            bits = int(np.bitwise_or.reduce(new.view(f"u{new.itemsize}")))
            if bits >> (8 * new.itemsize - 2) & 1:
                to_mono(new.reshape(-1, self.format.channels).T)


def stage_picture(
    pixels: Pixels, pinned: Pinned, last: Staged | None, picture: Picture, frame: Frame, exact: bool
) -> Staged:
    """Return `last` itself if the model would see the same."""
    height, width = picture.shape[:2]
    if not pixels.matrices_suit(height, width, exact) or height * width > MOST_PIXELS_SENT:
        part = pixels.crop(picture, frame.color, exact)
        form = PictureFormat(pixels, None, "rgb", exact)
    else:
        part = picture[seen_part(pixels, height, width)]
        form = PictureFormat(pixels, (height, width), frame.color, exact)
    if last and last.format == form and same(last.pinned, part):
        return last
    kept = _copied(pinned, part)
    follows = weakref.ref(last.reading) if last and last.format == form else None
    return Staged(Reading(kept, follows, kept.size), form, kept)


def stage_sound(
    sound: Sound,
    pinned: Pinned,
    last: Staged | None,
    channels: NDArray[Any],
    frame: Frame,
    exact: bool,
) -> Staged:
    """Take (channels, samples). Return `last` itself if it holds the same."""
    sample_rate = frame.whole_rate
    if not has_matrix(sample_rate, sound.sample_rate):
        mono = to_mono(channels)
        window = _copied(pinned, sound.window(mono, sample_rate))
        return Staged(Reading(mono), SoundFormat(sound, 1, sound.sample_rate, window.dtype), window)
    is_sent = channels.T.flags.c_contiguous and channels.dtype in DTYPES_SENT
    if not is_sent or has_inverted(channels):
        channels = to_mono(channels)[None]
    form = SoundFormat(sound, len(channels), sample_rate, channels.dtype)
    samples = channels.T.ravel()
    if not (last and last.format == form and last.buffer is not None):
        return _start_buffer(pinned, Reading(samples), form, 0)
    new = new_samples(last.pinned, samples)
    repeated = len(samples) - new
    if not new and repeated == len(last.pinned):
        return last
    if not new or new % len(channels) or repeated > len(last.pinned):
        return _start_buffer(pinned, Reading(samples), form, 0)
    follows, end = weakref.ref(last.reading), last.end + new
    if not repeated or end > len(last.buffer):
        return _start_buffer(pinned, Reading(samples, follows, new), form, repeated)
    # Appending leaves earlier readings as they are, and costs only the new samples.
    last.buffer[last.end : end] = samples[repeated:]
    window = last.buffer[end - len(samples) : end]
    return Staged(Reading(window, follows, new), form, window, repeated, last.buffer, end)


# In the order of launching: a picture is the sooner staged.
STAGERS: dict[str, Callable[..., Staged]] = {PICTURE: stage_picture, SOUND: stage_sound}


def _start_buffer(pinned: Pinned, given: Reading, form: SoundFormat, repeated: int) -> Staged:
    length = len(given.values)
    buffer = pinned((2 * length,), form.dtype)
    buffer[:length] = given.values
    reading = Reading(buffer[:length], given.follows, given.new_values)
    return Staged(reading, form, reading.values, repeated, buffer, length)


def _copied(pinned: Pinned, array: NDArray[Any]) -> NDArray[Any]:
    copy = pinned(array.shape, array.dtype)
    copy[...] = array
    return copy
