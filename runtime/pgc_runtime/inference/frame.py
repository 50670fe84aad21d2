"""What goes into a model, and what comes out of it."""

import weakref
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from pgc_core import InputError
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.sensors.inputs import Frame as Frame
from pgc_runtime.sensors.novelty import new_samples, same
from pgc_runtime.sensors.sound import Floats


class NoViewError(InputError):
    """A frame holds nothing that the views in use can take."""


def given_arrays(network: Network, frame: Frame) -> dict[str, NDArray[Any]]:
    """View the parts of a frame that the network takes, by sensor."""
    arrays = {sensor: recipe.given(frame) for sensor, recipe in network.sensors.items()}
    return {sensor: array for sensor, array in arrays.items() if array is not None}


def possible_views(
    network: Network, sources: Mapping[str, set[str]], sensors: Collection[str]
) -> list[str]:
    """Return the views whose `sources` are all among the sensors, or raise if there are none."""
    views = [view for view, needed in sources.items() if needed.issubset(sensors)]
    if not views:
        fewest = min(sources.values(), key=len)
        wanted = " and ".join(network.sensors[sensor].least for sensor in sorted(fewest))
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
