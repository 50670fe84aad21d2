"""One example of a sound as several rows: the sound at each place in the window."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from pgc_runtime.inference.frame import NoViewError
from pgc_runtime.sensors.sound import Floats, Sound

PLACES = 10  # in a window's length
FRAME_SECONDS = 0.05  # over which power is measured
QUIET_SHARE = 0.2  # of the frames, which are taken for the background
STANDS_OUT = 8.0  # the least prominence of a sound that is worth moving
LEAST_HEARD = 0.3  # of a sound's energy, in a window that is to have its label

Features = dict[str, Floats]


def at_every_place(
    features: Features, sound: Floats, recipe: Sound, encode: Callable[[Floats], Features]
) -> Features:
    """Extend a frame's (1, width) features with rows for its `sound` at other places.

    `encode` takes sound alone. So those rows hold whatever the picture shows, and have zeros in
    the views that need one.
    """
    rows = [features]
    with suppress(NoViewError):  # no view in use works without a picture
        rows += map(encode, shifted(sound, recipe))
    return {
        view: np.concatenate([x.get(view, 0 * first) for x in rows])
        for view, first in features.items()
    }


def shifted(sound: Floats, recipe: Sound) -> list[Floats]:
    """Return the windows in which a sound would pass by, over more of its own background.

    There are none for a whole window of steady sound, which is the same at any place.
    """
    frames, powers, is_quiet = _framed(sound, recipe.sample_rate)
    window, frame, floor = recipe.samples, frames.shape[1], powers[is_quiet].mean()
    if prominence(sound, recipe.sample_rate) <= STANDS_OUT:
        if len(sound) >= window - frame or not floor:
            return []
        frames, floor = 0 * frames, 0  # a clip that was cut tight has no background
    passing = _noise_like(frames[is_quiet], len(sound) + 2 * window)
    passing[window:-window] = sound
    energy = np.zeros(len(passing))
    energy[window + frame // 2 + frame * np.arange(len(powers))] = (powers - 2 * floor).clip(0)
    return [
        passing[start : start + window]
        for start in range(0, len(sound) + window, window // PLACES)
        if energy[start : start + window].sum() >= LEAST_HEARD * energy.sum()
    ]


def prominence(sound: Floats, rate: int) -> float:
    """Return the ratio of a sound's greatest power to that of its quiet parts."""
    _, powers, is_quiet = _framed(sound, rate)
    return float(powers.max()) / (float(powers[is_quiet].mean()) + 1e-20)


def _framed(sound: Floats, rate: int) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """Return (n, length) frames, their powers, and which are the quietest."""
    length = min(round(FRAME_SECONDS * rate), len(sound))
    frames = sound[: len(sound) // length * length].reshape(-1, length)
    powers = frames.var(axis=1)
    return frames, powers, powers <= np.quantile(powers, QUIET_SHARE)


def _noise_like(frames: Floats, samples: int) -> Floats:
    """Return noise with the power spectrum of some (n, length) frames."""
    taper = np.hanning(frames.shape[1])
    centred = frames - frames.mean(axis=1, keepdims=True)
    power = np.mean(np.abs(np.fft.rfft(centred * taper)) ** 2, axis=0) / np.sum(taper**2)
    gains = np.interp(np.fft.rfftfreq(samples), np.fft.rfftfreq(len(taper)), power) ** 0.5
    white = np.fft.rfft(np.random.default_rng(0).standard_normal(samples))
    return (np.fft.irfft(white * gains, samples) + frames.mean()).astype(np.float32)
