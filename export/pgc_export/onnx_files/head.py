"""Find a graph's last linear layer, and measure it as one weight and one bias.

The nodes between that layer's input and the logits are run on each unit vector. That gives the
head whether it is a Gemm, a MatMul and an Add or a convolution, with any scaling or batch norm.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from pgc_core.head import Head
from pgc_export.graphs import Feed, constant, insert, runner

PRODUCTS = {"Conv", "Gemm", "MatMul"}
LAYOUTS = {"Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
ACTIVATIONS = {"LogSoftmax", "Sigmoid", "Softmax"}
SQUASHING = {"ArgMax", "Log", "TopK", *ACTIVATIONS}
LINEAR = {"Add", "BatchNormalization", "Div", "Mul", "Sub", "Sum", *LAYOUTS}
LINEAR |= {"AveragePool", "GlobalAveragePool", "ReduceMean"}
UNIT = 1024  # so large that the bias's rounding is lost in the weight's


class NoHeadError(Exception):
    """Says what stands where a linear layer should."""


@dataclass(frozen=True)
class Cut:
    """A tensor that the head takes. A convolution that is pooled afterwards takes its mean."""

    name: str
    shape: tuple[int, ...]  # of one frame, as (positions, width) or (width, positions)
    channels_first: bool

    @property
    def width(self) -> int:
        return self.shape[not self.channels_first]

    def features(self, tensor: NDArray[Any]) -> NDArray[np.float32]:
        """Return the first frame's (1, width)."""
        frames = tensor.reshape(-1, *self.shape)[:1].astype(np.float32)
        return frames.mean(axis=2 if self.channels_first else 1)

    def write(self, graph: Any, tensor: Any) -> Any:
        """Do the same for every frame, in nodes that every opset has."""
        tensor = insert(graph, "Cast", [tensor], to=int(ir.DataType.FLOAT))
        if self.shape[self.channels_first] > 1:
            tensor = insert(
                graph, "Reshape", [tensor, constant(graph, np.array([-1, *self.shape]))]
            )
            if not self.channels_first:
                tensor = insert(graph, "Transpose", [tensor], perm=[0, 2, 1])
            tensor = insert(graph, "GlobalAveragePool", [tensor])
        return insert(graph, "Reshape", [tensor, constant(graph, np.array([-1, self.width]))])


@dataclass(frozen=True)
class Ending:
    cuts: list[Cut]
    head: Head
    logits: str
    activation: str  # the operator that turns the logits into scores, if the graph has one

    def features(self, tensors: Feed) -> NDArray[np.float32]:
        return np.hstack([cut.features(tensors[cut.name]) for cut in self.cuts])


def find_ending(model: ir.Model, output: Any, feeds: list[Feed], frames: int) -> Ending:
    """Each feed holds one input `frames` times. The head is checked on all of them."""
    flowing = flowing_values(model.graph)
    logits, activation = logits_of(output)
    tail, products = _tail(logits, flowing)
    taken = {node: next(x for x in node.inputs if x in flowing) for node in products}
    # Shapes that the graph computes for itself are fed to the tail as they were.
    others = {x for node in tail for x in node.inputs if x and x not in flowing and x.producer()}
    ends = [*dict.fromkeys(taken.values()), *others]
    watched = [logits, *ends, *(node.outputs[0] for node in products)]
    run = runner(model, [x.name for x in watched], frames, optimised=False)
    seen = [run(feed) for feed in feeds]
    classes, cuts = seen[0][logits.name].size // frames, {}
    for node, value in taken.items():
        size, outputs = (seen[0][x.name].size // frames for x in (value, node.outputs[0]))
        positions, is_convolution = max(outputs // classes, 1), node.op_type == "Conv"
        if outputs % classes or size % positions:
            raise NoHeadError("its output is not one score for each class")
        shape = (size // positions, positions) if is_convolution else (positions, size // positions)
        cuts[value] = Cut(value.name, shape, is_convolution)
    for value in ends:
        value.dtype = ir.DataType.from_numpy(seen[0][value.name].dtype)
    part = ir.Model(
        ir.convenience.extract(model.graph, ends, [logits]), ir_version=model.ir_version
    )
    head = _measured(runner(part, optimised=False), seen[0], list(cuts.values()), classes)
    ending = Ending(list(cuts.values()), head, logits.name, activation)
    for tensors in seen:
        expected = tensors[logits.name].reshape(frames, -1)[:1]
        allowed = 1e3 * np.finfo(np.float32).eps + 10 * np.finfo(expected.dtype).eps
        error = np.linalg.norm(head(ending.features(tensors)) - expected)
        if not error <= allowed * np.linalg.norm(expected.astype(np.float32)):
            raise NoHeadError("its scores are not a linear function of one feature vector")
    return ending


def flowing_values(graph: Any) -> set[Any]:
    """Return the values that depend on what the input holds, and not just on its shape."""
    flowing = set(graph.inputs)
    for node in graph:
        branches = node.op_type in ("If", "Loop", "Scan")
        if branches or (node.op_type not in ("Shape", "Size") and flowing & set(node.inputs)):
            flowing.update(node.outputs)
    return flowing


def logits_of(output: Any) -> tuple[Any, str]:
    """Return the logits behind an output, and the activation that they go through, if any."""
    logits, value, activation = output, output, ""
    while (node := value.producer()) and node.op_type in LAYOUTS | SQUASHING:
        value = node.inputs[0]
        if node.op_type in SQUASHING:
            logits = value
            activation = node.op_type if node.op_type in ACTIVATIONS else activation
    return logits, activation


def _tail(logits: Any, flowing: set[Any]) -> tuple[list[Any], list[Any]]:
    """Return the nodes from the last products on, and those products."""
    tail, products, waiting = [], [], [logits]
    while waiting:
        node = waiting.pop().producer()
        if node is None:
            raise NoHeadError("it has no layer with weights")
        if node in tail:
            continue
        inputs = [x for x in node.inputs if x in flowing]
        tail.append(node)
        if node.op_type in PRODUCTS and len(inputs) == 1:
            products.append(node)
        elif node.op_type in LINEAR:
            waiting += inputs
        else:
            raise NoHeadError(f"its scores come from a {node.op_type} node")
    if not products:
        raise NoHeadError("it has no layer with weights")
    return tail, products


def _measured(run: Any, seen: Mapping[str, NDArray[Any]], cuts: list[Cut], classes: int) -> Head:
    feed = {
        **seen,
        **{cut.name: np.zeros(seen[cut.name].shape, seen[cut.name].dtype) for cut in cuts},
    }

    def logits() -> NDArray[np.float64]:
        [found] = run(feed).values()
        return found.reshape(-1, classes)[0].astype(np.float64)

    bias, columns = logits(), []
    for cut in cuts:
        frames = feed[cut.name].reshape(-1, *cut.shape)
        for channel in np.moveaxis(frames, 1 if cut.channels_first else 2, 0):
            channel[...] = UNIT
            columns.append((logits() - bias) / UNIT)
            channel[...] = 0
    return Head(np.stack(columns, axis=1, dtype=np.float32), bias.astype(np.float32))
