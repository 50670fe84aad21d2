"""What is installed, what works, and the fix for what does not.

Each check runs in a process of its own, as a broken driver can crash or hang whoever loads it.
"""

import ctypes
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distributions, version
from importlib.util import find_spec
from pathlib import Path

from pgc_runtime.bundle.cache import cache_folder
from pgc_runtime.extras import (
    JETSON_RELEASE,
    DeviceError,
    gpu_name,
    how_to_install,
    install_hint,
    is_jetson,
    require,
)

TIMEOUT = 60
OK, ABSENT, BROKEN = "ok", "absent", "BROKEN"
DRIVER_FIX = "install NVIDIA's driver (in a container, pass --gpus all)"


@dataclass(frozen=True)
class Finding:
    status: str
    text: str


def _installed(*prefixes: str) -> list[str]:
    names = {(x.metadata["Name"] or "").lower().replace("_", "-") for x in distributions()}
    return sorted(name for name in names if name.startswith(prefixes))


def _clash(packages: list[str]) -> Finding:
    names = " ".join(packages)
    text = f"{names} overwrite each other; run pip uninstall {names}, then install only one"
    return Finding(BROKEN, text)


def _system() -> Finding:
    versions = [f"{name} {require(name).__version__}" for name in ("numpy", "av", "PIL")]
    parts = [f"Python {platform.python_version()} on {platform.machine()}", *versions]
    if JETSON_RELEASE.exists():
        parts.append(
            "Jetson Linux " + JETSON_RELEASE.read_text().lstrip("# ").partition(", GCID")[0]
        )
    return Finding(OK, ", ".join(parts))


def _cache() -> Finding:
    folder = cache_folder("")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return Finding(
            BROKEN, f"{folder}: {error.strerror}; point XDG_CACHE_HOME at a writable one"
        )
    return Finding(OK, str(folder))


def _cpu() -> Finding:
    if len(packages := sorted({"onnxruntime", "onnxruntime-gpu"} & {*_installed("onnx")})) > 1:
        return _clash(packages)
    if not find_spec("onnxruntime"):
        return Finding(ABSENT, install_hint("onnxruntime"))
    return Finding(OK, f"onnxruntime {require('onnxruntime').__version__}")


def _cupy() -> Finding:
    if len(packages := _installed("cupy")) > 1:
        return _clash(packages)
    if not find_spec("cupy"):
        return Finding(ABSENT, install_hint("cupy"))
    try:
        gpu = gpu_name()
    except DeviceError as error:
        return Finding(
            BROKEN, f"{error.__cause__}; {DRIVER_FIX}, and the CuPy for its CUDA version"
        )
    cupy = require("cupy")
    try:
        float(cupy.linalg.inv(cupy.eye(2) @ cupy.eye(2)).sum())
    except (ImportError, RuntimeError, OSError) as error:
        fix = f"run pip install '{''.join(packages) or 'cupy'}[ctk]'"
        return Finding(BROKEN, f"{error}; {how_to_install('cuda') if is_jetson() else fix}")
    return Finding(OK, f"CuPy {cupy.__version__} on {gpu}")


def _cuda() -> Finding:
    if not _installed("onnxruntime-gpu"):
        return Finding(ABSENT, install_hint("onnxruntime-gpu", "cuda"))
    onnxruntime = require("onnxruntime", "cuda")
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        return _clash(["onnxruntime", "onnxruntime-gpu"])
    onnxruntime.preload_dlls()
    # The loader names what is missing without running the library, which only ONNX Runtime may do.
    provider = Path(onnxruntime.__file__).with_name("capi") / "libonnxruntime_providers_cuda.so"
    listing = subprocess.run(["ldd", provider], capture_output=True, text=True).stdout
    for name in (line.split()[0] for line in listing.splitlines() if "not found" in line):
        try:
            ctypes.CDLL(name)  # succeeds if it was preloaded from pip's packages
        except OSError:
            fix = how_to_install("cuda")
            return Finding(
                BROKEN, f"{name} is missing; {DRIVER_FIX if 'libcuda.' in name else fix}"
            )
    return _with_gpu(f"onnxruntime-gpu {onnxruntime.__version__}")


def _tensorrt() -> Finding:
    from pgc_runtime.engines import plans

    if not any(map(find_spec, plans.MODULES)):
        return Finding(ABSENT, install_hint("tensorrt"))
    finding = _with_gpu(plans.tensorrt_version())
    if finding.status != OK:
        return finding
    # Each TensorRT serves only some GPUs, and says so only when it builds or loads an engine.
    plan, runtime = plans.smallest_plan(), plans.tensorrt().Runtime(plans.logger())
    if plan and runtime.deserialize_cuda_engine(plan) is not None:
        return finding
    fix = "install a TensorRT that supports this GPU, or use --device cuda"
    return Finding(BROKEN, f"{finding.text} cannot load an engine; {fix}")


