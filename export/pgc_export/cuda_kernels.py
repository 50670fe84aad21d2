"""Rewrite an fp16 transformer with ONNX Runtime's fused operators, for fewer CUDA kernels.

Each operator is also defined in the graph, as a function of standard ones, for TensorRT to read.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from pgc_export.fp16 import HALF, SINGLE
from pgc_export.graphs import RUNTIME_DOMAIN, constant, replace_value, tidy

LAYOUT_OPERATORS = ("Identity", "Reshape", "Transpose")
DEFINITIONS = Path(__file__).with_name("cuda_kernels.onnxtxt")


def fuse(model: ir.Model, residuals: bool) -> None:
    """Rewrite a graph exported with `kernels.for_cuda`. `residuals` may be held in fp16 too."""
    for node in list(model.graph):
        if node.op_type == "MultiHeadAttention":
            _fuse_projections(node)
    RemoveUnusedNodesPass()(model)
    for node in list(model.graph):
        if (
            node.op_type in ("BiasGelu", "FastGelu")
            and _lacks_bias(node)
            and (linear := _linear(node.inputs[0]))
        ):
            node.replace_input_with(0, linear.product)
            node.replace_input_with(1, linear.bias)
        elif node.op_type == "LayerNormalization" and residuals:
            _fuse_residual(node)
    for node in model.graph:
        narrows = node.op_type == "Cast" and node.outputs[0].dtype == HALF
        if narrows and (narrow := _before_widening(node.inputs[0])):
            ir.convenience.replace_all_uses_with(node.outputs[0], narrow)
    define_operators(model)


def define_operators(model: ir.Model) -> None:
    model.functions.update(
        ir.from_proto(onnx.parser.parse_model(DEFINITIONS.read_text())).functions
    )
    model.opset_imports[RUNTIME_DOMAIN] = 1
    tidy(model)


class _Linear:
    """An fp16 layer, as the exporter writes it: `source` @ `weight` + `bias`."""

    def __init__(self, matmul: Any, add: Any) -> None:
        self.source, self.weight = matmul.inputs
        self.product, self.bias = add.inputs


def _maker(value: Any, *kinds: str) -> Any:
    node = value.producer()
    return node if node and node.op_type in kinds else None


def _linear(value: Any) -> _Linear | None:
    add = _maker(value, "Add")
    matmul = add and _maker(add.inputs[0], "MatMul")
    if matmul and value.dtype == HALF and all(x.inputs[1].const_value for x in (add, matmul)):
        return _Linear(matmul, add) if len(add.inputs[1].shape) == 1 else None
    return None


def _lacks_bias(gelu: Any) -> bool:
    bias = gelu.inputs[1] if len(gelu.inputs) == 2 else None
    return bool(bias and bias.const_value) and not _numbers(bias).any()


def _before_widening(value: Any) -> Any:
    cast = _maker(value, "Cast")
    return cast.inputs[0] if cast and cast.inputs[0].dtype == HALF else None


def _before_layout(value: Any) -> Any:
    while node := _maker(value, *LAYOUT_OPERATORS):
        value = node.inputs[0]
    return value


def _insert(before: Any, kind: str, inputs: Sequence[Any], dtype: Any = HALF, **more: Any) -> Any:
    node = ir.node(kind, inputs, **more)
    for output in node.outputs:
        output.dtype = dtype
    before.graph.insert_before(before, node)
    return node


def _cast(before: Any, value: Any, dtype: Any) -> Any:
    return _insert(before, "Cast", [value], dtype, attributes={"to": int(dtype)}).outputs[0]


def _constant(node: Any, array: NDArray[Any], dtype: Any = HALF) -> ir.Value:
    return constant(node.graph, array.astype(dtype.numpy()))


def _numbers(*constants: Any) -> NDArray[np.float64]:
    return np.concatenate([x.const_value.numpy() for x in constants], axis=-1, dtype=np.float64)


def _affine(norm: Any) -> list[NDArray[np.float64]]:
    """Return a norm's scale and shift, or nothing unless it has both and they are constant."""
    parts = norm.inputs[1:] if norm else []
    return [*map(_numbers, parts)] if len(parts) == 2 and all(x.const_value for x in parts) else []


def _fuse_projections(node: Any) -> None:
    """Make a query, a key and a value from a norm's output by one product, with no bias to add.

    Normalised tokens sum to zero. Shifted by one, their mean is a constant input, so the bias
    can be spread over the rows of the centred weights.
    """
    parts = [_before_layout(x) for x in node.inputs]
    if any(x.shape != y.shape for x, y in zip(parts, node.inputs, strict=True)):
        return  # the layout operators do not cancel, as when tokens are put into windows
    if (split := _maker(parts[0], "Split")) and parts == list(split.outputs):
        parts = split.inputs[:1]
    layers = [layer for layer in map(_linear, parts) if layer]
    if len(layers) < len(parts) or len({(x.source, x.bias.const_value.size) for x in layers}) > 1:
        return
    cast = _maker(layers[0].source, "Cast")
    norm = cast and _maker(cast.inputs[0], "LayerNormalization")
    if not (affine := _affine(norm)):
        return
    weight, (scale, shift) = _numbers(*(layer.weight for layer in layers)), affine
    bias = _numbers(*(layer.bias for layer in layers)) + shift @ weight
    weight *= scale[:, None]
    weight += bias / len(weight) - weight.mean(axis=0)
    ones = _constant(node, np.ones_like(scale), SINGLE)
    operands = [norm.inputs[0], ones, ones]
    shifted = _insert(node, "LayerNormalization", operands, SINGLE, attributes=norm.attributes)
    operands = [_cast(node, shifted.outputs[0], HALF), _constant(node, weight)]
    packed = _insert(node, "MatMul", operands)
    thirds = {"axis": 2, "num_outputs": 3}
    split = _insert(node, "Split", packed.outputs, attributes=thirds, num_outputs=3)
    for index, part in enumerate(split.outputs):
        node.replace_input_with(index, part)


def _fuse_residual(norm: Any) -> None:
    """A norm takes in the sum before it: of the residual stream, a layer's product and its bias."""
    add = _maker(norm.inputs[0], "Add")
    branch = add and _before_widening(add.inputs[1])
    linear = branch and _linear(branch)
    if not linear or not (affine := _affine(norm)):
        return
    if add.inputs[0].shape != branch.shape or len(branch.shape or ()) != 3:
        return
    scale, shift = _constant(norm, affine[0]), _constant(norm, affine[1])
    fused = _insert(
        add,
        "SkipLayerNormalization",
        [linear.product, _cast(add, add.inputs[0], HALF), scale, shift, linear.bias],
        domain=RUNTIME_DOMAIN,
        attributes={"epsilon": norm.attributes.get_float("epsilon", 1e-5)},
        num_outputs=4,
    )
    normalised, mean, inverse_deviation, total = fused.outputs
    mean.dtype = inverse_deviation.dtype = SINGLE
    replace_value(norm.outputs[0], _cast(add, normalised, SINGLE))
    replace_value(add.outputs[0], _cast(add, total, SINGLE))
