"""The contract that every engine keeps, and the engines by device name."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from pgc_core import InputError
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Graph
from pgc_runtime.engines.cpu import CpuEngine
from pgc_runtime.engines.onnx_runtime import CudaEngine
from pgc_runtime.engines.openvino import OpenVinoEngine
from pgc_runtime.engines.options import Options
from pgc_runtime.engines.tensorrt import TensorRtEngine
from pgc_runtime.engines.triton.client import TritonEngine
from pgc_runtime.sensors.sound import Floats


class Engine(Protocol):
    batch: int  # the frames that it is best given at once
    patience: float  # the seconds for which it waits for a device that is lost but may return

    @property
    def identity(self) -> str:
        """The processor and the engine's version: whatever could change the numbers."""

    def run(self, graph: Graph, inputs: Sequence[Any]) -> Sequence[Any]:
        """Return the outputs, left on the device for the caller to keep.

        An input is a NumPy array or an earlier output. The work may wait for a `fetch`, so run
        all of a frame's graphs first.
        """

    def fetch(self, tensor: Any) -> Floats:
        """Copy an output to a NumPy array."""


class EngineKind(Protocol):
    @property
    def targets(self) -> Sequence[str]:
        """Those whose bundles it runs."""

    @property
    def addresses(self) -> Sequence[str]:
        """Examples of what may follow its name and a colon; empty text for the name alone."""

    def open(self, bundle: Bundle, options: Options) -> Engine: ...


ENGINES: dict[str, EngineKind] = {
    "cpu": CpuEngine,
    "cuda": CudaEngine,
    "tensorrt": TensorRtEngine,
    "openvino": OpenVinoEngine,
    "triton": TritonEngine,
}


def open_engine(
    bundle: Bundle,
    device: str | None = None,
    threads: int | None = None,
    batch: int = 1,
    callers: int = 1,
    verify: Callable[[Bundle, Engine], object] | None = None,
) -> Engine:
    """Load a bundle's graphs on a device, by default its target. See `Options`."""
    target = bundle.manifest.target
    name, _, address = (device or target).strip().partition(":")
    kind = ENGINES.get(name := name.lower())
    if kind is None or bool(address) not in map(bool, kind.addresses):
        devices = [f"{x}:{y}".rstrip(":") for x, each in ENGINES.items() for y in each.addresses]
        raise InputError(
            f"there is no device {device or target!r}; choose from {', '.join(devices)}"
        )
    if target not in kind.targets:
        raise InputError(
            f"{bundle.folder} is for the {target}; export it with --target {kind.targets[0]}"
        )
    if threads is not None and threads < 1:
        raise InputError(f"threads is {threads}; give 1 or more")
    if batch < 1:
        raise InputError(f"batch is {batch}; give 1 or more")
    return kind.open(bundle, Options(address, threads, batch, callers, verify))
