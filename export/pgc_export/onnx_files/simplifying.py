"""Bring any exporter's graph to the form that int8 and fp16 expect."""

import tempfile
from contextlib import suppress
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from pgc_core import InputError
from pgc_export.graphs import NEWEST_OPSET, OPSET, is_too_large, tidy
from pgc_runtime.extras import require


def in_opset(model: ir.Model, wanted: int) -> ir.Model:
    opset = model.opset_imports[""]
    try:
        return ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), wanted))
    except (RuntimeError, ValueError, onnx.version_converter.ConvertError) as error:
        cause = " ".join(str(error).split())[-200:]
        raise InputError(
            f"the graph cannot be brought from opset {opset} to {wanted} ({cause}); "
            f"export it again in opset {OPSET}"
        ) from error


def simplified(model: ir.Model) -> ir.Model:
    """ONNX Runtime's basic level folds constants and batch norms, and makes each norm one node.

    Unlike its higher levels, it writes only standard operators, and nothing for one processor.
    """
    if is_too_large(model):
        return model
    onnxruntime = require("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if model.opset_imports[""] < OPSET:
        model = in_opset(model, OPSET)
    elif model.opset_imports[""] > NEWEST_OPSET:
        with suppress(InputError):  # it has a newer operator, which only some targets refuse
            model = in_opset(model, NEWEST_OPSET)
    given = ir.to_proto(tidy(model)).SerializeToString()
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "graph.onnx"))
        onnxruntime.InferenceSession(
            given, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"]
        )
        simpler = ir.load(options.optimized_model_filepath)
    used = {"", *(node.domain for node in simpler.graph.all_nodes())}
    for domain in simpler.opset_imports.keys() - used:  # it lists all that it knows
        del simpler.opset_imports[domain]
    ShapeInferencePass(check_type=False, strict_mode=False)(simpler)
    return tidy(simpler)
