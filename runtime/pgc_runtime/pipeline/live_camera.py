"""A pipeline on live sensors: it goes on without a sensor that fails, and retries a model."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from pgc_core import InputError
from pgc_runtime.capture.health import ENDED, MODEL, Health, SensorStatus
from pgc_runtime.capture.moments import Capture, LiveMoment, usual_audio_hop
from pgc_runtime.capture.source import FIRST_RETRY, SLOWEST_RETRY, cause_of
from pgc_runtime.config.schema import CameraConfig
from pgc_runtime.extras import DeviceError
from pgc_runtime.inference.classifier import NoViewError, step_all
from pgc_runtime.pipeline.camera import Pipeline
from pgc_runtime.pipeline.observation import Observation, Report
from pgc_runtime.pipeline.owner import PATIENCE, Owner

POLL = 0.05  # seconds
RATE_SPAN = 2.0  # seconds over which the frame rate is counted
STUCK = 10.0  # seconds in one frame, if frames are not usually slow


def may_pass(fault: Exception) -> bool:
    """Tell a fault like a lost server from one that the user has to mend."""
    return isinstance(fault, DeviceError | OSError)


class LiveCamera:
    """A `Worker` drives it. `emit` gets each observation, and `on_status` each change of health.

    Any other thread that changes it holds its `owner`.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        capture: Capture,
        emit: Callable[[Observation], object],
        on_status: Callable[[SensorStatus], object],
        capture_settings: object = None,
    ) -> None:
        self.owner, self.capture_settings = Owner(), capture_settings
        self.pipeline, self.capture, self.emit, self._on_status = pipeline, capture, emit, on_status
        self.status: dict[str, SensorStatus] = {}
        self.running = True
        self._changed: float | None = None  # when, until a frame has shown the change
        self.fault: Exception | None = None  # why the last frame failed, or a source has stopped
        self.checked_fault: Exception | None = None  # the last for which its device was tested
        self._retry, self._pause = -math.inf, FIRST_RETRY  # when, and how long after the next fault
        self._watched, self._frame_seconds, self._has_seen = time.monotonic(), 0.0, False
        self._times: list[float] = []  # of the last results; replaced whole, for other threads

    @property
    def has_answered(self) -> bool:
        return bool(self._times)

    @property
    def is_under_way(self) -> bool:
        """Whether it has got past all that its settings could still fail on."""
        return self.has_answered and (self._has_seen or not self.capture.camera)

    @property
    def has_failed(self) -> bool:
        """Whether no retry is likely to mend it."""
        return bool((fault := self.fault) and not may_pass(fault))

    def watch(self) -> None:
        """Take note of how the sensors are."""
        self._watched = time.monotonic()
        try:
            self.running = self.running and not self.capture.has_ended()
        except InputError as error:
            self.fault, self.running = error, False
        statuses = self._statuses()
        changed = [x for x in statuses if x != self.status.get(x.sensor)]
        self.status = {x.sensor: x for x in statuses}
        for status in changed if self.running else ():
            self._on_status(status)
        if not self.running or (changed and not any(x.up for x in statuses if x.sensor != MODEL)):
            self.cut()

    def take(self) -> LiveMoment | None:
        """Return the next moment for `answer_all`, if one is due."""
        now, changed = time.monotonic(), self._changed
        if not self.running or now < self._retry:
            return None
        if changed is None:
            return self.capture.take(self.pipeline.hop)
        # A change comes in several steps, which should not each wait for a slow frame.
        if now - changed >= self._frame_seconds / 4 and (moment := self.capture.take(0)):
            self._changed = None
            return moment
        return None

    def apply(self, config: CameraConfig) -> None:
        """Go on with other settings or examples, and show them before a long hop is over."""
        earlier = self.pipeline.config
        if any(getattr(config, x) != getattr(earlier, x) for x in ("name", "region", "rotate")):
            self.cut()
        self.emit(self.pipeline.apply(config))
        self.tune_capture()
        self._changed = self._watched = time.monotonic()

    def await_change(self) -> Observation:
        """Return the latest observation, once a frame has shown the last change. For any thread."""
        deadline = time.monotonic() + PATIENCE
        while (latest := self.pipeline.latest).moment and not latest.is_new:
            if time.monotonic() > deadline:
                break
            time.sleep(POLL)
        return latest

    def tune_capture(self) -> None:
        """Give the sources those settings that they can take while they are open."""
        config, network = self.pipeline.config, self.pipeline.classifier.network
        self.capture.audio_hop = config.audio_hop or usual_audio_hop(network)
        self.capture.sources[0].quarter_turns = config.rotate // 90
        for packets in filter(None, (x.packets for x in self.capture.sources)):
            packets.seconds = config.clip_seconds

    def retire(self) -> None:
        """End its events and take it from the loop for good. Its sources run on."""
        with self.owner.held():
            self.owner.is_retired = True
            self.cut()
            # Without this cycle, its model is freed as soon as nothing else uses that.
            self.pipeline.classifier.is_wanted = lambda _: False

    def cut(self) -> None:
        had_results, observation = (
            self.pipeline.latest.moment,
            self.pipeline.cut(self.capture.elapsed),
        )
        if had_results:
            self.emit(observation)

    def report(self) -> Report:
        """Say how things stand at this moment. Safe in another thread."""
        now, times, origin = time.monotonic(), self._times, self.pipeline.origin
        statuses, age, rate = self._statuses(), now - times[-1] if times else None, 0.0
        is_in_loop = self.running and not (self.owner.is_held or self.owner.is_retired)
        is_stalled = is_in_loop and now - self._watched > max(STUCK, 4 * self._frame_seconds)
        if not self.running:
            reason = cause_of(self.fault) if self.fault else ENDED
            statuses = tuple(replace(x, up=False, reason=reason) for x in statuses)
        elif self.pipeline.latest.moment and len(times) > 1:
            # It falls as soon as the next result is overdue.
            rate = (len(times) - 1) / max(times[-1] - times[0], now - times[1])
        sensors = [sensor.name for sensor in self.capture.sensors]
        health = Health(statuses, is_stalled, age, rate)
        return Report(origin.camera, origin.input, sensors, health, keys=origin.keys)

    def _statuses(self) -> tuple[SensorStatus, ...]:
        statuses, fault = self.capture.statuses(), self.fault
        if self._retry == -math.inf:
            return statuses
        return *statuses, SensorStatus(MODEL, not fault, cause_of(fault) if fault else "")

    def _suits_a_batch(self, moment: LiveMoment) -> bool:
        """A frame that may be refused goes alone, so that it costs the others nothing."""
        is_suspect = self.has_failed or any(x.is_refused for x in self.capture.sensors)
        is_tried = self.has_answered and (self._has_seen or moment.image is None)
        return is_tried and not is_suspect and self._is_whole(moment)

    def _is_whole(self, moment: LiveMoment) -> bool:
        window = self.pipeline.classifier.network.window_samples
        return moment.audio is None or len(moment.audio) == window

    def _answer(self, moment: LiveMoment, observe: Callable[[LiveMoment], Observation]) -> None:
        try:
            self.pipeline.measure(moment)
            self._has_seen |= moment.image is not None
            observation = self._observe_usable(moment, observe)
        except Exception as error:  # whatever it is, it is this camera's alone
            return self._fail(moment, error)
        if observation:
            now = self._watched = time.monotonic()
            recent = sum(x > now - RATE_SPAN for x in self._times)
            self._times = [*self._times[-max(recent, 1) :], now]
            self._frame_seconds = self.capture.elapsed - moment.time
            self.fault, self._pause = None, FIRST_RETRY
            self.emit(observation)

    def _observe(self, may_learn: bool, moment: LiveMoment) -> Observation:
        return self.pipeline.observe(moment, may_learn and self._is_whole(moment))

    def _observe_usable(
        self, moment: LiveMoment, observe: Callable[[LiveMoment], Observation]
    ) -> Observation | None:
        """Go on without a sensor whose data the model refuses, as for a NaN in its features."""
        observation, reason, trials, capture = None, "", [moment], self.capture
        if moment.seen and moment.heard:
            trials += [
                replace(moment, audio=None, heard=None),
                replace(moment, image=None, seen=None),
            ]
        for trial in trials:
            try:
                observation = observe(trial)
                break
            except NoViewError:  # the views in use need a sensor that is missing
                if (not trial.seen, not trial.heard) == (
                    not capture.camera,
                    not capture.microphone,
                ):
                    raise  # and that was never named
                if self.pipeline.latest.moment and not reason:
                    self.emit(self.pipeline.pause(moment.time))
            except InputError as error:
                reason = reason or str(error).partition("; ")[0]
        capture.settle(moment, observation.moment if observation else None, reason)
        return observation

    def _fail(self, moment: LiveMoment, error: Exception) -> None:
        self._frame_seconds = self.capture.elapsed - moment.time  # a time-out is not a stuck loop
        self.fault, self._retry = error, time.monotonic() + self._pause
        self._pause = min(2 * self._pause, SLOWEST_RETRY)
        self.cut()


def answer_all(moments: Mapping[LiveCamera, LiveMoment]) -> None:
    """Observe a moment of each of several that share a `Model`. A failure is left in `fault`."""
    batch = [camera for camera, moment in moments.items() if camera._suits_a_batch(moment)]
    observers = {x: partial(x._observe, len(batch) < 2 or x not in batch) for x in moments}
    lost: Exception | None = None  # after which the others need not wait for the same time-out
    if len(batch) > 1:
        frames = dict(
            x for camera in batch for x in camera.pipeline.frames(moments[camera]).items()
        )
        try:
            scenes = dict(zip(frames, step_all(list(frames), list(frames.values())), strict=True))
            observers |= {x: partial(x.pipeline.conclude, scenes=scenes) for x in batch}
        except Exception as error:
            # Alone, a refused batch's frames show whose fault it was. Some were learned already.
            lost = error if may_pass(error) else None
    for camera, moment in moments.items():
        if lost:
            camera._fail(moment, lost)
        else:
            earlier = camera.fault
            camera._answer(moment, observers[camera])
            lost = camera.fault if camera.fault is not earlier and not camera.has_failed else None
