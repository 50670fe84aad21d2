"""What stands in for torch's functions while a graph is exported, for each kind of engine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pgc_export.graphs import RUNTIME_DOMAIN

Substitutes = Mapping[Any, Callable[..., Tensor]]

attention = functional.scaled_dot_product_attention


def runtime_operator(
    name: str, inputs: Sequence[Tensor | None], shape: Sequence[int], **attributes: Any
) -> Tensor:
    """Emit one of ONNX Runtime's own operators, which run on x86-64 and ARM alike."""
    name = f"{RUNTIME_DOMAIN}::{name}"
    return torch.onnx.ops.symbolic(
        name, inputs, attributes, dtype=torch.float32, shape=shape, version=1
    )


def is_plain(query: Tensor, key: Tensor, value: Tensor, options: Mapping[str, Any]) -> bool:
    """Whether there is no mask, dropout, grouping or further axis."""
    alike = query.ndim == 4 and query.shape[1] == key.shape[1] and key.shape == value.shape
    return alike and not any(isinstance(x, Tensor) or x for x in options.values())


def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None = None, **options: Any
) -> Tensor:
    """Attend over (batch, heads, tokens, head width) in one node that never stores the scores."""
    if not is_plain(query, key, value, options):
        return attention(query, key, value, scale=scale, **options)
    _, heads, _, head_width = query.shape
    # The optimiser cancels these transposes against the model's own.
    merged = [x.transpose(1, 2).flatten(2) for x in (query, key, value)]
    scale = scale or head_width**-0.5
    mixed = runtime_operator(
        "MultiHeadAttention", merged, merged[0].shape, num_heads=heads, scale=scale
    )
    return mixed.unflatten(2, (heads, head_width)).transpose(1, 2)


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return runtime_operator("FastGelu" if approximate == "tanh" else "Gelu", [x], x.shape)


def _biased_gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """`cuda_kernels.fuse` puts the layer's own bias in the place of the zeros."""
    name = "FastGelu" if approximate == "tanh" else "BiasGelu"
    return runtime_operator(name, [x, torch.tensor([0.0] * x.shape[-1])], x.shape)


def _exact_gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return functional.gelu(x)


def _convolution(planes: Tensor, weight: Tensor, *others: Any, **named: Any) -> Tensor:
    """Embed patches by a matrix product, which is several times faster than cuDNN."""
    height, width = weight.shape[2:]
    tiles = height > 1 and not (planes.shape[2] % height or planes.shape[3] % width)
    if not tiles or others[1:] not in [((height, width), x, (1, 1), 1) for x in ((0, 0), "valid")]:
        return functional.conv2d(planes, weight, *others, **named)
    grid = planes.unflatten(3, (-1, width)).unflatten(2, (-1, height)).permute(0, 2, 4, 1, 3, 5)
    tokens = functional.linear(grid.flatten(3).flatten(1, 2), weight.flatten(1), others[0])
    return tokens.transpose(1, 2).unflatten(2, grid.shape[1:3])


def standard(_runs: object) -> Substitutes:
    return {}


def for_static_int8(_runs: object) -> Substitutes:
    """OpenVINO's exact GELU is faster than its approximation, and within 5e-4 of it."""
    return {functional.gelu: _exact_gelu}


def for_cpu(_runs: object) -> Substitutes:
    return {attention: fused_attention, functional.gelu: _gelu}


def for_cuda(_runs: object) -> Substitutes:
    return {
        attention: fused_attention,
        functional.gelu: _biased_gelu,
        functional.conv2d: _convolution,
    }
