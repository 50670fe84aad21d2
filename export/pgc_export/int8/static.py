"""Linear layers in int8, with activations on fixed grids, in standard operators.

Each channel is rounded with its own step and zero. Those go into the weights and the bias, so the
product is a plain one of bytes, and an engine can fuse the rounding into the layer before.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from pgc_export.graphs import (
    Feed,
    constant,
    insert,
    replace_value,
    runner,
    sole_user,
    tidy,
    weights,
)
from pgc_export.int8 import LARGEST_FACTOR
from pgc_export.int8.linear import TINY, _bias, _weight
from pgc_runtime.progress import progress
from pgc_runtime.sensors.sound import Floats

KEPT_TOKENS = 16  # of each input, to measure a layer's error on
ROOM = 1.25  # for values beyond those seen
ONE_SIDED = 0.1  # a tensor that goes less far below zero than this, of its peak, is an activation's
BUSY_CHANNEL = 0.97  # the quantile of an activation's channels whose range all of them get
SHARES_AT_FULL_RANGE = (0.01, 0.1, 0.4, 0.75)  # of the channels; each is tried
WORST_ERROR = 0.04  # relative to the spread of a layer's output, or of the stream that it joins
FAINT_ERROR = 3  # times the median layer's, on the input for which a layer is worst


class Channels:
    """The range, mean and variance of each channel of a tensor, and some of its tokens."""

    def __init__(self) -> None:
        self.lowest: Any = 0
        self.highest: Any = 0
        self.most_tokens = 0
        self._moments: list[list[Floats]] = []
        self._kept: list[Floats] = []

    def add(self, array: Floats) -> None:
        tokens = array.reshape(-1, array.shape[-1])
        self.lowest = np.minimum(self.lowest, tokens.min(axis=0))
        self.highest = np.maximum(self.highest, tokens.max(axis=0))
        self.most_tokens = max(self.most_tokens, len(tokens))
        self._moments.append([tokens.mean(axis=0), tokens.var(axis=0)])
        self._kept.append(tokens[np.linspace(0, len(tokens) - 1, KEPT_TOKENS).astype(int)])

    @property
    def tokens(self) -> Floats:
        """(inputs, tokens, width)"""
        return np.stack(self._kept)

    @property
    def mean(self) -> Floats:
        return np.mean(self._moments, axis=0)[0]

    @property
    def variance(self) -> Floats:
        return np.mean(self._moments, axis=0)[1] + np.var(self._moments, axis=0)[0]

    def limits(self) -> tuple[Floats, Floats]:
        """After an activation, a channel that was quiet in the samples may fire like any other."""
        lowest, highest = ROOM * self.lowest, ROOM * self.highest
        if -self.lowest.min() < ONE_SIDED * self.highest.max():
            highest = highest.clip(np.quantile(self.highest, BUSY_CHANNEL))
            lowest = np.full_like(lowest, self.lowest.min())
        return lowest, highest


@dataclass(frozen=True, eq=False)
class Grid:
    """A channel's value x becomes the byte `x / step + zero`."""

    steps: Floats
    zeros: NDArray[np.uint8]

    @classmethod
    def best(cls, channels: Channels, weight: Floats) -> "Grid":
        """Share the rounding error between the channels and a (width, outputs) weight.

        As in SmoothQuant (Xiao et al., 2023), a wider step for a channel leaves its weights finer.
        """
        lowest, highest = channels.limits()
        spans = (highest - lowest).clip(1e-6 * (highest - lowest).max() + TINY)
        sizes, variance, needed = np.abs(weight), channels.variance + TINY, spans / 255
        energy = np.square(weight).sum(axis=1)
        balanced = (variance / energy.clip(1e-6 * energy.max() + TINY)) ** 0.25

        def squared_error(steps: Floats) -> float:
            weight_steps = (sizes * steps[:, None]).max(axis=0) / LARGEST_FACTOR
            from_weights = np.square(weight_steps).sum() / 12 * (variance / steps**2).sum()
            return float(np.minimum(steps**2 / 12, variance) @ energy + from_weights)

        scales = np.quantile(needed / balanced, 1 - np.array(SHARES_AT_FULL_RANGE))
        choices = [np.maximum(needed, x * balanced).astype(np.float32) for x in scales]
        return cls(
            min(choices, key=squared_error), (255 * -lowest / spans).round().astype(np.uint8)
        )

    def __call__(self, x: Floats) -> Floats:
        return ((x / self.steps).round() + self.zeros).clip(0, 255)


