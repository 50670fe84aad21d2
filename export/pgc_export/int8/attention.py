"""Attention scores in int8, for sequences long enough that they are a large part of the work.

Each head runs by itself, so its scores stay in the cache. The softmax and the values stay in fp32:
eight bits would round away the many small weights beside a large one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pgc_export.int8 import LARGEST_FACTOR
from pgc_export.int8.linear import GOOD_ERROR, MOST_INPUTS
from pgc_export.kernels import (
    Substitutes,
    attention,
    for_cpu,
    fused_attention,
    is_plain,
    runtime_operator,
)

FEWEST_TOKENS = 384


def for_int8(runs: Sequence[Callable[[], object]]) -> Substitutes:
    """Choose the CPU's substitutes, with int8 scores if the runs show that they are accurate."""
    with _AttentionErrors() as measured:
        for run in runs[:MOST_INPUTS]:
            run()
            if not measured.errors or max(measured.errors) > GOOD_ERROR:
                return for_cpu(runs)
    return {**for_cpu(runs), attention: int8_attention}


def int8_product(x: Tensor, factors: Tensor, steps: Tensor) -> Tensor:
    """Round each (tokens, width) matrix of `x` to 8 bits, and multiply by `factors * steps`."""
    if torch.onnx.is_in_onnx_export():
        shape = (*x.shape[:-1], factors.shape[-1])
        return runtime_operator("DynamicQuantizeMatMul", (x, factors, steps), shape)
    # What that operator computes, so that its error can be measured beforehand.
    highest, lowest = x.amax((1, 2), True).clamp(min=0), x.amin((1, 2), True).clamp(max=0)
    step = (highest - lowest).clamp(min=1e-12) / 255
    return ((x / step).round() * step) @ (factors * steps)


def _is_long(
    query: Tensor, key: Tensor, value: Tensor, *others: Any, scale: Any = None, **options: Any
) -> bool:
    """Whether this is plain self-attention over one sequence of a fixed, large length."""
    if others or not is_plain(query, key, value, options) or not isinstance(query.shape[2], int):
        return False
    return query.shape == key.shape and len(query) == 1 and query.shape[2] >= FEWEST_TOKENS


def int8_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None = None, **options: Any
) -> Tensor:
    """Attend over (1, heads, tokens, head width)."""
    if not _is_long(query, key, value, **options):
        return fused_attention(query, key, value, scale, **options)
    _, heads, tokens, width = query.shape
    query, key, value = (x.transpose(1, 2).flatten(2) for x in (query, key, value))
    key = key.transpose(1, 2)
    # The softmax ignores the keys' mean, but rounding would not. A product finds it fastest.
    key = key - key @ key.new_full((tokens, 1), 1 / tokens)
    steps = (key.abs().amax(dim=2, keepdim=True) + 1e-12) / LARGEST_FACTOR
    query, key = query * steps.transpose(1, 2), _rounded(key / steps)
    step = query.new_full((1,), scale or width**-0.5)
    parts = zip(query.chunk(heads, 2), key.chunk(heads, 1), value.chunk(heads, 2), strict=True)
    mixed = torch.cat([int8_product(q, k, step).softmax(dim=2) @ v for q, k, v in parts], dim=2)
    return mixed.unflatten(2, (heads, width)).transpose(1, 2)


def _rounded(x: Tensor) -> Tensor:
    if not torch.onnx.is_in_onnx_export():
        return x.round()
    inputs = (x, torch.tensor(1.0), torch.tensor(0, dtype=torch.int8))
    return torch.onnx.ops.symbolic("QuantizeLinear", inputs, dtype=torch.int8, shape=x.shape)


class _AttentionErrors(TorchFunctionMode):
    """While a model runs, records the relative errors that int8 scores would bring."""

    def __init__(self) -> None:
        super().__init__()
        self.errors: list[float] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        exact = func(*args, **(kwargs or {}))
        if func is attention and _is_long(*args, **(kwargs or {})):
            error = int8_attention(*args, **(kwargs or {})) - exact
            self.errors.append(float(error.norm() / exact.norm()))
        return exact
