"""ONNX Runtime on CUDA, where fp16 transformers are fused into few kernels."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from pgc_export.cuda_kernels import define_operators, fuse
from pgc_export.fp16 import halve
from pgc_export.graphs import Feed
from pgc_export.probes import MOST_SAMPLES
from pgc_export.targets import Precision, Target
from pgc_runtime.extras import gpu_name


def _halved_and_fused(model: ir.Model, feeds: Sequence[Feed]) -> Iterator[ir.Model]:
    safe_residuals, fused = halve(model, feeds), model.clone()
    fuse(fused, safe_residuals)
    yield fused
    define_operators(model)
    model.meta["remark"] = "its norms and projections are not fused, to keep parity"
    yield model


TARGET = Target(
    batched=True,
    precisions={
        "fp32": Precision("kernels:standard"),
        "fp16": Precision("kernels:for_cuda", _halved_and_fused, MOST_SAMPLES),
    },
    find_device=gpu_name,
)
