"""How a recipe's tensor becomes the input that a graph declares."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from pgc_export.graphs import constant, insert

MOVES = {"Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Transpose"}
MOVES |= {"Squeeze", "Unsqueeze"}
TAKE_ANY_TYPE = {"Cast", "Shape"}


@dataclass(frozen=True)
class Layout:
    order: tuple[int, ...]  # of the axes, the batch's included
    shape: tuple[int, ...]  # of one frame, after that
    dtype: ir.DataType
    frames: int  # that the graph must be given

    def __call__(self, tensor: NDArray[Any]) -> NDArray[Any]:
        arranged = tensor.transpose(self.order).reshape(-1, *self.shape)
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
        if self.dtype.is_integer():  # older opsets have no Round
            tensor = insert(graph, "Add", [tensor, constant(graph, np.array(0.5, np.float32))])
            tensor = insert(graph, "Floor", [tensor])
        return tensor

    def connect(self, floats: Any, old: Any) -> None:
        """Put what `write` gave in the place of the graph's input.

        TensorRT has bytes only at a graph's edges, so floats go on as far as the graph's own cast.
        """
        graph, waiting = floats.graph, [old]
        uses = []
        while waiting:
            for node, index in waiting.pop().uses():
                uses.append(node)
                is_moved = node.op_type in MOVES and (index == 0 or node.op_type == "Concat")
                waiting += node.outputs if is_moved else []
        if self.dtype.is_integer() and {x.op_type for x in uses} <= MOVES | TAKE_ANY_TYPE:
            for value in (x for node in uses if node.op_type in MOVES for x in node.outputs):
                value.type = None
        elif self.dtype != ir.DataType.FLOAT:
            floats = insert(graph, "Cast", [floats], to=int(self.dtype))
        old.replace_all_uses_with(floats)


def declared_shape(value: Any) -> list[int | None]:
    return [x if isinstance(x, int) and x > 0 else None for x in value.shape or []]


def colour_axis(value: Any) -> int | None:
    """Of an input with a batch axis; a picture of three axes is grey, and has none."""
    declared = declared_shape(value)
    if len(declared) != 4:
        return None
    return 3 if declared[1] not in (1, 3) and declared[3] in (1, 3) else 1


def picture_hints(value: Any) -> tuple[int, tuple[int, int] | None]:
    """Return the colours and the size that a graph's input suggests."""
    declared, axis = declared_shape(value), colour_axis(value)
    colours = (declared.pop(axis) or 3) if axis else 1 if len(declared) == 3 else 3
    height, width = declared[1:] if len(declared) == 3 else (None, None)
    return colours, (height, width) if height and width else None


def layouts(value: Any, shape: Sequence[int]) -> Iterator[Layout]:
    """Yield each way in which a tensor fits an input: channels first or last, or flattened."""
    declared, axes = declared_shape(value), tuple(range(1, len(shape) + 1))
    if len(declared) == len(shape) == 1:  # samples, with no batch axis
        yield Layout((0, 1), (), value.dtype, 1)
    for order in dict.fromkeys([axes, axes[1:] + axes[:1]]):
        sizes = tuple(shape[axis - 1] for axis in order)
        squeezed = tuple(x for x in sizes if x != 1)
        for form in dict.fromkeys([sizes, (1, *sizes), (*sizes, 1), squeezed, (math.prod(sizes),)]):
            fits = len(form) == len(declared) - 1 and all(
                wanted in (None, size) for wanted, size in zip(declared[1:], form, strict=True)
            )
            if fits or not declared:
                yield Layout((0, *order), form, value.dtype, (declared or [1])[0] or 1)
