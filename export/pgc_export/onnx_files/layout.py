"""How a recipe's tensor becomes the input that a graph declares."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from pgc_export.graphs import constant, insert


@dataclass(frozen=True)
class Layout:
    order: tuple[int, ...]  # of the axes, the batch's included
    shape: tuple[int, ...]  # of one frame, after that
    dtype: ir.DataType
    frames: int  # that the graph must be given

    def __call__(self, tensor: NDArray[Any]) -> NDArray[Any]:
        arranged = tensor.transpose(self.order).reshape(len(tensor), *self.shape)
        arranged = arranged.round() if self.dtype.is_integer() else arranged
        return arranged.astype(self.dtype.numpy(), order="C").repeat(self.frames, axis=0)

    def write(self, graph: Any, tensor: Any, shape: Sequence[int]) -> Any:
        """Do the same to one or more frames of this shape, in nodes."""
        if list(self.order) != sorted(self.order):
            tensor = insert(graph, "Transpose", [tensor], perm=self.order)
        if [shape[axis - 1] for axis in self.order[1:]] != list(self.shape):
            tensor = insert(
                graph, "Reshape", [tensor, constant(graph, np.array([-1, *self.shape]))]
            )
        if self.dtype.is_integer():  # Cast rounds down, and older opsets have no Round
            tensor = insert(graph, "Add", [tensor, constant(graph, np.array(0.5, np.float32))])
        if self.dtype != ir.DataType.FLOAT:
            tensor = insert(graph, "Cast", [tensor], to=int(self.dtype))
        return tensor


def declared_shape(value: Any) -> list[int | None]:
    return [x if isinstance(x, int) and x > 0 else None for x in value.shape or []]


def picture_hints(value: Any) -> tuple[int, tuple[int, int] | None]:
    """Return the colours and the size that a graph's input suggests."""
    axes, colours = declared_shape(value)[1:], 3
    if len(axes) == 3:
        place = -1 if axes[0] not in (1, 3) and axes[-1] in (1, 3) else 0
        colours = axes.pop(place) or 3
    elif len(axes) == 2:
        colours = 1
    return colours, (axes[0], axes[1]) if len(axes) == 2 and axes[0] and axes[1] else None


def layouts(value: Any, shape: Sequence[int]) -> Iterator[Layout]:
    """Yield each way in which a tensor fits an input: channels first or last, or flattened."""
    declared, axes = declared_shape(value), tuple(range(1, len(shape) + 1))
    for order in dict.fromkeys([axes, axes[1:] + axes[:1]]):
        sizes = tuple(shape[axis - 1] for axis in order)
        squeezed = tuple(x for x in sizes if x != 1)
        for form in dict.fromkeys([sizes, (1, *sizes), (*sizes, 1), squeezed, (math.prod(sizes),)]):
            fits = len(form) == len(declared) - 1 and all(
                wanted in (None, size) for wanted, size in zip(declared[1:], form, strict=True)
            )
            if fits or not declared:
                yield Layout((0, *order), form, value.dtype, (declared or [1])[0] or 1)
