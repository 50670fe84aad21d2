"""OpenVINO, which reads standard operators and fuses them itself."""

from dataclasses import replace
from functools import partial

from pgc_export.int8.choice import quantised
from pgc_export.int8.static import StaticLinearLayers
from pgc_export.targets import Precision, Target, tensorrt
from pgc_runtime.engines.openvino import OpenVinoEngine, openvino
from pgc_runtime.engines.options import Options

openvino()  # if it is missing, say so before the export and not after it

TARGET = Target(
    batched=False,
    precisions={
        "fp32": tensorrt.TARGET.precisions["fp32"],
        "fp16": replace(tensorrt.TARGET.precisions["fp16"], bf16=(True, False)),
        "int8": Precision(
            "kernels:for_static_int8", partial(quantised, linear=StaticLinearLayers), 32, (True,)
        ),
    },
    engine=partial(OpenVinoEngine, options=Options()),
)
