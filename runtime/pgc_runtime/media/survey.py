"""What a video or sound file really holds, from its packets rather than its header."""

import math
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Stream

from pgc_core import InputError
from pgc_runtime.limits import MOST_DAYS, LimitError, check_pixels
from pgc_runtime.media.clock import Run, Stamps
from pgc_runtime.media.timeline import ANY_TAGS as ANY_TAGS
from pgc_runtime.media.timeline import Plan, chosen_streams, clock_for, readable_packets
from pgc_runtime.media.timeline import open_container as open_container

# Other formats' lengths are guesses from the bit rate, which say nothing about truncation.
FORMATS_THAT_STATE_A_LENGTH = {"mov", "matroska", "flac"}
TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would film their letters
PICTURE_BRANDS = {"avif", "heic", "heix", "mif1"}  # FFmpeg would show one tile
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


def usable_streams(container: InputContainer) -> list[Stream]:
    return list(chosen_streams(container).values())


def check_format(container: InputContainer) -> None:
    brand = container.metadata.get("major_brand", "").strip()
    if container.format.name in TEXT_FORMATS or brand in PICTURE_BRANDS:
        raise InputError("it is no video or sound, nor a whole picture; copy or convert it again")


def survey(path: Path) -> Survey:
    """Walk the packets without decoding them."""
    with open_container(path) as container:
        check_format(container)
        tracks = chosen_streams(container)
        chosen = [x for x in tracks.values() if x.codec_context]
        for x in chosen:
            if isinstance(x, av.VideoStream):
                check_pixels(x.codec_context.width, x.codec_context.height)
        # Every stream counts toward the stated length, subtitles included.
        stamps = {x.index: Stamps(x) for x in container.streams}
        kinds = {x.index: x.type for x in chosen}
        runs: list[Run] = []
        last_of_any, key_frames, packets, ends_mid_packet = -math.inf, 0, 0, False
        for packet in readable_packets(container, list(container.streams)):
            index = packet.stream_index
            track, packets = stamps[index], packets + 1
            if (run := track.read(packet)) and index in kinds:
                runs.append(run)
            last_of_any = max(last_of_any, track.stated_end)
            ends_mid_packet |= packet.is_corrupt
            key_frames += kinds.get(index) == "video" and packet.is_keyframe and bool(packet.pts)
        if not runs:
            raise InputError(
                "it holds no sound or pictures that FFmpeg decodes; copy or convert it again"
            )
        clock_for(container, is_live=False).place_all(runs)
        plan: Plan = {
            x.type: own for x in chosen if (own := [run for run in runs if run.kind == x.type])
        }
        found: dict[str, Stream] = {x.type: x for x in chosen if x.type in plan}
        first = min(_shown_from(x, plan[kind][0]) for kind, x in found.items())
        last = max(stamps[x.index].stated_end + plan[kind][-1].offset for kind, x in found.items())
        is_short = _is_shorter_than_stated(container, last_of_any - min(first, 0))
        is_fragmented = False
        if _format_name(container) == "mov":
            is_short |= ends_mid_packet
            is_fragmented = packets > sum(x.frames for x in container.streams)
        audio, video = (found[kind].index if kind in found else None for kind in ("audio", "video"))
    if last - first > MOST_DAYS * 86_400:
        raise LimitError(f"its timestamps span over {MOST_DAYS} days; split it")
    is_short |= _riff_is_cut_short(path)
    flaws = is_short and not is_fragmented, is_short and is_fragmented
    return Survey(audio, video, set(tracks), first, last - first, plan, key_frames, *flaws)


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
    has_mp3_header = name == "mp3" and (
        stated * (container.streams[0].codec_context.bit_rate or 0) / 8
        > 1.01 * (container.size or 0)
    )
    is_stated = name in FORMATS_THAT_STATE_A_LENGTH or has_mp3_header
    return is_stated and seconds < stated - min(LENGTH_SLACK, stated / 4)


def _riff_is_cut_short(path: Path) -> bool:
    """FFmpeg takes a short WAV or AVI file's length from its size, so ask the header itself."""
    with path.open("rb") as file:
        header = file.read(8)
    stated = int.from_bytes(header[4:], "little")
    return header.startswith(b"RIFF") and path.stat().st_size < stated < UNKNOWN_RIFF_SIZE
