"""From a picture and a window of sound to views, running only the graphs whose inputs changed."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgc_runtime.bundle.manifest import FBANK, PIXELS, Network
from pgc_runtime.engines import Engine
from pgc_runtime.sensors.picture import Color, Picture
from pgc_runtime.sensors.sound import Floats, SlidingLogMel


class Encoder:
    """Gives `views`, or all of the network's, as far as the sensors present allow."""

    def __init__(
        self, network: Network, engine: Engine, precision: str, views: Collection[str] | None = None
    ) -> None:
        self.network, self.engine = network, engine
        self._exact = precision == "fp32"  # the others' rounding hides a level in a pixel
        self.sources = {
            view: network.sources(view) for view in network.views if view in (views or [view])
        }
        self._makers = {name: graph for graph in network.graphs for name in graph.outputs}
        self._log_mel = SlidingLogMel()
        self._readings: dict[str, NDArray[Any]] = {}
        self._tensors: dict[str, Any] = {}

    def read(
        self, picture: Picture | None, window: Floats | None, color: Color = "rgb"
    ) -> dict[str, NDArray[Any]]:
        """Return what each sensor shows the model: a square of bytes, a window of sound."""
        readings: dict[str, NDArray[Any]] = {}
        if picture is not None:
            readings[PIXELS] = self.network.pixels.crop(picture, color, self._exact)
        if window is not None and self.network.filterbank:
            readings[FBANK] = window
        return readings

    def encode(self, readings: dict[str, NDArray[Any]]) -> dict[str, Floats]:
        """Return (1, width) features for each view whose sensors were all read."""
        for sensor, reading in readings.items():
            if sensor not in self._readings or not np.array_equal(reading, self._readings[sensor]):
                self._tensors = {
                    name: tensor
                    for name, tensor in self._tensors.items()
                    if sensor not in self.network.sources(name)
                }
                self._readings[sensor] = reading.copy()
        return {
            view: self.engine.fetch(self._tensor(view))
            for view, sensors in self.sources.items()
            if sensors <= readings.keys()
        }

    def _tensor(self, name: str) -> Any:
        if name not in self._tensors:
            if name in self._makers:
                graph = self._makers[name]
                outputs = self.engine.run(graph, [self._tensor(source) for source in graph.inputs])
                self._tensors.update(zip(graph.outputs, outputs, strict=True))
            else:
                self._tensors[name] = self._preprocess(name, self._readings[name])[None]
        return self._tensors[name]

    def _preprocess(self, sensor: str, reading: NDArray[Any]) -> Floats:
        if sensor == PIXELS:
            return self.network.pixels(reading)
        assert self.network.filterbank
        return self.network.filterbank.finish(self._log_mel(reading))
