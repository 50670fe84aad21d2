"""Graphs for CUDA: what is fused, and that the standard operators beside it say the same."""

from collections import Counter

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
import pytest

from pgc_export.probes import make_probes
from pgc_export.reference import reference_tensors
from pgc_runtime.bundle.files import Bundle

KINDS = ["cav-mae", "siglip"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_block_is_nine_operators(bundle_of, kind):
    path = Bundle(bundle_of(kind, "fp16", "cuda")).path(
        "video_tower" if kind == "cav-mae" else "image_tower"
    )
    steps = [node.op_type for node in onnx.load(path).graph.node]
    first, second = [i for i, step in enumerate(steps) if step == "MultiHeadAttention"][:2]
    block = Counter(steps[first:second])
    del block["Reshape"], block["Identity"], block["Cast"]  # one cast, of the first residual
    activation = "BiasGelu" if kind == "cav-mae" else "FastGelu"
    once = dict.fromkeys(["MultiHeadAttention", activation, "Split"], 1)
    assert block == once | {"MatMul": 4, "SkipLayerNormalization": 2}
    assert steps[first:second].count("Cast") == 1


@pytest.mark.parametrize("kind", KINDS)
def test_the_definitions_that_tensorrt_reads_give_the_reference(backbone_of, bundle_of, kind):
    backbone, bundle = backbone_of(kind), Bundle(bundle_of(kind, "fp16", "cuda"))
    tensors = reference_tensors(backbone, make_probes(backbone.network)[0])
    for graph in backbone.network.graphs:
        plain = onnx.inliner.inline_local_functions(onnx.load(bundle.path(graph.name)))
        assert {node.domain for node in plain.graph.node} == {""}
        feed = {name: tensors[name] for name in graph.inputs}
        outputs = onnxruntime.InferenceSession(plain.SerializeToString()).run(graph.outputs, feed)
        for name, output in zip(graph.outputs, outputs, strict=True):
            assert np.corrcoef(output.ravel(), tensors[name].ravel())[0, 1] > 0.9999, name
