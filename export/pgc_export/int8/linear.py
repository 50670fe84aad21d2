"""Linear layers in int8, each in the cheapest form that keeps it accurate.

Weights have a scale per output. Activations get one scale a tensor at run time, which a few huge
channels or tokens would use up; transformers have both. A layer that suffers from them has its
channels evened out first, then its tokens too, and stays in fp32 if even that is not enough.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from pgc_export.graphs import (
    RUNTIME_DOMAIN,
    Feed,
    constant,
    insert,
    replace_value,
    runner,
    sole_user,
    weights,
)
from pgc_export.int8 import LARGEST_FACTOR
from pgc_runtime.progress import progress
from pgc_runtime.sensors.sound import Floats

GOOD_ERROR, WORST_ERROR = 0.03, 0.06  # of a layer's output, relative to its spread
KEPT_TOKENS, MOST_INPUTS = 48, 16
TINY = np.float32(1e-12)


class Int8Linear:
    """Stands for a product with a (width, outputs) weight. `bias` takes away its mean error."""

    def __init__(
        self, weight: Floats, channel_scales: Floats | None = None, per_token: bool = False
    ) -> None:
        if channel_scales is not None:
            weight = weight / channel_scales[:, None]
        self.steps = np.abs(weight).max(axis=0).clip(TINY) / LARGEST_FACTOR
        self.weight = (weight / self.steps).round().astype(np.int8)
        self.bias = np.zeros_like(self.steps)
        self.channel_scales, self.per_token = channel_scales, per_token

    def __call__(self, x: Floats) -> Floats:
        """Compute, for (inputs, tokens, width), what the nodes of `write` will."""
        if self.channel_scales is not None:
            x = x * self.channel_scales
        sizes: Any = np.abs(x).max(axis=-1, keepdims=True) + TINY if self.per_token else 1
        x = x / sizes
        highest, lowest = (f((1, 2), keepdims=True, initial=0) for f in (x.max, x.min))
        step = (highest - lowest).clip(TINY) / 255
        return _product((x / step).round() * step, self.weight * self.steps) * sizes + self.bias

    def write(self, node: Any) -> None:
        graph, x, (last, bias) = node.graph, node.inputs[0], _bias(node)
        factors = [constant(graph, self.weight), constant(graph, self.steps)]
        bias = constant(graph, self.bias + bias)
        if self.channel_scales is not None:
            x = insert(node, "Mul", [x, constant(graph, self.channel_scales)])
        if self.per_token:
            sizes = insert(node, "Abs", [x])
            sizes = insert(node, "ReduceMax", [sizes, constant(graph, np.array([-1]))])
            sizes = insert(node, "Add", [sizes, constant(graph, np.array(TINY))])
            x = insert(node, "Div", [x, sizes])
            x = insert(node, "DynamicQuantizeMatMul", [x, *factors], RUNTIME_DOMAIN)
            x = insert(node, "Add", [insert(node, "Mul", [x, sizes]), bias])
        else:
            x = insert(node, "DynamicQuantizeMatMul", [x, *factors, None, bias], RUNTIME_DOMAIN)
        graph.opset_imports[RUNTIME_DOMAIN] = 1
        replace_value(last, x)


class LinearLayers:
    """`work` has the multiplications of each layer that can be quantised, by its node's name."""

    def __init__(self, model: ir.Model, feeds: Sequence[Feed], every: bool) -> None:
        self.work: dict[str, int] = {}
        self._forms: dict[str, Int8Linear] = {}
        nodes: list[Any] = [node for node in model.graph if _weight(node) is not None]
        if not nodes:
            return
        run, seen = runner(model, [x.inputs[0].name for x in nodes]), defaultdict(list)
        counts: dict[str, int] = {}
        for feed in progress(feeds[:MOST_INPUTS], "Measuring activations"):
            for name, array in run(feed).items():
                tokens = array.reshape(-1, array.shape[-1])
                spread = np.linspace(0, len(tokens) - 1, KEPT_TOKENS - 2).astype(int)
                extremes = [tokens.max(axis=1).argmax(), tokens.min(axis=1).argmin()]
                seen[name].append(tokens[[*extremes, *spread]])  # with those that set the range
                counts[name] = max(len(tokens), counts.get(name, 0))
        for node in progress(nodes, "Quantising"):
            name, weight = node.inputs[0].name, _weight(node)
            is_worthwhile = every or counts[name] > 1  # one token costs nothing in fp32
            if is_worthwhile and (form := cheapest_accurate_form(weight, np.stack(seen[name]))):
                self._forms[node.name], self.work[node.name] = form, counts[name] * weight.size

    def write(self, nodes: Mapping[str, Any]) -> None:
        for name, form in self._forms.items():
            if name in nodes:
                form.write(nodes[name])


def cheapest_accurate_form(weight: Floats, tokens: Floats) -> Int8Linear | None:
    """Take (inputs, tokens, width), where each input's two extreme tokens come first."""
    # Channels and weights share the difficulty evenly, as in SmoothQuant (Xiao et al., 2023).
    peaks, reach = np.abs(tokens).max(axis=(0, 1)), np.abs(weight).max(axis=1).clip(TINY)
    scales = np.sqrt(reach / peaks.clip(max(np.median(peaks), TINY) / 4))
    exact = _product(tokens[:, 2:], weight)  # the extreme tokens would hide the others' error
    spread = max(np.median(np.linalg.norm(exact - exact.mean(axis=(0, 1)), axis=2)), TINY)
    errors: dict[Int8Linear, float] = {}
    for channel_scales, per_token in ((None, False), (scales, False), (scales, True)):
        form = Int8Linear(weight, channel_scales, per_token)
        error = form(tokens)[:, 2:] - exact
        form.bias -= error.mean(axis=(0, 1))  # pooling keeps this part, and averages the rest
        errors[form] = float(np.linalg.norm(error + form.bias, axis=2).mean() / spread)
        if errors[form] <= GOOD_ERROR:
            return form
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] <= WORST_ERROR else None


def _product(tokens: Floats, weight: Floats) -> Floats:
    return (tokens.reshape(-1, len(weight)) @ weight).reshape(*tokens.shape[:2], -1)


def _weight(node: Any) -> Any:
    """Return the (width, outputs) weight of a plain linear layer, or None for any other node."""
    weight = weights(node.inputs[1]) if node.op_type in ("MatMul", "Gemm") else None
    get = node.attributes.get_float
    is_plain = get("alpha", 1) == get("beta", 1) == 1 and not node.attributes.get_int("transA", 0)
    has_other_bias = any(x is not None and weights(x) is None for x in node.inputs[2:])
    if weight is None or weight.ndim != 2 or has_other_bias or not is_plain:
        return None
    return weight.T if node.attributes.get_int("transB", 0) else weight


def _bias(node: Any) -> tuple[Any, Any]:
    """Return the value that a layer ends in, and the bias that is added on the way."""
    [product] = node.outputs
    if node.inputs[2:] and node.inputs[2] is not None:
        return product, weights(node.inputs[2]).ravel()
    add = sole_user(product, "Add")
    for bias in map(weights, add.inputs if add else []):
        if bias is not None and bias.ndim == 1:
            return add.outputs[0], bias
    return product, 0
