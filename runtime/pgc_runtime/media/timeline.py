"""The one way from an open file or stream to pictures and sound, on a clock without jumps."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import av
import av.logging
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition, Stream
from numpy.typing import NDArray

from pgc_runtime.limits import check_channels, check_pixels
from pgc_runtime.media.clock import GAP, Clock, Run, Stamps
from pgc_runtime.media.fitting import WHOLE, Fit
from pgc_runtime.media.frames import channels_of, orientation_of, square_size, upright
from pgc_runtime.media.hardware import ADVICE, HardwareDecoder, copy_colour_tags
from pgc_runtime.sensors.picture import Picture

# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__[:2]) < 19 else {}
JITTER = 0.02  # seconds by which sound may stray from its timestamps before it is moved
MOST_BAD_READS = 10_000  # in a row; in MPEG-TS each passes over 64 kB
NOUNS = {"video": "picture", "audio": "sound"}

Plan = Mapping[int, Sequence[Run]]  # a file's runs, already placed, by the stream's number


@dataclass(frozen=True)
class Seen:
    """A decoded picture. Times are in seconds, from any origin, and `lost` ones precede it."""

    time: float
    duration: float
    lost: float
    frame: av.VideoFrame
    pixel_aspect: Fraction | None

    def picture(self, fit: Fit = WHOLE) -> Picture:
        return upright(self.frame, self.pixel_aspect, fit)

    def following(self, fit: Fit) -> Fit:
        """Return a fit that keeps the same part of the scene if later pictures change size."""
        size = orientation_of(self.frame).turned(square_size(self.frame, self.pixel_aspect))
        return replace(fit, region=fit.region.in_fractions(size[1], size[0]))


@dataclass(frozen=True)
class Heard:
    """A chunk of decoded sound, timed as `Seen` is."""

    time: float
    duration: float
    lost: float
    sample_rate: int
    channels: NDArray[Any]  # (channels, samples)


@dataclass(frozen=True)
class Trouble:
    """Something that reading went on past. A "failure" is a track that gives nothing."""

    what: Literal["gap", "jump", "damage", "failure"]
    kind: str  # "video" or "audio"
    time: float
    text: str


def _silence_ffmpeg() -> None:
    """Restore PyAV's default, which importing an older torchvision changes.

    A decoder's thread that logs waits for the GIL, and closing the decoder holds the GIL while it
    waits for that thread.
    """
    av.logging.set_level(None)


def open_container(path: Path) -> InputContainer:
    _silence_ffmpeg()
    # As a file URL a name with a colon is no protocol, and a playlist cannot reach the network.
    try:
        return av.open(f"file:{path}", "r", **ANY_TAGS)
    except (av.InvalidDataError, av.EOFError):
        # Where it can seek, FFmpeg reads the header of every fragment first, and one may be cut.
        return av.open(f"file:{path}", "r", options={"seekable": "0"}, **ANY_TAGS)


def chosen_streams(container: InputContainer) -> dict[str, Stream]:
    """Return the video and the sound that a player would choose. Cover art is no video."""

    def rank(stream: Stream) -> tuple[bool, bool]:
        return stream.codec_context is not None, bool(stream.disposition & Disposition.default)

    videos = [x for x in container.streams.video if not x.disposition & Disposition.attached_pic]
    kinds: list[Sequence[Stream]] = [videos, container.streams.audio]
    return {streams[0].type: max(streams, key=rank) for streams in kinds if streams}


def is_joinable(container: InputContainer) -> bool:
    """Whether the format is made to be cut and joined, as MPEG-TS is."""
    return bool(Flags(container.format.flags) & Flags.ts_discont)


def clock_for(container: InputContainer, is_live: bool) -> Clock:
    return Clock(may_rest=not is_joinable(container), is_live=is_live)


def readable_packets(
    container: InputContainer, streams: Sequence[Stream]
) -> Iterator["av.Packet[Any]"]:
    """Demux, going on past bytes that make no sense. Faults of a disk or a link are raised."""
    bad_reads = 0
    while streams and bad_reads < MOST_BAD_READS:
        try:
            for packet in container.demux(list(streams)):
                if packet.size:
                    bad_reads = 0
                    yield packet
            return
        except (av.InvalidDataError, av.error.BlockingIOError):
            bad_reads += 1
        except IndexError:  # PyAV, at the end, if a track has appeared since it opened
            return


class Timeline:
    """Iterate over it for `Seen` and `Heard`, in the order of arrival. It never seeks or waits.

    `streams` has the tracks that are read, by kind. One that cannot be decoded is left out and
    reported, and the other goes on. Give a file the `plan` of its survey, which knows more of
    its clock than the packets so far can tell.
    """

    def __init__(
        self,
        container: InputContainer,
        pictures: bool = True,
        sound: bool = True,
        report: Callable[[Trouble], None] = lambda _: None,
        plan: Plan | None = None,
        hardware: HardwareDecoder | None = None,
    ) -> None:
        _silence_ffmpeg()
        self._container, self._report = container, report
        self._clock = clock_for(container, is_live=True)
        self._plan = {index: iter(runs) for index, runs in (plan or {}).items()}
        self.streams: dict[str, Stream] = {}
        for kind, stream in chosen_streams(container).items():
            if not (pictures if kind == "video" else sound):
                continue
            if stream.codec_context is None:
                report(
                    Trouble("failure", kind, 0.0, f"FFmpeg has no decoder for its {NOUNS[kind]}")
                )
            else:
                self.streams[kind] = stream
        self._read = list(self.streams.values())
        if plan is not None:
            planned = (container.streams[index] for index in plan)
            self._read = [x for x in planned if x.type in self.streams]
            self.streams = {x.type: x for x in reversed(self._read)}
        self._tracks = {x.index: _Track(x, report, plan is None, hardware) for x in self._read}

    def __iter__(self) -> Iterator[Seen | Heard]:
        for packet in self.packets():
            yield from self.decode(packet)
        yield from self.flush()

    def packets(self) -> Iterator["av.Packet[Any]"]:
        """Yield the packets with their timestamps repaired."""
        for packet in readable_packets(self._container, self._read):
            track = self._tracks[packet.stream_index]
            if run := track.stamps.read(packet):
                if planned := next(self._plan.get(packet.stream_index, iter(())), None):
                    run.offset, run.lost, run.jump = planned.offset, planned.lost, planned.jump
                else:
                    self._clock.place(run)
                track.begin(run)
            track.restamp(packet)
            yield packet

    def decode(self, packet: "av.Packet[Any]") -> list[Seen | Heard]:
        return self._tracks[packet.stream_index].decode(packet)

    def flush(self) -> list[Seen | Heard]:
        """Return what the decoders still hold at the end."""
        return [item for track in self._tracks.values() for item in track.decode(None)]


class _Track:
    """One track's decoder, which outlasts any bad packet."""

    PATIENCE = 10.0  # seconds of nothing but errors before it is reported as failed

    def __init__(
        self,
        stream: Stream,
        report: Callable[[Trouble], None],
        is_live: bool,
        hardware: HardwareDecoder | None,
    ) -> None:
        self.stamps, self._report, self._is_live = Stamps(stream), report, is_live
        self._codec: Any = stream.codec_context
        self._kind = stream.type
        self._pixel_aspect = getattr(stream, "sample_aspect_ratio", None)
        self._first_aspect = getattr(self._codec, "sample_aspect_ratio", None)
        self._hardware = hardware if stream.type == "video" else None
        if self._hardware:
            self._codec = self._hardware.in_place_of(self._codec)
        self._ticks = 0  # added to each stamp
        self._end = -math.inf  # of the last frame
        self._gaps: deque[float] = deque()  # where they begin, if no picture has come since
        self._bad_since: float | None = None
        self._has_failed = self._was_corrupt = False

    def begin(self, run: Run) -> None:
        self._ticks, time = round(run.offset / self.stamps.tick), run.start + run.offset
        noun = NOUNS[self._kind]
        if abs(run.jump) > GAP:
            self._say("jump", time, f"the {noun}'s timestamps jump by {run.jump:+.1f} s")
        if run.lost:
            self._gaps += [time - run.lost] * (self._kind == "video")
            self._say("gap", time - run.lost, f"{run.lost:.1f} s of the {noun} are missing")

    def restamp(self, packet: "av.Packet[Any]") -> None:
        if self._kind == "audio":
            packet.pts = packet.dts = round(self.stamps.time / self.stamps.tick) + self._ticks
        elif packet.pts is None:
            packet.dts = round(self.stamps.time / self.stamps.tick) + self._ticks
        elif self._ticks:
            packet.pts += self._ticks
            packet.dts = None if packet.dts is None else packet.dts + self._ticks

    def decode(self, packet: "av.Packet[Any] | None") -> list[Seen | Heard]:
        try:
            frames = self._codec.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError:
            frames = []
            if packet is not None:
                self._note_error(packet)
        if frames:
            self._has_failed = False
        elif packet is None and self._end == -math.inf:
            self._fail(0.0)
        return [self._seen(x) if self._kind == "video" else self._heard(x) for x in frames]

    def _note_error(self, packet: "av.Packet[Any]") -> None:
        time, noun = (packet.dts or packet.pts or 0) * self.stamps.tick, NOUNS[self._kind]
        if self._bad_since is None:
            self._bad_since = time
            # A stream that is joined between key frames starts with errors.
            if self._end > -math.inf or not self._is_live:
                self._say("damage", time, f"the {noun} is damaged")
        if time - self._bad_since > self.PATIENCE or not self._codec.is_open:
            self._fail(time)

    def _fail(self, time: float) -> None:
        if not self._has_failed:
            self._has_failed = True
            advice = f" by {self._hardware.name}; {ADVICE}" if self._hardware else ""
            self._say("failure", time, f"its {NOUNS[self._kind]} cannot be decoded{advice}")

    def _seen(self, frame: av.VideoFrame) -> Seen:
        check_pixels(frame.width, frame.height)
        if self._hardware:  # PyAV 17 drops them as it fetches a frame from the device
            copy_colour_tags(self._codec, frame)
        duration = (frame.duration or 0) * self.stamps.tick or self.stamps.duration
        time = self._time(frame, self._codec.reorder_depth * duration)
        is_after_loss = self._bad_since is not None
        while self._gaps and time > self._gaps[0]:
            is_after_loss = True
            self._gaps.popleft()
        if frame.is_corrupt and not self._was_corrupt:
            self._say("damage", time, "the picture is damaged")
        self._was_corrupt = frame.is_corrupt
        # The container's shape of a pixel overrules the codec's, until the codec's changes.
        aspect = self._codec.sample_aspect_ratio
        aspect = self._pixel_aspect if aspect == self._first_aspect else aspect
        lost = self._advance(time, duration)
        return Seen(time, duration, lost * is_after_loss, frame, aspect)

    def _heard(self, frame: av.AudioFrame) -> Heard:
        check_channels(frame.layout.nb_channels)
        time, duration = self._time(frame, 0.0), frame.samples / frame.sample_rate
        lost = self._advance(time, duration)
        return Heard(time, duration, lost, frame.sample_rate, channels_of(frame))

    def _time(self, frame: av.VideoFrame | av.AudioFrame, delay: float) -> float:
        """A frame with no stamp has that of the packet which pushed it out of the decoder."""
        if frame.pts is not None:
            return frame.pts * self.stamps.tick
        if frame.dts is not None:
            return frame.dts * self.stamps.tick - delay
        return self._end if self._end > -math.inf else 0.0

    def _advance(self, time: float, duration: float) -> float:
        """Return the seconds since the last frame ended."""
        lost, self._end, self._bad_since = time - self._end, time + duration, None
        return lost if JITTER < lost < math.inf else 0.0

    def _say(
        self, what: Literal["gap", "jump", "damage", "failure"], time: float, text: str
    ) -> None:
        self._report(Trouble(what, self._kind, time, text))
