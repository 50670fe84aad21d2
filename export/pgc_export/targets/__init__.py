"""The targets by name. Each file here declares one: its precisions, and how each is made."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

TARGETS = ("cpu", "cuda", "tensorrt", "openvino")


def unchanged(model: Any, _feeds: Sequence[Any]) -> Iterator[Any]:
    yield model


def on_the_cpu(graphs: Mapping[str, Path], _precision: str, bf16: bool) -> Any:
    from pgc_runtime.engines.cpu import CpuEngine  # late, as --help imports this file

    return CpuEngine(graphs, None)


@dataclass(frozen=True)
class Precision:
    """`lower` takes an fp32 graph and inputs for it, and yields ever more careful versions."""

    kernels: str  # see Style
    lower: Callable[..., Iterator[Any]] = unchanged
    samples: int = 0  # the most that it measures, besides the probes
    bf16: Sequence[bool] = (False,)  # for each try at the gate, whether the floats run in bf16


@dataclass(frozen=True)
class Target:
    batched: bool  # whether its engines run batches, in buffers of fixed shapes
    precisions: Mapping[str, Precision]
    engine: Callable[..., Any] = on_the_cpu  # that parity is checked on
    check: Callable[[Any], None] = lambda _: (
        None
    )  # refuses an fp32 graph that the engine cannot read
    find_device: Callable[[], object] = object  # raises if this machine cannot run its bundles


def target_named(name: str) -> Target:
    return import_module(f"{__name__}.{name}").TARGET
