"""Every kind of input and model through the commands, in pairs, and with the wrong options."""

import json
import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
from PIL import Image

from clips import chirps, error_line, invoke, write_clip
from pgc_export.cli import export
from pgc_runtime import Classifier, Live
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.cli.main import main
from tiny_models import LABELS, enliven, write_tiny_hf

PICTURE = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
FRAME = {"image": PICTURE, "audio": chirps(16_000), "sample_rate": 16_000}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def paired(*bundles):
    return invoke(export, "--pair", *bundles, "-o", "pair")


@pytest.mark.parametrize("kind", ["timm-resnet", "hf-wav2vec2", "clap", "pair"])
def test_every_command(bundle_of, kind):
    if kind == "pair":
        paired(bundle_of("timm-resnet", "fp32", "cpu"), bundle_of("clap", "fp32", "cpu"))
    bundle = "pair" if kind == "pair" else bundle_of(kind, "fp32", "cpu")
    rng = np.random.default_rng(0)
    for label in LABELS:
        Path("data", label).mkdir(parents=True)
        picture = rng.integers(256, size=(40, 50, 3), dtype=np.uint8)
        write_clip(f"data/{label}/a.mkv", [(0, picture)], [(0, rng.normal(0, 0.1, 8000))])

    def output(*arguments):
        ended = invoke(main, *arguments)
        assert ended.exit_code == 0, ended.stderr
        return ended.stdout

    views = ["audio", "video"] if kind == "pair" else ["fused"]
    output("teach", bundle, "data", "--state", "site.state")
    lines = output("run", bundle, "data", "--state", "site.state", "--format", "jsonl").splitlines()
    assert [json.loads(line)["views"] for line in lines] == [views] * 3
    assert "cat 1" in output("inspect", "site.state", "--bundle", bundle)
    assert "3 clips" in output("eval", bundle, "data", "--no-html")
    assert "Parity passed" in output("verify", bundle)
    assert "Parity passed" in output("build", bundle)
    assert ("prepare sound" in output("bench", bundle, "--frames", 1)) == (kind != "timm-resnet")
    assert ("48 kHz" in output("inspect", bundle)) == (kind in ("clap", "pair"))


def test_a_model_that_only_hears_runs_live_at_its_own_rate(bundle_of):
    write_clip("bell.wav", [], [(0, chirps(16_000, 3))])
    classifier = Classifier(bundle_of("clap", "fp32", "cpu"))
    result = next(iter(Live(classifier, microphone="bell.wav")))
    expected = classifier.predict(audio=result.sound, sample_rate=48_000)
    np.testing.assert_allclose(result.source_logits, expected.source_logits, atol=1e-5)
    Image.fromarray(PICTURE).save("photo.png")
    ended = invoke(main, "run", classifier.bundle.folder, "photo.png")
    assert "photo.png" in error_line(ended)


def test_a_pair_is_its_two_models_and_either_works_alone(bundle_of, folder_of):
    Path("labels.txt").write_text("Fox\nCat\nDog\n")
    given = ["--checkpoint", folder_of("hf-whisper"), "--labels", "labels.txt"]
    assert "own names to other classes" in invoke(export, *given, "-o", "ears").stderr
    eyes = bundle_of("timm-resnet", "int8", "cpu")
    assert "audio in fp32" in paired("ears", eyes).stderr
    pair, seen, heard = (Classifier(x).predict(**FRAME) for x in ("pair", eyes, "ears"))
    assert list(pair.labels) == LABELS
    assert pair.reliability.keys() == {"audio", "video"}
    np.testing.assert_array_equal(pair.features["audio"], heard.features["fused"])
    np.testing.assert_array_equal(pair.features["video"], seen.features["fused"])
    for alone, expected in [
        ({"audio": None}, seen.source_logits),
        ({"image": None}, heard.source_logits[[1, 2, 0]]),
    ]:
        logits = Classifier("pair").predict(**FRAME | alone).source_logits
        np.testing.assert_allclose(logits, expected, atol=1e-5)
    assert Bundle("pair").manifest.precisions == {"audio": "fp32", "video": "int8"}


def test_bundles_that_make_no_pair(bundle_of, demo_bundle):
    eyes, ears = (bundle_of(x, "fp32", "cpu") for x in ("timm-resnet", "hf-whisper"))
    assert "one for pictures with one for sound" in error_line(paired(eyes, eyes))
    assert "takes picture and sound" in error_line(paired(demo_bundle, ears))
    assert "--precision is not for --pair" in error_line(paired(eyes, ears, "--precision", "int8"))
    other = shutil.copytree(ears, "other") + "/manifest.json"
    Path(other).write_text(Path(other).read_text().replace('"fox"', '"emu"'))
    assert "has 'fox', and other has not" in error_line(paired(eyes, "other"))
    shutil.copytree(eyes, "pair")
    assert "one of the two bundles" in error_line(paired("pair", ears))


