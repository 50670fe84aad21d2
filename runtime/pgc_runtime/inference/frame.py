"""What goes into a model, and what comes out of it."""

import weakref
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import ArrayLike, NDArray
from PIL.Image import Image

from pgc_core import InputError
from pgc_runtime.bundle.manifest import FBANK, PIXELS, Network
from pgc_runtime.sensors.novelty import new_samples, same
from pgc_runtime.sensors.picture import Color, as_picture, check_color
from pgc_runtime.sensors.resampling import resampled_length
from pgc_runtime.sensors.sound import FRAME_SAMPLES, Floats

SENSOR_NAMES = {PIXELS: "a picture", FBANK: "at least 25 ms of sound"}


class NoViewError(InputError):
    """A frame holds nothing that the views in use can take."""


class Frame(NamedTuple):
    """The arguments of `Classifier.step`."""

    image: ArrayLike | Image | None = None
    audio: ArrayLike | None = None
    sample_rate: float | None = None
    color: Color = "rgb"

    def arrays(self, network: Network) -> dict[str, NDArray[Any]]:
        """Return (height, width, 3) bytes and the (channels, samples) heard, copying neither."""
        arrays: dict[str, NDArray[Any]] = {}
        if self.image is not None:
            check_color(self.color)
            arrays[PIXELS] = as_picture(self.image)
        if self.audio is not None and network.filterbank:
            if self.sample_rate is None:
                raise InputError("the sound has no sample_rate; pass one, such as 48_000")
            channels = network.filterbank.newest_channels(self.audio, self.sample_rate)
            if resampled_length(channels.shape[1], self.whole_rate) >= FRAME_SAMPLES:
                arrays[FBANK] = channels
        return arrays

    @property
    def whole_rate(self) -> int:
        return round(self.sample_rate or 0)


def possible_views(sources: Mapping[str, set[str]], sensors: Collection[str]) -> list[str]:
    """Return the views whose `sources` are all among the sensors, or raise if there are none."""
    views = [view for view, needed in sources.items() if needed.issubset(sensors)]
    if not views:
        fewest = min(sources.values(), key=len)
        wanted = " and ".join(SENSOR_NAMES[sensor] for sensor in sorted(fewest))
        raise NoViewError(f"no view in {list(sources)} can run; give {wanted}")
    return views


@dataclass(frozen=True, eq=False)
class Reading:
    """What a sensor gave: a picture's bytes, or a flat run of samples. It is never written to."""

    values: NDArray[Any]
    follows: "weakref.ref[Reading] | None" = None  # a reading that it was compared with already
    new_values: int = 0  # since that one

    def novelty(self, earlier: "Reading | None") -> float:
        """Nearly equal pictures are left to the calibrator, which judges by their features."""
        if earlier is None or earlier is self:
            return float(earlier is None)
        if self.follows and self.follows() is earlier:
            return self.new_values / self.values.size
        if self.values.ndim == 1:
            return new_samples(earlier.values, self.values) / self.values.size
        return float(not same(earlier.values, self.values))


@dataclass(frozen=True)
class Encoding:
    features: dict[str, Floats]  # (1, width) for each view that could run
    readings: dict[str, Reading]  # by sensor, to judge a later frame's novelty

    def novelty(
        self, last: Mapping[str, Reading], sources: Mapping[str, set[str]]
    ) -> dict[str, float]:
        """Return how much of each view is new since the `last` readings."""
        shares = {name: x.novelty(last.get(name)) for name, x in self.readings.items()}
        return {
            view: sum(shares[sensor] for sensor in sources[view]) / len(sources[view])
            for view in self.features
        }
