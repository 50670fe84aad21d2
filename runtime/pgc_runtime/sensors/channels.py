"""Sound in any channel layout and sample format, mixed to mono."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pgc_core import InputError
from pgc_core.arrays import Array
from pgc_runtime.limits import MOST_CHANNELS
from pgc_runtime.sensors.resampling import Floats

LOUDEST_FLOAT = 32  # far past clipping, and far below 16-bit values stored as floats
OPPOSED, AGREED = -0.4, -0.1  # correlations: below one a channel is inverted, until above the other
PICKED = 4096  # samples from which the channels' correlation is judged
MEMORY = 16_384  # samples over which a `Mixer` judges it
RECENT, CERTAIN = 1024, 0.99  # so few samples overrule those, if they correlate so closely


def as_channels(audio: ArrayLike) -> NDArray[Any]:
    """View (samples,), (samples, channels) or (channels, samples) as (channels, samples)."""
    samples = np.atleast_2d(audio)
    if samples.ndim == 2 and not samples.size:
        return samples.reshape(1, 0)
    channels = samples.T if samples.shape[0] > samples.shape[-1] else samples
    if np.ndim(audio) not in (1, 2) or len(channels) > MOST_CHANNELS:
        raise InputError(
            f"the sound has shape {np.shape(audio)}; expected (samples,), (samples, channels) "
            f"or (channels, samples), with at most {MOST_CHANNELS} channels"
        )
    return channels


def to_mono(channels: NDArray[Any]) -> Floats:
    """Average (channels, samples) of floats or PCM integers into (samples,) in [-1, 1].

    A channel that opposes those before it is inverted first, or they would cancel.
    """
    return Mixer()(channels)


def has_inverted(channels: NDArray[Any]) -> bool:
    """Whether `to_mono` differs from `mix`."""
    return bool(Mixer().inverted(channels))


class Mixer:
    """`to_mono` for consecutive chunks, which are too short to judge one by one."""

    def __init__(self) -> None:
        self._scatter = self._recent = np.zeros((1, 1))
        self._count = 0
        self._inverted: set[int] = set()

    def __call__(self, channels: NDArray[Any]) -> Floats:
        dtype = channels.dtype
        if dtype.kind != "f" and dtype.name not in ("uint8", "int8", "int16", "int32"):
            raise InputError(
                f"the sound is {dtype}; expected floats in [-1, 1], int16, int32 or uint8"
            )
        mono = mix(channels)
        for index in self.inverted(channels):
            mono -= np.float32(2 / len(channels)) * mix(channels[index : index + 1])
        if dtype.kind == "f" and not (peak := np.abs(mono).max(initial=0)) <= LOUDEST_FLOAT:
            raise InputError(f"the sound reaches {peak:g}; expected finite floats in [-1, 1]")
        return mono

    def inverted(self, channels: NDArray[Any]) -> set[int]:
        """Take in (channels, samples), and return the numbers of the channels to invert."""
        count, length = channels.shape
        if count == 1 or not length:
            return set()
        if len(self._scatter) != count:
            self._scatter = self._recent = np.zeros((count, count))
            self._count, self._inverted = 0, set()
        if length > PICKED:  # `take` is the fastest, but copies all of a strided array first
            is_planar = channels.flags.c_contiguous
            channels = (
                channels.take(_picks(length), 1) if is_planar else channels[:, _picks(length)]
            )
        picked = channels.astype(float, "C")
        with np.errstate(all="ignore"):
            picked -= picked.mean(axis=1, keepdims=True)
            scatter = picked @ picked.T * (length / picked.shape[1])
        if not np.isfinite(scatter).all():
            return set()
        self._scatter = self._scatter * math.exp(-length / MEMORY) + scatter
        self._recent = recent = self._recent * math.exp(-length / RECENT) + scatter
        self._count += length
        is_certain = recent**2 > CERTAIN**2 * np.outer(recent.diagonal(), recent.diagonal())
        if (is_certain & (recent * self._scatter < 0)).any():
            self._scatter = recent
        # Unrelated channels can seem opposed for a moment, so a short sound must be wholly so.
        opposed = OPPOSED - (1 + OPPOSED) * math.exp(-self._count / PICKED)
        signs = np.eye(count)[0]
        for index in range(1, count):
            shared = self._scatter @ signs
            scale = math.sqrt(max(shared @ signs * self._scatter[index, index], 0))
            if shared[index] < opposed * scale:
                self._inverted.add(index)
            elif shared[index] > AGREED * scale:
                self._inverted.discard(index)
            signs[index] = -1 if index in self._inverted else 1
        return self._inverted


@lru_cache(8)
def _picks(length: int) -> NDArray[np.intp]:
    """Evenly spaced samples could all fall on one phase of a tone."""
    return np.sort(np.random.default_rng(0).integers(length, size=PICKED))


def mix(channels: Array) -> Array:
    """Average (channels, ...) as they are."""
    dtype, mono = channels.dtype, channels[0].astype(np.float32)
    for index in range(1, len(channels)):  # several times faster than a mean across them
        mono += channels[index]
    mono /= len(channels) * (1 if dtype.kind == "f" else 2 ** (8 * dtype.itemsize - 1))
    if dtype.kind == "u":
        mono -= 1
    return mono