class StaticLinear:
    """Stands for a product with a (width, outputs) weight. `bias` also takes away the zeros."""

    def __init__(self, weight: Floats, grid: Grid, mean: Floats) -> None:
        scaled = weight * grid.steps[:, None]
        self.grid, self.steps = grid, np.abs(scaled).max(axis=0).clip(TINY) / LARGEST_FACTOR
        self.weight = (scaled / self.steps).round().astype(np.int8)
        mean_bytes = mean.astype(np.float64) / grid.steps + grid.zeros
        self.bias = (mean @ weight - mean_bytes @ self.weight * self.steps).astype(np.float32)

    def __call__(self, x: Floats) -> Floats:
        """Compute, for (..., width), what the nodes of `write` will."""
        return self.grid(x) @ (self.weight * self.steps) + self.bias

    def write(self, node: Any, rounded: Any) -> None:
        graph, (last, bias) = node.graph, _bias(node)
        parts = (self.weight, self.steps, np.zeros(len(self.steps), np.int8))
        weight = insert(node, "DequantizeLinear", [constant(graph, x) for x in parts], axis=1)
        product = insert(node, "MatMul", [rounded, weight])
        replace_value(last, insert(node, "Add", [product, constant(graph, self.bias + bias)]))


class StaticLinearLayers:
    """`work` has the multiplications of each layer that can be quantised, by its node's name."""

    def __init__(self, model: ir.Model, feeds: Sequence[Feed], every: bool) -> None:
        self.work: dict[str, int] = {}
        self._forms: dict[str, StaticLinear] = {}
        users: dict[str, list[Any]] = defaultdict(list)  # queries, keys and values share a grid
        _fold_weights(model, feeds[0])
        graph: Any = model.graph
        for node in graph:
            if _weight(node) is not None:
                users[node.inputs[0].name].append(node)
        if not users:
            return
        sums = {node: name for nodes in users.values() for node in nodes if (name := _sum(node))}
        seen = {name: Channels() for name in (*users, *sums.values())}
        run = runner(model, seen)
        for feed in progress(feeds, "Measuring activations"):
            for name, array in run(feed).items():
                seen[name].add(array)
        worst: dict[str, float] = {}
        for name, nodes in progress(users.items(), "Quantising"):
            channels = seen[name]
            if channels.most_tokens == 1 and not every:  # one token costs nothing in fp32
                continue
            grid = Grid.best(channels, np.hstack([_weight(node) for node in nodes]))
            for node in nodes:
                weight = _weight(node)
                form = StaticLinear(weight, grid, channels.mean)
                tokens = channels.tokens.reshape(-1, len(weight))
                exact, shape = tokens @ weight, (len(feeds), KEPT_TOKENS, -1)
                errors = np.linalg.norm((form(tokens) - exact).reshape(shape), axis=2).mean(axis=1)
                outputs = seen[sums[node]].tokens if node in sums else exact.reshape(shape)
                if every or errors.mean() <= WORST_ERROR * _spread(np.concatenate(outputs)):
                    self._forms[node.name] = form
                    self.work[node.name] = channels.most_tokens * weight.size
                    worst[node.name] = (errors / list(map(_spread, outputs))).max()
        # A fixed grid is coarse for a dark or blank input, which a few early layers cannot bear.
        for name, error in worst.items():
            if not every and error > FAINT_ERROR * np.median([*worst.values()]):
                del self._forms[name], self.work[name]

    def write(self, nodes: Mapping[str, Any]) -> None:
        rounded: dict[Grid, Any] = {}
        for name, form in self._forms.items():
            if name in nodes:
                if form.grid not in rounded:
                    rounded[form.grid] = _write_grid(nodes[name], form.grid)
                form.write(nodes[name], rounded[form.grid])


def _fold_weights(model: ir.Model, feed: Feed) -> None:
    """Work out the weights that a model cuts from larger ones, which the exporter leaves undone."""
    graph: Any = model.graph
    made = set()
    for node in graph:
        is_fixed = all(x in made or (x is not None and x.is_initializer()) for x in node.inputs)
        if node.op_type in ("Slice", "Split", "Transpose") and is_fixed:
            made.update(node.outputs)
    if nodes := [x for x in graph if x.op_type in ("MatMul", "Gemm") and x.inputs[1] in made]:
        arrays = runner(model, [node.inputs[1].name for node in nodes], optimised=False)(feed)
        for node in nodes:
            node.replace_input_with(1, constant(graph, arrays[node.inputs[1].name]))
        tidy(model)


def _sum(node: Any) -> str | None:
    """Name the residual stream just after a layer is added to it, if it is."""
    add = sole_user(_bias(node)[0], "Add")
    return add.outputs[0].name if add and all(weights(x) is None for x in add.inputs) else None


def _spread(tokens: Floats) -> float:
    return float(np.median(np.linalg.norm(tokens - tokens.mean(axis=0), axis=1)) + TINY)


def _write_grid(node: Any, grid: Grid) -> Any:
    graph = node.graph
    # QuantizeLinear could do this itself, but OpenVINO has that only for some axes and processors.
    scaled = insert(node, "Mul", [node.inputs[0], constant(graph, 1 / grid.steps)])
    shifted = insert(node, "Add", [scaled, constant(graph, grid.zeros.astype(np.float32))])
    plain = [constant(graph, x) for x in (np.array(1, np.float32), np.array(0, np.uint8))]
    as_bytes = insert(node, "QuantizeLinear", [shifted, *plain])
    return insert(node, "DequantizeLinear", [as_bytes, *plain])
