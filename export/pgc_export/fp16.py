"""Half precision for the matrix products, with all that could overflow left in fp32.

The norms' sums and the pooling stay in fp32 always. So does any linear layer or residual stream
whose numbers come near fp16's range in the reference: a CPU runs fp16 graphs in fp32, and would
hide it.
"""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from pgc_core import InputError
from pgc_export.backbones import Backbone
from pgc_export.graphs import Substitutes
from pgc_export.reference import reference_tensors
from pgc_runtime.media import Moment
from pgc_runtime.progress import progress

log = logging.getLogger(__name__)

SAFE_PEAK = torch.finfo(torch.float16).max / 4  # room for inputs that are harsher than any seen


class _Peaks(TorchFunctionMode):
    """Records the largest number that each linear layer, any attention and any norm meets."""

    def __init__(self) -> None:
        super().__init__()
        self.by_weight: dict[int, float] = {}
        self.attention = self.norm = 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is functional.linear:
            peaks = [float(x.abs().max()) for x in (*args, result) if x is not None]
            self.by_weight[id(args[1])] = max(self.by_weight.get(id(args[1]), 0), *peaks)
        elif func is functional.scaled_dot_product_attention:
            scores = args[0] @ args[1].mT / args[0].shape[-1] ** 0.5
            self.attention = max(self.attention, float(scores.abs().max()))
        elif func is functional.layer_norm:
            self.norm = max(self.norm, float(args[0].abs().max()), float(result.abs().max()))
        return result


@torch.no_grad()
def halved(backbone: Backbone, moments: Sequence[Moment]) -> tuple[nn.Module, bool]:
    """Return a copy of the model for export, whose safe linear layers have fp16 weights.

    Also say whether its residual streams would be safe in fp16.
    """
    with _Peaks() as peaks:
        for moment in progress(moments, "Measuring activations"):
            reference_tensors(backbone, moment)
    if peaks.attention > SAFE_PEAK:
        raise InputError(
            f"attention scores reach {peaks.attention:.3g}, and fp16 is safe up to "
            f"{SAFE_PEAK:.0f}; use --precision fp32"
        )
    replaced: dict[int, object] = {id(tensor): tensor for tensor in backbone.model.parameters()}
    for name, layer in backbone.model.named_modules():
        if isinstance(layer, nn.Linear) and (peak := peaks.by_weight.get(id(layer.weight))):
            if peak > SAFE_PEAK:
                log.info(f"{name} stays in fp32: it reaches {peak:.3g}, too near fp16's limit")
            else:
                replaced[id(layer)] = copy.deepcopy(layer).half()
    return copy.deepcopy(backbone.model, replaced), peaks.norm <= SAFE_PEAK


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.linear(x.to(weight.dtype), weight, bias)


def _attention(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    parts = (query, key, value)
    dtype = torch.float16 if all(x.dtype == torch.float16 for x in parts) else torch.float32
    query, key, value = (x.to(dtype) for x in parts)
    return functional.scaled_dot_product_attention(query, key, value, **options)


def _normalize(x: Tensor, **options: Any) -> Tensor:
    return functional.normalize(x.float(), **options)


# Adding a layer's fp16 output to the fp32 residual stream promotes it without help.
CASTS: Substitutes = {
    functional.linear: _linear,
    functional.scaled_dot_product_attention: _attention,
    functional.normalize: _normalize,
}
