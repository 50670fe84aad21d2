from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

from pgc_export.backbones import cav_mae
from pgc_export.exporter import export_bundle
from pgc_export.graphs import constant, insert
from pgc_export.int8 import LARGEST_FACTOR
from pgc_export.int8.choice import quantised
from pgc_export.int8.linear import cheapest_accurate_form
from pgc_export.probes import read_samples
from pgc_export.reference import reference_views
from pgc_export.registry import load_backbone
from pgc_runtime import Classifier
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.inference import parity
from shared_data import shared_path
from tiny_models import TINY, tiny_cav_mae, write_plain_checkpoint


@torch.no_grad()
@pytest.mark.parametrize("outliers", ["none", "channels", "tokens"])
def test_outliers_get_the_form_that_copes_with_them(outliers):
    layer, tokens = torch.nn.Linear(128, 96), torch.randn(8, 48, 128)
    if outliers == "channels":
        tokens[..., :2] *= 60
        layer.weight[:, :2] /= 60
    if outliers == "tokens":
        tokens[:, 0] *= 100
    weight, tokens = layer.weight.numpy().T, tokens.numpy()
    form = cheapest_accurate_form(weight, tokens)
    assert (form.channel_scales is not None, form.per_token) == (
        outliers != "none",
        outliers == "tokens",
    )
    assert np.abs(form.weight).max() == LARGEST_FACTOR
    exact = (tokens @ weight)[:, 1:]
    assert np.linalg.norm(form(tokens)[:, 1:] - exact) < 0.04 * np.linalg.norm(exact)


@pytest.mark.parametrize(("sharpness", "in_int8"), [(2, True), (12, False)])
def test_long_attention_is_in_int8_unless_it_is_too_sharp(tmp_path, sharpness, in_int8):
    model = tiny_cav_mae(replace(TINY, width=128, audio_rows=768))
    model.blocks_a[0].attn.qkv.weight.data *= sharpness
    backbone = cav_mae.load(str(write_plain_checkpoint(tmp_path / "model.pth", model)), None)
    manifest = export_bundle(backbone, tmp_path / "bundle", "int8")
    graph = onnx.load(Bundle(tmp_path / "bundle").path("audio_tower")).graph
    assert any(node.op_type == "Softmax" for node in graph.node) == in_int8
    assert manifest.parity["audio"]["lowest cosine"] > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_a_layer_that_ruins_one_input_is_the_only_one_to_go_back_to_fp32(seed):
    rng = np.random.default_rng(seed)
    sources = [ir.val(f"x{index}", ir.DataType.FLOAT, (1, 50, 64)) for index in range(10)]
    graph = ir.Graph(sources, [], nodes=[], opset_imports={"": 18}, name="branches")
    weights = rng.standard_normal((10, 64, 32), np.float32)
    weights[:, 0] = 0
    pairs = zip(sources, weights, strict=True)
    total = insert(
        graph, "Sum", [insert(graph, "MatMul", [x, constant(graph, w)]) for x, w in pairs]
    )
    total.name, total.dtype = "y", ir.DataType.FLOAT
    graph.outputs.append(total)
    feeds = [
        {x.name: rng.standard_normal((1, 50, 64), np.float32) for x in sources} for _ in range(40)
    ]
    fragile = rng.choice(sources).name
    feeds[rng.integers(20, 40)][fragile][..., 0] = 1000  # which takes up the whole range
    first, second, *_ = quantised(ir.Model(graph, ir_version=8), feeds)
    in_fp32 = [
        [x.inputs[0].name for x in y.graph if x.op_type == "MatMul"] for y in (first, second)
    ]
    assert in_fp32 == [[], [fragile]]


@pytest.mark.full
@pytest.mark.parametrize("name", ["mobilenetv3_large_100.ra_in1k", "resnet18.a1_in1k"])
def test_an_export_without_samples_holds_on_photographs(tmp_path, name):
    backbone = load_backbone("timm", f"timm/{name}", None)
    export_bundle(backbone, tmp_path, "int8")
    classifier = Classifier(tmp_path)
    comparisons = [
        parity.Comparison(reference_views(backbone, x), classifier.features(x.image), True)
        for x in read_samples(shared_path("data/raw/photos"), backbone.network)
    ]
    figures = parity.measure(comparisons, backbone.heads)
    parity.enforce(figures, {"fused": "int8"}, backbone.network, "")
