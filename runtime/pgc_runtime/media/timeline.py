"""The one way from an open file or stream to pictures and sound, on a clock without jumps."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition, Stream
from numpy.typing import NDArray

from pgc_runtime.limits import check_channels, check_pixels
from pgc_runtime.media.clock import GAP, Clock, Run, Stamps
from pgc_runtime.media.frames import channels_of, upright
from pgc_runtime.sensors.picture import Picture

# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__[:2]) < 19 else {}
JITTER = 0.02  # seconds by which sound may stray from its timestamps before it is moved
MOST_BAD_READS = 10_000  # in a row; in MPEG-TS each passes over 64 kB
NOUNS = {"video": "picture", "audio": "sound"}

Plan = Mapping[str, Sequence[Run]]  # a file's runs of each kind, already placed


@dataclass(frozen=True)
class Seen:
    """A decoded picture. Times are in seconds, from any origin, and `lost` ones precede it."""

    time: float
    duration: float
    lost: float
    frame: av.VideoFrame
    pixel_aspect: Fraction | None

    def picture(self) -> Picture:
        return upright(self.frame, self.pixel_aspect)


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


def open_container(path: Path) -> InputContainer:
    # As a file URL a name with a colon is no protocol, and a playlist cannot reach the network.
    return av.open(f"file:{path}", "r", **ANY_TAGS)


def chosen_streams(container: InputContainer) -> dict[str, Stream]:
    """Return the video and the sound that a player would choose. Cover art is no video."""

    def rank(stream: Stream) -> tuple[bool, bool]:
        return stream.codec_context is not None, bool(stream.disposition & Disposition.default)

    videos = [x for x in container.streams.video if not x.disposition & Disposition.attached_pic]
    kinds: list[Sequence[Stream]] = [videos, container.streams.audio]
    return {streams[0].type: max(streams, key=rank) for streams in kinds if streams}


def clock_for(container: InputContainer, is_live: bool) -> Clock:
    # Formats that are made to be cut and joined never rest on a picture.
    return Clock(not Flags(container.format.flags) & Flags.ts_discont, is_live)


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
    ) -> None:
        self._container, self._report = container, report
        self._clock = clock_for(container, is_live=True)
        self._plan = {kind: iter(runs) for kind, runs in (plan or {}).items()}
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
        self._tracks = {x.index: _Track(x, report) for x in self.streams.values()}

    def __iter__(self) -> Iterator[Seen | Heard]:
        for packet in self.packets():
            yield from self.decode(packet)
        yield from self.flush()

    def packets(self) -> Iterator["av.Packet[Any]"]:
        """Yield the packets with their timestamps repaired."""
        for packet in readable_packets(self._container, list(self.streams.values())):
            track = self._tracks[packet.stream_index]
            if run := track.stamps.read(packet):
                if planned := next(self._plan.get(run.kind, iter(())), None):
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

    def __init__(self, stream: Stream, report: Callable[[Trouble], None]) -> None:
        self.stamps, self._report = Stamps(stream), report
        self._codec: Any = stream.codec_context
        self._kind = stream.type
        self._pixel_aspect = getattr(stream, "sample_aspect_ratio", None)
        self._ticks = 0  # added to each stamp
        self._end = -math.inf  # of the last frame
        self._resumes = math.inf  # after pictures that are missing
        self._bad_since: float | None = None
        self._has_failed = False

    def begin(self, run: Run) -> None:
        self._ticks, time = round(run.offset / self.stamps.tick), run.start + run.offset
        noun = NOUNS[self._kind]
        if abs(run.jump) > GAP:
            self._say("jump", time, f"the {noun}'s timestamps jump by {run.jump:+.1f} s")
        if run.lost:
            self._resumes = time
            self._say("gap", time - run.lost, f"{run.lost:.1f} s of the {noun} are missing")

    def restamp(self, packet: "av.Packet[Any]") -> None:
        if packet.pts is None:
            packet.dts = round(self.stamps.time / self.stamps.tick) + self._ticks
        elif self._ticks:
            packet.pts += self._ticks
            packet.dts = None if packet.dts is None else packet.dts + self._ticks

    def decode(self, packet: "av.Packet[Any] | None") -> list[Seen | Heard]:
        try:
            frames = self._codec.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError as error:
            if packet is not None:
                self._note_error(packet, error)
            return []
        if frames:
            self._has_failed = False
        return [self._seen(x) if self._kind == "video" else self._heard(x) for x in frames]

    def _note_error(self, packet: "av.Packet[Any]", error: av.FFmpegError) -> None:
        time, noun = (packet.dts or packet.pts or 0) * self.stamps.tick, NOUNS[self._kind]
        if self._bad_since is None:
            self._bad_since = time
            if self._end > -math.inf:  # a stream that is joined between key frames starts so
                self._say("damage", time, f"the {noun} is damaged")
        if not self._has_failed and (
            time - self._bad_since > self.PATIENCE or not self._codec.is_open
        ):
            self._has_failed = True
            self._say("failure", time, f"its {noun} cannot be decoded: {error.strerror}")

    def _seen(self, frame: av.VideoFrame) -> Seen:
        check_pixels(frame.width, frame.height)
        duration = (frame.duration or 0) * self.stamps.tick or self.stamps.duration
        time = self._time(frame, self._codec.reorder_depth * duration)
        is_after_loss = self._bad_since is not None or time > self._resumes - GAP
        if is_after_loss:
            self._resumes = math.inf
        lost = self._advance(time, duration)
        return Seen(time, duration, lost * is_after_loss, frame, self._pixel_aspect)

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
