"""Native TensorRT, on CuPy's memory and streams."""

import logging
from collections.abc import Callable
from typing import Any

from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Graph
from pgc_runtime.engines.cuda import Cuda, address, cuda
from pgc_runtime.engines.gpu import BoundGraph, GpuEngine
from pgc_runtime.engines.plans import load_plan, logger, tensorrt, tensorrt_version
from pgc_runtime.extras import DeviceError, gpu_name, require

log = logging.getLogger(__name__)


class TensorRtEngine(GpuEngine):
    targets = ("tensorrt", "cuda")

    def __init__(self, bundle: Bundle, batch: int) -> None:
        require("cupy", "tensorrt")
        self._gpu_name = gpu_name()
        self._runtime = tensorrt().Runtime(logger())
        self._engines: list[Any] = []
        self.identity = f"{tensorrt_version()} on {self._gpu_name}"
        super().__init__(bundle, batch, cuda())

    def _bind(self, graph: Graph, frames: int, stream: Any) -> BoundGraph:
        path, load = self._bundle.path(graph.name), self._runtime.deserialize_cuda_engine
        engine, checksum = load_plan(path, self._gpu_name, load, frames)
        # With the plans' checksums in it, every new engine has to pass parity before it is used.
        self.identity += f" {checksum}"
        self._engines.append(engine)  # which has to outlive its context
        context = engine.create_execution_context()
        if context is None:
            raise DeviceError(
                f"{self._gpu_name} has no memory left for {graph.name}; free some, or use fp16"
            )
        inputs, outputs = (
            self._buffers([engine.get_tensor_shape(name) for name in names])
            for names in (graph.inputs, graph.outputs)
        )
        for name, buffer in zip(graph.inputs + graph.outputs, inputs + outputs, strict=True):
            context.set_tensor_address(name, address(buffer))

        def run() -> None:
            if not context.execute_async_v3(stream.ptr):
                raise DeviceError(f"TensorRT failed to run {graph.name}; run pgc build --force")

        run()  # the first run sets things up in ways that cannot be captured
        stream.synchronize()
        return BoundGraph(inputs, outputs, replay_of(self.gpu, graph.name, run))


def replay_of(gpu: Cuda, name: str, run: Callable[[], None]) -> Callable[[], None]:
    """An engine that waits for the GPU in mid-run, as for a loop, cannot be a CUDA graph."""
    try:
        return gpu.capture(run, run)[0]  # which holds the engine's context
    except (DeviceError, RuntimeError) as error:  # the second is CuPy's
        log.info(f"{name} runs without a CUDA graph, which is a little slower ({error})")
    run()  # raises if more than the capture has failed
    return run
