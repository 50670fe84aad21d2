import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from clips import error_line, invoke, write_clip
from pgc_export.cli import export, train
from pgc_export.training import descent, head
from pgc_export.training.examples import split
from pgc_models.checkpoint import read_checkpoint
from pgc_runtime import Classifier
from pgc_runtime.media.labelled import read_class_folders
from tiny_models import TINY, tiny_cav_mae

CLASSES = {"high, blue": (2500, (30, 30, 220)), "låg röd": (400, (220, 30, 30))}


def example(label, rng):
    hertz, colour = CLASSES[label]
    sound = 0.3 * np.sin(np.arange(12_000) * hertz * rng.uniform(0.9, 1.1) * 2 * np.pi / 16_000)
    picture = (colour + rng.normal(0, 10, (48, 48, 3))).clip(0, 255).astype(np.uint8)
    return picture, sound + rng.normal(0, 0.01, len(sound))


@pytest.fixture
def data(tmp_path):
    """One class has videos, the other separate sounds and pictures."""
    rng = np.random.default_rng(0)
    videos, loose = (tmp_path / "data" / label for label in CLASSES)
    videos.mkdir(parents=True), loose.mkdir()
    for index in range(4):
        picture, sound = example(videos.name, rng)
        write_clip(videos / f"{index}.mkv", [(0, picture)], [(0, sound)])
        picture, sound = example(loose.name, rng)
        write_clip(loose / f"{index}.wav", [], [(0, sound)])
        Image.fromarray(picture).save(loose / f"{2 * index}.png")
    return tmp_path / "data"


def test_what_it_trains_exports_with_its_labels_and_knows_new_clips(data, tmp_path):
    checkpoint = tmp_path / "model.pth"
    options = ["--steps", 20, "--audio-seconds", 0.3, "--image-size", 32]
    result = invoke(train, data, "-o", checkpoint, *options)
    assert "Next: pgc-export" in result.stderr
    assert result.stdout.splitlines()[1].split() == ["high,", "blue", "1", "100%", "100%", "100%"]
    invoke(export, "--backbone", "cav-mae", "--checkpoint", checkpoint, "-o", tmp_path / "bundle")
    classifier, rng = Classifier(tmp_path / "bundle", "source"), np.random.default_rng(1)
    assert (classifier.network.sound.rows, classifier.network.picture.size) == (32, (32, 32))
    for label in CLASSES:
        picture, sound = example(label, rng)
        for sensors in ((picture, sound), (picture, None), (None, sound)):
            assert classifier.predict(*sensors, 16_000).label == label


@pytest.mark.parametrize("kind", ["fine-tuned", "pre-training", "AudioSet"])
def test_a_new_head_on_any_checkpoint_leaves_the_rest_alone(data, tmp_path, kind):
    state = tiny_cav_mae(replace(TINY, classes=527 if kind == "AudioSet" else 2)).state_dict()
    if kind == "pre-training":
        state = {key: x for key, x in state.items() if "mlp_head" not in key}
        state |= {"mask_token": torch.zeros(1, 1, 32), "decoder_embed.weight": torch.zeros(32, 64)}
    torch.save(state, tmp_path / "start.pth")
    options = ["--from", tmp_path / "start.pth", "--view-norms", "separate"]
    result = invoke(train, data, *options, "-o", tmp_path / "model.pth")
    assert result.stdout.splitlines()[-1].split()[-3:] == ["100%"] * 3
    trained = read_checkpoint(tmp_path / "model.pth")
    assert (trained.labels, trained.model.separate_norms) == (list(CLASSES), True)
    for key, tensor in trained.model.state_dict().items():
        assert "mlp_head" in key or torch.equal(tensor, state[key])


@pytest.mark.parametrize("module", [head, descent])
def test_an_interrupted_run_resumes_to_the_same_weights(
    data, tiny_checkpoint, tmp_path, monkeypatch, module
):
    def run(name):
        options = ["--from", tiny_checkpoint, "--fine-tune", "--steps", 6]
        return invoke(train, data, *options, "-o", tmp_path / name)

    def interrupting(items, *_):
        for index, item in enumerate(items):
            if index == 2:
                signal.raise_signal(signal.SIGINT)
            yield item

    monkeypatch.setattr(head, "BATCH_NUMBERS", 1)
    run("whole.pth")
    with monkeypatch.context() as patch:
        patch.setattr(module, "progress", interrupting)
        assert run("resumed.pth").exit_code == 128 + signal.SIGINT
    assert not (tmp_path / "resumed.pth").exists()
    notes = run("resumed.pth").stderr
    assert "Resuming" in notes
    assert ("step 3/6" in notes) == (module is head)
    whole, resumed = (torch.load(tmp_path / name) for name in ("whole.pth", "resumed.pth"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert not list(tmp_path.glob("*.resume"))


def test_validation_takes_whole_recordings_of_every_class_and_kind(data):
    clips = read_class_folders(data)
    kept, held = split(clips, 0.2, seed=0)
    assert sorted(kept + held, key=clips.index) == clips
    kinds = sorted([path.suffix for path in clip.paths] for clip in held)
    assert kinds == [[".mkv"], [".png"], [".png", ".wav"], [".wav"]]


@pytest.mark.parametrize(
    ("removed", "options", "message"),
    [
        ("*/*.wav", [], "'låg röd' lacks sound"),
        ("*/*.mkv", [], "holds no videos"),
        ("*/[123].mkv", [], "'high, blue' has too few recordings"),
        ("none", ["--image-size", 50], "multiple of 16"),
        ("none", ["--from", "demo", "--size", "tiny"], "--size is for a new network"),
        ("none", ["--from", "model.pth"], "is the checkpoint to start from"),
        ("none", ["--learning-rate", 1e30, "--audio-seconds", 0.1, "--steps", 9], "turned NaN"),
    ],
)
def test_what_cannot_work_is_named_and_the_old_file_kept(
    data, tmp_path, monkeypatch, removed, options, message
):
    monkeypatch.chdir(tmp_path)
    for path in data.glob(removed):
        path.unlink()
    (tmp_path / "model.pth").write_text("old")
    assert message in error_line(invoke(train, data, "-o", "model.pth", *options))
    assert (tmp_path / "model.pth").read_text() == "old"
