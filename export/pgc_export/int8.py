"""Quantise a model's linear layers to int8, each in the cheapest form that keeps it accurate.

Weights have a scale per output. Activations get one scale a tensor at run time, which a few huge
channels or tokens would use up; transformers have both. A layer that suffers from them has its
channels evened out first, then its tokens too, and stays in fp32 if even that is not enough.
"""

import copy
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pgc_export.backbones import Backbone
from pgc_export.graphs import CPU_KERNELS, Substitutes
from pgc_export.int8_attention import LARGEST_FACTOR, AttentionError, int8_attention, int8_product
from pgc_export.reference import reference_tensors
from pgc_runtime.media import Moment
from pgc_runtime.progress import progress

GOOD_ERROR, WORST_ERROR = 0.03, 0.06  # of a layer's output, relative to its spread
KEPT_TOKENS = 48  # of each input


class Int8Linear(nn.Module):
    def __init__(
        self, linear: nn.Linear, channel_scales: Tensor | None = None, per_token: bool = False
    ) -> None:
        super().__init__()
        weight = linear.weight.detach().T
        if channel_scales is not None:
            weight = weight / channel_scales[:, None]
        steps = weight.abs().amax(dim=0).clamp(min=1e-12) / LARGEST_FACTOR
        bias = torch.zeros_like(steps) if linear.bias is None else linear.bias.detach().clone()
        self.weight = nn.Buffer((weight / steps).round().to(torch.int8).contiguous())
        self.steps, self.bias = nn.Buffer(steps), nn.Buffer(bias)
        self.channel_scales = None if channel_scales is None else nn.Buffer(channel_scales)
        self.per_token = per_token

    def forward(self, x: Tensor) -> Tensor:
        if self.channel_scales is not None:
            x = x * self.channel_scales
        if not self.per_token:
            return int8_product(x, self.weight, self.steps, self.bias)
        sizes = x.abs().amax(dim=-1, keepdim=True) + 1e-12
        return int8_product(x / sizes, self.weight, self.steps) * sizes + self.bias


@torch.no_grad()
def quantised(backbone: Backbone, moments: Sequence[Moment]) -> tuple[nn.Module, Substitutes]:
    """Return a copy of the model, sharing the tensors that it leaves alone, and its kernels."""
    with AttentionError() as attention_error:
        inputs = _layer_inputs(backbone, moments)
    kernels = dict(CPU_KERNELS)
    if attention_error.worst <= GOOD_ERROR:
        kernels[functional.scaled_dot_product_attention] = int8_attention
    replaced: dict[int, object] = {id(tensor): tensor for tensor in backbone.model.parameters()}
    for layer, tokens in progress(inputs.items(), "Quantising"):
        replaced[id(layer)] = _cheapest_accurate_form(layer, tokens)
    return copy.deepcopy(backbone.model, replaced), kernels


def _layer_inputs(backbone: Backbone, moments: Sequence[Moment]) -> dict[nn.Linear, Tensor]:
    """Return (inputs, KEPT_TOKENS, width) per layer, always with the tokens that set the range."""
    seen = defaultdict(list)

    def keep(layer: nn.Linear, arguments: tuple[Tensor]) -> None:
        tokens = arguments[0].flatten(0, -2)
        if len(tokens) > 1:  # a layer that sees one token costs nothing in fp32
            spread = torch.linspace(0, len(tokens) - 1, KEPT_TOKENS - 2).long()
            extremes = torch.stack([tokens.amax(dim=1).argmax(), tokens.amin(dim=1).argmin()])
            seen[layer].append(tokens[torch.cat([extremes, spread])])

    layers = [layer for layer in backbone.model.modules() if isinstance(layer, nn.Linear)]
    hooks = [layer.register_forward_pre_hook(keep) for layer in layers]
    try:
        for moment in progress(moments, "Measuring activations"):
            reference_tensors(backbone, moment)
    finally:
        for hook in hooks:
            hook.remove()
    return {layer: torch.stack(tokens) for layer, tokens in seen.items()}


def _cheapest_accurate_form(layer: nn.Linear, tokens: Tensor) -> nn.Module:
    # Channels and weights share the difficulty evenly, as in SmoothQuant (Xiao et al., 2023).
    peaks = tokens.abs().amax(dim=(0, 1))
    reach = layer.weight.abs().amax(dim=0).clamp(min=1e-12)
    scales = (reach / peaks.clamp(min=peaks.median().clamp(min=1e-12) / 4)).sqrt()
    exact = layer(tokens)[:, 2:]  # the extreme tokens would hide the error of the ordinary ones
    spread = (exact - exact.mean(dim=(0, 1))).norm(dim=2).median()
    errors: dict[nn.Module, float] = {}
    for channel_scales, per_token in ((None, False), (scales, False), (scales, True)):
        form = Int8Linear(layer, channel_scales, per_token)
        error = form(tokens)[:, 2:] - exact
        form.bias.sub_(error.mean(dim=(0, 1)))  # pooling keeps this part, and averages the rest
        errors[form] = float((error - error.mean(dim=(0, 1))).norm(dim=2).mean() / spread)
        if errors[form] <= GOOD_ERROR:
            return form
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] <= WORST_ERROR else layer
