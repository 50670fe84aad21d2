"""The device side of pgc-edge: run an exported bundle, calibrated, without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pgc_runtime.capture.buffers import SoundBuffer
    from pgc_runtime.extras import ServerLostError
    from pgc_runtime.inference.classifier import Classifier, step_all
    from pgc_runtime.inference.files import classify_file
    from pgc_runtime.inference.frame import Frame
    from pgc_runtime.inference.model import Model
    from pgc_runtime.inference.result import Result
    from pgc_runtime.pipeline.events import EventDetector
    from pgc_runtime.pipeline.loop import Live

__all__ = [
    "Classifier",
    "EventDetector",
    "Frame",
    "Live",
    "Model",
    "Result",
    "ServerLostError",
    "SoundBuffer",
    "classify_file",
    "step_all",
]
_HOMES = {
    "Classifier": "inference.classifier",
    "EventDetector": "pipeline.events",
    "Frame": "inference.frame",
    "Live": "pipeline.loop",
    "Model": "inference.model",
    "Result": "inference.result",
    "ServerLostError": "extras",
    "SoundBuffer": "capture.buffers",
    "classify_file": "inference.files",
    "step_all": "inference.classifier",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `pgc --help` waits for neither NumPy nor FFmpeg."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
