"""OpenVINO, on the CPU or on an Intel GPU."""

import logging
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import Any, ClassVar

from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Graph
from pgc_runtime.engines.cpu import processor
from pgc_runtime.engines.onnx_runtime import usable_cores
from pgc_runtime.engines.options import Options
from pgc_runtime.extras import DeviceError, ParityError, require
from pgc_runtime.sensors.sound import Floats

log = logging.getLogger(__name__)

CPU = "CPU"
TELEMETRY = "openvino_telemetry"


@cache
def openvino() -> Any:
    """Importing it reports to an analytics service, unless that package cannot be imported."""
    modules: dict[str, Any] = sys.modules
    own, modules[TELEMETRY] = modules.get(TELEMETRY), None
    try:
        return require("openvino")
    finally:
        del modules[TELEMETRY]
        modules.update({TELEMETRY: own} if own else {})


def openvino_version() -> str:
    return f"OpenVINO {openvino().__version__.partition('-')[0]}"


@cache
def shared_core() -> Any:
    """One for the process: unloading the CPU plugin can leave a freed stack for signals."""
    return openvino().Core()


def has_bf16() -> bool:
    return "BF16" in shared_core().get_property(CPU, "OPTIMIZATION_CAPABILITIES")


class OpenVinoEngine:
    targets = ("openvino", "cpu", "tensorrt")
    addresses = ("", "GPU")
    batch, patience = 1, 0.0
    # The bindings set up their use of NumPy once in a process, and deadlock if two threads do.
    _first_run: ClassVar[AbstractContextManager[Any]] = Lock()

    def __init__(
        self, graphs: Mapping[str, Path], precision: str, options: Options, bf16: bool = False
    ) -> None:
        """With `bf16`, a CPU that has that type runs the floats in it."""
        core, device = shared_core(), options.address.upper() or CPU
        if device == CPU:
            settings, chip = _cpu_settings(bf16 and has_bf16(), options), processor()
        else:
            settings, chip = _gpu_settings(precision), _gpu_name(core, device)
        self.identity = _identity(chip, settings[PRECISION])
        self._models = {
            name: _compiled(core, path, device, settings) for name, path in graphs.items()
        }
        # A request holds one run's buffers, so each thread needs its own.
        self._idle: dict[str, list[Any]] = {name: [] for name in graphs}

    @classmethod
    def open(cls, bundle: Bundle, options: Options) -> "OpenVinoEngine":
        """Take bf16 where it passes parity. The answer is remembered, whichever it is."""
        opened = partial(cls, bundle.graph_paths(), bundle.manifest.precision, options)
        is_cpu = options.address.upper() in ("", CPU)
        if not (options.verify and is_cpu and bundle.manifest.allows_bf16 and has_bf16()):
            return opened()
        passed = bundle.receipt(_identity(processor(), "bf16"))
        missed = passed.with_suffix(".missed")
        if not os.path.exists(missed):  # noqa: PTH110 - Path.exists can raise
            try:
                return opened(bf16=True)._checked(bundle, passed, options.verify)
            except ParityError as miss:
                log.info(f"It runs in fp32, since in bf16 {str(miss).partition(';')[0]}")
            with suppress(OSError):  # on a read-only disk it is tried again at each start
                missed.parent.mkdir(parents=True, exist_ok=True)
                missed.touch()
        return opened()

    def _checked(
        self, bundle: Bundle, receipt: Path, verify: Callable[[Bundle, Any], object]
    ) -> "OpenVinoEngine":
        if not os.path.exists(receipt):  # noqa: PTH110
            verify(bundle, self)
        return self

    def run(self, graph: Graph, inputs: Sequence[Any]) -> Sequence[Any]:
        idle = self._idle[graph.name]
        try:
            request = idle.pop()
        except IndexError:
            request = self._models[graph.name].create_infer_request()
        with self._first_run:
            outputs = request.infer(dict(zip(graph.inputs, inputs, strict=True)))  # as copies
        OpenVinoEngine._first_run = nullcontext()
        idle.append(request)
        return [outputs[name] for name in graph.outputs]

    def fetch(self, tensor: Any) -> Floats:
        return tensor.copy()


PRECISION = "INFERENCE_PRECISION_HINT"  # left alone, it is the lowest that the device has


def _identity(chip: str, floats: str) -> str:
    return f"{openvino().__version__} on {chip} in {floats}"


def _cpu_settings(bf16: bool, options: Options) -> dict[str, Any]:
    return {
        PRECISION: "bf16" if bf16 else "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "NUM_STREAMS": str(options.callers),
        "INFERENCE_NUM_THREADS": options.callers * (options.threads or usable_cores()),
        "ENABLE_CPU_PINNING": False,  # every process would take the same cores
    }


def _gpu_settings(precision: str) -> dict[str, Any]:
    """With the type "dynamic", each node of an fp16 graph keeps its own."""
    return {
        PRECISION: "dynamic" if precision == "fp16" else "f32",
        "EXECUTION_MODE_HINT": "ACCURACY",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }


def _gpu_name(core: Any, device: str) -> str:
    """Names that let OpenVINO choose, such as AUTO, are not among those that it lists."""
    found = core.available_devices
    if not device.startswith("GPU") or not {device, f"{device}.0"} & {*found}:
        raise DeviceError(
            f"OpenVINO finds no GPU called {device}, only {', '.join(found)}; "
            "use --device openvino for the CPU, or run pgc doctor"
        )
    return core.get_property(device, "FULL_DEVICE_NAME")


def _compiled(core: Any, path: Path, device: str, settings: Mapping[str, Any]) -> Any:
    try:
        model = core.read_model(path)
        shapes = {x.any_name: x.get_partial_shape() for x in model.inputs}
        for shape in shapes.values():
            shape[0] = 1  # fixed shapes get faster kernels
        model.reshape(shapes)
        return core.compile_model(model, device, dict(settings))
    except Exception as error:  # those of its readers are not RuntimeErrors
        raise DeviceError(
            f"{openvino_version()} cannot load {path.name} on the {device} "
            f"({' '.join(str(error).split())[-300:]}); export with --target openvino, "
            "or use --device cpu"
        ) from error
