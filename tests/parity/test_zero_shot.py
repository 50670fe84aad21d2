"""CLIP and SigLIP bundles against transformers' own image-text logits."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images

from clips import invoke, lettered
from pgc_export.cli import export
from pgc_models.dota import Dota
from pgc_runtime import Classifier
from tiny_models import write_tiny_zero_shot

SIGLIP = "google/siglip-base-patch16-224"


def exported(folder, kind, checkpoint, labels, *options):
    (folder / "labels.txt").write_text("\n".join(labels))
    arguments = ["--checkpoint", checkpoint, "--labels", folder / "labels.txt", *options]
    result = invoke(export, "--backbone", kind, *arguments, "-o", folder / "bundle")
    assert result.exit_code == 0, result.stderr
    return folder / "bundle"


@torch.no_grad()
def assert_matches_transformers(folder, kind, checkpoint, labels, pictures):
    (folder / "templates.txt").write_text("a photo of {}.\n")
    bundle = exported(folder, kind, checkpoint, labels, "--templates", folder / "templates.txt")
    processor = transformers.AutoImageProcessor.from_pretrained(checkpoint, backend="pil")
    tokens = transformers.AutoTokenizer.from_pretrained(checkpoint)(
        [f"a photo of {label}." for label in labels],
        padding="max_length" if kind == "siglip" else True,
        max_length=64 if checkpoint == SIGLIP else 48,
        truncation=True,
        return_attention_mask=kind == "clip",
        return_tensors="pt",
    )
    pixels = processor([Image.fromarray(x) for x in pictures], return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(checkpoint)(**tokens, **pixels)
    with Classifier(bundle, "dota") as classifier:
        head = (torch.tensor(x).double() for x in vars(classifier.bundle.heads["fused"]).values())
        reference = Dota(*head)
        for index, picture in enumerate(pictures):
            result, features = classifier.step(picture), expected.image_embeds[index]
            assert result.views == ("fused",)
            np.testing.assert_allclose(result.features["fused"], features, atol=1e-5)
            logits = expected.logits_per_image[index]
            np.testing.assert_allclose(result.source_logits, logits, atol=1e-3)
            calibrated = reference.step({"fused": features[None].double()})[0]
            np.testing.assert_allclose(result.logits, calibrated, atol=5e-3)


@pytest.mark.parametrize(
    ("kind", "preprocessing"),
    [("clip", {}), ("clip", {"size": {"shortest_edge": 37}, "resample": 2}), ("siglip", {})],
)
def test_small_random_models(tmp_path, kind, preprocessing):
    checkpoint = write_tiny_zero_shot(tmp_path / "model", kind, **preprocessing)
    rng = np.random.default_rng(0)
    pictures = [
        rng.integers(256, size=(*rng.integers(20, 200, 2), 3), dtype="u1") for _ in range(12)
    ]
    assert_matches_transformers(tmp_path, kind, checkpoint, ["cat", "big dog", "7"], pictures)


@pytest.mark.full
def test_real_siglip(tmp_path):
    pictures = [*load_sample_images().images, lettered(7, np.random.default_rng(0))]
    labels = ["a pagoda", "a flower", "the number 7"]
    assert_matches_transformers(tmp_path, "siglip", SIGLIP, labels, pictures)
    classifier = Classifier(exported(tmp_path, "siglip", SIGLIP, labels))
    assert [classifier.predict(picture).label for picture in pictures] == labels


@pytest.mark.full
def test_real_siglip_passes_the_int8_gate_on_photographs_and_lettering(tmp_path):
    rng, samples = np.random.default_rng(0), tmp_path / "samples"
    samples.mkdir()
    for index in range(30):
        top, left = rng.integers(150, size=2)
        photograph = load_sample_images().images[index % 2][top : top + 270, left : left + 400]
        Image.fromarray(photograph).save(samples / f"photograph{index}.png")
        Image.fromarray(lettered(index % 10, rng)).save(samples / f"digit{index}.png")
    labels = ["pagoda", "flower", *(f"number {digit}" for digit in range(10))]
    bundle = exported(
        tmp_path, "siglip", SIGLIP, labels, "--precision", "int8", "--samples", samples
    )
    classifier = Classifier(bundle)
    assert classifier.bundle.manifest.parity["fused"]["mean cosine on samples"] > 0.99
    assert classifier.bundle.path("image_tower").stat().st_size < 150e6
