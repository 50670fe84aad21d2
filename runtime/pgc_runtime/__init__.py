"""The device side of pgc-edge: run an exported bundle, calibrated, without torch."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pgc_runtime.capture.buffers import SoundBuffer
    from pgc_runtime.extras import ServerLostError
    from pgc_runtime.inference.classifier import Classifier, step_all
    from pgc_runtime.inference.frame import Frame
    from pgc_runtime.inference.model import Model
    from pgc_runtime.inference.result import Result, Subject
    from pgc_runtime.pipeline.events import EventDetector
    from pgc_runtime.pipeline.live import Live
    from pgc_runtime.pipeline.recordings import classify_file

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # which ONNX Runtime reads at import

__all__ = [
    "Classifier",
    "EventDetector",
    "Frame",
    "Live",
    "Model",
    "Result",
    "ServerLostError",
    "SoundBuffer",
    "Subject",
    "classify_file",
    "step_all",
]
_HOMES = {
    "Classifier": "inference.classifier",
    "EventDetector": "pipeline.events",
    "Frame": "inference.frame",
    "Live": "pipeline.live",
    "Model": "inference.model",
    "Result": "inference.result",
    "ServerLostError": "extras",
    "SoundBuffer": "capture.buffers",
    "Subject": "inference.result",
    "classify_file": "pipeline.recordings",
    "step_all": "inference.classifier",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `pgc --help` waits for neither NumPy nor FFmpeg."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
