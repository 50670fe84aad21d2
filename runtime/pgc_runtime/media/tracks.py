"""One stream of a file, decoded forward and asked what was there at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from pgc_runtime.media.decoder import SparingDecoder
from pgc_runtime.media.frames import channels_of as channels_of
from pgc_runtime.media.frames import upright as upright
from pgc_runtime.media.survey import Video
from pgc_runtime.sensors.channels import to_mono
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import FRAME_SAMPLES, Floats, Resampler

ROUNDING = 1e-3  # seconds: Matroska's timestamps are whole milliseconds
JITTER = 0.02  # seconds by which sound may stray from its timestamps before it is moved
GAP = 0.25  # seconds of missing sound that no window may span


class _Shown(NamedTuple):
    frame: av.VideoFrame
    start: float
    end: float


class PictureTrack:
    def __init__(self, path: Path, video: Video) -> None:
        self._decoder = SparingDecoder(path, video.index)
        decoded = self._decoder.frames()
        self.close = decoded.close
        self._frames = self._timed(decoded, video.usual_duration)
        self._pixel_aspect = video.pixel_aspect
        self._shown = next(self._frames, None)
        self._next = next(self._frames, None)

    def at(self, time: float, reach: float) -> Picture | None:
        """Return the picture on show, or None if the stream is over `reach` seconds away."""
        self._decoder.wanted = time
        while self._next is not None and self._next.start <= time + ROUNDING:
            self._shown, self._next = self._next, next(self._frames, None)
        shown = self._shown
        if shown is None or time < shown.start - reach:
            return None
        if self._next is None and time > shown.end + reach:
            return None
        return upright(shown.frame, self._pixel_aspect)

    @staticmethod
    def _timed(frames: Iterator[av.VideoFrame], usual_duration: float) -> Iterator[_Shown]:
        end = 0.0
        for frame in frames:
            start = end if frame.time is None else frame.time
            end = start + (float((frame.duration or 0) * (frame.time_base or 0)) or usual_duration)
            yield _Shown(frame, start, end)


@dataclass
class _Piece:
    """Mono 16 kHz sound that begins at `start` seconds."""

    start: float
    samples: Floats
    rate: int

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / self.rate


class SoundTrack:
    def __init__(self, frames: Iterator[av.AudioFrame], window: int, rate: int) -> None:
        self._pieces, self._rate = _pieces(frames, rate), rate
        self._window = window
        self._held = _Piece(-math.inf, np.zeros(0, np.float32), rate)
        self._next = next(self._pieces, None)

    def at(self, time: float, reach: float) -> Floats | None:
        """Return the window centred on `time`, slid to lie within sound that was recorded.

        The answer is None if that sound is over `reach` seconds away.
        """
        seconds = self._window / self._rate
        while (piece := self._next) is not None:
            held = self._held
            if piece.start - held.end > GAP:
                if time - held.end <= piece.start - time:
                    break
                self._held = piece
            elif held.end < time + seconds / 2 or len(held.samples) < self._window:
                kept = held.samples[-self._window :]
                samples = np.concatenate([kept, piece.samples])
                self._held = _Piece(piece.start - len(kept) / self._rate, samples, self._rate)
            else:
                break
            self._next = next(self._pieces, None)
        held = self._held
        if len(held.samples) < FRAME_SAMPLES or not held.start - reach <= time <= held.end + reach:
            return None
        first = round((time - held.start) * self._rate) - self._window // 2
        first = max(min(first, len(held.samples) - self._window), 0)
        return held.samples[first : first + self._window]


def _pieces(frames: Iterator[av.AudioFrame], rate: int) -> Iterator[_Piece]:
    """Resample a second at a time, and start again wherever the timestamps or the rate jump."""
    resampler, waiting = Resampler(rate, rate), [np.zeros(0, np.float32)]
    start, decoded_until = 0.0, -math.inf

    def drain(last: bool) -> Iterator[_Piece]:
        nonlocal start
        piece = _Piece(start, resampler(np.concatenate(waiting), last), rate)
        start, waiting[1:] = piece.end, []
        if len(piece.samples):
            yield piece

    for frame in frames:
        time = max(decoded_until, 0) if frame.time is None else frame.time
        if abs(time - decoded_until) > JITTER or frame.sample_rate != resampler.sample_rate:
            yield from drain(last=True)
            resampler, start, decoded_until = Resampler(frame.sample_rate, rate), time, time
        waiting.append(to_mono(channels_of(frame)))
        decoded_until += frame.samples / frame.sample_rate
        if decoded_until - start > 1:
            yield from drain(last=False)
    yield from drain(last=True)
