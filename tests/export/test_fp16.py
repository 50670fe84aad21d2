import onnx
import pytest
import torch

from clips import error_line, invoke
from pgc_export.cli import export
from pgc_runtime.bundle.files import Bundle
from tiny_models import tiny_cav_mae, write_plain_checkpoint


def export_fp16(model, folder, target="cuda"):
    checkpoint = write_plain_checkpoint(folder / "model.pth", model)
    options = ["--target", target, "--precision", "fp16", "-o", folder / "bundle"]
    return invoke(export, "--backbone", "cav-mae", "--checkpoint", checkpoint, *options)


@torch.no_grad()
def test_layers_and_residuals_that_would_overflow_stay_in_fp32(tmp_path):
    model = tiny_cav_mae()
    model.blocks_v[0].mlp.fc1.weight *= 1e5
    model.blocks_v[0].mlp.fc2.weight /= 1e5
    model.modality_a[..., 0] = 7e4  # in the residual stream
    assert "blocks_v.0.mlp.fc1 stays in fp32" in export_fp16(model, tmp_path).stderr
    graph = onnx.load(Bundle(tmp_path / "bundle").path("video_tower")).graph
    widened = [x.data_type for x in graph.initializer if sorted(x.dims) == [64, 96]]
    assert sorted(widened) == [onnx.TensorProto.FLOAT] * 2 + [onnx.TensorProto.FLOAT16] * 4
    graph = onnx.load(Bundle(tmp_path / "bundle").path("audio_tower")).graph
    assert "SkipLayerNormalization" not in {node.op_type for node in graph.node}


@torch.no_grad()
def test_attention_that_would_overflow_is_refused(tmp_path):
    model = tiny_cav_mae()
    model.blocks_a[0].attn.qkv.weight *= 500
    assert "attention scores reach" in error_line(export_fp16(model, tmp_path))
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize(("target", "precision"), [("cpu", "fp16"), ("tensorrt", "int8")])
def test_a_precision_that_the_target_lacks_is_refused(tmp_path, target, precision):
    options = ["--target", target, "--precision", precision, "-o", tmp_path]
    assert "is not for the target" in error_line(invoke(export, "--backbone", "cav-mae", *options))