@pytest.mark.parametrize(
    ("kind", "right"),
    [
        ("timm-resnet", "timm"),
        ("hf-vit", "hf"),
        ("clap", "hf"),
        ("siglip", "siglip"),
        ("", "cav-mae"),
    ],
)
def test_a_wrong_backbone_is_told_which_is_right(folder_of, tiny_checkpoint, kind, right):
    checkpoint = folder_of(kind) if kind else tiny_checkpoint
    for wrong in {"cav-mae", "clip", "timm", "hf", "onnx"} - {right}:
        ended = invoke(export, "--backbone", wrong, "--checkpoint", checkpoint)
        assert error_line(ended).endswith(f"use --backbone {right}")


def test_models_that_are_no_classifiers(folder_of):
    def refusal(checkpoint, *options):
        return error_line(invoke(export, "--checkpoint", checkpoint, *options))

    write_tiny_hf("ages", "vit", problem_type="regression")
    assert refusal("ages").endswith("not classes; fit a head on it with pgc-train DATA --from ages")
    for kind in ("hf-vit", "hf-ast"):
        Path(shutil.copytree(folder_of(kind), kind), "preprocessor_config.json").unlink()
        assert refusal(kind).startswith(f"Error: {kind} has no preprocessor_config.json")
    config = Path(shutil.copytree(folder_of("hf-vit"), "bare"), "config.json")
    config.write_text(config.read_text().replace("ViTForImageClassification", "ViTModel"))
    assert "has no classifier" in refusal("bare")
    assert "--audio-seconds is not for" in refusal(folder_of("hf-vit"), "--audio-seconds", 2)
    assert "cannot hear a window" in refusal(folder_of("hf-whisper"), "--audio-seconds", 9)
    assert refusal(folder_of("hf-vit") / "model.safetensors").endswith("--backbone hf")
    assert "absent.onnx: No such file" in refusal("absent.onnx")
    assert "no model is given" in error_line(invoke(export))


def test_a_checkpoint_of_timms_training_script():
    last, averaged = (enliven(timm.create_model("test_resnet", num_classes=3)) for _ in range(2))
    flags = Namespace(img_size=48, mean=[0.4], std=[0.2], crop_pct=1.0, interpolation="bilinear")
    stored = {"arch": "test_resnet", "state_dict": last.state_dict(), "args": flags}
    wrapped = {f"module.{key}": x for key, x in averaged.state_dict().items()}
    torch.save(stored | {"state_dict_ema": wrapped}, "model_best.pth.tar")
    assert "Parity passed" in invoke(export, "--checkpoint", "model_best.pth.tar").stderr
    pixels = (torch.tensor(PICTURE[:, 8:56]).permute(2, 0, 1) / 255 - 0.4) / 0.2
    logits = Classifier("bundle").predict(PICTURE).source_logits
    np.testing.assert_allclose(logits, averaged(pixels[None])[0].detach(), atol=1e-4)
    torch.save(stored | {"arch": "my_own"}, "own.pth")
    assert "holds a my_own, which timm" in error_line(invoke(export, "--checkpoint", "own.pth"))
    torch.save(last.state_dict(), "bare.pth")
    ended = invoke(export, "--backbone", "timm", "--checkpoint", "bare.pth")
    assert "does not say which architecture" in error_line(ended)


def test_int8_covers_convolutions_but_the_first(bundle_of):
    graph = onnx.load(Bundle(bundle_of("timm-resnet", "int8", "cpu")).path("image_tower")).graph
    kernels = {x.name: x for x in graph.initializer if len(x.dims) == 4}
    in_float = [x.dims[1] for x in kernels.values() if x.data_type == x.FLOAT]
    assert 3 in in_float
    assert len(in_float) < len(kernels) / 2


NEW_KINDS = ["timm-efficientnet", "timm-deit", "clap-fused"]
NEW_KINDS += [f"hf-{name}" for name in ("vit", "swin", "ast", "wav2vec2", "whisper")]


@pytest.mark.full
@pytest.mark.parametrize(("precision", "target"), [("int8", "cpu"), ("fp16", "cuda")])
@pytest.mark.parametrize("kind", NEW_KINDS)
def test_every_precision_passes_the_gate(bundle_of, kind, precision, target):
    bundle = Bundle(bundle_of(kind, precision, target))
    [path] = bundle.graph_paths().values()
    types = {x.data_type for x in onnx.load(path).graph.initializer if len(x.dims) > 1}
    assert {"int8": onnx.TensorProto.INT8, "fp16": onnx.TensorProto.FLOAT16}[precision] in types
    # Fused CLAP's code counts its frames in Python, so it is exported for one.
    assert bundle.manifest.batched == (target == "cuda" and kind != "clap-fused")
    assert Classifier(bundle.folder, device="cpu").predict(**FRAME).label in LABELS
