"""Take the newest picture and the latest window of sound, classify them, and repeat."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from pgc_core import InputError
from pgc_runtime.inference.classifier import Classifier, NoViewError
from pgc_runtime.inference.result import Result
from pgc_runtime.live.devices import RESOLUTION
from pgc_runtime.live.health import Health
from pgc_runtime.live.health import SensorStatus as SensorStatus
from pgc_runtime.live.sensors import CameraSensor, Sight, SoundSensor, Window, open_sources
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import Floats

POLL = 0.05  # seconds
# A word must lie whole in two windows to outlast the usual hold. Longer windows hold it longer.
SHORTEST_HOP, LONGEST_HOP, HOPS_IN_A_WINDOW = 0.25, 1.0, 10
RATE_SPAN = 2.0  # seconds over which the frame rate is counted
STUCK = 10.0  # seconds in one frame, if frames are not usually slow

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class LiveResult(Result):
    time: float  # seconds since the loop started
    utc: str
    picture: Picture | None
    sound: Floats | None  # mono, at the model's rate
    picture_age: float | None  # seconds from capture to this result
    sound_age: float | None
    span: float  # the seconds of new sound that it speaks for, if it has no picture
    learned: bool
    dropped_frames: int  # so far
    lost_samples: int  # so far, at the model's rate

    def to_dict(self) -> dict[str, Any]:
        ages = {"picture_age": self.picture_age, "sound_age": self.sound_age}
        return (
            {"time": round(self.time, 3), "utc": self.utc}
            | super().to_dict()
            | {name: age and round(age, 3) for name, age in ages.items()}
            | {"dropped_frames": self.dropped_frames, "lost_samples": self.lost_samples}
        )


def utc_now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


class Live:
    """An iterator of results from live sensors, until `stop` or the end of a recording.

    `camera` is a number, a device, a GStreamer pipeline, a URL or a file. `microphone` is
    "default", a device's number or name, a URL or a file. Sound is taken every `audio_hop`
    seconds, by default a tenth of the model's window, from 0.25 to 1. Pictures are taken as fast
    as they can be, but at least `hop` seconds apart. `resolution` is asked of a local camera.
    `on_status` hears of each change of a sensor, also while there are no results.

    To run several on one thread, give them one `news` event, `poll` each, and wait on that.
    """

    def __init__(
        self,
        classifier: Classifier,
        camera: int | str | None = None,
        microphone: int | str | None = None,
        *,
        audio_hop: float | None = None,
        hop: float = 0.0,
        resolution: tuple[int, int] = RESOLUTION,
        on_status: Callable[[SensorStatus], object] = log.warning,
        news: threading.Event | None = None,
    ) -> None:
        network = classifier.network
        self._window_seconds = (network.window_samples or 0) / (network.sample_rate or 1)
        if audio_hop is None:
            audio_hop = min(max(self._window_seconds / HOPS_IN_A_WINDOW, SHORTEST_HOP), LONGEST_HOP)
        if not (audio_hop > 0 and hop >= 0):
            raise InputError(f"audio_hop is {audio_hop} and hop is {hop}; give positive seconds")
        self.classifier, self.audio_hop, self.hop = classifier, audio_hop, hop
        camera, microphone = (None if x is None else str(x) for x in (camera, microphone))
        self._sources = sources = open_sources(network, camera, microphone, resolution)
        self.name = " + ".join(source.name for source in sources)
        self.status: dict[str, SensorStatus] = {}
        self.latest: LiveResult | None = None  # None too while the sensors allow no result
        self._camera = next((CameraSensor(x, x.pictures) for x in sources if x.pictures), None)
        self._microphone = next((SoundSensor(x, x.sound) for x in sources if x.sound), None)
        self._on_status, self._news = on_status, news or threading.Event()
        self._stopped = self._has_seen = False
        self._started = self._polled = time.monotonic()
        self._times: list[float] = []  # of the last results; replaced whole, for other threads
        self._last_frame = -math.inf
        self._cold_seconds = 0.0  # that the last frame with new sound took
        self._frame_seconds = 0.0
        for source in sources:
            source.start(self._news.set)

    def __iter__(self) -> Iterator[LiveResult]:
        try:
            while self.running:
                self._news.clear()
                if result := self.poll():
                    yield result
                else:
                    self._news.wait(POLL)
        finally:
            self.close()

    def poll(self) -> LiveResult | None:
        """Classify what is new, if anything is, without waiting."""
        now = self._polled = time.monotonic()
        for source in (x for x in self._sources if x.finished):
            self.stop()
            if source.refusal:
                raise InputError(f"cannot read {source.name}: {source.refusal}")
        self._watch(now)
        if self._stopped or now - self._last_frame < self.hop:
            return None
        if result := self._next_result(now):
            done = self._polled = time.monotonic()
            self.latest, self._last_frame, self._frame_seconds = result, now, done - now
            recent = sum(x > done - RATE_SPAN for x in self._times)
            self._times = [*self._times[-max(recent, 1) :], done]
        return result

    def health(self) -> Health:
        """Say how things stand at this moment. Safe in another thread."""
        now, times = time.monotonic(), self._times
        stalled = now - self._polled > max(STUCK, 4 * self._frame_seconds)
        rate = 0.0
        if self.latest and len(times) > 1:  # it falls as soon as the next result is overdue
            rate = (len(times) - 1) / max(times[-1] - times[0], now - times[1])
        return Health(self._statuses(now), stalled, now - times[-1] if times else None, rate)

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
    def running(self) -> bool:
        return not self._stopped

    @property
    def has_answered(self) -> bool:
        return bool(self._times)

    @property
    def is_under_way(self) -> bool:
        """Whether it has got past all that its arguments could still fail on."""
        return self.has_answered and (self._has_seen or not self._camera)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def _statuses(self, now: float) -> tuple[SensorStatus, ...]:
        sensors = filter(None, (self._camera, self._microphone))
        return tuple(filter(None, (sensor.status(now) for sensor in sensors)))

    def _watch(self, now: float) -> None:
        statuses = self._statuses(now)
        changed = [x for x in statuses if x != self.status.get(x.sensor)]
        self.status = {x.sensor: x for x in statuses}
        if changed and not any(x.up for x in statuses):
            self.latest = None
            self.classifier.cut()
        for status in changed:
            self._on_status(status)

    def _next_result(self, now: float) -> LiveResult | None:
        camera, microphone = self._camera, self._microphone
        sight, is_new = None, False
        if camera and (shot := camera.current(now)):
            if is_new := camera.is_new(shot):
                camera.take(shot)
            elif camera.seen and shot.interval < self.audio_hop:  # the next one is near
                return None
            sight = camera.seen
        is_new = is_new and sight is not None
        period = self._sound_period() if is_new else self.audio_hop
        has_new_sound = microphone and microphone.listen(now, period, max(self.audio_hop, self.hop))
        if not (has_new_sound or is_new):
            return None
        if sight and not self._has_seen:  # pixels are counted in the first picture
            self.classifier.region = self.classifier.region.in_fractions(*sight.picture.shape[:2])
            self._has_seen = True
        result = self._classify_usable(sight, microphone.heard if microphone else None)
        if has_new_sound:
            self._cold_seconds = time.monotonic() - now
        return result

    def _sound_period(self) -> float:
        """Stretch a hop that would leave pictures under half of the time, if no sound is missed."""
        cold = self._cold_seconds
        return max(
            self.audio_hop, min(2 * cold, self.audio_hop + cold, self._window_seconds - cold)
        )

    def _classify_usable(self, sight: Sight | None, heard: Window | None) -> LiveResult | None:
        """Go on without a sensor whose data the model refuses, as for a NaN in its features."""
        result, reason = None, ""
        trials = [(sight, heard), *([(sight, None), (None, heard)] if sight and heard else [])]
        for trial in trials:
            try:
                result = self._classify(*trial)
                break
            except NoViewError:  # the views in use need a sensor that is missing
                if [bool(x) for x in trial] == [bool(self._camera), bool(self._microphone)]:
                    raise  # and that was never named
                self.latest = None
            except InputError as error:
                reason = reason or str(error).partition("; ")[0]
        used = (result.picture, result.sound) if result else (None, None)
        sensors = zip((self._camera, self._microphone), (sight, heard), used, strict=True)
        for sensor, given, kept in sensors:
            if sensor and given and reason and kept is None:
                sensor.refuse(given.arrival, reason)
            elif sensor and given:
                sensor.accept()
        return result

    def _classify(self, sight: Sight | None, heard: Window | None) -> LiveResult:
        picture, window = sight.picture if sight else None, heard.samples if heard else None
        network = self.classifier.network
        learns = window is None or len(window) == network.window_samples
        classify = self.classifier.step if learns else self.classifier.predict
        result, now = classify(picture, window, network.sample_rate), time.monotonic()
        return LiveResult(
            **vars(result),
            time=self.elapsed,
            utc=utc_now(),
            picture=picture,
            sound=window,
            picture_age=now - sight.arrival if sight else None,
            sound_age=now - heard.arrival if heard else None,
            span=heard.span if heard and not sight else 0.0,
            learned=learns,
            dropped_frames=self._camera.dropped if self._camera else 0,
            lost_samples=self._microphone.lost if self._microphone else 0,
        )
