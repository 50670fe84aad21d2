"""A torch module as a backbone's source: each graph is its method of that name."""

import logging
import pkgutil
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import LiftConstantsToInitializersPass
from onnxscript.optimizer import fold_constants
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pgc_core import InputError
from pgc_export.backbones import Style
from pgc_export.graphs import LARGEST_GRAPH, OPSET, Feed, copy_of, tidy
from pgc_export.kernels import Substitutes, attention
from pgc_runtime.bundle.manifest import BATCH_AXIS, Graph

ATTENTION_OPTIONS = ("attn_mask", "dropout_p", "is_causal")  # which may be given by position


class TorchGraphs:
    def __init__(self, module: nn.Module) -> None:
        self.module = module

    @torch.no_grad()
    def run(self, graph: Graph, feed: Feed) -> Feed:
        outputs = getattr(self.module, graph.name)(*(torch.tensor(feed[x]) for x in graph.inputs))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        return {name: x.numpy() for name, x in zip(graph.outputs, outputs, strict=True)}

    def to_onnx(self, graph: Graph, feeds: Sequence[Feed], style: Style) -> ir.Model:
        with _Substituting({}) as plain:
            self.run(graph, feeds[0])
        choose = pkgutil.resolve_name(f"pgc_export.{style.kernels}")
        substitutes = choose([partial(self.run, graph, feed) for feed in feeds])
        used = frozenset(pair for pair in substitutes.items() if pair[0] in plain.called)
        if (key := (graph.name, style.batched, used)) not in style.traces:
            method = _Method(self.module, graph.name, substitutes, plain.has_masks).eval()
            style.traces[key] = _traced(method, graph, feeds[0], style)
        return copy_of(style.traces[key])


def _traced(method: nn.Module, graph: Graph, feed: Feed, style: Style) -> ir.Model:
    inputs = [torch.tensor(feed[name]) for name in graph.inputs]
    if style.batched:
        try:
            doubled = [torch.cat([x, x]) for x in inputs]  # torch takes a size of one for fixed
            model = _exported(method, graph, doubled, [{0: BATCH_AXIS} for _ in inputs])
            if all(x.shape and x.shape[0] == BATCH_AXIS for x in model.graph.inputs):
                return model
        except InputError:
            pass  # some models are written for a known number of frames, and get one
    varying = [
        {x.ndim - 1: "length"} if name in style.varying else {}
        for name, x in zip(graph.inputs, inputs, strict=True)
    ]
    return _exported(method, graph, inputs, varying)


class _Substituting(TorchFunctionMode):
    """transformers makes a mask of all ones when it is exported, where it otherwise makes none."""

    def __init__(self, substitutes: Substitutes, keeps_masks: bool = True) -> None:
        super().__init__()
        self.substitutes, self.keeps_masks, self.has_masks = substitutes, keeps_masks, False
        self.called: set[Any] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.called.add(func)
        if func is attention:
            args, kwargs = args[:3], dict(zip(ATTENTION_OPTIONS, args[3:], strict=False)) | kwargs
            self.has_masks |= kwargs.get("attn_mask") is not None
            if not self.keeps_masks:
                kwargs.pop("attn_mask", None)
        return self.substitutes.get(func, func)(*args, **kwargs)


class _Method(nn.Module):
    def __init__(self, model: nn.Module, name: str, *substituting: Any) -> None:
        super().__init__()
        self.model, self.name, self.substituting = model, name, substituting

    def forward(self, *inputs: Tensor) -> Any:
        with _Substituting(*self.substituting):
            return getattr(self.model, self.name)(*inputs)


def _exported(
    method: nn.Module, graph: Graph, inputs: Sequence[Tensor], axes: Sequence[dict[int, str]]
) -> ir.Model:
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the exporter's, about its own internals
        try:
            program = torch.onnx.export(
                method,
                tuple(inputs),
                dynamic_shapes=(tuple(axes),) if any(axes) else None,
                input_names=graph.inputs,
                output_names=graph.outputs,
                opset_version=OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
            raise InputError(
                f"PyTorch cannot write this model as ONNX ({cause}); export it in another way, "
                "and use --backbone onnx"
            ) from error
    assert program is not None
    # The exporter leaves any arithmetic on large weights, which would then pass for activations.
    fold_constants(program.model, input_size_limit=LARGEST_GRAPH)
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(program.model)
    return tidy(program.model)