def _openvino(devices: Path = Path("/dev/dri")) -> Finding:
    from pgc_runtime.engines.openvino import openvino_version, shared_core

    if not find_spec("openvino"):
        return Finding(ABSENT, install_hint("openvino"))
    core = shared_core()
    found = {x: core.get_property(x, "FULL_DEVICE_NAME").strip() for x in core.available_devices}
    text = f"{openvino_version()} on {', '.join(f'{x} ({name})' for x, name in found.items())}"
    if any(x.startswith("GPU") for x in found):
        return Finding(OK, text)
    if denied := [x for x in devices.glob("renderD*") if not os.access(x, os.R_OK | os.W_OK)]:
        fix = f"run sudo usermod -aG {denied[0].group()} $USER, and log in again"
    else:
        fix = "run sudo apt install intel-opencl-icd (in a container, pass --device /dev/dri)"
    return Finding(OK, f"{text}; for an Intel GPU, {fix}")


def _triton() -> Finding:
    from pgc_runtime.engines.triton.layout import protocol

    for module in ("tritonclient", "grpc"):
        if not find_spec(module):
            return Finding(ABSENT, install_hint(module))
    protocol()
    return Finding(OK, f"tritonclient {version('tritonclient')}; try a server with pgc verify")


def _with_gpu(library: str) -> Finding:
    try:
        return Finding(OK, f"{library} on {gpu_name()}")
    except DeviceError:
        return Finding(ABSENT, f"{library} loads, but needs CuPy and a GPU; see the cupy line")


def _camera(devices: Path = Path("/dev")) -> Finding:
    cameras = sorted(devices.glob("video*"))
    if denied := [x for x in cameras if not os.access(x, os.R_OK | os.W_OK)]:
        fix = f"run sudo usermod -aG {denied[0].group()} $USER, and log in again"
        return Finding(BROKEN, f"no permission for {denied[0]}; {fix}")
    if len(packages := _installed("opencv-python", "opencv-contrib-python")) > 1:
        return _clash(packages)
    if not find_spec("cv2"):
        return Finding(ABSENT, install_hint("cv2"))
    cv2 = require("cv2")
    gstreamer = "with" if cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER) else "without"
    found = ", ".join(map(str, cameras)) or f"no {devices}/video*"
    return Finding(
        OK if cameras else ABSENT, f"OpenCV {cv2.__version__} {gstreamer} GStreamer; {found}"
    )


def _microphone() -> Finding:
    if not find_spec("sounddevice"):
        return Finding(ABSENT, install_hint("sounddevice"))
    from pgc_runtime.capture.devices import load_sounddevice

    try:
        sounddevice = load_sounddevice()
    except DeviceError as error:
        return Finding(BROKEN, f"{error.__cause__}; run sudo apt install libportaudio2")
    try:
        devices = sounddevice.query_devices()
    except sounddevice.PortAudioError:
        return Finding(ABSENT, "PortAudio cannot start; start PulseAudio or PipeWire")
    names = [f"{x['index']} {x['name']}" for x in devices if x["max_input_channels"]]
    if not names:
        return Finding(ABSENT, "none found; plug one in, and check that you are in the audio group")
    return Finding(OK, ", ".join(names))


CHECKS: dict[str, Callable[[], Finding]] = {
    "system": _system,
    "cache": _cache,
    "cpu": _cpu,
    "cupy": _cupy,
    "cuda": _cuda,
    "tensorrt": _tensorrt,
    "openvino": _openvino,
    "triton": _triton,
    "camera": _camera,
    "microphone": _microphone,
}


def examine(check: str) -> Finding:
    command = [sys.executable, "-m", __name__, check]
    try:
        ended = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        return Finding(BROKEN, f"no answer in {TIMEOUT} s; restart its driver or server")
    if ended.returncode:
        cause = ended.stderr.strip().rpartition("\n")[2] or f"signal {-ended.returncode}"
        return Finding(BROKEN, f"it crashed ({cause}); install its library again")
    return Finding(*ended.stdout.splitlines()[-1].split(" ", 1))


if __name__ == "__main__":
    try:
        finding = CHECKS[sys.argv[1]]()
    except DeviceError as error:
        finding = Finding(BROKEN, f"{error.__cause__ or error}; install it again, for this system")
    print(finding.status, " ".join(finding.text.split()))
