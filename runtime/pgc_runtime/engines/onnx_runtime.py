"""ONNX Runtime's sessions, and its engine for CUDA."""

import contextlib
import io
import os
from abc import abstractmethod
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import BATCH_AXIS, Graph
from pgc_runtime.engines.cuda import address, cuda
from pgc_runtime.engines.gpu import BoundGraph, GpuEngine
from pgc_runtime.extras import DeviceError, gpu_name, how_to_install, require

CUDA_PROVIDER = "CUDAExecutionProvider"


def usable_cores() -> int:
    physical = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return min(physical, len(os.sched_getaffinity(0))) if psutil.LINUX else physical


def session_options(onnxruntime: Any, threads: int, frames: int = 1) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # errors reach us as exceptions
    # Each graph has its own threads, which would otherwise spin while the next graph runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # With every shape known, no arithmetic on shapes is left, which a GPU would hand to the CPU.
    options.add_free_dimension_override_by_name(BATCH_AXIS, frames)
    return options


def open_session(onnxruntime: Any, path: Path, options: Any, provider: Any, **more: Any) -> Any:
    try:
        return onnxruntime.InferenceSession(
            path, options, [provider], enable_fallback=False, **more
        )
    except Exception as error:  # its exceptions share no narrower base
        raise DeviceError(
            f"onnxruntime {onnxruntime.__version__} cannot load {path.name} on this device "
            f"({' '.join(str(error).split())[-300:]}); run pgc doctor"
        ) from error


class BoundSessions(GpuEngine):
    """ONNX Runtime's sessions on fixed buffers, whichever provider owns their memory."""

    _memory: str  # ONNX Runtime's name for it

    @abstractmethod
    def _open(self, path: Path, options: Any, stream: Any) -> Any: ...

    def _bind(self, graph: Graph, frames: int, stream: Any) -> BoundGraph:
        onnxruntime = require("onnxruntime")
        options = session_options(onnxruntime, 1, frames)
        session = self._open(self._bundle.path(graph.name), options, stream)
        shapes = {
            x.name: (frames, *x.shape[1:]) for x in session.get_inputs() + session.get_outputs()
        }
        binding, sides = session.io_binding(), []
        for names, bind in (graph.inputs, binding.bind_input), (graph.outputs, binding.bind_output):
            sides.append(self._buffers([shapes[name] for name in names]))
            for name, buffer in zip(names, sides[-1], strict=True):
                bind(name, self._memory, 0, np.float32, buffer.shape, address(buffer))
        stream.synchronize()
        session.run_with_iobinding(binding)  # the first run captures the CUDA graph
        queued = onnxruntime.RunOptions()
        queued.add_run_config_entry("disable_synchronize_execution_providers", "1")
        return BoundGraph(sides[0], sides[1], partial(session.run_with_iobinding, binding, queued))


class CudaEngine(BoundSessions):
    targets = ("cuda", "tensorrt")
    _memory = "cuda"

    def __init__(self, bundle: Bundle, batch: int) -> None:
        onnxruntime = require("onnxruntime", "cuda")
        if CUDA_PROVIDER not in onnxruntime.get_available_providers():
            raise DeviceError(
                "this onnxruntime has no CUDA; run pip uninstall onnxruntime onnxruntime-gpu, "
                f"then {how_to_install('cuda')}"
            )
        self.identity = f"onnxruntime {onnxruntime.__version__} on {gpu_name()}"
        with contextlib.redirect_stdout(io.StringIO()):  # standard output is for results
            onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed
        super().__init__(bundle, batch, cuda())

    def _open(self, path: Path, options: Any, stream: Any) -> Any:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        settings = {
            "use_tf32": "0",  # TF32 has only fp16's ten bits
            "enable_cuda_graph": "1",
            "user_compute_stream": str(stream.ptr),
        }
        session = open_session(require("onnxruntime"), path, options, (CUDA_PROVIDER, settings))
        if CUDA_PROVIDER not in session.get_providers():
            raise DeviceError("CUDA did not load, and onnxruntime fell to the CPU; run pgc doctor")
        return session
