"""Queue one batch's work on a GPU: only what is new is sent, and only the graphs it feeds run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgc_core.arrays import Array
from pgc_runtime.bundle.manifest import Graph, Network
from pgc_runtime.engines.cuda import Replayed
from pgc_runtime.engines.gpu import GpuEngine
from pgc_runtime.inference.staging import STAGERS, Staged
from pgc_runtime.sensors.inputs import SOUND

MOST_FORMATS = 24  # of pictures and sounds, whose buffers and CUDA graphs are kept


class Row(NamedTuple):
    """One frame of a batch on the GPU."""

    batch: Array
    place: int


@dataclass
class Resident:
    """What stays on the GPU of a camera's last frame."""

    sources: Mapping[str, set[str]]  # the sensors of each view in use
    staged: dict[str, Staged] = field(default_factory=dict)
    sound: Row | None = None  # the GPU's copy of the staged sound
    tensors: dict[str, Row] = field(default_factory=dict)
    features: dict[str, NDArray[Any]] = field(default_factory=dict)  # (1, width), pinned

    def forget(self) -> None:
        self.staged, self.sound, self.tensors, self.features = {}, None, {}, {}


@dataclass
class Job:
    """One camera's frame on its way."""

    camera: Resident
    views: list[str]
    staged: dict[str, Future[Staged]]  # for each sensor that the frame has


class Launcher:
    """It is made and used on the GPU's thread."""

    def __init__(self, network: Network, engine: GpuEngine) -> None:
        self._network, self._engine, self._gpu = network, engine, engine.gpu
        self._tensor_of = {recipe.sensor: name for name, recipe in network.inputs.items()}
        names = [*network.inputs, *(name for graph in network.graphs for name in graph.outputs)]
        self._sources = {name: network.sources(name) for name in names}
        self._streams = {name: engine.stream(name) for name in names}
        self._inputs = {name for graph in network.graphs for name in graph.inputs}
        self._makers: dict[str, set[str]] = defaultdict(set)  # the graphs that lead to a tensor
        for graph in network.graphs:
            for name in graph.outputs:
                self._makers[name] = {graph.name}.union(*(self._makers[x] for x in graph.inputs))
        self._preparing = lru_cache(MOST_FORMATS)(partial(_preparing, engine))

    def launch(self, jobs: Sequence[Job]) -> list[Any]:
        """Return the events that mark the end of the work."""
        taken = set()
        for sensor in STAGERS:
            if present := [job for job in jobs if sensor in job.staged]:
                self._take(sensor, present)
                taken.add(sensor)
            for graph in self._network.graphs:
                sources = self._sources[graph.outputs[0]]
                is_due = sensor in sources and sources <= taken
                if is_due and (cameras := [job.camera for job in jobs if self._lacks(job, graph)]):
                    self._run(graph, cameras)
        return self.events()

    def events(self) -> list[Any]:
        return [stream.record() for stream in {id(x): x for x in self._streams.values()}.values()]

    def _lacks(self, job: Job, graph: Graph) -> bool:
        name, camera = graph.outputs[0], job.camera
        is_kept = name in camera.tensors or name in camera.features
        return not is_kept and any(graph.name in self._makers[view] for view in job.views)

    def _take(self, sensor: str, jobs: Sequence[Job]) -> None:
        """Send and prepare the readings that changed, together where their formats agree."""
        alike: dict[Any, list[Resident]] = defaultdict(list)
        for job in jobs:
            camera, staged = job.camera, job.staged[sensor].result()
            if staged is not camera.staged.get(sensor):
                camera.staged[sensor] = staged
                for kept in (camera.tensors, camera.features):
                    for name in [name for name in kept if sensor in self._sources[name]]:
                        del kept[name]
                alike[staged.format, staged.pinned.shape, staged.pinned.dtype].append(camera)
        with self._streams[self._tensor_of[sensor]]:
            for (form, shape, dtype), cameras in alike.items():
                preparing = self._preparing(form, (len(cameras), *shape), dtype)
                for place, camera in enumerate(cameras):
                    self._send(camera.staged[sensor], preparing.source[place], camera.sound)
                prepared = self._copied(preparing())
                sound = self._copied(preparing.source) if sensor == SOUND else None
                for place, camera in enumerate(cameras):
                    camera.tensors[self._tensor_of[sensor]] = Row(prepared, place)
                    if sound is not None:
                        camera.sound = Row(sound, place)

    def _send(self, staged: Staged, target: Array, earlier: Row | None) -> None:
        if repeated := staged.repeated:
            assert earlier
            self._gpu.copy(target[:repeated], earlier.batch[earlier.place, -repeated:])
            self._gpu.copy(target[repeated:], staged.pinned[repeated:])
        else:
            self._gpu.copy(target, staged.pinned)

    def _run(self, graph: Graph, cameras: Sequence[Resident]) -> None:
        """A batch that would be mostly empty is run one frame at a time."""
        frames = self._engine.batch if len(cameras) >= max(self._engine.batch / 2, 2) else 1
        bound, stream = self._engine.bound[graph.name, frames], self._streams[graph.outputs[0]]
        for name in graph.inputs:
            if self._streams[name] is not stream:
                stream.wait_event(self._streams[name].record())
        with stream:
            for start in range(0, len(cameras), frames):
                batch = cameras[start : start + frames]
                for name, buffer in zip(graph.inputs, bound.inputs, strict=True):
                    self._gather(buffer, [camera.tensors[name] for camera in batch])
                bound.replay()
                for name, buffer in zip(graph.outputs, bound.outputs, strict=True):
                    self._keep(name, buffer, batch)

    def _gather(self, buffer: Array, rows: Sequence[Row]) -> None:
        """Rows that lie together are copied together."""
        for _, run in groupby(enumerate(rows), lambda x: (id(x[1].batch), x[1].place - x[0])):
            (start, (batch, place)), *others = run
            count = 1 + len(others)
            self._gpu.copy(buffer[start : start + count], batch[place : place + count])

    def _keep(self, name: str, buffer: Array, cameras: Sequence[Resident]) -> None:
        """Copy an output, which the next replay overwrites."""
        is_view = name in self._network.views
        if name in self._inputs or not is_view:
            tokens = self._copied(buffer)
            for place, camera in enumerate(cameras):
                camera.tensors[name] = Row(tokens, place)
        if is_view:
            features = self._gpu.pinned(buffer.shape, np.float32)
            self._gpu.copy(features, buffer)
            for place, camera in enumerate(cameras):
                camera.features[name] = features[place : place + 1]

    def _copied(self, array: Array) -> Array:
        copy = self._gpu.xp.empty(array.shape, array.dtype)
        self._gpu.copy(copy, array)
        return copy


def _preparing(engine: GpuEngine, form: Any, shape: tuple[int, ...], dtype: Any) -> Replayed:
    return Replayed(engine.gpu, form.prepare, engine.gpu.xp.empty(shape, dtype))
