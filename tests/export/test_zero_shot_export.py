import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

from clips import chirps, error_line, invoke, write_clip
from pgc_core import load_calibrator
from pgc_export import exporter, prompts
from pgc_export.backbones.zero_shot import load_clip
from pgc_export.cli import export
from pgc_export.prompts import TEMPLATES, prompts_by_label
from pgc_runtime import Classifier
from pgc_runtime.cli.main import main
from tiny_models import write_tiny_zero_shot


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_tiny_zero_shot(Path("model"), "clip")
    Path("labels.txt").write_text("cat\nguinea_pig\n")


def export_clip(*arguments):
    return invoke(
        export, "--backbone", "clip", "--checkpoint", "model", "--labels", "labels.txt", *arguments
    )


def test_a_state_outlives_the_mending_of_doubled_articles(monkeypatch):
    Path("labels.txt").write_text("a cat\na dog\n")
    with monkeypatch.context() as earlier:
        earlier.setattr(prompts, "HAS_ARTICLE", re.compile("never"))
        export_clip()
    with Classifier("bundle", "dota", state="site.state") as classifier:
        classifier.step(picture := np.full((40, 40, 3), 90, np.uint8))
        learned, head = classifier.predict(picture).logits, classifier.bundle.heads["fused"]
    export_clip()
    with Classifier("bundle", "dota", state="site.state") as classifier:
        assert not np.allclose(classifier.bundle.heads["fused"].weight, head.weight)
        np.testing.assert_allclose(classifier.predict(picture).logits, learned, 1e-5)


def test_other_labels_reuse_the_tower_unless_its_copy_is_damaged(monkeypatch):
    written, write = [], exporter.write_graph
    monkeypatch.setattr(
        exporter, "write_graph", lambda *arguments: written.append(write(*arguments))
    )
    export_clip()
    Classifier("bundle", state="site.state").close()
    Path("labels.txt").write_text("cat\ndog\nfox\n")
    assert "Parity passed" in export_clip().stderr
    assert (len(written), Classifier("bundle").labels) == (1, ("cat", "dog", "fox"))
    Classifier("bundle", state="site.state").close()
    assert load_calibrator("site.state").labels == ("cat", "dog", "fox")
    next(Path("cache").rglob("*.onnx")).write_text("damaged")
    assert export_clip().exit_code == 0
    assert len(written) == 2


def test_every_command_takes_an_int8_bundle_with_one_view():
    assert export_clip("--precision", "int8", "--probes-only").exit_code == 0
    rng = np.random.default_rng(0)
    for label in ("Cat", "guinea pig"):
        Path("data", label).mkdir(parents=True)
        picture = rng.integers(256, size=(40, 50, 3), dtype=np.uint8)
        Image.fromarray(picture).save(f"data/{label}/a.png")
        write_clip(f"data/{label}/b.mkv", [(0, picture)], [(0, chirps(16_000, 0.3))])
    lines = invoke(main, "run", "bundle", "data", "--format", "jsonl").stdout.splitlines()
    assert [json.loads(line)["views"] for line in lines] == [["fused"]] * 4
    assert "Parity passed" in invoke(main, "verify", "bundle").stdout
    assert "4 clips" in invoke(main, "eval", "bundle", "data").stdout
    assert "guinea_pig" in invoke(main, "inspect", "bundle").stdout
    write_clip("a.wav", [], [(0, chirps(16_000))])
    assert "nothing that this model takes" in error_line(invoke(main, "run", "bundle", "a.wav"))


def test_a_row_of_the_head_is_the_scaled_mean_of_its_prompts():
    backbone = load_clip("model", Path("labels.txt"))
    rows = [backbone.source.module.class_weight([x.format("guinea pig")]) for x in TEMPLATES]
    mean = np.mean(rows, axis=0)
    expected = mean / np.linalg.norm(mean) * np.linalg.norm(rows[0])
    np.testing.assert_allclose(backbone.heads["fused"].weight[1], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"Cat": ["it {purrs}", "small"]}'),
        ("a.csv", "Label;Description\ncat;it {purrs}\ncat;small"),
    ],
)
def test_templates_and_descriptions(name, text):
    Path(name).write_text(text)
    Path("forms.txt").write_text("a {}\r\n\r\n{} at {night}\r\n")
    assert prompts_by_label(["cat", "dog"], Path("forms.txt"), Path(name)) == [
        ["a cat", "cat at {night}", "it {purrs}", "small"],
        ["a dog", "dog at {night}"],
    ]


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("--labels", "cat\nCat\n", "listed 2 times"),
        ("--labels", "cat\n", "one label"),
        ("--templates", "a photo\n", "needs {}"),
        ("--descriptions", "label,description\nemu,tall\n", "'emu', which is not among"),
    ],
)
def test_bad_lists(option, text, message):
    Path("list.txt").write_text(text)
    assert message in error_line(export_clip(option, "list.txt"))


def test_models_and_options_that_do_not_fit():
    assert "it is a clip model" in error_line(export_clip("--backbone", "siglip"))
    assert "--view-norms is not for clip" in error_line(export_clip("--view-norms", "shared"))
    shutil.copytree("model", "mute", ignore=shutil.ignore_patterns("tokenizer*"))
    assert "tokenizer" in error_line(export_clip("--checkpoint", "mute"))
    weights = Path("model/model.safetensors")
    save_file({k: x for k, x in load_file(weights).items() if k != "logit_scale"}, weights)
    assert "lacks logit_scale" in error_line(export_clip())
    weights.write_bytes(weights.read_bytes()[:5000])
    assert "cannot load model" in error_line(export_clip())
    assert not Path("bundle").exists()
