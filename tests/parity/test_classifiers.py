"""Bundles against timm's and transformers' own pipelines, from raw input to logits."""

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from clips import chirps, invoke
from pgc_export.cli import export
from pgc_runtime import Classifier
from shared_data import shared_path
from tiny_models import LABELS

RNG = np.random.default_rng(0)
PICTURES = [RNG.integers(256, size=(*RNG.integers(25, 300, 2), 3), dtype="u1") for _ in range(8)]


def full(*kinds):
    return [pytest.param(kind, marks=pytest.mark.full) for kind in kinds]


def sounds(network):
    """A whole window, and parts of one."""
    whole = RNG.normal(0, 0.02, network.window_samples).astype(np.float32)
    tones = np.resize(chirps(network.sample_rate), len(whole)).astype(np.float32)
    return [(whole + tones)[: round(share * len(whole))] for share in (1, 0.71, 0.3, 0.04)]


def assert_logits(result, expected):
    np.testing.assert_allclose(result.source_logits, expected.detach()[0], atol=1e-3)


def timm_pipeline(name):
    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda image: model(transform(image)[None])


def hf_pipeline(name):
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    return lambda image: model(**processor(image, return_tensors="pt")).logits


@pytest.mark.parametrize(
    "kind", ["timm-resnet", "timm-deit", "hf-swin", *full("timm-grey", "hf-vit", "hf-resnet")]
)
def test_pictures(folder_of, bundle_of, kind):
    folder, classifier = folder_of(kind), Classifier(bundle_of(kind, "fp32", "cpu"))
    theirs = hf_pipeline(folder) if "hf" in kind else timm_pipeline(f"local-dir:{folder}")
    assert list(classifier.labels) == LABELS
    for picture in PICTURES:
        image = Image.fromarray(picture).convert("L" if "grey" in kind else "RGB")
        assert_logits(classifier.predict(picture), theirs(image))


@pytest.mark.parametrize("kind", ["hf-whisper", "hf-wav2vec2", "hf-ast"])
def test_sound(folder_of, bundle_of, kind):
    classifier = Classifier(bundle_of(kind, "fp32", "cpu"))
    model = transformers.AutoModelForAudioClassification.from_pretrained(folder_of(kind))
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder_of(kind))
    assert not classifier.network.sees
    for sound in sounds(classifier.network):
        expected = model(**extractor(sound, sampling_rate=16_000, return_tensors="pt")).logits
        assert_logits(classifier.predict(audio=sound, sample_rate=16_000), expected)


@pytest.mark.parametrize("kind", ["clap", *full("clap-fused")])
def test_clap(folder_of, tmp_path, kind):
    folder = folder_of(kind)
    (tmp_path / "labels.txt").write_text("rain\na barking dog\n")
    (tmp_path / "forms.txt").write_text("{}\n")
    options = ["--labels", tmp_path / "labels.txt", "--templates", tmp_path / "forms.txt"]
    invoke(export, "--backbone", "hf", "--checkpoint", folder, *options, "-o", tmp_path / "bundle")
    classifier, model = (
        Classifier(tmp_path / "bundle"),
        transformers.ClapModel.from_pretrained(folder),
    )
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        list(classifier.labels), padding=True, return_tensors="pt"
    )
    for sound in sounds(classifier.network):
        heard = extractor(sound, sampling_rate=48_000, return_tensors="pt")
        expected = model(**tokens, **heard).logits_per_audio
        assert_logits(classifier.predict(audio=sound, sample_rate=48_000), expected)


@pytest.mark.full
@torch.no_grad()
def test_a_real_resnet_in_int8(tmp_path):
    name, photos = "timm/resnet18.a1_in1k", shared_path("data/raw/photos")
    options = ["--precision", "int8", "--samples", photos, "-o", tmp_path]
    assert "Parity passed" in invoke(export, "--checkpoint", name, *options).stderr
    classifier, theirs = Classifier(tmp_path), timm_pipeline(f"hf-hub:{name}")
    images = [Image.open(path).convert("RGB") for path in sorted(photos.iterdir())[::5]]
    same = [classifier.predict(x).source_logits.argmax() == theirs(x).argmax() for x in images]
    assert np.mean(same) >= 0.9
    assert classifier.labels[1].startswith("goldfish")
    assert classifier.bundle.path("image_tower").stat().st_size < 25e6
