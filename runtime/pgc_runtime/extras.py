"""Optional libraries, and the line that says how to get each."""

import platform
from importlib import import_module
from pathlib import Path
from typing import Any

from pgc_core import PgcError

JETSON_RELEASE = Path("/etc/nv_tegra_release")
EXPORT_MODULES = ("onnx", "onnx_ir", "onnxscript", "pooch", "torch", "tqdm", "transformers")
EXTRAS = dict.fromkeys(EXPORT_MODULES, "export,cpu") | {
    "onnxruntime": "cpu",
    "cupy": "cuda",
    "tensorrt": "tensorrt",
    "openvino": "openvino",
    "grpc": "triton",
    "tritonclient": "triton",
    "matplotlib": "plots",
    "cv2": "live",
    "sounddevice": "live",
    "paho": "live",
}


class DeviceError(PgcError):
    """A device or a library that was asked for cannot be used."""


class ServerLostError(DeviceError):
    """An inference server is away, stalled or holds another model. A later call may succeed."""


class ParityError(PgcError):
    """An export or an engine does not reproduce the reference."""


def is_jetson() -> bool:
    """A container has the host's kernel, but not always its release file."""
    return JETSON_RELEASE.exists() or "tegra" in platform.release()


def how_to_install(extra: str) -> str:
    """PyPI's GPU libraries do not run on a Jetson, and its OpenCV would hide JetPack's."""
    if extra in ("cuda", "tensorrt", "live") and is_jetson():
        return "follow the steps for a Jetson in docs/devices.md"
    return f"in the pgc-edge checkout run: pip install '.[{extra}]'"


def install_hint(module: str, extra: str | None = None) -> str:
    return f"{module} is not installed; {how_to_install(extra or EXTRAS[module])}"


def require(module: str, extra: str | None = None) -> Any:
    """Import an optional library, or say in one line what is wrong with it."""
    package = module.partition(".")[0]
    try:
        library = import_module(module)
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            raise DeviceError(install_hint(package, extra)) from error
        cause = " ".join(str(error).split())[:200]
        raise DeviceError(f"{package} does not load ({cause}); run pgc doctor") from error
    if module == "onnxruntime":  # a program may have imported it first
        library.disable_telemetry_events()
    return library


def gpu_name() -> str:
    """Name CuPy's current GPU, or raise if there is none."""
    cupy = require("cupy")
    try:
        device = cupy.cuda.Device()
        name = cupy.cuda.runtime.getDeviceProperties(device.id)["name"].decode()
        driver = cupy.cuda.runtime.driverGetVersion()
    except RuntimeError as error:  # the base of CUDA's errors, and of a library that is not found
        raise DeviceError(f"CuPy finds no GPU ({error}); run pgc doctor") from error
    return f"{name} (sm_{device.compute_capability}, driver {driver})"
