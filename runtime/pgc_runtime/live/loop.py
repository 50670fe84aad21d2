"""Take the newest picture and the latest window of sound, classify them, and repeat."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from pgc_core import InputError
from pgc_runtime.inference.classifier import Classifier, NoViewError
from pgc_runtime.inference.result import Result
from pgc_runtime.live.buffers import Shot
from pgc_runtime.live.sources import OPEN_TIMEOUT, STALL, open_sources
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import SAMPLE_RATE, Floats

POLL = 0.05  # seconds
SHORTEST_SOUND = 0.25  # seconds; less says nothing
PATIENCE = 0.25  # seconds that a late sensor is awaited before a frame goes ahead without it

log = logging.getLogger("pgc")


@dataclass(frozen=True, eq=False, repr=False)
class LiveResult(Result):
    time: float  # seconds since the loop started
    utc: str
    picture: Picture | None
    sound: Floats | None  # mono, 16 kHz
    picture_age: float | None  # seconds from capture to this result
    sound_age: float | None
    learned: bool
    dropped_frames: int  # so far
    lost_samples: int  # so far, at 16 kHz

    def to_dict(self) -> dict[str, Any]:
        ages = {"picture_age": self.picture_age, "sound_age": self.sound_age}
        return (
            {"time": round(self.time, 3), "utc": self.utc}
            | super().to_dict()
            | {name: age and round(age, 3) for name, age in ages.items()}
            | {"dropped_frames": self.dropped_frames, "lost_samples": self.lost_samples}
        )


@dataclass(frozen=True)
class SensorStatus:
    sensor: str  # "camera" or "microphone"
    up: bool
    reason: str = field(default="", compare=False)

    def __str__(self) -> str:
        state = "up" if self.up else f"down ({self.reason}); retrying"
        return f"The {self.sensor} is {state}"


@dataclass(frozen=True)
class _Heard:
    window: Floats
    arrival: float
    received: int


def utc_now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


class Live:
    """An iterator of results from live sensors, until `stop` or the end of a replayed file.

    `camera` is a number, a device, a GStreamer pipeline, a URL or a file. `microphone` is
    "default", a device's number or name, a URL or a file. Sound is taken every `audio_hop`
    seconds; pictures as fast as they can be, but at least `hop` seconds apart. `on_status` hears
    of each change of a sensor, also while there are no results.
    """

    def __init__(
        self,
        classifier: Classifier,
        camera: int | str | None = None,
        microphone: int | str | None = None,
        *,
        audio_hop: float = 1.0,
        hop: float = 0.0,
        on_status: Callable[[SensorStatus], object] = log.warning,
    ) -> None:
        if not (audio_hop > 0 and hop >= 0):
            raise InputError(f"audio_hop is {audio_hop} and hop is {hop}; give positive seconds")
        self.classifier, self.audio_hop, self.hop = classifier, audio_hop, hop
        camera, microphone = (None if x is None else str(x) for x in (camera, microphone))
        self._sources = open_sources(camera, microphone, classifier.network.window_samples)
        self.name = " + ".join(source.name for source in self._sources)
        self.status: dict[str, SensorStatus] = {}
        self._camera = next((source for source in self._sources if source.pictures), None)
        self._microphone = next((source for source in self._sources if source.sound), None)
        self._on_status = on_status
        self._news = threading.Event()
        self._stopped = False
        self._started = time.monotonic()
        self._last_shot = self._dropped_frames = self._unheard_samples = 0
        self._heard: _Heard | None = None
        self._cold_seconds = 0.0  # that the last frame with new sound took
        for source in self._sources:
            source.start(self._news.set)

    def __iter__(self) -> Iterator[LiveResult]:
        last_frame = -math.inf
        try:
            while not self._stopped and not any(source.finished for source in self._sources):
                self._news.clear()
                now = time.monotonic()
                self._watch(now)
                if now - last_frame < self.hop or not (result := self._next_result(now)):
                    self._news.wait(POLL)
                    continue
                last_frame = now
                yield result
            if ended := next((x for x in self._sources if x.finished and x.fault), None):
                raise InputError(
                    f"cannot read {ended.name}: {ended.fault}; copy or convert it again"
                )
        finally:
            self.close()

    def stop(self) -> None:
        """End the iteration after the frame in hand. Safe in a signal handler or another thread."""
        self._stopped = True

    def close(self) -> None:
        self.stop()
        for source in self._sources:
            source.stop()

    def __enter__(self) -> "Live":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def _shot(self) -> Shot | None:
        return self._camera.pictures.newest if self._camera and self._camera.pictures else None

    def _watch(self, now: float) -> None:
        """Judge each sensor by whether data arrives, never by what it shows."""
        shot, microphone = self._shot, self._microphone
        sensors = {}
        if self._camera:
            arrival, interval = (shot.arrival, shot.interval) if shot else (-math.inf, 0)
            sensors["camera"] = self._camera, arrival + 2 * interval
        if microphone and microphone.sound:
            sensors["microphone"] = microphone, microphone.sound.arrival
        for sensor, (source, expected) in sensors.items():
            up = now - expected < STALL
            opening = sensor not in self.status and not source.fault and self.elapsed < OPEN_TIMEOUT
            status = SensorStatus(sensor, up, "" if up else source.fault or "nothing arrives")
            if (up or not opening) and status != self.status.get(sensor):
                self.status[sensor] = status
                if not any(x.up for x in self.status.values()):
                    self.classifier.cut()
                source.fault = "" if up else source.fault
                self._on_status(status)

    def _next_result(self, now: float) -> LiveResult | None:
        shot = self._shot
        if shot and now - shot.arrival > shot.interval + PATIENCE:
            shot = None
        is_new = shot is not None and shot.number > self._last_shot
        if shot and not is_new and shot.interval < self.audio_hop:  # the next one is near
            return None
        has_new_sound = self._listen(now, self._sound_period() if is_new else self.audio_hop)
        if not (has_new_sound or is_new):
            return None
        if shot and is_new:
            self._dropped_frames += shot.number - self._last_shot - 1
            self._last_shot = shot.number
        result = self._classify(shot, self._heard)
        if has_new_sound:
            self._cold_seconds = time.monotonic() - now
        return result

    def _sound_period(self) -> float:
        """Stretch a hop that would leave pictures under half of the time, if no sound is missed."""
        cold, window = self._cold_seconds, self.classifier.network.window_samples or 0
        return max(
            self.audio_hop, min(2 * cold, self.audio_hop + cold, window / SAMPLE_RATE - cold)
        )

    def _listen(self, now: float, period: float) -> bool:
        """Keep `_heard` fresh, and return whether it is a new window."""
        if not (self._microphone and (sound := self._microphone.sound)):
            return False
        last, arrival, received = self._heard, sound.arrival, sound.received
        flowing = now - arrival < PATIENCE
        if last and now - last.arrival < period:
            has_just_filled = sound.full and len(last.window) < sound.window_samples
            if not has_just_filled:
                return False
        if not flowing or sound.filled < min(SHORTEST_SOUND * SAMPLE_RATE, sound.window_samples):
            if last and now - last.arrival > self.audio_hop + PATIENCE:
                self._heard = None
            return False
        if last:  # what passed through the ring while inference was stalled
            allowed = sound.window_samples + round(max(self.audio_hop, self.hop) * SAMPLE_RATE)
            self._unheard_samples += max(received - last.received - allowed, 0)
        self._heard = _Heard(sound.window(), arrival, received)
        return True

    def _classify(self, shot: Shot | None, heard: _Heard | None) -> LiveResult | None:
        picture, window = shot.develop() if shot else None, heard.window if heard else None
        learns = window is None or len(window) == self.classifier.network.window_samples
        classify = self.classifier.step if learns else self.classifier.predict
        try:
            result = classify(picture, window, SAMPLE_RATE)
        except NoViewError:  # the views in use need the sensor that is missing
            return None
        now, sound = time.monotonic(), self._microphone.sound if self._microphone else None
        return LiveResult(
            **vars(result),
            time=self.elapsed,
            utc=utc_now(),
            picture=picture,
            sound=window,
            picture_age=now - shot.arrival if shot else None,
            sound_age=now - heard.arrival if heard else None,
            learned=learns,
            dropped_frames=self._dropped_frames,
            lost_samples=self._unheard_samples + (sound.lost if sound else 0),
        )
