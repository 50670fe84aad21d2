"""TensorRT, which reads only standard operators and fuses them itself."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from pgc_export.fp16 import halve
from pgc_export.graphs import Feed
from pgc_export.probes import MOST_SAMPLES
from pgc_export.targets import Precision, Target


def _halved(model: ir.Model, feeds: Sequence[Feed]) -> Iterator[ir.Model]:
    halve(model, feeds)
    yield model


TARGET = Target(
    batched=True,
    precisions={
        "fp32": Precision("kernels:standard"),
        "fp16": Precision("kernels:standard", _halved, MOST_SAMPLES),
    },
)
