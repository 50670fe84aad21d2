"""TensorRT, which reads only standard operators and fuses them itself."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from pgc_core import InputError
from pgc_export.fp16 import halve
from pgc_export.graphs import NEWEST_OPSET, OPSET, Feed
from pgc_export.probes import MOST_SAMPLES
from pgc_export.targets import Precision, Target
from pgc_runtime.engines.plans import tensorrt_version
from pgc_runtime.extras import gpu_name

OLDEST = "TensorRT 10.3"  # JetPack 6's. Newer ones read more, so only its limits are checked.
MISSING_OPERATORS = {"Col2Im", "Compress", "DFT", "Det", "MaxUnpool", "STFT", "Unique"}
MISSING_OPERATORS |= {"ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"}
MISSING_OPERATORS |= {"QLinearConv", "QLinearMatMul"}


def _obstacles(model: ir.Model) -> Iterator[str]:
    if (opset := model.opset_imports[""]) > NEWEST_OPSET:
        yield f"opset {opset}; export the model again in opset {OPSET}"
    for node in model.graph.all_nodes():
        kind, fix = node.op_type, "; export the model without that"
        if node.domain or kind in MISSING_OPERATORS or kind.startswith("Sequence"):
            yield f"{kind} nodes{fix}"
        if kind == "ScatterND" and node.attributes.get_string("reduction", "none") != "none":
            yield f"a ScatterND with a reduction{fix}"
        if kind == "Resize" and node.attributes.get_int("antialias"):
            yield f"a Resize with antialiasing{fix}"
        if any(x.dtype == ir.DataType.UINT8 for x in node.outputs):
            yield f"bytes inside a graph, as this {kind} gives{fix}"


def _check(model: ir.Model) -> None:
    if obstacle := next(_obstacles(model), None):
        raise InputError(f"{OLDEST} cannot read {obstacle}, or use --target cuda")


def _halved(model: ir.Model, feeds: Sequence[Feed]) -> Iterator[ir.Model]:
    halve(model, feeds)
    yield model


TARGET = Target(
    batched=True,
    precisions={
        "fp32": Precision("kernels:standard"),
        "fp16": Precision("kernels:standard", _halved, MOST_SAMPLES),
    },
    check=_check,
    find_device=lambda: (gpu_name(), tensorrt_version()),
)
