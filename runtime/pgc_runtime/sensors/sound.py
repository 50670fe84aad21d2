"""Sound as users bring it, turned into a model's filterbank."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike, NDArray

from pgc_core.arrays import Array
from pgc_runtime.limits import check_sample_rate
from pgc_runtime.sensors.arrays import Banded, library_of, windows
from pgc_runtime.sensors.channels import as_channels, to_mono
from pgc_runtime.sensors.novelty import new_samples
from pgc_runtime.sensors.resampling import SAMPLE_RATE as SAMPLE_RATE
from pgc_runtime.sensors.resampling import Floats as Floats
from pgc_runtime.sensors.resampling import Resampler as Resampler
from pgc_runtime.sensors.resampling import has_matrix, resample, resampled_length

FRAME_SAMPLES, FRAME_STEP, FFT_SIZE, MEL_BINS = 400, 160, 512, 128
PRE_EMPHASIS = 0.97
FLOOR = np.finfo(np.float32).eps  # of a band's energy


@dataclass(frozen=True)
class Filterbank:
    """Kaldi's log-mel filterbank, padded to `rows` rows and then normalised."""

    rows: Annotated[int, Meta(ge=1, le=8192)]
    mean: float
    deviation: Annotated[float, Meta(gt=0)]

    @property
    def samples(self) -> int:
        """The length of the model's window at 16 kHz."""
        return FRAME_SAMPLES + (self.rows - 1) * FRAME_STEP

    def newest(self, audio: ArrayLike, sample_rate: float) -> Floats:
        """Return the last window's worth of any sound, as mono at its own rate."""
        return to_mono(self.newest_channels(audio, sample_rate))

    def newest_channels(self, audio: ArrayLike, sample_rate: float) -> NDArray[Any]:
        """View the last window's worth of any sound as (channels, samples)."""
        check_sample_rate(sample_rate)
        if np.size(audio) == 0:
            return np.zeros((1, 0), np.float32)
        # The surplus lets the resampler settle before the window starts.
        surplus = 0 if sample_rate == SAMPLE_RATE else FRAME_STEP
        needed = math.ceil((self.samples + surplus) * sample_rate / SAMPLE_RATE)
        return as_channels(audio)[:, -needed:]

    def window(self, mono: Array, sample_rate: float) -> Array:
        """Return the model's (..., samples) at 16 kHz, or None if they would not fill one row."""
        rate = round(sample_rate)
        if resampled_length(mono.shape[-1], rate) < FRAME_SAMPLES:
            return None
        resampled = resample(mono, rate) if has_matrix(rate) else Resampler(rate)(mono, last=True)
        return resampled[..., -self.samples :]

    def __call__(self, window: Array) -> Array:
        """Map (..., samples) of mono 16 kHz sound, at most one window, to (..., rows, 128)."""
        return self.finish(log_mel(window))

    def finish(self, energies: Array) -> Array:
        """Pad and normalise (..., frames, 128) log energies."""
        *others, frames, _ = energies.shape
        fbank = library_of(energies).zeros((*others, self.rows, MEL_BINS), np.float32)
        fbank[..., :frames, :] = energies
        fbank -= self.mean
        fbank /= self.deviation
        return fbank


def log_mel(mono: Array) -> Array:
    """Map (..., samples) to (..., frames, 128) log energies.

    The spectrum is in float64: in float32, a loud tone's rounding fills quiet bands.
    """
    xp, sound = library_of(mono), mono.astype(np.float64)
    sums = windows(sound, FRAME_SAMPLES, FRAME_STEP).sum(axis=-1, keepdims=True)
    # Emphasis differs from Kaldi's only in a frame's first sample, which the window zeroes.
    sound[..., 1:] -= PRE_EMPHASIS * sound[..., :-1]
    frames = windows(sound, FRAME_SAMPLES, FRAME_STEP) - (1 - PRE_EMPHASIS) / FRAME_SAMPLES * sums
    frames *= _hann_window(xp)
    spectrum = xp.fft.rfft(frames, FFT_SIZE)
    power = (spectrum.real**2 + spectrum.imag**2).astype(np.float32)
    return xp.log(xp.maximum(mel_triangles(xp).times(power), FLOOR))


class SlidingLogMel:
    """`log_mel` for consecutive windows: rows that the last window had are not computed again."""

    def __init__(self) -> None:
        self._window = self._energies = np.zeros(0, np.float32)

    def __call__(self, window: Floats) -> Floats:
        kept = np.zeros((0, MEL_BINS), np.float32)
        if len(self._window) == len(window):
            rows, off_grid = divmod(new_samples(self._window, window), FRAME_STEP)
            kept = kept if off_grid else self._energies[rows:]
        rest = window[len(kept) * FRAME_STEP :]
        self._energies = (
            np.concatenate([kept, log_mel(rest)]) if len(rest) >= FRAME_SAMPLES else kept
        )
        self._window = window
        return self._energies


@cache
def _hann_window(xp: Any) -> Array:
    return xp.asarray(np.hanning(FRAME_SAMPLES))


@cache
def mel_triangles(xp: Any) -> Banded:
    """Return (257, 128) weights. Mel's factor of 1127 cancels."""
    corners = np.linspace(np.log1p(20 / 700), np.log1p(SAMPLE_RATE / 2 / 700), MEL_BINS + 2)
    mels = np.log1p(np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    distances = np.abs(mels[:, None] - corners[1:-1]) / (corners[1] - corners[0])
    return Banded(xp, np.maximum(1 - distances, 0).astype(np.float32))
