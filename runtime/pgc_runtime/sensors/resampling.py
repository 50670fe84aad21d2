"""Sound at any rate, brought to a model's: by FFmpeg, or by its filter as one matrix product."""

import math
from functools import lru_cache
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from pgc_core.arrays import Array
from pgc_runtime.limits import check_sample_rate
from pgc_runtime.sensors.arrays import Banded, library_of, windows

Floats = NDArray[np.float32]

SAMPLE_RATE = 16_000
RESAMPLER_BLOCK = 8192  # FFmpeg takes three times as long over ten seconds in one frame
REACH = 18  # of FFmpeg's filter to either side, in samples of the lower rate, rounded up
FEWEST_COLUMNS, LARGEST_MATRIX = 32, 2**19


class Resampler:
    """Bring consecutive pieces of mono sound to the `target` rate."""

    def __init__(self, sample_rate: int, target: int = SAMPLE_RATE) -> None:
        check_sample_rate(sample_rate)
        self.sample_rate, self.target = sample_rate, target
        self._resampler = av.AudioResampler("flt", "mono", target)

    def __call__(self, mono: Floats, last: bool = False) -> Floats:
        if self.sample_rate == self.target:
            return mono
        frames = []
        for start in range(0, len(mono), RESAMPLER_BLOCK):
            block = mono[None, start : start + RESAMPLER_BLOCK]
            frame = av.AudioFrame.from_ndarray(block, format="flt", layout="mono")
            frame.sample_rate = self.sample_rate
            frames += self._resampler.resample(frame)
        if last:
            frames += self._resampler.resample(None)
        return np.concatenate([mono[:0], *(frame.to_ndarray()[0] for frame in frames)])


def has_matrix(sample_rate: int, target: int = SAMPLE_RATE) -> bool:
    """Every usual rate has one: its samples soon fall in step with those at `target`."""
    step, columns, _ = _layout(sample_rate, target)
    return step * columns <= LARGEST_MATRIX and columns <= 1024  # FFmpeg's most exact phases


@lru_cache(64)
def resampled_length(length: int, sample_rate: int, target: int = SAMPLE_RATE) -> int:
    """Count the samples that `Resampler` would give. Only the sound's end decides the rounding."""
    step, columns, reach = _layout(sample_rate, target)
    skipped = max((length - 4 * reach) // step, 0)
    end = np.zeros(length - skipped * step, np.float32)
    return skipped * columns + len(Resampler(sample_rate, target)(end, last=True))


def resample(mono: Array, sample_rate: int, target: int = SAMPLE_RATE) -> Array:
    """Map (..., samples) to (..., samples at `target`), as `Resampler` does with a whole sound."""
    if sample_rate == target:
        return mono
    xp, (step, _, reach) = library_of(mono), _layout(sample_rate, target)
    length = resampled_length(mono.shape[-1], sample_rate, target)
    # FFmpeg mirrors both ends. The zeros complete the last row, and reach no sample that is kept.
    others, end = mono.shape[:-1], reach + mono.shape[-1]
    padded = xp.zeros((*others, end + reach + step), np.float32)
    padded[..., :reach], padded[..., reach:end] = mono[..., reach:0:-1], mono
    padded[..., end : end + reach] = mono[..., : -reach - 1 : -1]
    resampled = _matrix(xp, sample_rate, target).times(windows(padded, step + 2 * reach, step))
    return resampled.reshape(*others, -1)[..., :length]


def _layout(sample_rate: int, target: int) -> tuple[int, int, int]:
    """Return how many samples go in and come out for each row, and the filter's reach."""
    common = math.gcd(sample_rate, target)
    periods = math.ceil(FEWEST_COLUMNS * common / target)
    reach = math.ceil(REACH * max(sample_rate / target, 1))
    return periods * sample_rate // common, periods * target // common, reach


@lru_cache(8)
def _matrix(xp: Any, sample_rate: int, target: int) -> Banded:
    """Return (step + 2 * reach, columns): FFmpeg's own answers to single impulses."""
    step, columns, reach = _layout(sample_rate, target)
    margin = math.ceil(2 * reach / step)  # rows of silence on either side of each impulse's row
    places = np.arange(-reach, step + reach)
    impulses = np.zeros((len(places), (2 * margin + 1) * step), np.float32)
    impulses[np.arange(len(places)), margin * step + places] = 1
    answers = Resampler(sample_rate, target)(np.pad(impulses.ravel(), (0, step)), last=True)
    by_row = answers[: impulses.size // step * columns].reshape(len(places), -1, columns)
    return Banded(xp, by_row[:, margin])
