"""Convolutions in int8, with activations on fixed grids that are measured beforehand.

The graph gets QuantizeLinear and DequantizeLinear pairs, which an engine fuses with the nodes
between them. Sums and max pooling between quantised layers are included, so runs of them stay
in bytes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from pgc_export.graphs import Feed, constant, insert, runner, sole_user, weights
from pgc_export.int8 import LARGEST_FACTOR
from pgc_runtime.progress import progress
from pgc_runtime.sensors.sound import Floats

FEWEST_CHANNELS = 5  # a layer on the picture or the sound itself gains nothing, and loses most
DEPTHWISE_FACTOR = 127  # its products are never added in 16 bits
ROOM = 2  # over the number of inputs measured, is the share by which a range is widened
GENERATED_ROOM = 2  # photographs excite a layer up to this many times more than generated scenes
TINY = 1e-8


class Convolutions:
    """`work` has the multiplications of each layer that can be quantised, by its node's name."""

    def __init__(self, model: ir.Model, feeds: Sequence[Feed], every: bool, is_real: bool) -> None:
        self.work: dict[str, int] = {}
        self._ranges: dict[str, tuple[float, float]] = {}  # by value
        self._means: dict[str, Floats] = {}  # of each channel
        nodes: list[Any] = [node for node in model.graph if _can_quantise(node, every)]
        if not nodes:
            return
        names = [x.name for node in nodes for x in (node.inputs[0], _activated(node))]
        run, positions = runner(model, names), {}
        for feed in progress(feeds, "Measuring activations"):
            for name, array in run(feed).items():
                lowest, highest = self._ranges.get(name, (0, 0))
                self._ranges[name] = min(lowest, array.min()), max(highest, array.max())
                planes = array.reshape(*array.shape[:2], -1)
                means = planes.mean(axis=(0, 2)) / len(feeds)
                self._means[name] = self._means.get(name, 0) + means
                positions[name] = planes[:, 0].size
        self._room = 1 + ROOM / len(feeds) if is_real else GENERATED_ROOM
        for node in nodes:
            self.work[node.name] = positions[_activated(node).name] * weights(node.inputs[1]).size

    def write(self, nodes: Mapping[str, Any]) -> None:
        chosen = {node for name, node in nodes.items() if name in self.work}
        if not chosen:
            return
        grids: dict[Any, tuple[Any, Any]] = {}  # the step and the zero of each rounded value
        originals: dict[Any, str] = {}  # the name under which a rounded value was measured

        def rounded(value: Any, grid: tuple[Any, Any], before: Any) -> Any:
            as_bytes = insert(before, "QuantizeLinear", [value, *grid])
            restored = insert(before, "DequantizeLinear", [as_bytes, *grid])
            grids[restored], originals[restored] = grid, value.name
            return restored

        def round_for_all(value: Any, grid: tuple[Any, Any]) -> None:
            users = list(value.uses())
            if users:
                restored = rounded(value, grid, graph)
                for user, index in users:
                    user.replace_input_with(index, restored)

        graph = next(iter(chosen)).graph
        for node in list(graph):
            is_fed = bool(node.inputs) and all(x in grids for x in node.inputs)
            if node in chosen:
                if node.inputs[0] not in grids:
                    grid = self._grid(graph, node.inputs[0].name)
                    node.replace_input_with(0, rounded(node.inputs[0], grid, node))
                source = node.inputs[0]
                _write_weights(node, weights(grids[source][0]), self._means[originals[source]])
                round_for_all(_activated(node), self._grid(graph, _activated(node).name))
            elif is_fed and node.op_type == "MaxPool":
                round_for_all(node.outputs[0], grids[node.inputs[0]])
            elif is_fed and node.op_type == "Add" and chosen & {*_activated(node).consumers()}:
                round_for_all(_activated(node), self._grid(graph, _activated(node).name))

    def _grid(self, graph: Any, name: str) -> tuple[Any, Any]:
        lowest, highest = (self._room * x for x in self._ranges[name])
        step = max(float(highest - lowest), TINY) / 255
        zero = np.array(round(-lowest / step), np.uint8)
        return constant(graph, np.array(step, np.float32)), constant(graph, zero)


def _can_quantise(node: Any, every: bool) -> bool:
    if node.op_type != "Conv" or any(weights(x) is None for x in node.inputs[1:] if x is not None):
        return False
    channels = weights(node.inputs[1]).shape[1] * node.attributes.get_int("group", 1)
    return every or channels >= FEWEST_CHANNELS


def _activated(node: Any) -> Any:
    """Return a node's output after any clipping, which rounding to bytes then does for free."""
    return (sole_user(node.outputs[0], "Relu", "Clip") or node).outputs[0]


def _write_weights(node: Any, input_step: Floats, input_means: Floats) -> None:
    graph, weight = node.graph, weights(node.inputs[1])
    outputs, channels = weight.shape[:2]
    rows = weight.reshape(outputs, channels, -1)
    bias = weights(node.inputs[2]) if node.inputs[2:] and node.inputs[2] else np.zeros(outputs)
    largest = DEPTHWISE_FACTOR if len(input_means) == outputs and channels == 1 else LARGEST_FACTOR
    steps = np.abs(rows).max(axis=(1, 2)) / largest
    steps = np.maximum(steps, np.abs(bias) / input_step / 2**30).clip(TINY).astype(np.float32)
    factors = (rows / steps[:, None, None]).round()
    # The mean error that rounding the weights brings is taken out of the bias.
    means = input_means.reshape(-1, channels)
    means = means.repeat(outputs // len(means), axis=0)
    bias = bias - ((factors * steps[:, None, None] - rows).sum(axis=2) * means).sum(axis=1)
    bias_steps = steps * input_step
    parts = [
        (factors.reshape(weight.shape).astype(np.int8), steps),
        ((bias / bias_steps).round().astype(np.int32), bias_steps),
    ]
    node.resize_inputs(3)
    for index, (whole, step) in enumerate(parts, 1):
        operands = [constant(graph, x) for x in (whole, step, np.zeros(outputs, whole.dtype))]
        node.replace_input_with(index, insert(node, "DequantizeLinear", operands, axis=0))
