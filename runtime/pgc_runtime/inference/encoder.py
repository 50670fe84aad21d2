"""From a frame to views, running only the graphs whose inputs changed."""

from collections.abc import Collection, Mapping
from typing import Any

from numpy.typing import NDArray

from pgc_runtime.bundle.manifest import Network
from pgc_runtime.engines import Engine
from pgc_runtime.inference.frame import Encoding, Frame, Reading, given_arrays, possible_views
from pgc_runtime.inference.reuse import Reuse
from pgc_runtime.sensors.inputs import Sensed
from pgc_runtime.sensors.novelty import same
from pgc_runtime.sensors.sound import Floats


class Encoder:
    """Gives `views`, or all of the network's, as far as the sensors present allow."""

    def __init__(
        self, network: Network, engine: Engine, exact: bool, views: Collection[str] | None = None
    ) -> None:
        self.network, self.engine, self._exact = network, engine, exact
        self.sources = {
            view: network.sources(view) for view in network.views if view in (views or [view])
        }
        self._makers = {name: graph for graph in network.graphs for name in graph.outputs}
        self._prepare = {name: recipe.for_stream() for name, recipe in network.inputs.items()}
        self._shown: dict[str, NDArray[Any]] = {}
        self._tensors: dict[str, Any] = {}

    def __call__(self, frame: Frame, reuse: Reuse | None = None) -> Encoding:
        sensed = (reuse or self).read(frame)
        possible_views(self.network, self.sources, sensed)
        features = self.encode({sensor: x.shown for sensor, x in sensed.items()})
        if reuse:
            reuse.note(features)
        return Encoding(features, {sensor: Reading(x.compared) for sensor, x in sensed.items()})

    def read(self, frame: Frame) -> dict[str, Sensed]:
        given, recipes = given_arrays(self.network, frame), self.network.sensors
        return {sensor: recipes[sensor].read(x, frame, self._exact) for sensor, x in given.items()}

    def encode(self, shown: Mapping[str, NDArray[Any]]) -> dict[str, Floats]:
        """Return (1, width) features for each view whose sensors are all shown."""
        for sensor, values in shown.items():
            if sensor not in self._shown or not same(values, self._shown[sensor]):
                self._tensors = {
                    name: tensor
                    for name, tensor in self._tensors.items()
                    if sensor not in self.network.sources(name)
                }
                self._shown[sensor] = values.copy("K")
        views = [view for view, sensors in self.sources.items() if sensors <= shown.keys()]
        tensors = {view: self._tensor(view) for view in views}  # all, so a server is asked once
        return {view: self.engine.fetch(tensor) for view, tensor in tensors.items()}

    def _tensor(self, name: str) -> Any:
        if name not in self._tensors:
            if name in self._makers:
                graph = self._makers[name]
                outputs = self.engine.run(graph, [self._tensor(source) for source in graph.inputs])
                self._tensors.update(zip(graph.outputs, outputs, strict=True))
            else:
                shown = self._shown[self.network.inputs[name].sensor]
                self._tensors[name] = self._prepare[name](shown)[None]
        return self._tensors[name]
