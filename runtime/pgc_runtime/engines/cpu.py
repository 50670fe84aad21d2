"""ONNX Runtime on the CPU."""

import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Graph
from pgc_runtime.engines.onnx_runtime import open_session, session_options, usable_cores
from pgc_runtime.engines.options import Options
from pgc_runtime.extras import require
from pgc_runtime.sensors.sound import Floats

# On the CPU each of these is slower than the two steps that it replaces.
SLOWER_FUSIONS = ["SkipLayerNormFusion", "BiasGeluFusion"]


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
        options = session_options(onnxruntime, threads or usable_cores())
        self._sessions = {
            name: open_session(
                onnxruntime,
                path,
                options,
                "CPUExecutionProvider",
                disabled_optimizers=SLOWER_FUSIONS,
            )
            for name, path in graphs.items()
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
