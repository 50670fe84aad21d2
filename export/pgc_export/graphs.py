"""Write a PyTorch method as an ONNX graph."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from pgc_core import InputError
from pgc_runtime.bundle.manifest import BATCH_AXIS, Graph

Substitutes = Mapping[Any, Callable[..., Tensor]]  # for torch functions, while exporting

OPSET = 18
IR_VERSION = 8  # loads in every ONNX Runtime that Python 3.10 can install
RUNTIME_DOMAIN = "com.microsoft"
LARGEST_GRAPH = 2**31 - 2**24  # bytes: protobuf's limit, less room for the nodes


@dataclass(frozen=True)
class Style:
    """How graphs are written for one target and precision."""

    substitutes: Substitutes
    batched: bool = False  # for any number of frames at once, rather than for one
    rewrite: Callable[[onnx_ir.Model], None] | None = None


def runtime_operator(
    name: str,
    inputs: Sequence[Tensor | None],
    shape: Sequence[int],
    dtype: torch.dtype = torch.float32,
    **attributes: Any,
) -> Tensor:
    """Emit one of ONNX Runtime's own operators, which run on x86-64 and ARM alike."""
    return torch.onnx.ops.symbolic(
        f"{RUNTIME_DOMAIN}::{name}", inputs, attributes, dtype=dtype, shape=shape, version=1
    )


def is_plain(attention_options: Mapping[str, Any]) -> bool:
    """Whether there is no mask, dropout or grouping."""
    return not any(isinstance(x, Tensor) or x for x in attention_options.values())


def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None = None, **options: Any
) -> Tensor:
    """Attend over (batch, heads, tokens, head width) in one node that never stores the scores."""
    if not is_plain(options):
        raise NotImplementedError("only plain, unmasked attention is exported")
    _, heads, _, head_width = query.shape
    # The optimiser cancels these transposes against the model's own.
    merged = [x.transpose(1, 2).flatten(2) for x in (query, key, value)]
    scale = scale or head_width**-0.5
    mixed = runtime_operator(
        "MultiHeadAttention", merged, merged[0].shape, query.dtype, num_heads=heads, scale=scale
    )
    return mixed.unflatten(2, (heads, head_width)).transpose(1, 2)


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return runtime_operator("FastGelu" if approximate == "tanh" else "Gelu", [x], x.shape)


CPU_KERNELS: Substitutes = {
    functional.scaled_dot_product_attention: fused_attention,
    functional.gelu: _gelu,
}


class _Substituting(TorchFunctionMode):
    def __init__(self, substitutes: Substitutes) -> None:
        super().__init__()
        self.substitutes = substitutes

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.substitutes.get(func, func)(*args, **(kwargs or {}))


class _Method(nn.Module):
    def __init__(self, model: nn.Module, name: str, substitutes: Substitutes) -> None:
        super().__init__()
        self.model, self.name, self.substitutes = model, name, substitutes

    def forward(self, *inputs: Tensor) -> Any:
        with _Substituting(self.substitutes):
            return getattr(self.model, self.name)(*inputs)


def write_graph(
    model: nn.Module,
    graph: Graph,
    examples: Mapping[str, Tensor],
    style: Style,
    path: Path,
) -> None:
    """Export the model's method of the graph's name."""
    inputs, shapes = tuple(examples[name] for name in graph.inputs), None
    if style.batched:
        inputs = tuple(torch.cat([x, x]) for x in inputs)  # torch takes a size of one for fixed
        shapes = (tuple({0: BATCH_AXIS} for _ in inputs),)
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the exporter's, about its own internals
        program = torch.onnx.export(
            _Method(model, graph.name, style.substitutes).eval(),
            inputs,
            dynamic_shapes=shapes,
            input_names=graph.inputs,
            output_names=graph.outputs,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    exported = program.model
    if style.rewrite:
        style.rewrite(exported)
    weights = [value.const_value for value in exported.graph.initializers.values()]
    if sum(tensor.nbytes for tensor in weights if tensor is not None) > LARGEST_GRAPH:
        raise InputError(f"the {graph.name} graph is over 2 GB; use a lower --precision")
    ClearMetadataAndDocStringPass()(exported)  # it holds stack traces, with this machine's paths
    exported.ir_version = IR_VERSION
    onnx_ir.save(exported, path)
