"""What the GPU engines share: graphs bound to fixed buffers, and replayed on streams."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgc_core import InputError
from pgc_core.arrays import Array, to_numpy
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Graph
from pgc_runtime.engines.cuda import Cuda
from pgc_runtime.engines.options import Options
from pgc_runtime.sensors.sound import Floats


@dataclass(frozen=True)
class BoundGraph:
    """`replay` queues one run, from `inputs` to `outputs`: each (frames, ...) in float32."""

    inputs: list[Array]
    outputs: list[Array]
    replay: Callable[[], object]


class GpuEngine(ABC):
    """Each graph is loaded for one frame, and again for `batch`: a CUDA graph has fixed shapes."""

    identity: str
    addresses = ("",)
    patience = 0.0

    def __init__(self, bundle: Bundle, batch: int, gpu: Cuda) -> None:
        self.gpu, self._bundle = gpu, bundle
        self.batch = batch if bundle.manifest.batched else 1
        self.identity += f", {gpu.xp.__name__} {gpu.xp.__version__}, batch {self.batch}"
        self.bound = gpu.submit(self._bind_all).result()

    @classmethod
    def open(cls: Any, bundle: Bundle, options: Options) -> "GpuEngine":
        return cls(bundle, options.batch)

    @abstractmethod
    def _bind(self, graph: Graph, frames: int, stream: Any) -> BoundGraph:
        """Load a graph, and capture its run on `stream`, which is the current one."""

    def stream(self, tensor: str) -> Any:
        """Each sensor has a stream and so has their fusion, so the towers run side by side."""
        return self.gpu.stream(frozenset(self._bundle.manifest.network.sources(tensor)))

    def run(self, graph: Graph, inputs: Sequence[Any]) -> Sequence[Any]:
        return self.gpu.submit(self._run, graph, inputs).result()

    def fetch(self, tensor: Any) -> Floats:
        return self.gpu.submit(to_numpy, tensor).result()

    def _buffers(self, shapes: Sequence[Sequence[int]]) -> list[Array]:
        return [self.gpu.xp.zeros(tuple(shape), np.float32) for shape in shapes]

    def _bind_all(self) -> dict[tuple[str, int], BoundGraph]:
        bound = {}
        for graph in self._bundle.manifest.network.graphs:
            for frames in sorted({1, self.batch}):
                with self.gpu.alone(), self.stream(graph.outputs[0]) as stream:
                    bound[graph.name, frames] = self._bind(graph, frames, stream)
                    stream.synchronize()
        return bound

    def _run(self, graph: Graph, inputs: Sequence[Any]) -> Sequence[Any]:
        bound = self.bound[graph.name, 1]
        with self.stream(graph.outputs[0]) as stream:
            for name, buffer, tensor in zip(graph.inputs, bound.inputs, inputs, strict=True):
                if tensor.shape != buffer.shape:
                    raise InputError(f"{name} has shape {tensor.shape}; expected {buffer.shape}")
                buffer[...] = self.gpu.xp.asarray(tensor)
            bound.replay()
            outputs = [buffer.copy() for buffer in bound.outputs]
            stream.synchronize()
        return outputs
