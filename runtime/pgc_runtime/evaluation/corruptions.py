"""Common damage to pictures and sound, at severities 1 to 5.

Pictures are (height, width, 3) in [0, 1], as the model sees them. These are our own recipes, so
their figures do not compare with those on the published corrupted benchmarks.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from pgc_core import InputError
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import SAMPLE_RATE, Floats

Values = NDArray[Any]
SIGNAL_TO_NOISE = (20, 13, 6, 0, -6)  # decibels, by severity
QUIETEST_SIGNAL = 1e-3  # so that silence gets noise too


def coloured_noise(rng: Generator, shape: Sequence[int], slope: float) -> Values:
    """Return noise of unit power whose amplitude goes as frequency to the power `slope`."""
    axes = np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij", sparse=True)
    frequency = np.sqrt(sum(axis**2 for axis in axes)) + max(2 / max(shape), 0.002)
    noise = np.fft.ifftn(np.fft.fftn(rng.standard_normal(shape)) * frequency**slope).real
    return (noise - noise.mean()) / noise.std()


def _bytes(picture: Values) -> Picture:
    return (255 * picture.clip(0, 1)).round().astype(np.uint8)


def _through_pillow(picture: Values, change: Callable[[Image.Image], Image.Image]) -> Values:
    return np.asarray(change(Image.fromarray(_bytes(picture)))) / 255


def _grain(picture: Values, amount: float, rng: Generator) -> Values:
    return picture + rng.normal(0, 0.4 * amount, picture.shape)


def _blur(picture: Values, amount: float, rng: Generator) -> Values:
    blur = ImageFilter.GaussianBlur(0.07 * amount**1.5 * len(picture))
    return _through_pillow(picture, lambda image: image.filter(blur))


def _fog(picture: Values, amount: float, rng: Generator) -> Values:
    depth = np.exp(0.15 * coloured_noise(rng, picture.shape[:2], -2))[..., None]
    return 0.8 + (picture - 0.8) * np.exp(-2.2 * amount * depth)


def _dark(picture: Values, amount: float, rng: Generator) -> Values:
    return _grain(picture * 0.08**amount, 0.04 * amount, rng)


def _streaks(picture: Values, amount: float, rng: Generator) -> Values:
    drops = Image.new("L", (256, 256))
    for x, y, level in rng.uniform((0, -20, 120), (270, 256, 255), (round(500 * amount), 3)):
        ImageDraw.Draw(drops).line((x, y, x - 7, y + 28), int(level), 2)
    cover = (
        np.asarray(drops.resize((picture.shape[1], len(picture)), Image.Resampling.BILINEAR))[
            ..., None
        ]
        / 255
    )
    return (1 - cover) * _fog(picture, 0.3 * amount, rng) + 0.85 * cover


def _jpeg(picture: Values, amount: float, rng: Generator) -> Values:
    def compressed(image: Image.Image) -> Image.Image:
        image.save(stored := io.BytesIO(), "JPEG", quality=round(40 * 0.08**amount))
        return Image.open(stored)

    return _through_pillow(picture, compressed)


def _pixelate(picture: Values, amount: float, rng: Generator) -> Values:
    factor = max(round(len(picture) * amount / 10), 2)
    nearest = Image.Resampling.NEAREST
    return _through_pillow(picture, lambda image: image.reduce(factor).resize(image.size, nearest))


def _hiss(samples: int, rate: int, rng: Generator) -> Values:
    return rng.standard_normal(samples)


def _rain(samples: int, rate: int, rng: Generator) -> Values:
    stretch = rate / SAMPLE_RATE  # so that drops come as often, and last as long, at any rate
    drops = rng.standard_normal(samples) * (rng.random(samples) < 0.004 / stretch)
    ages = np.arange(min(round(80 * stretch), samples)) / stretch
    splashes = np.convolve(drops, np.exp(-ages / 15) * rng.standard_normal(len(ages)), "same")
    return 5 * splashes + coloured_noise(rng, [samples], -0.3)


def _wind(samples: int, rate: int, rng: Generator) -> Values:
    return coloured_noise(rng, [samples], -1) * np.exp(np.sin(_phase(samples, rate, 0.7, rng)))


def _engine(samples: int, rate: int, rng: Generator) -> Values:
    phase = _phase(samples, rate, rng.uniform(45, 60), rng)
    hum = sum(np.sin(order * phase) / order**0.7 for order in range(1, 40))
    return hum + coloured_noise(rng, [samples], -0.5) * (1 + np.sin(phase / 4))


def _phase(samples: int, rate: int, hertz: float, rng: Generator) -> Values:
    return 2 * np.pi * (hertz * np.arange(samples) / rate + rng.random())


PICTURE_CORRUPTIONS = {
    "noise": _grain,
    "blur": _blur,
    "fog": _fog,
    "rain": _streaks,
    "dark": _dark,
    "jpeg": _jpeg,
    "pixelate": _pixelate,
}
SOUND_CORRUPTIONS = {"hiss": _hiss, "rain": _rain, "wind": _wind, "engine": _engine}


@dataclass(frozen=True)
class Corruption:
    picture: str | None = None
    sound: str | None = None
    severity: int = 3

    def __post_init__(self) -> None:
        for name, known in ((self.picture, PICTURE_CORRUPTIONS), (self.sound, SOUND_CORRUPTIONS)):
            if name is not None and name not in known:
                raise InputError(f"there is no corruption {name!r}; choose from {', '.join(known)}")

    def of_picture(self, square: Picture, rng: Generator) -> Picture:
        if self.picture is None:
            return square
        return _bytes(PICTURE_CORRUPTIONS[self.picture](square / 255, self.severity / 5, rng))

    def of_sound(self, window: Floats, rng: Generator, sample_rate: int = SAMPLE_RATE) -> Floats:
        if self.sound is None:
            return window
        noise = SOUND_CORRUPTIONS[self.sound](len(window), sample_rate, rng)
        level = max(float(window.std()), QUIETEST_SIGNAL) / 10 ** (
            SIGNAL_TO_NOISE[self.severity - 1] / 20
        )
        return (window + level * noise / noise.std()).clip(-1, 1).astype(np.float32)


@dataclass(frozen=True)
class WatchedCorruption(Corruption):
    """Notes which of "picture" and "sound" it has been given."""

    reached: set[str] = field(default_factory=set)

    def of_picture(self, square: Picture, rng: Generator) -> Picture:
        self.reached.add("picture")
        return super().of_picture(square, rng)

    def of_sound(self, window: Floats, rng: Generator, sample_rate: int = SAMPLE_RATE) -> Floats:
        self.reached.add("sound")
        return super().of_sound(window, rng, sample_rate)
