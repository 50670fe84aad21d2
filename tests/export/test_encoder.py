"""Pretrained models as encoders, cut at a layer, stored and built again."""

import json

import numpy as np
import pytest
import torch

from pgc_core.head import Head
from pgc_export.backbones import one_view
from pgc_export.exporter import export_bundle
from pgc_export.pretrained.encoder import open_encoder, restore_encoder
from pgc_export.torch_graphs import TorchGraphs
from pgc_runtime.data.labels import Label

KINDS = ["timm-resnet", "timm-deit", "siglip", "clap"]
KINDS += [f"hf-{name}" for name in ("vit", "resnet", "swin", "ast", "wav2vec2", "whisper")]


@torch.no_grad()
@pytest.mark.parametrize("kind", KINDS)
def test_an_encoder_is_restored_from_only_what_its_layer_needs(folder_of, kind):
    encoder = open_encoder(str(folder_of(kind)), seconds=0.5)
    inputs = torch.randn(2, *encoder.recipe.shape)
    features, sizes = encoder.layers(inputs), []
    assert list(features) == [*range(1, encoder.depth + 1), None]
    for encoder.layer in (1, None):
        tensors = encoder.used_tensors()
        restored = restore_encoder(json.loads(json.dumps(encoder.description)), tensors)
        assert restored.recipe == encoder.recipe
        assert features[encoder.layer].ndim == 2
        torch.testing.assert_close(restored(inputs), features[encoder.layer])
        sizes.append(sum(map(torch.numel, tensors.values())))
    assert sizes[0] < sizes[1]


def test_a_cropped_whisper_exports_without_the_layers_above(folder_of, tmp_path):
    encoder = open_encoder(str(folder_of("hf-whisper")), seconds=0.5)
    encoder.layer = 1
    head = Head(np.eye(2, 64, dtype=np.float32), np.zeros(2, np.float32))
    labels = [Label("a"), Label("b")]
    backbone = one_view("trained", TorchGraphs(encoder), encoder.preprocessor, head, labels, "")
    assert export_bundle(backbone, tmp_path).network.window_samples == 8000
    [graph] = tmp_path.glob("*.onnx")
    assert b"layers.0." in graph.read_bytes()
    assert b"layers.1." not in graph.read_bytes()
