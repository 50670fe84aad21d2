"""Runs the model.onnx beside it on Triton's Python backend, for a server that has no other.

The repository gets this file as model.py. It needs only NumPy and ONNX Runtime.
"""

import json
import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np


class TritonPythonModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        onnxruntime = import_module("onnxruntime")
        self._triton = import_module("triton_python_backend_utils")
        config = json.loads(arguments["model_config"])
        self._inputs, self._outputs = (
            [tensor["name"] for tensor in config[side]] for side in ("input", "output")
        )
        provider: tuple[str, dict[str, str]] = "CPUExecutionProvider", {}
        if arguments["model_instance_kind"] == "GPU":
            settings = {"device_id": arguments["model_instance_device_id"], "use_tf32": "0"}
            provider = "CUDAExecutionProvider", settings
            if provider[0] in onnxruntime.get_available_providers():
                onnxruntime.preload_dlls()
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # models share cores
        path = Path(arguments["model_repository"], arguments["model_version"], "model.onnx")
        self._session = onnxruntime.InferenceSession(path, options, [provider])
        self._session.disable_fallback()
        if provider[0] not in self._session.get_providers():
            raise RuntimeError(
                "onnxruntime cannot use the GPU; install onnxruntime-gpu, or hide the GPU from "
                "the server with an empty CUDA_VISIBLE_DEVICES"
            )

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        """Run the requests of one batch together."""
        triton = self._triton
        given = {
            name: [triton.get_input_tensor_by_name(x, name).as_numpy() for x in requests]
            for name in self._inputs
        }
        feed = {name: np.concatenate(parts) for name, parts in given.items()}
        starts = np.cumsum([len(part) for part in given[self._inputs[0]]])[:-1]
        outputs = [np.split(x, starts) for x in self._session.run(self._outputs, feed)]
        return [
            triton.InferenceResponse(list(map(triton.Tensor, self._outputs, parts)))
            for parts in zip(*outputs, strict=True)
        ]
