"""Show the model an earlier picture or silence again, while nothing has changed since."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgc_runtime.bundle.files import Bundle
from pgc_runtime.engines import Engine
from pgc_runtime.engines.gpu import GpuEngine
from pgc_runtime.inference.frame import Frame, given_arrays
from pgc_runtime.sensors.inputs import PICTURE, SOUND, Sensed
from pgc_runtime.sensors.novelty import same
from pgc_runtime.sensors.sound import Floats
from pgc_runtime.sensors.stillness import Silence, Thumbnail

LONGEST_REUSE = 50  # pictures or windows; not seconds, so that a file always gives one result


class Held(NamedTuple):
    """What the model was last shown. Later frames are compared with it, so slow change adds up."""

    sensed: Sensed
    summary: Any  # a Thumbnail, a Silence, or None for any other sound
    age: int = 0


class Reuse:
    """One camera's. Given the same values again, an `Encoder` runs no graph and finds no novelty.

    It asks the frozen head and never a calibrator, so features do not depend on the method.
    """

    def __init__(self, bundle: Bundle) -> None:
        self._recipes: Mapping[str, Any] = bundle.manifest.network.sensors
        self._bundle, self._exact = bundle, bundle.manifest.exact
        self.cut()

    @classmethod
    def on(cls, bundle: Bundle, engine: Engine) -> "Reuse | None":
        """None on CUDA, where looking at every picture on the CPU would hold the GPU up."""
        return None if isinstance(engine, GpuEngine) else cls(bundle)

    def cut(self) -> None:
        self._held: dict[str, Held] = {}
        self._features: dict[str, Floats] = {}
        self._window: Floats = np.zeros(0, np.float32)

    def read(self, frame: Frame) -> dict[str, Sensed]:
        """As `Encoder.read`, but a sensor that has not changed gives its earlier object."""
        readers = {PICTURE: self._picture, SOUND: self._sound}
        self._held = {
            sensor: readers[sensor](self._held.get(sensor), given, frame)
            for sensor, given in given_arrays(self._bundle.manifest.network, frame).items()
        }
        return {sensor: held.sensed for sensor, held in self._held.items()}

    def note(self, features: Mapping[str, Floats]) -> None:
        """Take the (1, width) features that came of the last `read`."""
        self._features = {view: rows.copy() for view, rows in features.items()}

    def _picture(self, held: Held | None, given: NDArray[Any], frame: Frame) -> Held:
        pixels = self._recipes[PICTURE]
        thumbnail = Thumbnail.of(given, pixels, frame.color)
        if held and held.age < LONGEST_REUSE and held.summary.is_like(thumbnail, self._lead):
            return held._replace(age=held.age + 1)
        return Held(pixels.read(given, frame, self._exact), thumbnail)

    def _sound(self, held: Held | None, given: NDArray[Any], frame: Frame) -> Held:
        sound = self._recipes[SOUND]
        sensed = sound.read(given, frame, self._exact)
        last, self._window = self._window, sensed.shown
        if held and same(last, sensed.shown):  # pictures come faster than windows do
            return held
        silence = Silence.of(sensed.shown, sound.sample_rate)
        if silence and held and held.age < LONGEST_REUSE and silence.is_like(held.summary):
            return held._replace(age=held.age + 1)
        return Held(sensed, silence)

    def _lead(self) -> float:
        """Return the logits by which the last frame's answer held, in its leading view."""
        if not self._features:
            return 0.0
        view, rows = next(iter(self._features.items()))
        logits = self._bundle.heads[view](rows)[0]
        if self._bundle.manifest.multi_label:
            return float(np.abs(logits).min())
        return float(np.ptp(np.sort(logits)[-2:]))
