"""The inputs that an export is checked on: generated probes, and the user's samples."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from pgc_core import InputError
from pgc_export.sampling import sample_moments
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.evaluation.corruptions import coloured_noise
from pgc_runtime.inference.frame import given_arrays
from pgc_runtime.media import Moment
from pgc_runtime.sensors.inputs import Frame

MOST_SAMPLES = 256
STAND_INS = 128
# Picture gain and offset, sound gain, and the share of the window that is filled.
EXPOSURES = [
    (1.0, 0.0, 0.3, 1.0),
    (0.04, 0.0, 0.0, 1.0),  # dark and silent
    (5.0, -1.5, 8.0, 1.0),  # saturated and clipping
    (0.3, 0.6, 0.01, 1.0),  # foggy and faint
    (1.0, 0.0, 0.5, 0.5),
    (1.5, -0.3, 0.1, 0.25),
    (-1.0, 1.0, 0.05, 1.0),
    (0.0, 1.0, 0.0, 0.5),  # blank
]
KEPT_PROBES = 4  # the first few go into the bundle


def make_probes(network: Network) -> list[Moment]:
    """Return the same varied scenes every time, in a size that has to be resized and cropped."""
    rng = np.random.default_rng(0)
    probes = []
    for gain, offset, loudness, filled in EXPOSURES:
        picture = sound = None
        if network.picture:
            height, width = network.picture.size
            scene = _scene(rng, height * 9 // 8, width * 3 // 2)
            picture = (255 * (gain * scene + offset).clip(0, 1)).astype(np.uint8)
        if heard := network.sound:
            wave = loudness * _soundscape(rng, round(filled * heard.samples), heard.sample_rate)
            sound = ((wave.clip(-1, 1) * 32767).round() / 32768).astype(np.float32)
        probes.append(Moment(0.0, picture, sound))
    return probes


def make_stand_ins(network: Network) -> list[Moment]:
    """Return scenes with more of a photograph's variety, for a model that only sees."""
    if network.sound or not network.picture:
        return []
    rng = np.random.default_rng(1)
    return [Moment(0.0, _clutter(rng, *network.picture.size), None) for _ in range(STAND_INS)]


def _clutter(rng: Generator, height: int, width: int) -> NDArray[np.uint8]:
    """The dead leaves model of photographs: shapes of all sizes cover each other."""
    palette = rng.random((8, 1)) + rng.normal(0, rng.uniform(0, 0.3), (8, 3))
    colours = [tuple(x) for x in (255 * palette.clip(0, 1)).astype(int).tolist()]
    canvas = Image.new("RGB", (width, height), colours[0])
    draw, count = ImageDraw.Draw(canvas), round(2 ** rng.uniform(3, 11))
    angle, spread = rng.uniform(0, np.pi), rng.random() ** 2
    for rank in range(1, count):
        centre, radius = rng.random(2) * (width, height), max(height, width) / 2 / rank**0.5
        colour, turn = colours[rng.integers(8)], angle + spread * rng.normal()
        if rng.random() < spread:
            draw.ellipse(
                [*centre - radius * rng.random(2), *centre + radius * rng.random(2)], colour
            )
        else:
            reach = 2 * radius * np.array([np.cos(turn), np.sin(turn)])
            draw.line(
                [*centre - reach, *centre + reach], colour, round(radius * rng.random() ** 2) + 1
            )
    levels = np.asarray(canvas.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1))))
    grain = rng.uniform(0, 30) * coloured_noise(rng, [height, width], rng.uniform(-1.5, -0.5))
    return (levels + grain[..., None]).clip(0, 255).astype(np.uint8)


def _scene(rng: Generator, height: int, width: int) -> NDArray[np.float64]:
    """Return (height, width, 3) of textured objects and strokes, around 0 to 1."""
    canvas = Image.new("RGB", (width, height), tuple(rng.integers(256, size=3).tolist()))
    draw = ImageDraw.Draw(canvas)
    for shape in (draw.rectangle, draw.ellipse) * 3:
        corners = np.sort(rng.random((2, 2)), axis=0) * (width, height)
        shape(corners.ravel().tolist(), tuple(rng.integers(256, size=3).tolist()))
    stroke = rng.uniform(0.25, 0.75, (5, 2)) * (width, height)
    draw.line(stroke.ravel().tolist(), str(rng.choice(["white", "black"])), height // 16)
    return np.asarray(canvas) / 255 + 0.08 * coloured_noise(rng, [height, width], -1.2)[..., None]


def _soundscape(rng: Generator, samples: int, sample_rate: int) -> NDArray[np.float64]:
    """Return (samples,) of voiced syllables over a background, peaking near 1."""
    time = np.arange(samples) / sample_rate
    pitch = rng.uniform(100, 260) * (1 + 0.2 * np.sin(2 * np.pi * rng.uniform(0.5, 2) * time))
    phase = 2 * np.pi * np.cumsum(pitch) / sample_rate
    voice = sum(rng.random() / order * np.sin(order * phase) for order in range(1, 24))
    syllables = np.sin(2 * np.pi * rng.uniform(1, 3) * time).clip(0) ** 2
    return 0.7 * voice * syllables + 0.02 * coloured_noise(rng, [samples], -0.6)


def read_samples(path: Path, network: Network) -> list[Moment]:
    def shrunk(moment: Moment) -> Moment | None:
        """Hundreds of 4K frames would fill the memory. These still have to be resized."""
        if not given_arrays(network, Frame(moment.image, moment.audio, network.sample_rate)):
            return None
        if moment.image is None or network.picture is None:
            return replace(moment, image=None)
        factor = max(min(moment.image.shape[:2]) // (2 * max(network.picture.size)), 1)
        return replace(moment, image=np.asarray(Image.fromarray(moment.image).reduce(factor)))

    window, rate = network.window_samples, network.sample_rate
    moments = sample_moments(path, window, MOST_SAMPLES, shrunk, sample_rate=rate)
    if not moments:
        wanted = " or ".join(recipe.least for recipe in network.inputs.values())
        raise InputError(f"{path} has nothing that this model takes; give --samples {wanted}")
    return moments
