"""A URL such as rtsp://, or a file played once in real time, by FFmpeg."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from pgc_core import InputError
from pgc_runtime.capture.buffers import PictureSlot, SoundBuffer
from pgc_runtime.capture.health import CAMERA, MICROPHONE, STALL
from pgc_runtime.capture.pacing import PAUSE, Pacer, Schedule, Timed
from pgc_runtime.capture.source import OPEN_TIMEOUT, Source, cause_of
from pgc_runtime.config.addresses import Url, is_url, tidy
from pgc_runtime.config.secrets import concealed
from pgc_runtime.extras import DeviceError
from pgc_runtime.media.files import read_errors_explained
from pgc_runtime.media.survey import survey
from pgc_runtime.media.timeline import ANY_TAGS, Heard, Seen, Timeline, Trouble, open_container

SENSORS = {"video": CAMERA, "audio": MICROPHONE}
SEGMENTED = {"hls", "dash"}
USUAL_SEGMENT, LONGEST_SEGMENT = 6.0, 20.0  # seconds
URL_FORM = "give a URL such as rtsp://USER:PASSWORD@HOST/PATH"


class Stream(Source):
    def __init__(self, address: str, pictures: PictureSlot | None, sound: SoundBuffer | None):
        self._path, self._url, self._plan = Path(address), None, None
        if is_url(address):
            self._url = Url.of(address)
            name = concealed(self._url.escaped())
        else:
            name = address if self._path.exists() else concealed(tidy(address))
            if name != tidy(address) and not self._path.exists():  # it holds a password
                raise InputError(f"{name} is neither a file nor a URL; {URL_FORM}")
            with read_errors_explained(self._path):
                contents = survey(self._path)
            self._plan = contents.plan
            pictures = None if contents.video is None else pictures
            sound = None if contents.audio is None else sound
        super().__init__(name, pictures, sound)
        self._refusals = 0
        self._is_recording = self._url is None
        self._played = -math.inf  # how far into a recording, where it resumes if its link breaks

    def reopen(self) -> None:
        if not self._is_recording:
            super().reopen()

    def _capture(self) -> None:
        try:
            with self._open() as container:
                self._is_recording = self._url is None or _is_whole_recording(container)
                self._deliver(container)
        except av.HTTPUnauthorizedError:
            self._refusals += 1
            raise DeviceError("it refuses the user name or password") from None
        except av.ProtocolNotFoundError:
            self.refusal, self.finished = f"FFmpeg knows no such protocol; {URL_FORM}", True
        except av.ExitError:
            raise DeviceError("it does not answer") from None
        except Exception as error:
            if self._url:
                raise
            self.refusal = f"{cause_of(error)}; copy or convert it again"
        self.finished |= self._is_recording
        if not self.finished and self._is_wanted():  # when a server dies, the packets just end
            raise DeviceError("the stream ended")

    def _open(self) -> InputContainer:
        if self._url is None:
            return open_container(self._path)
        options = {"rtsp_transport": "tcp", "analyzeduration": "500000"}
        # A read of HLS lasts until the next segment has been made.
        is_web = self._url.scheme.startswith("http")
        timeouts = (LONGEST_SEGMENT,) * 2 if is_web else (OPEN_TIMEOUT,) * 2
        url = self._url.escaped(self._refusals)
        return av.open(url, "r", options=options, timeout=timeouts, **ANY_TAGS)

    def _deliver(self, container: InputContainer) -> None:
        wanted = bool(self.pictures), bool(self.sound)
        timeline = Timeline(container, *wanted, self._note, self._plan)
        if not timeline.streams:
            raise DeviceError("it has no picture or sound that this model can take")
        self.opening_until = time.monotonic() + STALL + OPEN_TIMEOUT * bool(self.pictures)
        found = {SENSORS[kind] for kind in timeline.streams}
        has_video = bool(container.streams.video)
        self.sensors = found | self.sensors - (set() if has_video else {CAMERA})
        pause = USUAL_SEGMENT if container.format.name in SEGMENTED else PAUSE
        schedule = Schedule(self._is_recording, pause, 0 if self._url else len(timeline.streams))
        with closing(Pacer(self._timed(timeline), schedule, self._is_wanted)) as packets:
            for packet, delay in packets:
                self.usual_pause = schedule.pause
                self._hand_over(timeline.decode(packet), delay)
                self._played = max(self._played, _seconds(packet))
        self._hand_over(timeline.flush())

    def _timed(self, timeline: Timeline) -> Iterator[tuple[Timed, "av.Packet[Any]"]]:
        played = self._played if self._is_recording else -math.inf
        for packet in timeline.packets():
            if (seconds := _seconds(packet)) > played:
                is_key_frame = packet.is_keyframe and isinstance(packet.stream, av.VideoStream)
                yield Timed(packet.stream_index, seconds, packet.size, is_key_frame), packet

    def _hand_over(self, items: Iterable[Seen | Heard], delay: float = 0.0) -> None:
        for item in items:
            if isinstance(item, Seen):
                self._see(item.picture, delay)
            elif self.sound:
                if item.lost:
                    self.sound.skip(item.lost)
                self._hear(item.channels, item.sample_rate)

    def _note(self, trouble: Trouble) -> None:
        if trouble.what == "failure":
            self.faults[SENSORS[trouble.kind]] = trouble.text
            self.sensors = self.sensors | {SENSORS[trouble.kind]}


def _seconds(packet: "av.Packet[Any]") -> float:
    stamp = packet.pts if packet.dts is None else packet.dts
    return float((stamp or 0) * (packet.time_base or 0))


def _is_whole_recording(container: InputContainer) -> bool:
    """A server states the size of a file, and a playlist that has ended states its length."""
    name = container.format.name
    if name in SEGMENTED:
        return bool(container.duration)
    is_snapshot = name == "image2" or name.endswith("_pipe")
    return (container.size or 0) > 0 and not is_snapshot
