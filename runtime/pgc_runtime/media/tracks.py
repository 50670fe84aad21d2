"""One track of a file, decoded forward and asked what was there at each of some times."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from av.stream import Discard

from pgc_runtime.media.ahead import Ahead, reader_count
from pgc_runtime.media.clock import GAP
from pgc_runtime.media.decoder import FalseKeyError, SparingDecoder
from pgc_runtime.media.fitting import Fit
from pgc_runtime.media.survey import Survey
from pgc_runtime.media.timeline import JITTER, Heard, Plan, Seen, Timeline, Trouble, open_container
from pgc_runtime.sensors.channels import Mixer
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.resampling import Floats, Resampler

ROUNDING = 1e-3  # seconds: Matroska's timestamps are whole milliseconds
SHORTEST_SOUND = 0.025  # seconds
PIECE = 0.25  # seconds of sound that are mixed and resampled at a time
TURN = 48  # pictures in a row from one of several decoders
FEWEST_KEYS = 4  # in a turn, since each turn decodes again from the key frame before it


@dataclass(frozen=True)
class Times:
    """`count` times, `hop` seconds apart. A track is absent where it is over `reach` away."""

    first: float
    hop: float
    count: int
    reach: float
    decoder: int = 0  # which takes its turns among `decoders`, and wants only their times
    decoders: int = 1

    def __iter__(self) -> Iterator[float]:
        index = self._own_from(0)
        while index < self.count:
            yield self.first + index * self.hop
            index = self._own_from(index + 1)

    def any_between(self, start: float, stop: float) -> bool:
        index = self._own_from(max(math.ceil((start - ROUNDING - self.first) / self.hop - 1e-6), 0))
        return index < self.count and self.first + (index - 1e-6) * self.hop + ROUNDING < stop

    def _own_from(self, index: int) -> int:
        turns = (self.decoder - index // TURN) % self.decoders
        return (index // TURN + turns) * TURN if turns else index


@dataclass(frozen=True)
class Recording:
    """Each track gets a reader of its own, so neither is buffered while the other is awaited."""

    path: Path
    survey: Survey
    report: Callable[[Trouble], None]

    def pictures(self, times: Times, fit: Fit) -> Generator[Picture | None, None, None]:
        """Several decoders that take turns keep the cores busier than one with many threads."""
        decoders = min(reader_count(), math.ceil(times.count / TURN))
        keys_in_turn = self.survey.key_frames * TURN / times.count
        if decoders < 2 or keys_in_turn < FEWEST_KEYS or not fit.pixels:  # or a turn is too large
            yield from (x for [x] in self._pictures(times, fit))
            return
        with ExitStack() as stack:
            shares = (replace(times, decoder=x, decoders=decoders) for x in range(decoders))
            readers = [
                stack.enter_context(closing(Ahead(self._pictures(x, fit), TURN))) for x in shares
            ]
            yield from (next(readers[x // TURN % decoders])[0] for x in range(times.count))

    def sounds(self, times: Times, window: int, rate: int) -> Generator[Floats | None, None, None]:
        with closing(self._chunks()) as chunks:
            track = _SoundTrack(_pieces(chunks, rate), window, rate)
            yield from (track.at(time, times.reach) for time in times)

    def _pictures(self, times: Times, fit: Fit) -> Generator[list[Picture | None], None, None]:
        with closing(self._frames(times)) as frames:
            shown, upcoming = next(frames, None), next(frames, None)
            fit = shown.following(fit) if shown else fit
            for time in times:
                while upcoming and upcoming.time <= time + ROUNDING:
                    shown, upcoming = upcoming, next(frames, None)
                if shown is None or time < shown.time - times.reach:
                    yield [None]
                else:
                    is_over = time > shown.time + shown.duration + times.reach
                    is_held = upcoming and not upcoming.lost
                    yield [None if is_over and not is_held else shown.picture(fit)]

    def _frames(self, times: Times) -> Generator[Seen, None, None]:
        for part in self._parts("video"):
            for may_jump in (True, False):
                with self._timeline("video", part) as timeline, suppress(FalseKeyError):
                    if (stream := timeline.streams.get("video")) and stream.codec_context:
                        stream.codec_context.thread_type = "AUTO"
                        stream.codec_context.thread_count = int(times.decoders > 1)
                        yield from SparingDecoder(timeline, times.any_between, may_jump).frames()
                    break

    def _chunks(self) -> Generator[Heard, None, None]:
        for part in self._parts("audio"):
            with self._timeline("audio", part) as timeline:
                yield from (x for x in timeline if isinstance(x, Heard))

    def _parts(self, kind: str) -> list[Plan]:
        """A track with no decoder has no parts, and is opened only for the timeline to say so."""
        plan = self.survey.plan
        return [{index: runs} for index, runs in plan.items() if runs[0].kind == kind] or [{}]

    @contextmanager
    def _timeline(self, kind: str, part: Plan) -> Iterator[Timeline]:
        with open_container(self.path) as container:
            for stream in container.streams:
                if stream.index not in part:
                    stream.discard = Discard.all
            yield Timeline(container, kind == "video", kind == "audio", self.report, part)


@dataclass(frozen=True)
class _Piece:
    """Mono sound from `start` to `end` seconds."""

    start: float
    end: float
    samples: Floats


class _SoundTrack:
    def __init__(self, pieces: Iterator[_Piece], window: int, rate: int) -> None:
        self._pieces, self._window, self._rate = pieces, window, rate
        self._held = _Piece(-math.inf, -math.inf, np.zeros(0, np.float32))
        self._next = next(self._pieces, None)

    def at(self, time: float, reach: float) -> Floats | None:
        """Return the window centred on `time`, slid to lie within sound that was recorded.

        The answer is None if that sound is over `reach` seconds away.
        """
        while (piece := self._next) is not None:
            held = self._held
            if piece.start - held.end > GAP:
                if time - held.end <= piece.start - time:
                    break
                self._held = piece
            elif (
                held.end < time + self._window / self._rate / 2 or len(held.samples) < self._window
            ):
                kept = held.samples[-self._window :]
                samples = np.concatenate([kept, piece.samples])
                self._held = _Piece(piece.start - len(kept) / self._rate, piece.end, samples)
            else:
                break
            self._next = next(self._pieces, None)
        held = self._held
        is_near = held.start - reach <= time <= held.end + reach
        if not is_near or len(held.samples) < round(SHORTEST_SOUND * self._rate):
            return None
        first = round((time - held.start) * self._rate) - self._window // 2
        first = max(min(first, len(held.samples) - self._window), 0)
        return held.samples[first : first + self._window]


def _pieces(chunks: Iterator[Heard], rate: int) -> Iterator[_Piece]:
    """Mix and resample, starting again wherever the timestamps jump or the format changes."""
    mixer, resampler = Mixer(), Resampler(rate, rate)
    waiting: list[Heard] = []
    start, decoded_until, form = 0.0, -math.inf, None

    def drain(last: bool) -> Iterator[_Piece]:
        nonlocal start
        arrays = [x.channels for x in waiting] or [np.zeros((1, 0), np.float32)]
        samples = resampler(mixer(np.concatenate(arrays, axis=1)), last)
        piece = _Piece(start, start + len(samples) / rate, samples)
        start, waiting[:] = piece.end, []
        if len(samples):
            yield piece

    for heard in chunks:
        last_form, form = form, (heard.sample_rate, len(heard.channels), heard.channels.dtype)
        if abs(heard.time - decoded_until) > JITTER or form != last_form:
            yield from drain(last=True)
            resampler, start, decoded_until = (
                Resampler(heard.sample_rate, rate),
                heard.time,
                heard.time,
            )
        waiting.append(heard)
        decoded_until += heard.duration
        if decoded_until - start > PIECE:
            yield from drain(last=False)
    yield from drain(last=True)
