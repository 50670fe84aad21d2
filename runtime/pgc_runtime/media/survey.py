"""What a video or sound file really holds, from its packets rather than its header."""

import math
import mmap
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Stream

from pgc_core import InputError
from pgc_runtime.limits import MOST_DAYS, LimitError, check_pixels
from pgc_runtime.media.clock import Run, Stamps
from pgc_runtime.media.timeline import (
    Plan,
    chosen_streams,
    clock_for,
    is_joinable,
    open_container,
    readable_packets,
)

# Other formats' lengths are guesses from the bit rate, which say nothing about truncation.
FORMATS_THAT_STATE_A_LENGTH = {"mov", "matroska", "flac"}
TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would film their letters
PICTURE_BRANDS = {"avif", "heic", "heix", "mif1"}  # FFmpeg would show one tile
# How the formats begin of which FFmpeg reads one recording, whatever follows it in the file.
HEADERS = {"flv": rb"FLV\x01.\0\0\0\x09", "mov": rb"\0\0\0.ftyp", "wav": rb"RIFF....WAVEfmt "}
LENGTH_SLACK = 0.5  # seconds: encoders' padding and a last picture with no duration
UNKNOWN_RIFF_SIZE = 0x7FFF0000  # recorders that write to a pipe state this size or more


@dataclass(frozen=True)
class Survey:
    """The numbers of the streams that can be decoded, and their span on the repaired clock."""

    audio: int | None
    video: int | None
    kinds: set[str]  # of its tracks, those that cannot be decoded too
    start: float
    duration: float
    plan: Plan
    key_frames: int  # with timestamps, from which decoding can start
    is_cut_short: bool  # it lacks a part that its header promises
    was_interrupted: bool  # it ends within a fragment, as a recording does when power is lost
    has_unread_part: bool  # another recording follows


def check_format(container: InputContainer) -> None:
    brand = container.metadata.get("major_brand", "").strip()
    if container.format.name in TEXT_FORMATS or brand in PICTURE_BRANDS:
        raise InputError("it is no video or sound, nor a whole picture; copy or convert it again")


def survey(path: Path) -> Survey:
    """Walk the packets without decoding them."""
    with open_container(path) as container:
        check_format(container)
        walk, tracks = _Walk(container), chosen_streams(container)
        streams = [x for track in tracks.values() for x in walk.parts_of(track)]
        if not streams:
            raise InputError(
                "it holds no sound or pictures that FFmpeg decodes; copy or convert it again"
            )
        for x in streams:
            if isinstance(x, av.VideoStream):
                check_pixels(x.codec_context.width, x.codec_context.height)
        plan = {x.index: walk.runs[x.index] for x in streams}
        clock_for(container, is_live=False).place_all([x for runs in plan.values() for x in runs])
        first = min(_shown_from(x, plan[x.index][0]) for x in streams)
        last = max(walk.stamps[index].stated_end + runs[-1].offset for index, runs in plan.items())
        is_short = _is_shorter_than_stated(container, walk.end - min(first, 0))
        is_fragmented = False
        if _format_name(container) == "mov":
            is_short |= walk.has_partial_packet
            is_fragmented = walk.packets > sum(x.frames for x in container.streams)
        has_unread_part = _has_header_after(path, _format_name(container), walk.last_byte)
        audio, video = (
            next((x.index for x in streams if x.type == kind), None) for kind in ("audio", "video")
        )
    if last - first > MOST_DAYS * 86_400:
        raise LimitError(f"its timestamps span over {MOST_DAYS} days; split it")
    is_short |= _riff_is_cut_short(path)
    flaws = is_short and not is_fragmented, is_short and is_fragmented, has_unread_part
    key_frames = 0 if video is None else walk.key_frames[video]
    return Survey(audio, video, set(tracks), first, last - first, plan, key_frames, *flaws)


class _Walk:
    """One pass over every stream, as subtitles too count toward the stated length."""

    def __init__(self, container: InputContainer) -> None:
        self._container = container
        self.stamps = {x.index: Stamps(x) for x in container.streams}
        self.runs: dict[int, list[Run]] = defaultdict(list)
        self.key_frames: Counter[int] = Counter()
        self.end, self.packets, self.has_partial_packet = -math.inf, 0, False
        self.last_byte = 0
        for packet in readable_packets(container, list(container.streams)):
            index = packet.stream_index
            stamps = self.stamps[index]
            if run := stamps.read(packet):
                run.first_packet = self.packets
                self.runs[index].append(run)
            self.packets += 1
            self.last_byte = max(self.last_byte, (packet.pos or 0) + packet.size)
            self.end = max(self.end, stamps.stated_end)
            self.has_partial_packet |= packet.is_corrupt
            self.key_frames[index] += packet.is_keyframe and packet.pts is not None

    def parts_of(self, track: Stream) -> list[Stream]:
        """Return in order the streams that can be decoded, since joined parts may renumber one."""
        others = [x for x in self._container.streams if x.type == track.type]
        parts: list[Stream] = []
        for stream in [track, *others] if is_joinable(self._container) else [track]:
            if stream.codec_context and stream.index in self.runs:
                own, *taken = (self.stamps[x.index] for x in (stream, *parts))
                if all(own.precedes(x) or x.precedes(own) for x in taken):
                    parts.append(stream)
        return sorted(parts, key=lambda x: self.runs[x.index][0].first_packet)


def _format_name(container: InputContainer) -> str:
    return container.format.name.split(",")[0]


def _shown_from(stream: Stream, run: Run) -> float:
    """The stated start leaves out what an edit list hides, and the encoder's delay."""
    stated = (stream.start_time or 0) * float(stream.time_base or 0)
    is_known = stream.start_time is not None and run.start < stated < run.end
    return (stated if is_known else run.start) + run.offset


def _is_shorter_than_stated(container: InputContainer, seconds: float) -> bool:
    name, stated = _format_name(container), (container.duration or 0) / av.time_base
    # An MP3's length is its header's only if the file is too small for it at its bit rate.
    codec = container.streams[0].codec_context
    bit_rate = (codec and codec.bit_rate) or 0
    has_mp3_header = name == "mp3" and stated * bit_rate / 8 > 1.01 * (container.size or 0)
    is_stated = name in FORMATS_THAT_STATE_A_LENGTH or has_mp3_header
    return is_stated and seconds < stated - min(LENGTH_SLACK, stated / 4)


def _has_header_after(path: Path, name: str, byte: int) -> bool:
    if name not in HEADERS:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return bool(re.compile(HEADERS[name], re.DOTALL).search(content, byte))


def _riff_is_cut_short(path: Path) -> bool:
    """FFmpeg takes a short WAV or AVI file's length from its size, so ask the header itself."""
    with path.open("rb") as file:
        header = file.read(8)
    stated = int.from_bytes(header[4:], "little")
    return header.startswith(b"RIFF") and path.stat().st_size < stated < UNKNOWN_RIFF_SIZE
