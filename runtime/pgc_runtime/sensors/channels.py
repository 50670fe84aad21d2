"""Sound in any channel layout and sample format, mixed to mono."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pgc_core import InputError
from pgc_core.arrays import Array
from pgc_runtime.sensors.resampling import Floats

MOST_CHANNELS = 64
LOUDEST_FLOAT = 32  # far past clipping, and far below 16-bit values stored as floats


def as_channels(audio: ArrayLike) -> NDArray[Any]:
    """View (samples,), (samples, channels) or (channels, samples) as (channels, samples)."""
    samples = np.atleast_2d(audio)
    channels = samples.T if samples.shape[0] > samples.shape[-1] else samples
    if np.ndim(audio) not in (1, 2) or len(channels) > MOST_CHANNELS:
        raise InputError(
            f"the sound has shape {np.shape(audio)}; expected (samples,), (samples, channels) "
            f"or (channels, samples), with at most {MOST_CHANNELS} channels"
        )
    return channels


def to_mono(channels: NDArray[Any]) -> Floats:
    """Average (channels, samples) of floats or PCM integers into (samples,) in [-1, 1]."""
    dtype = channels.dtype
    if dtype.kind != "f" and dtype.name not in ("uint8", "int8", "int16", "int32"):
        raise InputError(f"the sound is {dtype}; expected floats in [-1, 1], int16, int32 or uint8")
    mono = mix(channels)
    if dtype.kind == "f" and not (peak := np.abs(mono).max(initial=0)) <= LOUDEST_FLOAT:
        raise InputError(f"the sound reaches {peak:g}; expected finite floats in [-1, 1]")
    return mono


def mix(channels: Array) -> Array:
    """Do the sums of `to_mono`, on (channels, ...)."""
    dtype, mono = channels.dtype, channels[0].astype(np.float32)
    for index in range(1, len(channels)):  # several times faster than a mean across them
        mono += channels[index]
    mono /= len(channels) * (1 if dtype.kind == "f" else 2 ** (8 * dtype.itemsize - 1))
    if dtype.kind == "u":
        mono -= 1
    return mono
