"""ONNX Runtime on the CPU."""

import platform
import re
import time
import timeit
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Graph
from pgc_runtime.engines.onnx_runtime import open_session, session_options, usable_cores
from pgc_runtime.engines.options import Options
from pgc_runtime.extras import require
from pgc_runtime.sensors.sound import Floats

# On the CPU each of these is slower than the two steps that it replaces.
SLOWER_FUSIONS = ["SkipLayerNormFusion", "BiasGeluFusion"]
QUICK = 1e-3  # seconds: a graph that takes less loses more to waking threads than it gains
LARGEST_QUICK = 8_000_000  # bytes, which take about that long to read


def processor() -> str:
    """Describe all of this CPU that decides which kernels run."""
    cpuinfo = Path("/proc/cpuinfo").read_text() if psutil.LINUX else ""
    traits = re.findall(r"^(?:model name|flags|Features|CPU part).*", cpuinfo, re.MULTILINE)
    return f"{platform.machine()} {sorted(set(traits))}"


class CpuEngine:
    targets = ("cpu", "cuda", "tensorrt", "openvino")
    addresses = ("",)
    batch, patience = 1, 0.0  # a CPU gains nothing from a batch

    def __init__(self, graphs: Mapping[str, Path], threads: int | None) -> None:
        onnxruntime = require("onnxruntime")
        self._version = onnxruntime.__version__
        self._sessions = {
            name: _session(onnxruntime, path, threads) for name, path in graphs.items()
        }

    @classmethod
    def open(cls, bundle: Bundle, options: Options) -> "CpuEngine":
        return cls(bundle.graph_paths(), options.threads)

    @property
    def identity(self) -> str:
        return f"onnxruntime {self._version} on {processor()}"

    def run(self, graph: Graph, inputs: Sequence[Any]) -> Sequence[Any]:
        feed = dict(zip(graph.inputs, inputs, strict=True))
        return self._sessions[graph.name].run(graph.outputs, feed)

    def fetch(self, tensor: Any) -> Floats:
        return tensor.copy()


def _session(onnxruntime: Any, path: Path, threads: int | None) -> Any:
    """With no number of `threads`, a quick graph gets one, and any other gets every core."""

    def opened(count: int) -> Any:
        options, provider = session_options(onnxruntime, count), "CPUExecutionProvider"
        return open_session(
            onnxruntime, path, options, provider, disabled_optimizers=SLOWER_FUSIONS
        )

    if not threads and path.stat().st_size <= LARGEST_QUICK and _is_quick(single := opened(1)):
        return single
    return opened(threads or usable_cores())


def _is_quick(session: Any) -> bool:
    shapes = {x.name: (1, *x.shape[1:]) for x in session.get_inputs()}
    if not all(isinstance(size, int) for shape in shapes.values() for size in shape):
        return False
    feed = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    # The first run allocates. The processor's clock is used, so that a busy machine chooses alike.
    timer = timeit.Timer(lambda: session.run(None, feed), timer=time.thread_time)
    try:
        return min(timer.repeat(2, number=1)) < QUICK
    except Exception:  # the parity check says what is wrong with a graph that cannot run
        return False
