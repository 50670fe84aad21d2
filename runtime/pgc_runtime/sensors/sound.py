"""Sound as users bring it, cut to a model's window, and Kaldi's filterbank of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pgc_core import InputError
from pgc_core.arrays import Array
from pgc_runtime.limits import check_sample_rate
from pgc_runtime.sensors.arrays import Banded, library_of, windows
from pgc_runtime.sensors.channels import as_channels, to_mono
from pgc_runtime.sensors.inputs import SOUND, Frame, Input, Sensed
from pgc_runtime.sensors.novelty import new_samples
from pgc_runtime.sensors.resampling import SAMPLE_RATE as SAMPLE_RATE
from pgc_runtime.sensors.resampling import Floats as Floats
from pgc_runtime.sensors.resampling import Resampler as Resampler
from pgc_runtime.sensors.resampling import has_matrix, resample, resampled_length

FRAME_SAMPLES, FRAME_STEP, FFT_SIZE, MEL_BINS = 400, 160, 512, 128
PRE_EMPHASIS = 0.97
FLOOR = np.finfo(np.float32).eps  # of a band's energy
SHORTEST_MS, SETTLING_MS = 25, 10  # of sound that a model takes, and that the resampler needs


class Sound(Input):
    """What the inputs for sound share: a window of at most `samples` at `sample_rate`."""

    sensor, least = SOUND, f"at least {SHORTEST_MS} ms of sound"

    sample_rate: int
    samples: int

    @property
    def summary(self) -> str:
        seconds, kind = self.samples / self.sample_rate, type(self).__name__.lower()
        return f"{seconds:.2f} s at {self.sample_rate / 1000:g} kHz, as a {kind}"

    def given(self, frame: Frame) -> NDArray[Any] | None:
        """View the (channels, samples) heard."""
        if frame.audio is None:
            return None
        if frame.sample_rate is None:
            raise InputError("the sound has no sample_rate; pass one, such as 48_000")
        channels = self.newest_channels(frame.audio, frame.sample_rate)
        length = resampled_length(channels.shape[1], frame.whole_rate, self.sample_rate)
        return channels if 1000 * length >= SHORTEST_MS * self.sample_rate else None

    def read(self, given: NDArray[Any], frame: Frame, exact: bool) -> Sensed:
        mono = to_mono(given)  # which is compared, as resampling would hide an overlap
        return Sensed(self.window(mono, frame.whole_rate), mono)

    def newest_channels(self, audio: ArrayLike, sample_rate: float) -> NDArray[Any]:
        """View the last window's worth of any sound as (channels, samples)."""
        check_sample_rate(sample_rate)
        if np.size(audio) == 0:
            return np.zeros((1, 0), np.float32)
        surplus = 0 if sample_rate == self.sample_rate else SETTLING_MS * self.sample_rate // 1000
        needed = math.ceil((self.samples + surplus) * sample_rate / self.sample_rate)
        return as_channels(audio)[:, -needed:]

    def window(self, mono: Array, sample_rate: int) -> Array:
        """Return the newest (..., samples) at the model's rate."""
        if has_matrix(sample_rate, self.sample_rate):
            resampled = resample(mono, sample_rate, self.sample_rate)
        else:
            resampled = Resampler(sample_rate, self.sample_rate)(mono, last=True)
        return resampled[..., -self.samples :]


@dataclass(frozen=True)
class Filterbank(Sound):
    """Kaldi's log-mel filterbank, padded to `rows` rows and then normalised."""

    sample_rate = SAMPLE_RATE

    rows: int
    mean: float
    deviation: float
    bands: int = MEL_BINS

    def __post_init__(self) -> None:
        object.__setattr__(self, "samples", FRAME_SAMPLES + (self.rows - 1) * FRAME_STEP)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, self.bands

    def __call__(self, shown: Array) -> Array:
        """Map (..., samples) of mono 16 kHz sound, at most one window, to (..., rows, bands)."""
        return self.finish(log_mel(shown, self.bands))

    def for_stream(self) -> Callable[[Floats], Floats]:
        sliding = SlidingLogMel(self.bands)
        return lambda window: self.finish(sliding(window))

    def finish(self, energies: Array) -> Array:
        """Pad and normalise (..., frames, bands) log energies."""
        *others, frames, _ = energies.shape
        fbank = library_of(energies).zeros((*others, *self.shape), np.float32)
        fbank[..., :frames, :] = energies
        fbank -= self.mean
        fbank /= self.deviation
        return fbank


def log_mel(mono: Array, bands: int = MEL_BINS) -> Array:
    """Map (..., samples) to (..., frames, bands) log energies.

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
    return xp.log(xp.maximum(mel_triangles(xp, bands).times(power), FLOOR))


class SlidingLogMel:
    """`log_mel` for consecutive windows: rows that the last window had are not computed again."""

    def __init__(self, bands: int = MEL_BINS) -> None:
        self._bands = bands
        self._window: Floats = np.zeros(0, np.float32)
        self._energies = self._window

    def __call__(self, window: Floats) -> Floats:
        kept: Floats = np.zeros((0, self._bands), np.float32)
        if len(self._window) == len(window):
            rows, off_grid = divmod(new_samples(self._window, window), FRAME_STEP)
            kept = kept if off_grid else self._energies[rows:]
        rest = window[len(kept) * FRAME_STEP :]
        if len(rest) >= FRAME_SAMPLES:
            kept = np.concatenate([kept, log_mel(rest, self._bands)])
        self._window, self._energies = window, kept
        return self._energies


@cache
def _hann_window(xp: Any) -> Array:
    return xp.asarray(np.hanning(FRAME_SAMPLES))


@cache
def mel_triangles(xp: Any, bands: int = MEL_BINS) -> Banded:
    """Return (257, bands) weights. Mel's factor of 1127 cancels."""
    corners = np.linspace(np.log1p(20 / 700), np.log1p(SAMPLE_RATE / 2 / 700), bands + 2)
    mels = np.log1p(np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    distances = np.abs(mels[:, None] - corners[1:-1]) / (corners[1] - corners[0])
    return Banded(xp, np.maximum(1 - distances, 0).astype(np.float32))
