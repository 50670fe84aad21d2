"""Build TensorRT plans and keep them, by graph, batch, GPU and version.

One strongly typed path serves TensorRT 10, 11 and RTX: precision comes from the graph's types.
"""

import hashlib
import logging
import time
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from pgc_core.atomic import replacing
from pgc_runtime.bundle.cache import cache_folder, digest
from pgc_runtime.bundle.files import sha256_of
from pgc_runtime.extras import DeviceError, require
from pgc_runtime.progress import spinner

log = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")

MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
CHECKSUM_BYTES = 32


@cache
def tensorrt() -> Any:
    module = require(next((name for name in MODULES if find_spec(name)), "tensorrt"))
    if module.__name__ == "tensorrt" and int(module.__version__.partition(".")[0]) < 10:
        raise DeviceError(f"TensorRT {module.__version__} is too old; install 10 or newer")
    return module


def tensorrt_version() -> str:
    return f"{tensorrt().__name__} {tensorrt().__version__}"


@cache
def logger() -> Any:
    """There is one, since it has to outlive every TensorRT object."""
    return tensorrt().Logger(tensorrt().Logger.ERROR)


def _new_network() -> tuple[Any, Any]:
    trt = tensorrt()
    try:
        builder = trt.Builder(logger())
    except TypeError as error:  # how the bindings report that no builder could be made
        raise DeviceError("TensorRT finds no GPU; run pgc doctor") from error
    typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    return builder, builder.create_network(typed)


def smallest_plan() -> bytes | None:
    """Build a network of one layer, with which to try whether this TensorRT serves this GPU."""
    trt, (builder, network) = tensorrt(), _new_network()
    layer = network.add_activation(
        network.add_input("x", trt.float32, (1, 8)), trt.ActivationType.RELU
    )
    network.mark_output(layer.get_output(0))
    plan = builder.build_serialized_network(network, builder.create_builder_config())
    return None if plan is None else bytes(plan)


def parse(graph: Path, frames: int = 1) -> tuple[Any, Any, Any]:
    """Return the builder, the network, and the parser, which owns the network's weights."""
    builder, network = _new_network()
    parser = tensorrt().OnnxParser(network, logger())
    if not parser.parse(graph.read_bytes()):
        raise DeviceError(
            f"{tensorrt_version()} cannot read {graph.name} ({parser.get_error(0).desc()}); "
            "export with --target tensorrt"
        )
    for tensor in map(network.get_input, range(network.num_inputs)):
        tensor.shape = (frames, *tuple(tensor.shape)[1:])
    return builder, network, parser


def build_plan(graph: Path, frames: int = 1) -> bytes:
    builder, network, _parser = parse(graph, frames)
    config = builder.create_builder_config()
    config.clear_flag(tensorrt().BuilderFlag.TF32)  # it has only fp16's ten bits
    start = time.monotonic()
    with spinner(f"Building a TensorRT engine for {graph.name}, once; this can take minutes"):
        plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise DeviceError(
            f"{tensorrt_version()} could not build {graph.name}; free some GPU memory, "
            "or use --device cuda"
        )
    log.info(f"Built it in {time.monotonic() - start:.0f} s")
    return bytes(plan)


def load_plan(
    graph: Path, gpu: str, load: Callable[[bytes], Loaded | None], frames: int = 1
) -> tuple[Loaded, str]:
    """Return what `load` makes of the graph's plan, and the plan's checksum.

    A cached plan that is damaged, or that `load` answers with None, is built again.
    """
    folder = _folder(graph)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{digest((gpu, tensorrt_version(), frames))}.plan"
    with FileLock(folder / "lock"):  # a second process waits, then finds the plan
        stored = path.read_bytes() if path.exists() else b""
        checksum, plan = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        loaded = load(plan) if hashlib.sha256(plan).digest() == checksum else None
        if loaded is None:
            plan = build_plan(graph, frames)
            checksum, loaded = hashlib.sha256(plan).digest(), load(plan)
            if loaded is None:
                raise DeviceError(
                    f"{gpu} cannot load the engine for {graph.name}; use --device cuda"
                )
            with replacing(path) as draft:
                draft.write_bytes(checksum + plan)
    return loaded, checksum.hex()


def forget_plans(graph: Path) -> None:
    for path in _folder(graph).glob("*.plan"):
        path.unlink(missing_ok=True)


def _folder(graph: Path) -> Path:
    return cache_folder("engines") / sha256_of(graph)
