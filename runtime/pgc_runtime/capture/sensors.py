"""The loop's side of each sensor: what to take from it now, and whether it is well.

Only the loop takes from a sensor. Any thread may ask for its status.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.capture.buffers import PictureSlot, Shot, SoundBuffer
from pgc_runtime.capture.devices import LocalCamera, Microphone
from pgc_runtime.capture.health import CAMERA, FROZEN, MICROPHONE, STALL, SensorStatus
from pgc_runtime.capture.source import Source, cause_of
from pgc_runtime.capture.streams import Stream
from pgc_runtime.capture.tls import Trust
from pgc_runtime.config.addresses import is_url, tidy
from pgc_runtime.config.secrets import is_pipeline, safe_part
from pgc_runtime.media.hardware import SOFTWARE, HardwareDecoder
from pgc_runtime.sensors.novelty import same
from pgc_runtime.sensors.sound import Floats

# Seconds that a window must hold unless it is full. Less noise, once padded, can pass for a word.
SHORTEST_SOUND = 2.0
PATIENCE = 0.25  # seconds that a late sensor is awaited before a frame goes ahead without it


class Sensor(ABC):
    name: str

    def __init__(self, source: Source) -> None:
        self.source = source
        self._refusal: tuple[float, str] | None = None  # since when its data is of no use, and why

    def refuse(self, since: float, reason: str) -> None:
        self._refusal = self._refusal[0] if self._refusal else since, reason

    @property
    def is_refused(self) -> bool:
        return self._refusal is not None

    def accept(self) -> None:
        self._refusal = None

    @abstractmethod
    def _timing(self) -> tuple[float, float]:
        """Return when something last arrived, and the usual seconds between arrivals."""

    def status(self, now: float) -> SensorStatus | None:
        """Return None while it opens, and if its stream turns out to have no such track."""
        source, refusal, (arrival, interval) = self.source, self._refusal, self._timing()
        fault = source.faults.get(self.name)
        if self.name not in source.sensors:
            return None
        if arrival == -math.inf:
            is_opening = not fault and now < source.opening_until
            return (
                None if is_opening else SensorStatus(self.name, False, fault or "nothing arrives")
            )
        age = max(now - arrival, 0.0)
        if age > STALL + max(2 * interval, source.usual_pause):
            return SensorStatus(self.name, False, fault or "nothing arrives", age)
        if refusal and now - refusal[0] > STALL + 2 * interval:
            return SensorStatus(self.name, False, refusal[1], now - refusal[0])
        return SensorStatus(self.name, True, "", age)


class CameraSensor(Sensor):
    name = CAMERA

    def __init__(self, source: Source, slot: PictureSlot) -> None:
        super().__init__(source)
        self.dropped = 0
        self.seen: Shot | None = None  # the last picture taken, if it is of use
        self._slot, self._taken = slot, slot.newest.number - 1 if slot.newest else 0
        self._changed: Shot | None = None  # the last that differed from the one before
        self._is_frozen = False

    def current(self, now: float) -> Shot | None:
        shot = self._slot.newest
        late = now - shot.arrival - shot.interval if shot else math.inf
        if late > STALL and not self._is_frozen:  # time without pictures is not time frozen
            self._changed = None
        return shot if late <= PATIENCE else None

    def take(self, shot: Shot) -> bool:
        """Take a picture into `seen` if it is new and of use, and say whether it was."""
        if shot.number <= self._taken:
            return False
        self.dropped += shot.number - self._taken - 1
        self._taken, self.seen = shot.number, None
        try:
            picture = shot.picture
        except Exception as error:  # whatever a converter raises, the next picture may be sound
            self.refuse(shot.arrival, cause_of(error))
            return False
        if self._changed is None or not same(self._changed.picture, picture):
            self._changed = shot
        was_frozen, self._is_frozen = self._is_frozen, shot.arrival - self._changed.arrival > FROZEN
        if not self._is_frozen:
            self.seen = shot
        elif not was_frozen:
            self.refuse(self._changed.arrival, "its picture is frozen")
            self.source.reopen()
        return not self._is_frozen

    def _timing(self) -> tuple[float, float]:
        shot = self._slot.newest
        return (shot.arrival, shot.interval) if shot else (-math.inf, 0.0)


@dataclass(frozen=True)
class Window:
    samples: Floats
    arrival: float
    received: int
    span: float  # the seconds of it that the window before lacked


class SoundSensor(Sensor):
    name = MICROPHONE

    def __init__(self, source: Source, buffer: SoundBuffer) -> None:
        super().__init__(source)
        self.buffer = buffer
        self.heard: Window | None = None
        self._unheard = 0
        self._received: int | None = None  # when it last listened

    @property
    def lost(self) -> int:
        return self.buffer.lost + self._unheard

    def listen(self, now: float, period: float, longest_hop: float) -> bool:
        """Take a window into `heard` after `period` seconds of sound, and say if there is one."""
        sound, last, rate = self.buffer, self.heard, self.buffer.sample_rate
        arrival, received = sound.arrival, sound.received
        if self._received is not None:  # count what left the ring while inference was stalled
            allowed = self._length + round(longest_hop * rate)
            self._unheard += max(received - self._received - allowed, 0)
        self._received = received
        if arrival - self.source.sound_varied > FROZEN:
            self.refuse(self.source.sound_varied, "it gives only digital silence")
            self.heard = None
            return False
        if now - arrival > PATIENCE or sound.filled < min(SHORTEST_SOUND * rate, self._length):
            if last and now - last.arrival > period + PATIENCE:
                self.heard = None
            return False
        new = received - last.received if last else 0
        has_just_filled = last and sound.full and len(last.samples) < self._length
        if last and new < period * rate and not has_just_filled:
            return False
        samples = sound.window()
        span = min(new or period * rate, len(samples)) / rate
        self.heard = Window(samples, arrival, received, span)
        return True

    @property
    def _length(self) -> int:
        return self.buffer.window_samples

    def _timing(self) -> tuple[float, float]:
        return self.buffer.arrival, 0.0


def is_local(camera: str) -> bool:
    return camera.isdigit() or camera.startswith("/dev/") or is_pipeline(camera)


def open_sources(
    network: Network,
    camera: str | None,
    microphone: str | None,
    resolution: tuple[int, int],
    rotate: int = 0,
    certificate: str | None = None,
    clip_seconds: float = 0.0,
    decoder: str | None = None,
) -> list[Source]:
    """A stream given as the camera brings its own sound, unless a microphone is named."""
    if rotate not in (0, 90, 180, 270):
        raise InputError(f"rotate is {rotate!r}; give 90, 180 or 270 degrees, clockwise")
    trust = Trust(certificate, "certificate")
    hardware = HardwareDecoder(decoder) if camera and decoder and decoder != SOFTWARE else None
    camera, microphone = camera and tidy(camera), microphone and tidy(microphone)
    window, sources = network.window_samples, list[Source]()
    sound = SoundBuffer(window, network.sample_rate) if window and network.sample_rate else None
    if microphone and not sound and microphone != camera:
        raise InputError("this model does not hear; leave out the microphone")
    if camera and is_local(camera):
        if not network.sees:
            raise InputError("this model does not see; leave out the camera")
        if hardware:
            raise InputError("a decoder is for streams and files; give this camera the decoder cpu")
        sources.append(LocalCamera(camera, resolution))
    elif camera:
        if microphone == camera:
            microphone = None
        slot = PictureSlot() if network.sees else None
        own_sound = None if microphone else sound
        sources.append(Stream(camera, slot, own_sound, trust, clip_seconds, hardware))
    if microphone and sound:
        has_password = safe_part(microphone) != microphone
        is_stream = is_url(microphone) or has_password or Path(microphone).is_file()
        sources.append(
            Stream(microphone, None, sound, trust) if is_stream else Microphone(microphone, sound)
        )
    if not (sources := [source for source in sources if source.pictures or source.sound]):
        raise InputError(
            "there is nothing for this model to see or hear; name a camera or a microphone"
        )
    sources[0].quarter_turns = rotate // 90
    return sources
