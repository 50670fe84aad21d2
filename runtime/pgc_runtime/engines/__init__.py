"""The contract that every engine keeps, and the engines by device name."""

from collections.abc import Sequence
from typing import Any, Protocol

from pgc_core import InputError
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Graph
from pgc_runtime.engines.cpu import CpuEngine
from pgc_runtime.engines.onnx_runtime import CudaEngine
from pgc_runtime.engines.tensorrt import TensorRtEngine
from pgc_runtime.sensors.sound import Floats


class Engine(Protocol):
    @property
    def identity(self) -> str:
        """The processor and the engine's version: whatever could change the numbers."""

    def run(self, graph: Graph, inputs: Sequence[Any]) -> Sequence[Any]:
        """Return the outputs, left on the device for the caller to keep.

        An input is a NumPy array or an earlier output.
        """

    def fetch(self, tensor: Any) -> Floats:
        """Copy an output to a NumPy array."""


class EngineKind(Protocol):
    @property
    def targets(self) -> Sequence[str]:
        """Those whose bundles it runs."""

    def open(self, bundle: Bundle, threads: int | None, batch: int) -> Engine: ...


ENGINES: dict[str, EngineKind] = {"cpu": CpuEngine, "cuda": CudaEngine, "tensorrt": TensorRtEngine}


def open_engine(
    bundle: Bundle, device: str | None = None, threads: int | None = None, batch: int = 1
) -> Engine:
    """Load a bundle's graphs on a device, by default its target. Only a GPU runs batches."""
    target = bundle.manifest.target
    device = device or target
    if device not in ENGINES:
        raise InputError(f"there is no device {device!r}; choose from {', '.join(ENGINES)}")
    if target not in ENGINES[device].targets:
        raise InputError(f"{bundle.folder} is for the {target}; export it with --target {device}")
    if threads is not None and threads < 1:
        raise InputError(f"threads is {threads}; give 1 or more")
    if batch < 1:
        raise InputError(f"batch is {batch}; give 1 or more")
    return ENGINES[device].open(bundle, threads, batch)
