"""Models that score each label alone, from their export to their events."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from clips import chirps, error_line, invoke, run_lines, write_clip
from pgc_core import InputError
from pgc_export.cli import adapt, export
from pgc_export.registry import load_backbone
from pgc_runtime import Classifier
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.cli.main import main
from servers import Serve, wait_for
from tiny_models import TINY, tiny_cav_mae, write_plain_checkpoint, write_tiny_hf

SOUND = chirps(16_000, 0.975)
NAMES = ["Animal", "Dog", "Fire", *(f"sound {index}" for index in range(524))]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def audioset(tmp_path_factory):
    """Return the bundle of a small AST that hears an animal and a dog in all, and its scores."""
    folder = tmp_path_factory.mktemp("audioset")
    write_tiny_hf(folder, "ast", id2label=dict(enumerate(NAMES)))
    model = transformers.AutoModelForAudioClassification.from_pretrained(folder)
    with torch.no_grad():
        model.classifier.dense.weight *= 0.1
        model.classifier.dense.bias[:] = torch.tensor([5, 3, -5] + [-12] * 524)
        model.save_pretrained(folder)
        extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
        logits = model(**extractor(SOUND, sampling_rate=16_000, return_tensors="pt")).logits
    assert "multi-label" in invoke(export, "--checkpoint", folder, "-o", folder / "bundle").stderr
    return folder / "bundle", logits[0].sigmoid().numpy()


def write_sound(path, seconds):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write_clip(path, sounds=[(0, chirps(16_000, seconds))])


def test_its_answers_are_the_models_own(audioset):
    bundle, expected = audioset
    for _ in range(2):  # the second time from the state
        with Classifier(bundle, state="site.state") as classifier:
            result = [classifier.step(audio=SOUND, sample_rate=16_000) for _ in range(20)][-1]
        np.testing.assert_allclose(result.scores, expected, atol=1e-4)
        assert result.top() == result.source_top()
        assert result.score == result.source_score == pytest.approx(expected[0], abs=1e-4)


def test_each_label_has_its_score_and_its_events(audioset):
    bundle, sound = audioset[0], write_sound("dog.wav", 3)
    scores = run_lines(bundle, sound)[0]["scores"]
    assert scores["Animal"] > scores["Dog"] > 0.9 > 0.01 > scores["Fire"]
    assert [x["label"] for x in run_lines(bundle, sound, "--events")] == ["Animal", "Dog"]
    assert "%), Dog (9" in invoke(main, "run", bundle, sound).stdout


def test_a_site_raises_them_too(audioset):
    source = write_sound("dog.wav", 30)
    Path("site.toml").write_text(f'bundle = "{audioset[0]}"\n[cameras.yard]\nsource = "{source}"')
    with Serve(Path("site.toml").resolve()) as run:
        wait_for(lambda: run.lines[1:])
        assert [(x["event"], x["label"]) for x in run.lines] == [
            ("start", "Animal"),
            ("start", "Dog"),
        ]
        assert run.end() == 0


def test_its_events_are_counted_for_each_label(audioset):
    Path("spans.csv").write_text("label,start,end\nDog,0,4\nFire,0,4\n")
    invoke(
        main, "eval", audioset[0], write_sound("dog.wav", 4), "--spans", "spans.csv", "--no-html"
    )
    mistakes = json.loads(Path("pgc-eval/results.json").read_text())["mistakes"]
    found = {(x["kind"], x["label"]) for x in mistakes}
    assert found == {("missed visit", "Fire"), ("false event", "Animal")}


def test_what_it_cannot_do_is_said(audioset):
    bundle, sound = audioset[0], write_sound("dog.wav", 1)
    ended = invoke(main, "teach", bundle, sound, "--label", "Dog", "--state", "site.state")
    assert "multi-label, so its answers are its own and it cannot be taught" in error_line(ended)
    assert not Path("site.state").exists()
    assert "multi-label" in error_line(invoke(main, "run", bundle, sound, "--method", "dota"))


def test_clips_are_judged_among_their_own_labels(audioset):
    for name in ("Dog/1", "Dog/2", "Dog/3", "Fire/1"):
        write_sound(f"clips/{name}.wav", 1)
    assert "multi-label" in invoke(main, "eval", audioset[0], "clips", "--no-html").stderr
    [(name, figures)] = json.loads(Path("pgc-eval/results.json").read_text())["methods"].items()
    assert (name, figures["accuracy"]) == ("source", 75)
    assert figures["calibration_error"] == pytest.approx(100 * audioset[1][1] - 75, abs=1)


def test_only_its_bundles_have_a_format_that_older_releases_refuse(audioset, demo_bundle):
    stored = (json.loads((x / "manifest.json").read_text()) for x in (audioset[0], demo_bundle))
    assert [x["format_version"] for x in stored] == [3, 2]
    manifest = Bundle(audioset[0]).manifest
    assert manifest.model_id != replace(manifest, multi_label=False).model_id


def test_the_other_sources_say_what_they_are(folder_of):
    write_tiny_hf("tags", "vit", problem_type="multi_label_classification")
    write_plain_checkpoint("audioset.pth", tiny_cav_mae(replace(TINY, classes=527)))
    assert load_backbone(None, "tags", None).multi_label
    assert load_backbone(None, "audioset.pth", None).multi_label
    assert not load_backbone(None, str(folder_of("hf-vit")), None).multi_label
    assert load_backbone(None, str(folder_of("timm-resnet")), None, multi_label=True).multi_label
    ended = invoke(
        adapt, write_sound("dog.wav", 1), "--checkpoint", "audioset.pth", "-o", "new.pth"
    )
    assert "is multi-label" in error_line(ended)


def test_it_names_no_subjects_and_pairs_only_with_its_kind(audioset, bundle_of):
    write_tiny_hf("tags", "resnet", problem_type="multi_label_classification")
    invoke(export, "--checkpoint", "tags")
    with pytest.raises(InputError, match="multi-label; watch the scene"):
        Classifier("bundle", watch="subjects")
    ended = invoke(
        export, "--pair", bundle_of("timm-resnet", "fp32", "cpu"), audioset[0], "-o", "pair"
    )
    assert "only one of the two bundles is multi-label" in error_line(ended)
