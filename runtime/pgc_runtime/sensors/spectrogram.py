"""The centred log-mel spectrogram that Whisper and CLAP take."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pgc_core.arrays import Array
from pgc_runtime.sensors.arrays import Banded, library_of, windows
from pgc_runtime.sensors.sound import Sound
from pgc_runtime.sensors.waveform import Padding, padded

FLOOR = 1e-10  # of a band's energy
# Slaney's scale is linear up to a knee, and logarithmic above it.
KNEE_HERTZ, KNEE_MEL, LOG_STEP = 1000, 15, np.log(6.4) / 27


@dataclass(frozen=True)
class Spectrogram(Sound):
    """Decibels in `rows` rows, the first of them centred on the window's first sample."""

    sample_rate: int
    samples: int
    padding: Padding
    fft_size: int
    step: int
    rows: int
    bands: int
    hertz: tuple[float, float]  # where the lowest band starts, and the highest ends
    scale: Literal["slaney", "htk"]  # Slaney's bands have equal areas, and HTK's equal heights
    dynamic_range: float | None = None  # decibels below the window's peak, at which it is cut off
    mean: float = 0
    deviation: float = 1

    def __post_init__(self) -> None:
        if self.samples <= self.fft_size or self.rows > self.samples // self.step + 1:
            raise ValueError("the window of sound is too short for its spectrogram")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, self.bands

    def __call__(self, shown: Array) -> Array:
        xp, half = library_of(shown), self.fft_size // 2
        sound = padded(shown, self.samples, self.padding)
        mirrored = xp.empty((*sound.shape[:-1], self.samples + 2 * half), np.float64)
        mirrored[..., :half], mirrored[..., half:-half] = sound[..., half:0:-1], sound
        mirrored[..., -half:] = sound[..., -2 : -half - 2 : -1]
        frames = windows(mirrored, self.fft_size, self.step)[..., : self.rows, :]
        hann, triangles = _constants(xp, self)
        spectrum = xp.fft.rfft(frames * hann)
        power = (spectrum.real**2 + spectrum.imag**2).astype(np.float32)
        decibels = 10 * xp.log10(xp.maximum(triangles.times(power), FLOOR))
        if self.dynamic_range is not None:
            peak = decibels.max(axis=(-2, -1), keepdims=True)
            decibels = xp.maximum(decibels, peak - self.dynamic_range)
        decibels -= self.mean
        decibels /= self.deviation
        return decibels

    def corners(self) -> NDArray[np.float64]:
        """Return the (bands + 2,) frequencies at which the triangles start, peak and end."""
        if self.scale == "htk":
            lowest, highest = np.log1p(np.divide(self.hertz, 700))
            return 700 * np.expm1(np.linspace(lowest, highest, self.bands + 2))
        ratios = np.divide(self.hertz, KNEE_HERTZ)
        lowest, highest = KNEE_MEL * ratios.clip(max=1) + np.log(ratios.clip(min=1)) / LOG_STEP
        mels = np.linspace(lowest, highest, self.bands + 2)
        above = np.exp(LOG_STEP * (mels - KNEE_MEL))
        return KNEE_HERTZ * np.where(mels < KNEE_MEL, mels / KNEE_MEL, above)


@cache  # never dropped, since a CUDA graph refers to them
def _constants(xp: Any, recipe: Spectrogram) -> tuple[Array, Banded]:
    """Return the periodic Hann window, and the (frequencies, bands) triangles."""
    corners = recipe.corners()
    hertz = np.fft.rfftfreq(recipe.fft_size, 1 / recipe.sample_rate)[:, None]
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    triangles = np.minimum((hertz - left) / (centre - left), (right - hertz) / (right - centre))
    heights = 2 / (right - left) if recipe.scale == "slaney" else 1
    hann = xp.asarray(np.hanning(recipe.fft_size + 1)[:-1])
    return hann, Banded(xp, (triangles.clip(0) * heights).astype(np.float32))
