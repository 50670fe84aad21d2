"""A URL such as rtsp://, or a file played once in real time, by FFmpeg."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from pgc_core import InputError
from pgc_runtime.capture.buffers import PictureSlot, SoundBuffer
from pgc_runtime.capture.health import CAMERA, MICROPHONE, STALL
from pgc_runtime.capture.network import opened
from pgc_runtime.capture.pacing import PAUSE, Pacer, Schedule, Timed
from pgc_runtime.capture.packets import PacketBuffer
from pgc_runtime.capture.source import OPEN_TIMEOUT, Source, cause_of
from pgc_runtime.capture.tls import Trust
from pgc_runtime.config.addresses import Url, is_url
from pgc_runtime.config.secrets import concealed, redacted, safe_part
from pgc_runtime.extras import DeviceError
from pgc_runtime.media.files import read_errors_explained
from pgc_runtime.media.hardware import HardwareDecoder, NoHardwareDecoderError
from pgc_runtime.media.survey import survey
from pgc_runtime.media.timeline import Heard, Seen, Timeline, Trouble, open_container

SENSORS = {"video": CAMERA, "audio": MICROPHONE}
SEGMENTED = {"hls", "dash"}
USUAL_SEGMENT = 6.0  # seconds
SNAPSHOT_INTERVAL = 0.5  # seconds between requests for a single picture
# Seconds. After the first of these, a file has arrived the second ahead of its own clock.
TRIAL, LEAD = 3.0, 5.0
URL_FORM = "give a URL such as rtsp://USER:PASSWORD@HOST/PATH"


class Stream(Source):
    def __init__(
        self,
        address: str,
        pictures: PictureSlot | None,
        sound: SoundBuffer | None,
        trust: Trust,
        clip_seconds: float = 0.0,
        decoder: HardwareDecoder | None = None,
    ) -> None:
        self._path, self._url, self._plan, self._trust = Path(address), None, None, trust
        name = redacted(address) if os.path.exists(address) else concealed(address)  # noqa: PTH110
        if is_url(address):
            self._url = Url.of(address)
        else:
            if safe_part(address) != address and not os.path.exists(address):  # noqa: PTH110
                raise InputError(f"{name} is neither a file nor a URL; {URL_FORM}")
            with read_errors_explained(self._path):
                contents = survey(self._path)
            self._plan = contents.plan
            pictures = None if contents.video is None else pictures
            sound = None if contents.audio is None else sound
        super().__init__(name, pictures, sound)
        self.packets = PacketBuffer(clip_seconds) if clip_seconds and pictures else None
        self._refusals, self._decoder = 0, decoder if pictures else None
        self._is_recording = self._url is None
        self._played = -math.inf  # how far into a recording, where it resumes if its link breaks

    def reopen(self) -> None:
        if not self._is_recording:
            super().reopen()

    def _capture(self) -> None:
        try:
            while self._read_once() and self._is_wanted():
                pass
        except av.HTTPUnauthorizedError:
            self._refusals += 1
            raise DeviceError("it refuses the user name or password") from None
        except av.ProtocolNotFoundError:
            self.refusal, self.finished = f"FFmpeg knows no such protocol; {URL_FORM}", True
        except NoHardwareDecoderError as error:
            self.refusal, self.finished = str(error), True
        except av.ExitError:
            raise DeviceError("it does not answer") from None
        except Exception as error:
            if self._url:
                raise
            self.refusal = f"{cause_of(error)}; copy or convert it again"
        self.finished |= self._is_recording
        if not self.finished and self._is_wanted():  # when a server dies, the packets just end
            raise DeviceError("the stream ended")

    def _read_once(self) -> bool:
        """Deliver all that one opening gives, and say whether to ask for another picture."""
        began, url = time.monotonic(), self._url
        link = opened(url, self._trust, self._refusals) if url else open_container(self._path)
        with link as container:
            self._is_recording = url is None or _is_whole_recording(container)
            if not (url and self.pictures and _is_snapshot(container)):
                self._deliver(container)
                return False
            earlier = self.pictures.newest
            with suppress(OSError):  # as FFmpeg calls the end of an answer that states no length
                self._deliver(container)
        if self.pictures.newest is earlier:
            raise DeviceError("its answer is no whole picture")
        self.usual_pause = min(max(time.monotonic() - began, SNAPSHOT_INTERVAL), OPEN_TIMEOUT)
        self._stopping.wait(began + SNAPSHOT_INTERVAL - time.monotonic())
        return True

    def _deliver(self, container: InputContainer) -> None:
        wanted = bool(self.pictures), bool(self.sound)
        timeline = Timeline(container, *wanted, self._note, self._plan, self._decoder)
        if not timeline.streams:
            raise DeviceError("it has no picture or sound that this model can take")
        self.opening_until = time.monotonic() + STALL + OPEN_TIMEOUT * bool(self.pictures)
        found = {SENSORS[kind] for kind in timeline.streams}
        has_video = bool(container.streams.video)
        self.sensors = found | self.sensors - (set() if has_video else {CAMERA})
        pause = USUAL_SEGMENT if container.format.name in SEGMENTED else PAUSE
        schedule = Schedule(self._is_recording, pause, 0 if self._url else len(timeline.streams))
        is_indexed = any(stream.frames for stream in timeline.streams.values())
        may_be_live = bool(self._url) and not (is_indexed or container.format.name in SEGMENTED)
        timed = self._timed(timeline, schedule, may_be_live)
        keep = self.packets.begin(timeline.streams, self.quarter_turns) if self.packets else None
        skip = self.pictures.skip if self.pictures else None
        with closing(Pacer(timed, schedule, self._is_wanted, keep, skip)) as packets:
            for packet, delay in packets:
                self.usual_pause = schedule.pause
                self._hand_over(timeline.decode(packet), delay)
                self._played = (
                    max(self._played, _seconds(packet)) if self._is_recording else -math.inf
                )
        self._hand_over(timeline.flush())

    def _timed(
        self, timeline: Timeline, schedule: Schedule, may_be_live: bool
    ) -> Iterator[tuple[Timed, "av.Packet[Any]"]]:
        """Pass over what was played. A length may be made up, so one that keeps time is live."""
        began, first = time.monotonic(), math.inf
        played = self._played
        is_on_trial = may_be_live and self._is_recording
        for packet in timeline.packets():
            seconds, elapsed = _seconds(packet), time.monotonic() - began
            first = min(first, seconds)
            if is_on_trial:
                is_on_trial = seconds - first < elapsed + LEAD
                self._is_recording = schedule.is_recorded = elapsed < TRIAL or not is_on_trial
            if seconds > played or not self._is_recording:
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
    return (container.size or 0) > 0 and not _is_snapshot(container)


def _is_snapshot(container: InputContainer) -> bool:
    name = container.format.name
    return name in ("image2", "mjpeg") or name.endswith("_pipe")
