"""The targets by name. Each file here declares one: its precisions, and how each is made."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

TARGETS = ("cpu", "cuda", "tensorrt")


def unchanged(model: Any, _feeds: Sequence[Any]) -> Iterator[Any]:
    yield model


@dataclass(frozen=True)
class Precision:
    """`lower` takes an fp32 graph and inputs for it, and yields ever more careful versions."""

    kernels: str  # see Style
    lower: Callable[[Any, Sequence[Any]], Iterator[Any]] = unchanged
    samples: int = 0  # the most that it measures, besides the probes


@dataclass(frozen=True)
class Target:
    batched: bool  # whether its engines run batches, in buffers of fixed shapes
    precisions: Mapping[str, Precision]


def target_named(name: str) -> Target:
    return import_module(f"{__name__}.{name}").TARGET
