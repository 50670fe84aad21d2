"""Where capture threads leave what they get. Neither side ever waits for the other's work."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pgc_runtime.sensors.channels import Mixer, as_channels
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import SAMPLE_RATE, Floats, Resampler

LONGEST_SPLICE = 0.25  # seconds of lost sound that one window may span
ROWS_A_SECOND = 100  # of a filterbank


class SoundBuffer:
    """A ring that turns chunks of sound into the latest window, as mono at `sample_rate`.

    One thread may append while another reads. Windows end on whole filterbank rows, so a
    `Classifier` sees how they overlap and computes only the new rows.
    """

    def __init__(self, window_samples: int, sample_rate: int = SAMPLE_RATE) -> None:
        self.window_samples, self.sample_rate = window_samples, sample_rate
        self.received = 0  # samples since the start
        self.lost = 0
        self.arrival = -math.inf  # of the last chunk, on time.monotonic()
        self._step = sample_rate // ROWS_A_SECOND
        self._ring = np.zeros(window_samples + self._step, np.float32)
        self._first = 0  # of the samples received, the first since the last break
        self._mixer, self._resampler = Mixer(), Resampler(sample_rate, sample_rate)
        self._lock = threading.Lock()

    def append(self, chunk: ArrayLike, sample_rate: int) -> None:
        """Add sound in any layout that `Classifier.step` takes."""
        mono = self._mixer(as_channels(chunk))
        if sample_rate != self._resampler.sample_rate:
            self._resampler = Resampler(sample_rate, self.sample_rate)
        samples = self._resampler(mono)
        with self._lock:
            self.received += len(samples)
            kept = samples[-len(self._ring) :]
            self._ring[self._places(self.received - len(kept), self.received)] = kept
            self.arrival = time.monotonic()

    def skip(self, seconds: float) -> None:
        """Count sound that never arrived. After more than a blip, the window starts again."""
        with self._lock:
            self.lost += max(round(seconds * self.sample_rate), 1)
        if seconds > LONGEST_SPLICE:
            self.clear()

    def clear(self) -> None:
        with self._lock:
            self._first = self.received

    @property
    def filled(self) -> int:
        """The length of the window as it stands."""
        start, end = self._span()
        return end - start

    @property
    def full(self) -> bool:
        """Until it is, give the window to `predict` rather than `step`."""
        return self.filled == self.window_samples

    def window(self) -> Floats:
        """Return a copy of the newest (samples,), fewer than a window's worth at first."""
        with self._lock:
            return self._ring[self._places(*self._span())]

    def _span(self) -> tuple[int, int]:
        end = max(self.received - self.received % self._step, self._first)
        return max(end - self.window_samples, self._first), end

    def _places(self, start: int, end: int) -> np.ndarray:
        return np.arange(start, end) % len(self._ring)


@dataclass(frozen=True)
class Shot:
    number: int
    arrival: float  # on time.monotonic()
    interval: float  # between pictures lately, in seconds
    develop: Callable[[], Picture]  # to RGB, which is skipped for a picture that is dropped
    delay: float = 0.0  # seconds that it had waited for a busy decoder

    @cached_property
    def picture(self) -> Picture:
        return self.develop()


class PictureSlot:
    """Holds only the newest picture."""

    def __init__(self) -> None:
        self.newest: Shot | None = None
        self._count = 0

    def skip(self, count: int) -> None:
        """Number pictures that were never decoded, so that they count as dropped."""
        self._count += count

    def put(self, develop: Callable[[], Picture], delay: float = 0.0) -> None:
        last, now = self.newest, time.monotonic()
        self._count += 1
        if last is None:
            self.newest = Shot(self._count, now, 0.0, develop, delay)
        else:  # one long pause, as on reconnecting, is not a slow camera
            pause = min(now - last.arrival, 2 * last.interval + 1)
            self.newest = Shot(self._count, now, (last.interval + pause) / 2, develop, delay)
