"""Take the newest picture and the latest window of sound, classify them, and repeat."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import Any

from pgc_core import InputError
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.capture.devices import RESOLUTION
from pgc_runtime.capture.health import ENDED, MODEL, Health
from pgc_runtime.capture.health import SensorStatus as SensorStatus
from pgc_runtime.capture.sensors import CameraSensor, Sight, SoundSensor, Window, open_sources
from pgc_runtime.capture.source import FIRST_RETRY, SLOWEST_RETRY, Source, cause_of
from pgc_runtime.extras import DeviceError
from pgc_runtime.inference.classifier import Classifier, NoViewError, step_all
from pgc_runtime.inference.frame import Frame
from pgc_runtime.inference.result import Result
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


@dataclass(frozen=True)
class Take:
    """What the sensors gave for one frame."""

    sight: Sight | None
    heard: Window | None
    has_new_sound: bool
    time: float


def usual_audio_hop(network: Network) -> float:
    window = (network.window_samples or 0) / network.sample_rate
    return min(max(window / HOPS_IN_A_WINDOW, SHORTEST_HOP), LONGEST_HOP)


def may_pass(fault: Exception) -> bool:
    """Tell a fault like a lost server from one that the user has to mend."""
    return isinstance(fault, DeviceError | OSError)


class Live:
    """An iterator of results from live sensors, until `stop` or the end of a recording.

    `camera` is a number, a device, a GStreamer pipeline, a URL or a file. `microphone` is
    "default", a device's number or name, a URL or a file. Sound is taken every `audio_hop`
    seconds, by default a tenth of the model's window, from 0.25 to 1. Pictures are taken as fast
    as they can be, but at least `hop` seconds apart. `resolution` is asked of a local camera.
    `on_status` hears of each change of a sensor, also while there are no results, and of a model
    that is lost, which is retried.

    To run several on one thread, give them one `news` event, `poll` each, and wait on that. In
    place of addresses, several can be given the same `sources`, which the caller starts and stops.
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
        sources: Sequence[Source] = (),
    ) -> None:
        network = classifier.network
        self._window_seconds = (network.window_samples or 0) / network.sample_rate
        if audio_hop is None:
            audio_hop = usual_audio_hop(network)
        if not (audio_hop > 0 and hop >= 0):
            raise InputError(f"audio_hop is {audio_hop} and hop is {hop}; give positive seconds")
        self.classifier, self.audio_hop, self.hop = classifier, audio_hop, hop
        camera, microphone = (None if x is None else str(x) for x in (camera, microphone))
        self._own_sources = [] if sources else open_sources(network, camera, microphone, resolution)
        self._sources = sources = sources or self._own_sources
        self.name = " + ".join(source.name for source in sources)
        self.status: dict[str, SensorStatus] = {}
        self.latest: LiveResult | None = None  # None too while the sensors allow no result
        self._camera = next((CameraSensor(x, x.pictures) for x in sources if x.pictures), None)
        self._microphone = next((SoundSensor(x, x.sound) for x in sources if x.sound), None)
        self.sensors = [x.name for x in (self._camera, self._microphone) if x]  # that it may have
        self.fault: Exception | None = None  # why the last frame failed, or a source has stopped
        self._on_status, self.news = on_status, news or threading.Event()
        self._retry, self._pause = -math.inf, FIRST_RETRY  # when, and how long after the next fault
        self._stopped = self._has_seen = False
        self._started = self._polled = time.monotonic()
        self._times: list[float] = []  # of the last results; replaced whole, for other threads
        self._last_frame = -math.inf
        self._cold_seconds = 0.0  # that the last frame with new sound took
        self._frame_seconds = 0.0
        for source in self._own_sources:
            source.start(self.news.set)

    def __iter__(self) -> Iterator[LiveResult]:
        try:
            while self.running:
                self.news.clear()
                if result := self.poll():
                    yield result
                else:
                    self.news.wait(POLL)
        finally:
            self.close()

    def poll(self) -> LiveResult | None:
        """Classify what is new, if anything is, without waiting."""
        self.watch()
        take = self.take()
        result = answer_all({self: take})[self] if take else None
        if self.fault and not may_pass(self.fault):
            raise self.fault
        return result

    def watch(self) -> None:
        """Take note of how the sensors are."""
        now = self._polled = time.monotonic()
        for source in (x for x in self._sources if x.finished and self.running):
            if source.refusal:
                self.fault = InputError(f"cannot read {source.name}: {source.refusal}")
            self.stop()
            self.latest = None
        statuses = self._statuses(now)
        changed = [x for x in statuses if x != self.status.get(x.sensor)]
        self.status = {x.sensor: x for x in statuses}
        if changed and not any(x.up for x in statuses if x.sensor != MODEL):
            self.latest = None
            self.classifier.cut()
        for status in changed if self.running else ():
            self._on_status(status)

    def take(self) -> Take | None:
        """Return the next frame for `answer_all`, if one is due."""
        now, camera, microphone = time.monotonic(), self._camera, self._microphone
        if self._stopped or now - self._last_frame < self.hop or now < self._retry:
            return None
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
        return Take(sight, microphone.heard if microphone else None, bool(has_new_sound), now)

    def health(self) -> Health:
        """Say how things stand at this moment. Safe in another thread."""
        now, times = time.monotonic(), self._times
        statuses, age = self._statuses(now), now - times[-1] if times else None
        if not self.running:
            reason = cause_of(self.fault) if self.fault else ENDED
            return Health(tuple(replace(x, up=False, reason=reason) for x in statuses), False, age)
        stalled, rate = now - self._polled > max(STUCK, 4 * self._frame_seconds), 0.0
        if self.latest and len(times) > 1:  # it falls as soon as the next result is overdue
            rate = (len(times) - 1) / max(times[-1] - times[0], now - times[1])
        return Health(statuses, stalled, age, rate)

    def stop(self) -> None:
        """End the iteration after the frame in hand. Safe in a signal handler or another thread."""
        self._stopped = True

    def close(self) -> None:
        self.stop()
        for source in self._own_sources:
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
        sensors, fault = filter(None, (self._camera, self._microphone)), self.fault
        statuses = tuple(filter(None, (sensor.status(now) for sensor in sensors)))
        if self._retry == -math.inf:
            return statuses
        return *statuses, SensorStatus(MODEL, not fault, cause_of(fault) if fault else "")

    def _sound_period(self) -> float:
        """Stretch a hop that would leave pictures under half of the time, if no sound is missed."""
        cold = self._cold_seconds
        return max(
            self.audio_hop, min(2 * cold, self.audio_hop + cold, self._window_seconds - cold)
        )

    def _suits_a_batch(self, take: Take) -> bool:
        """A frame that may be refused goes alone, so that it costs the others nothing."""
        sensors = filter(None, (self._camera, self._microphone))
        is_suspect = any(x.is_refused for x in sensors) or (self.fault and not may_pass(self.fault))
        is_tried = self.has_answered and (self._has_seen or not take.sight)
        return is_tried and not is_suspect and self._is_whole(take.heard)

    def _is_whole(self, heard: Window | None) -> bool:
        return heard is None or len(heard.samples) == self.classifier.network.window_samples

    def _frame(self, take: Take) -> Frame:
        picture = take.sight.picture if take.sight else None
        window = take.heard.samples if take.heard else None
        return Frame(picture, window, self.classifier.network.sample_rate)

    def _answer(self, take: Take, may_learn: bool = True) -> LiveResult | None:
        try:
            if take.sight and not self._has_seen:  # pixels are counted in the first picture
                size = take.sight.picture.shape[:2]
                self.classifier.region = self.classifier.region.in_fractions(*size)
                self._has_seen = True
            return self._classify_usable(take, may_learn)
        except Exception as error:  # whatever it is, it is this camera's alone
            self._fail(take, error)
            return None

    def _fail(self, take: Take, error: Exception) -> None:
        self._frame_seconds = time.monotonic() - take.time  # a time-out is not a stuck loop
        self.fault, self.latest, self._retry = error, None, time.monotonic() + self._pause
        self._pause = min(2 * self._pause, SLOWEST_RETRY)
        self.classifier.cut()

    def _classify_usable(self, take: Take, may_learn: bool) -> LiveResult | None:
        """Go on without a sensor whose data the model refuses, as for a NaN in its features."""
        result, reason, trials = None, "", [take]
        if take.sight and take.heard:
            trials += [replace(take, heard=None), replace(take, sight=None)]
        for trial in trials:
            learns = may_learn and self._is_whole(trial.heard)
            classify = self.classifier.step if learns else self.classifier.predict
            try:
                result = self._finish(trial, classify(*self._frame(trial)), learns)
                break
            except NoViewError:  # the views in use need a sensor that is missing
                if [not trial.sight, not trial.heard] == [not self._camera, not self._microphone]:
                    raise  # and that was never named
                self.latest = None
            except InputError as error:
                reason = reason or str(error).partition("; ")[0]
        used = (result.picture, result.sound) if result else (None, None)
        sensors = zip((self._camera, self._microphone), (take.sight, take.heard), used, strict=True)
        for sensor, given, kept in sensors:
            if sensor and given and reason and kept is None:
                sensor.refuse(given.arrival, reason)
            elif sensor and given:
                sensor.accept()
        return result

    def _finish(self, take: Take, result: Result, learned: bool) -> LiveResult:
        sight, heard, now = take.sight, take.heard, time.monotonic()
        self.latest = LiveResult(
            **vars(result),
            time=self.elapsed,
            utc=utc_now(),
            picture=sight.picture if sight else None,
            sound=heard.samples if heard else None,
            picture_age=now - sight.arrival + sight.delay if sight else None,
            sound_age=now - heard.arrival if heard else None,
            span=heard.span if heard and not sight else 0.0,
            learned=learned,
            dropped_frames=self._camera.dropped if self._camera else 0,
            lost_samples=self._microphone.lost if self._microphone else 0,
        )
        self._polled, self._last_frame, self._frame_seconds = now, take.time, now - take.time
        if take.has_new_sound:
            self._cold_seconds = self._frame_seconds
        recent = sum(x > now - RATE_SPAN for x in self._times)
        self._times = [*self._times[-max(recent, 1) :], now]
        self.fault, self._pause = None, FIRST_RETRY
        return self.latest


def answer_all(takes: Mapping[Live, Take]) -> dict[Live, LiveResult | None]:
    """Classify a frame for each of several that share a `Model`. A failure is left in `fault`."""
    batch = {live: take for live, take in takes.items() if live._suits_a_batch(take)}
    answers: dict[Live, LiveResult | None] = {}
    lost: Exception | None = None  # after which the others need not wait for the same time-out
    if len(batch) > 1:
        try:
            frames = [live._frame(take) for live, take in batch.items()]
            results = step_all([live.classifier for live in batch], frames)
            answers = {x: x._finish(batch[x], y, True) for x, y in zip(batch, results, strict=True)}
        except Exception as error:
            lost = error if may_pass(error) else None
    for live, take in ((x, take) for x, take in takes.items() if x not in answers):
        if lost:
            live._fail(take, lost)
            answers[live] = None
        else:
            # Alone, a refused batch's frames show whose fault it was. Some were learned already.
            answers[live] = live._answer(take, may_learn=len(batch) < 2 or live not in batch)
            lost = live.fault if live.fault and may_pass(live.fault) and not answers[live] else None
    return answers
