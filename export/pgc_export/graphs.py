"""ONNX graphs in memory: edit them, run them and write them."""

import ast
import copy
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes import common as passes

from pgc_core import InputError
from pgc_runtime.engines.cpu import SLOWER_FUSIONS
from pgc_runtime.engines.onnx_runtime import session_options, usable_cores
from pgc_runtime.extras import require

Feed = Mapping[str, NDArray[Any]]  # one frame's tensors, by name

OPSET = 18
NEWEST_OPSET = 20  # that TensorRT 10.3 reads
IR_VERSION = 8  # loads in every ONNX Runtime that Python 3.10 can install
RUNTIME_DOMAIN = "com.microsoft"
LARGEST_GRAPH = 2**31 - 2**24  # bytes: protobuf's limit, less room for the nodes


def insert(
    before: Any, kind: str, inputs: Sequence[Any], domain: str = "", **attributes: Any
) -> Any:
    """Add a node ahead of another, or at the end of a graph. Return its one output."""
    graph = before if isinstance(before, ir.Graph) else before.graph
    node = ir.node(kind, inputs, attributes, domain=domain)
    graph.append(node) if before is graph else graph.insert_before(before, node)
    return node.outputs[0]


def constant(graph: Any, array: NDArray[Any]) -> Any:
    number = len(graph.initializers)
    while (name := f"pgc.constant{number}") in graph.initializers:
        number += 1
    tensor = ir.tensor(array.copy(order="C"), name=name)
    value = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
    graph.register_initializer(value)
    return value


def weights(value: Any) -> Any:
    """Return a float32 constant's array, or None for any other value."""
    tensor = None if value is None else value.const_value
    return tensor.numpy() if tensor is not None and tensor.dtype == ir.DataType.FLOAT else None


def sole_user(value: Any, *kinds: str) -> Any:
    """Return the one node that reads a value, if it is of these kinds."""
    users = [] if value.is_graph_output() else value.consumers()
    return users[0] if len(users) == 1 and users[0].op_type in kinds else None


def replace_value(old: Any, new: Any) -> None:
    new.shape = old.shape
    new.type = new.type or old.type
    old.name, new.name = f"{old.name}.replaced", old.name  # it may be an output of the graph
    ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)


def layer_name(node: Any) -> str:
    """Name a node as its maker would: after its torch module, if it came from one."""
    scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
    return scopes[-2].removeprefix("model.") if len(scopes) > 2 else node.name


def copy_of(model: ir.Model) -> ir.Model:
    """Share only the weights. A plain clone shares types too, which setting a dtype changes."""
    clone = model.clone()
    for node in clone.graph.all_nodes():
        for value in node.outputs:
            value.type = copy.deepcopy(value.type)
    return clone


def tidy(model: ir.Model) -> ir.Model:
    """Drop what no output needs, and make every name unique."""
    passes.RemoveUnusedNodesPass()(model)
    passes.RemoveUnusedFunctionsPass()(model)
    passes.NameFixPass()(model)
    opset = [onnx.helper.make_opsetid("", model.opset_imports[""])]
    model.ir_version = max(IR_VERSION, onnx.helper.find_min_ir_version_for(opset, True))
    return model


def runner(
    model: ir.Model, names: Iterable[str | None] = (), frames: int = 1, optimised: bool = True
) -> Callable[[Feed], dict[str, NDArray[Any]]]:
    """Return a function that gives these tensors of the graph, or by default its outputs."""
    onnxruntime, model = require("onnxruntime"), model.clone()
    values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
    wanted = [str(x) for x in dict.fromkeys(names)] or [str(x.name) for x in model.graph.outputs]
    model.graph.outputs.clear()
    model.graph.outputs.extend(values[name] for name in wanted)
    options = session_options(onnxruntime, usable_cores(), frames)
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # frees tensors soonest
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.onnx")
        ir.save(model, path, external_data="weights" if is_too_large(model) else None)
        session = onnxruntime.InferenceSession(
            path, options, ["CPUExecutionProvider"], disabled_optimizers=SLOWER_FUSIONS
        )
    inputs = [x.name for x in session.get_inputs()]
    return lambda feed: dict(
        zip(wanted, session.run(wanted, {name: feed[name] for name in inputs}), strict=True)
    )


def is_too_large(model: ir.Model) -> bool:
    tensors = [value.const_value for value in model.graph.initializers.values()]
    return sum(tensor.nbytes for tensor in tensors if tensor is not None) > LARGEST_GRAPH


def write_graph(model: ir.Model, path: Path) -> None:
    if is_too_large(tidy(model)):
        raise InputError(f"the {path.stem} graph is over 2 GB; use a lower --precision")
    for node in model.graph.all_nodes():  # TensorRT 10.3 refuses the attribute, even at its default
        if node.op_type == "ScatterND" and node.attributes.get_string("reduction") == "none":
            del node.attributes["reduction"]
    passes.ClearMetadataAndDocStringPass()(
        model
    )  # it holds stack traces, with this machine's paths
    ir.save(model, path)
