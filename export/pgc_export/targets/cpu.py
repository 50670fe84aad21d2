"""ONNX Runtime on a CPU, with its own fused operators."""

from pgc_export.int8.choice import quantised
from pgc_export.targets import Precision, Target

TARGET = Target(
    batched=False,
    precisions={
        "fp32": Precision("kernels:for_cpu"),
        "int8": Precision("int8.attention:for_int8", quantised, samples=32),
    },
)
