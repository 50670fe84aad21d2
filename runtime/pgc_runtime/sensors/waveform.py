"""Sound for models that take its samples, such as wav2vec2, and the filling of a short window."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pgc_core.arrays import Array
from pgc_runtime.sensors.arrays import library_of
from pgc_runtime.sensors.sound import Sound

Padding = Literal["zeros", "repeat", "whole repeats"]

SMALLEST_VARIANCE = 1e-7


def padded(window: Array, samples: int, padding: Padding) -> Array:
    """Fill (..., length) up to (..., samples). After whole repeats, the rest is zeros."""
    xp, length = library_of(window), window.shape[-1]
    if length == samples:
        return window
    sounding = {"zeros": length, "repeat": samples, "whole repeats": samples // length * length}
    filled = xp.zeros((*window.shape[:-1], samples), window.dtype)
    filled[..., : sounding[padding]] = window[..., xp.arange(sounding[padding]) % length]
    return filled


@dataclass(frozen=True)
class Waveform(Sound):
    sample_rate: int
    samples: int
    standardised: bool  # to a mean of 0 and a variance of 1, window by window
    padding: Padding | None = None  # None: the graph takes a shorter window as it is

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.samples,)

    @property
    def varies(self) -> bool:
        return self.padding is None

    def __call__(self, shown: Array) -> Array:
        sound = padded(shown, self.samples, self.padding) if self.padding else shown
        if self.standardised:
            sound = sound - sound.mean(axis=-1, keepdims=True)
            sound /= ((sound * sound).mean(axis=-1, keepdims=True) + SMALLEST_VARIANCE) ** 0.5
        return sound.astype(np.float32, order="C")
