"""Half precision for matrix products and convolutions, with all that could overflow left in fp32.

Norms, global pooling and a transformer's residual stream stay in fp32 always. So does any node
whose numbers come near fp16's range in the fp32 graph: a CPU runs fp16 graphs in fp32, and would
hide it.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from pgc_core import InputError
from pgc_export.graphs import Feed, constant, insert, layer_name, runner, sole_user, tidy, weights
from pgc_runtime.progress import progress

log = logging.getLogger(__name__)

HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT
SAFE_PEAK = float(np.finfo(np.float16).max) / 4  # room for inputs that are harsher than any seen

PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# These run in fp16 when all that flows into them is in fp16 already.
MOVES = {"Concat", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Shape", "Slice", "Split"}
MOVES |= {"MaxPool", "Squeeze", "Transpose", "Unsqueeze"}
ARITHMETIC = {"Add", "AveragePool", "Div", "MatMul", "Mul", "MultiHeadAttention", "Softmax"}
ARITHMETIC |= {"BiasGelu", "Clip", "Erf", "FastGelu", "Gelu", "HardSigmoid", "HardSwish"}
ARITHMETIC |= {"LeakyRelu", "PRelu", "Relu", "Sigmoid", "Tanh"}


def halve(model: ir.Model, feeds: Sequence[Feed]) -> bool:
    """Rewrite an fp32 graph. Return whether its residual streams would be safe in fp16."""
    graph, peaks = model.graph, _peaks(model, feeds)
    narrowed: set[Any] = set()  # values that were in fp32, and are now in fp16
    copies: dict[Any, Any] = {}  # of values, in the other type

    def converted(value: Any, node: Any, dtype: ir.DataType) -> Any:
        if value.dtype != dtype and value not in copies:
            if (array := weights(value)) is not None:
                copies[value] = constant(graph, array.astype(np.float16))
            else:
                copies[value] = insert(node, "Cast", [value], to=int(dtype))
                copies[value].dtype, copies[value].shape = dtype, value.shape
        return value if value.dtype == dtype else copies[value]

    for node in list(graph):
        floats = {i: x for i, x in enumerate(node.inputs) if _is_single(x) or x in narrowed}
        is_half = _may_narrow(node, list(floats.values()))
        if is_half and not (peak := peaks.get(node, 0)) <= SAFE_PEAK:
            is_half = False
            if _makes_scores(node):  # which would magnify the rounding of queries and keys
                raise InputError(
                    f"attention scores reach {peak:.3g}, and fp16 is safe up to "
                    f"{SAFE_PEAK:.0f}; use --precision fp32"
                )
            if node.op_type in PRODUCTS:
                log.info(f"{layer_name(node)} stays in fp32: {peak:.3g} is too near fp16's limit")
        for index, value in floats.items():
            node.replace_input_with(index, converted(value, node, HALF if is_half else SINGLE))
        for output in filter(_is_single, node.outputs if is_half else []):
            output.dtype = HALF
            narrowed.add(output)
    for index, output in enumerate(graph.outputs):
        if output in narrowed:
            wide = graph.outputs[index] = converted(output, graph, SINGLE)
            output.name, wide.name = f"{output.name}.half", output.name
    if not narrowed:
        log.info("The graph has no fp32 layer that fp16 can take, and stays as it is")
    tidy(model)
    return all(x <= SAFE_PEAK for node, x in peaks.items() if node.op_type == "LayerNormalization")


def _makes_scores(node: Any) -> bool:
    is_product = node.op_type == "MatMul" and weights(node.inputs[1]) is None
    feeds_softmax = is_product and sole_user(node.outputs[0], "Softmax") is not None
    return feeds_softmax or node.op_type == "MultiHeadAttention"


def _is_single(value: Any) -> bool:
    return value is not None and value.dtype == SINGLE


def _may_narrow(node: Any, floats: Sequence[Any]) -> bool:
    """A constant with more than one long axis is a table of positions, which starts a residual."""
    if node.op_type in PRODUCTS and weights(node.inputs[1]) is not None:
        return _is_single(node.outputs[0])
    flowing = [x for x in floats if weights(x) is None]
    arrays = [array for array in map(weights, floats) if array is not None]
    follows = bool(flowing) and all(x.dtype == HALF for x in flowing)
    is_typed = all(x.dtype is not None for x in (*node.inputs, *node.outputs) if x is not None)
    are_vectors = all(x.size == max(x.shape, default=1) for x in arrays)
    return node.op_type in MOVES | ARITHMETIC and follows and is_typed and are_vectors


def _peaks(model: ir.Model, feeds: Sequence[Feed]) -> dict[Any, float]:
    """Return the largest number that each node with arithmetic meets, inside attention too."""
    gauged, names = model.clone(), {}
    gauges: dict[Any, Any] = {}

    def gauge(value: Any, after: Any) -> Any:
        if value not in gauges:
            size = ir.node("Abs", [value])
            peak = ir.node("ReduceMax", size.outputs, {"keepdims": 0})
            gauged.graph.insert_after(after, [size, peak])
            gauges[value] = peak.outputs[0]
        return gauges[value]

    for original, node in zip(model.graph, list(gauged.graph), strict=True):
        if node.op_type in PRODUCTS | ARITHMETIC | {"LayerNormalization"}:
            values = [x for x in (*node.inputs, *node.outputs) if _is_single(x)]
            values += [_scores(node)] if node.op_type == "MultiHeadAttention" else []
            names[original] = [gauge(x, node) for x in values]
    if not gauges:
        return {}
    gauged.graph.outputs.extend(gauges.values())
    run, largest = runner(tidy(gauged)), {x.name: 0.0 for x in gauges.values()}
    for feed in progress(feeds, "Measuring activations"):
        found = run(feed)
        largest = {name: float(np.maximum(peak, found[name])) for name, peak in largest.items()}
    return {node: max((largest[x.name] for x in each), default=0) for node, each in names.items()}


def _scores(attention: Any) -> Any:
    by_head = np.array([0, 0, attention.attributes.get_int("num_heads"), -1])
    shape = constant(attention.graph, by_head)
    query, key = (insert(attention, "Reshape", [x, shape]) for x in attention.inputs[:2])
    query = insert(attention, "Transpose", [query], perm=[0, 2, 1, 3])
    key = insert(attention, "Transpose", [key], perm=[0, 2, 3, 1])
    scale = constant(attention.graph, np.array(attention.attributes.get_float("scale"), np.float32))
    return insert(attention, "MatMul", [insert(attention, "Mul", [query, scale]), key])
