"""Open a user's ONNX file as one graph, from one input to tensors of numbers."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from pgc_core import InputError
from pgc_export.graphs import OPSET, constant, insert, replace_value, tidy
from pgc_export.onnx_files.simplifying import in_opset

OLDEST_OPSET = 7  # that ONNX Runtime runs
# The attributes in which operators that name the classes keep the names.
NAME_LISTS = {
    "ZipMap": "classlabels_strings",
    "LabelEncoder": "values_strings",
    "CategoryMapper": "cats_strings",
}


def read_model(path: Path) -> tuple[ir.Model, list[str]]:
    """Return the model, and the names that its graph gives to the classes, if it does."""
    path.open("rb").close()  # raises, if it cannot be read at all
    try:
        stored = onnx.load(path, "protobuf", load_external_data=False)
        names = _take_names(stored.graph)
        model = ir.from_proto(stored)
        ir.external_data.set_base_dir(model.graph, path.parent)
        ir.external_data.load_to_model(model)
        for node in [x for x in model.graph if x.op_type == "ImageScaler"]:
            _spell_out(node)
        if model.opset_imports[""] < OLDEST_OPSET:
            model = in_opset(model, OPSET)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(
            f"{path} keeps its weights in {error.filename}; put that beside it"
        ) from error
    except Exception as error:  # protobuf and onnx each have their own
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is not a whole ONNX model ({cause}); copy it again") from error
    passes.InlinePass()(model)
    passes.RemoveInitializersFromInputsPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    if not model.graph.outputs:
        raise InputError(f"{path} has no output; export it again")
    if len(model.graph.inputs) != 1:
        inputs = ", ".join(str(x.name) for x in model.graph.inputs)
        raise InputError(
            f"{path} has the inputs {inputs}; export it with one, the picture or sound"
        )
    for node in model.graph.all_nodes():  # they may be stale, or hold the batch's size
        for value in node.outputs if node.graph is model.graph else []:
            value.shape = None
    model.graph.sort()
    return tidy(model), names


def _take_names(graph: Any) -> list[str]:
    """Let each node that turns numbers into names pass the numbers on, and return the names."""
    tensors = {x.name: x for x in graph.initializer}
    tensors |= {x.output[0]: x.attribute[0].t for x in graph.node if x.op_type == "Constant"}
    lists = {name: x.string_data for name, x in tensors.items() if x.string_data}
    names: list[bytes] = []
    for node in graph.node:
        attributes = {x.name: x for x in node.attribute}
        if node.op_type in NAME_LISTS:
            texts = getattr(attributes.get(NAME_LISTS[node.op_type]), "strings", [])
            keys = next((x.ints for x in node.attribute if x.ints), range(len(texts)))
            names = [text for _, text in sorted(zip(keys, texts, strict=False))] or names
        elif node.op_type in ("ArrayFeatureExtractor", "Gather") and node.input[0] in lists:
            names = list(lists[node.input.pop(0)])
        else:
            continue
        node.op_type, node.domain = "Identity", ""
        del node.attribute[:], graph.value_info[:]
        for output in graph.output:
            output.ClearField("type")
    return [x.decode(errors="replace") for x in names]


def _spell_out(scaler: Any) -> None:
    """ImageScaler left ONNX long ago, but models that came through Core ML begin with it."""
    scale = np.array(scaler.attributes.get_float("scale", 1.0), np.float32)
    bias = np.array(scaler.attributes.get_floats("bias", [0.0]), np.float32).reshape(-1, 1, 1)
    scaled = insert(scaler, "Mul", [scaler.inputs[0], constant(scaler.graph, scale)])
    replace_value(scaler.outputs[0], insert(scaler, "Add", [scaled, constant(scaler.graph, bias)]))
