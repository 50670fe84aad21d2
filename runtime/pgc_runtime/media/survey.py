"""What a video or sound file really holds, from its packets rather than its header."""

import math
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition, Stream
from av.video.stream import VideoStream

from pgc_core import InputError
from pgc_runtime.limits import MOST_DAYS, LimitError, check_pixels
from pgc_runtime.media.timeline import Plan

# Other formats' lengths are guesses from the bit rate, which say nothing about truncation.
FORMATS_THAT_STATE_A_LENGTH = {"mov", "matroska", "flac"}
LENGTH_SLACK = 0.5  # seconds: encoders' padding and a last picture with no duration
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__[:2]) < 19 else {}
UNKNOWN_RIFF_SIZE = 0x7FFF0000  # recorders that write to a pipe state this size or more


@dataclass(frozen=True)
class Video:
    index: int
    usual_duration: float  # of a frame, in seconds
    pixel_aspect: Fraction | None


@dataclass(frozen=True)
class Survey:
    """The streams to read, and the file's span on its own clock, in seconds."""

    audio: int | None
    video: Video | None
    start: float
    duration: float
    plan: Plan | None = None


def open_container(path: Path) -> InputContainer:
    # As a file URL a name with a colon is no protocol, and a playlist cannot reach the network.
    return av.open(f"file:{path}", "r", **ANY_TAGS)


def usable_streams(container: InputContainer) -> list[Stream]:
    """Return the first sound track and the first video that is not cover art."""
    videos = [x for x in container.streams.video if not x.disposition & Disposition.attached_pic]
    return [*container.streams.audio[:1], *videos[:1]]


def survey(path: Path) -> Survey:
    """Walk the packets without decoding them, and refuse a file that is cut short."""
    with open_container(path) as container:
        streams = usable_streams(container)
        video = None
        for x in (x for x in streams if isinstance(x, VideoStream) and x.codec_context):
            check_pixels(x.codec_context.width, x.codec_context.height)
            video = Video(x.index, 1 / float(x.guessed_rate or 25), x.sample_aspect_ratio)
        found: dict[str, int] = {}
        first, last, cut_short = math.inf, -math.inf, _riff_is_cut_short(path)
        # Every stream counts toward the stated length, subtitles included.
        last_of_any, name = -math.inf, container.format.name.split(",")[0]
        for packet in container.demux():
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is None or packet.size == 0:
                continue
            tick = float(packet.time_base)
            end = (stamp + (packet.duration or 0)) * tick
            last_of_any = max(last_of_any, end)
            cut_short |= packet.is_corrupt and name == "mov"
            if packet.stream in streams:
                found[packet.stream.type] = packet.stream.index
                first, last = min(first, stamp * tick), max(last, end)
        if container.start_time is not None:  # it leaves out what an edit list hides
            first = max(first, container.start_time / av.time_base)
        has_mp3_header = name == "mp3" and container.start_time  # which gives the encoder's delay
        if (name in FORMATS_THAT_STATE_A_LENGTH or has_mp3_header) and container.duration:
            stated = container.duration / av.time_base
            cut_short |= last_of_any - min(first, 0) < stated - min(LENGTH_SLACK, stated / 4)
    if cut_short:
        raise InputError("it is cut short")
    if not found:
        raise InputError("it holds no sound and no pictures with timestamps")
    if last - first > MOST_DAYS * 86_400:
        raise LimitError(f"its timestamps span over {MOST_DAYS} days; split it")
    return Survey(found.get("audio"), video if "video" in found else None, first, last - first)


def _riff_is_cut_short(path: Path) -> bool:
    """FFmpeg takes a short WAV or AVI file's length from its size, so ask the header itself."""
    with path.open("rb") as file:
        header = file.read(8)
    stated = int.from_bytes(header[4:], "little")
    return header.startswith(b"RIFF") and path.stat().st_size < stated < UNKNOWN_RIFF_SIZE
