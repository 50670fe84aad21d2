"""Put a camera's packets, as they came, into an MP4 file that a phone plays."""

import io
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import accumulate
from typing import Any, NamedTuple

import av
from av.stream import Stream

TAGS = {"h264": "avc1", "hevc": "hvc1"}  # Apple's players refuse FFmpeg's usual hev1
SOUND_CODEC = "aac"
# A parameter set, which says how the pictures are coded, between two start codes.
PARAMETER_SET = {
    "h264": re.compile(rb"(?s)\0\0\x01[\x27\x47\x67].+?(?=\0\0[\0\x01])"),
    "hevc": re.compile(rb"(?s)\0\0\x01[\x42\x44]\x01.+?(?=\0\0[\0\x01])"),
}
START_CODES = (b"\0\0\1", b"\0\0\0\1")
HEAD = 4096  # bytes of a key frame, within which its parameter sets come
INDEX, INDEX_ENTRY = 8192, 48  # the most bytes of an index, and of each packet's part in it
VIDEO_RATE = 90_000  # ticks a second


class Coded(NamedTuple):
    """One packet. `time` is when it is shown or heard, in seconds from any origin."""

    is_video: bool
    is_key: bool
    time: float
    data: bytes


class Remuxer:
    """Remembers how one connection's tracks are coded, and outlasts the connection."""

    def __init__(self, streams: Mapping[str, Stream], quarter_turns: int = 0) -> None:
        holder, self._quarter_turns = av.open(io.BytesIO(), "w", "mp4"), quarter_turns
        self.codec = _codec_of(streams["video"])
        self.has_sound = "audio" in streams and _codec_of(streams["audio"]) == SOUND_CODEC
        kinds = ["video", *["audio"] * self.has_sound]
        self._templates: list[Any] = [
            holder.add_stream_from_template(streams[x], opaque=True) for x in kinds
        ]
        self._extradata: bytes | None = self._templates[0].codec_context.extradata

    @staticmethod
    def takes(streams: Mapping[str, Stream]) -> bool:
        return "video" in streams and _codec_of(streams["video"]) in TAGS

    def codings(self, key_frames: Sequence[bytes]) -> list[object]:
        """Return a value for each. Those whose values are equal can share a file.

        H.264 keeps its parameter sets among the pictures, so only their size has to stay the same.
        """
        latest = b""
        sets = [latest := self._parameter_sets(x) or latest for x in key_frames]
        if self.codec == "hevc":
            return list(sets)
        sizes = {x: self._size(y) for x, y in dict(zip(sets, key_frames, strict=True)).items()}
        return [sizes[x] for x in sets]

    def mp4(self, packets: Sequence[Coded]) -> bytes:
        """They are in the order of arrival, and begin with a key frame."""
        start = packets[0].time
        # Pictures that follow the key frame but are shown before it need earlier ones.
        pictures = [x for x in packets if x.is_video and x.time >= start]
        sounds = [x for x in packets if not x.is_video and x.time >= start]
        try:
            return self._write(pictures, sounds)
        except av.FFmpegError:  # damaged sound should not cost the picture
            if not sounds:
                raise
            return self._write(pictures, [])

    def _write(self, pictures: Sequence[Coded], sounds: Sequence[Coded]) -> bytes:
        # Room is left for the index, as FFmpeg can move it to the front only in a named file.
        options = {"moov_size": str(INDEX + INDEX_ENTRY * (len(pictures) + len(sounds)))}
        with av.open(stored := io.BytesIO(), "w", "mp4", options=options) as file:
            video = file.add_stream_from_template(self._templates[0], opaque=True)
            self._describe(video, pictures[0].data)
            packets = _stamped(pictures, pictures[0].time, video, VIDEO_RATE)
            if sounds:
                audio = file.add_stream_from_template(self._templates[1], opaque=True)
                rate = audio.codec_context.sample_rate or VIDEO_RATE
                packets += _stamped(sounds, pictures[0].time, audio, rate)
            file.mux(sorted(packets, key=lambda x: x.dts * x.time_base))
        return stored.getvalue()

    def _describe(self, video: Any, key_frame: bytes) -> None:
        """What a stream says as it opens may lack the picture's size, or be out of date."""
        codec = video.codec_context
        if self._parameter_sets(key_frame):
            codec.extradata = None
        codec.width, codec.height = self._size(key_frame)
        codec.codec_tag = TAGS[self.codec]
        video.time_base = Fraction(1, VIDEO_RATE)
        if self._quarter_turns:
            video.set_display_rotation(-90 * self._quarter_turns)

    def _parameter_sets(self, key_frame: bytes) -> bytes:
        """Return those that a key frame brings itself."""
        has_start_codes = not self._extradata or self._extradata.startswith(START_CODES)
        found = PARAMETER_SET[self.codec].findall(key_frame, 0, HEAD) if has_start_codes else []
        return b"".join(found)

    def _size(self, key_frame: bytes) -> tuple[int, int]:
        decoder: Any = av.CodecContext.create(self.codec, "r")
        decoder.extradata, decoder.thread_count = self._extradata, 1
        with suppress(av.InvalidDataError):
            decoder.decode(av.Packet(key_frame))
        stated = self._templates[0].codec_context
        return decoder.width or stated.width, decoder.height or stated.height


def _codec_of(stream: Stream) -> str:
    return stream.codec_context.name if stream.codec_context else ""


def _stamped(coded: Sequence[Coded], start: float, stream: Stream, rate: int) -> list[Any]:
    """Return one track's packets, timed from `start`.

    RTSP sends no decoding times, and a camera's times may repeat. So each packet gets a time of
    its own, and they are decoded at those same times in order, early enough for any B-frame.
    """
    order = sorted(range(len(coded)), key=lambda x: coded[x].time)
    ticks = (round((coded[x].time - start) * rate) for x in order)
    times = list(accumulate(ticks, lambda last, tick: max(tick, last + 1)))
    shown = dict(zip(order, times, strict=True))
    delay = max(time - shown[index] for index, time in enumerate(times))
    packets = []
    for index, time in enumerate(times):
        packet: Any = av.Packet(coded[index].data)
        packet.stream, packet.time_base = stream, Fraction(1, rate)
        packet.pts, packet.dts, packet.is_keyframe = shown[index], time - delay, coded[index].is_key
        packet.duration = times[-1] // max(len(times) - 1, 1) or 1
        packets.append(packet)
    return packets
