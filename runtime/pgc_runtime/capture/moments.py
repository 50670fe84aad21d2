"""A camera with its microphone, and when their next moment is due."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pgc_core import InputError
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.capture.health import SensorStatus
from pgc_runtime.capture.packets import PacketBuffer
from pgc_runtime.capture.sensors import CameraSensor, SoundSensor
from pgc_runtime.capture.source import Source
from pgc_runtime.media import Moment

# A word must lie whole in two windows to outlast the usual hold. Longer windows hold it longer.
SHORTEST_HOP, LONGEST_HOP, HOPS_IN_A_WINDOW = 0.25, 1.0, 10


def usual_audio_hop(network: Network) -> float:
    window = (network.window_samples or 0) / network.sample_rate
    return min(max(window / HOPS_IN_A_WINDOW, SHORTEST_HOP), LONGEST_HOP)


@dataclass(frozen=True)
class LiveMoment(Moment):
    """Its time is that of the run, and its other clocks are time.monotonic()."""

    seen: float | None = None  # when the picture was captured
    heard: float | None = None
    dropped_frames: int = 0  # so far
    lost_samples: int = 0  # so far, at the model's rate
    packets: PacketBuffer | None = None  # the camera's, from which a clip can be cut


class Capture:
    """Gives the newest picture and the latest window of sound. `statuses` is for any thread."""

    def __init__(self, sources: Sequence[Source], network: Network, audio_hop: float | None):
        self.sources, self.audio_hop = sources, audio_hop or usual_audio_hop(network)
        self.name = " + ".join(source.name for source in sources)
        self.camera = next((CameraSensor(x, x.pictures) for x in sources if x.pictures), None)
        self.microphone = next((SoundSensor(x, x.sound) for x in sources if x.sound), None)
        self.sensors = [x for x in (self.camera, self.microphone) if x]  # that it may have
        self._window_seconds = (network.window_samples or 0) / network.sample_rate
        self._started, self._taken, self._hop = time.monotonic(), -math.inf, 0.0
        self._has_new_sound, self._cold_seconds = False, 0.0  # that the last such frame took

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def start(self, announce: Callable[[], None]) -> None:
        """Call `announce` at news that may make a moment due, as each call wakes the loop."""

        def when_due() -> None:
            if time.monotonic() - self._taken >= self._hop:
                announce()

        for source in self.sources:
            source.start(when_due)

    def has_ended(self) -> bool:
        """Tell whether a recording is over. Raise if a source is past any retry."""
        for source in (x for x in self.sources if x.finished and x.refusal):
            raise InputError(f"cannot read {source.name}: {source.refusal}")
        return any(source.finished for source in self.sources)

    def statuses(self) -> tuple[SensorStatus, ...]:
        now = time.monotonic()
        return tuple(filter(None, (sensor.status(now) for sensor in self.sensors)))

    def take(self, hop: float) -> LiveMoment | None:
        """Return the next moment, if one is due and `hop` seconds have passed since the last."""
        now, camera, microphone = time.monotonic(), self.camera, self.microphone
        self._hop = hop
        if now - self._taken < hop:
            return None
        shot = camera.current(now) if camera else None
        is_new = bool(camera and shot and camera.take(shot))
        shot = camera.seen if camera and shot else None
        if shot and not is_new and shot.interval < self.audio_hop:  # the next one is near
            return None
        period = self._sound_period() if is_new else self.audio_hop
        self._has_new_sound = bool(
            microphone and microphone.listen(now, period, max(self.audio_hop, hop))
        )
        if not (self._has_new_sound or is_new):
            return None
        self._taken, heard = now, microphone.heard if microphone else None
        return LiveMoment(
            now - self._started,
            shot.picture if shot else None,
            heard.samples if heard else None,
            heard.span if heard and not shot else 0.0,
            shot.arrival - shot.delay if shot else None,
            heard.arrival if heard else None,
            camera.dropped if camera else 0,
            microphone.lost if microphone else 0,
            camera.source.packets if camera else None,
        )

    def settle(self, given: LiveMoment, used: Moment | None, reason: str = "") -> None:
        """Take note of how much of the last moment the model could use, and why not the rest."""
        if self._has_new_sound:
            self._cold_seconds = time.monotonic() - self._taken
        parts = [(self.camera, given.seen, used and used.image is not None)]
        for sensor, arrival, was_used in [
            *parts,
            (self.microphone, given.heard, used and used.audio is not None),
        ]:
            if sensor and arrival and reason and not was_used:
                sensor.refuse(arrival, reason)
            elif sensor and arrival:
                sensor.accept()

    def _sound_period(self) -> float:
        """Stretch a hop that would leave pictures under half of the time, if no sound is missed."""
        cold = self._cold_seconds
        return max(
            self.audio_hop, min(2 * cold, self.audio_hop + cold, self._window_seconds - cold)
        )
