"""pgc-train on pretrained encoders, from class folders and from a teacher."""

import json
import signal
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from clips import error_line, invoke, write_clip
from pgc_export.backbones import trained
from pgc_export.cli import adapt, export, train
from pgc_export.registry import TRAINED_KEY, load_backbone
from pgc_export.training import descent, frames, mixing, recordings, teacher
from pgc_runtime import Classifier
from pgc_runtime.media import read_moments
from shared_data import shared_path

CLASSES = {"blue": (2500, (30, 30, 220)), "red": (400, (220, 30, 30))}


def example(label, rng, seconds=1.0):
    """The colour is at the edge of a wide picture, which a model's own crop would lose."""
    hertz, colour = {**CLASSES, "green": (1000, (30, 220, 30))}[label]
    time = np.arange(round(16_000 * seconds)) / 16_000
    sound = 0.3 * np.sin(2 * np.pi * hertz * rng.uniform(0.95, 1.05) * time)
    picture = np.full((48, 128, 3), 120.0)
    picture[:, :40] = colour
    picture = (picture + rng.normal(0, 5, picture.shape)).clip(0, 255).astype(np.uint8)
    return picture, sound + rng.normal(0, 0.01, len(sound))


@pytest.fixture
def data(tmp_path, monkeypatch):
    for name, count in {"MIXES": 0, "FEWEST_MIXES": 36, "ALTERED": 0, "BACKGROUNDS": 20}.items():
        monkeypatch.setattr(mixing, name, count)
    monkeypatch.setattr(mixing, "PLAYS", 1)
    monkeypatch.setattr(mixing, "QUIET_PLAYS", 1)
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for label in CLASSES:
        (folder := tmp_path / "data" / label).mkdir(parents=True)
        for index in range(6):
            picture, sound = example(label, rng, 1.0 if index % 2 else 0.4)
            write_clip(folder / f"{index}.wav", [], [(0, sound)])
            Image.fromarray(picture).save(folder / f"p{index}.png")
    return tmp_path / "data"


def remove(data, pattern):
    for path in data.glob(pattern):
        path.unlink()


def succeed(command, *arguments):
    result = invoke(command, *arguments)
    assert result.exit_code == 0, result.stderr
    return result


@torch.no_grad()
def answers(checkpoint):
    """Return what each of the checkpoint's towers calls new examples."""
    towers, labels = trained.read_trained(checkpoint)
    found, rng = [], np.random.default_rng(1)
    for tower in towers:
        for label in CLASSES:
            picture, sound = example(label, rng)
            recipe = tower.recipe
            if recipe.sensor == "picture":
                shown = recipe.crop(picture)
            else:
                shown = recipe.window(sound.astype(np.float32), 16_000)
            logits = tower.head(tower(torch.from_numpy(recipe(shown))[None]))
            found.append(labels[logits.argmax()].name)
    return found


@pytest.mark.parametrize(
    "kind", ["timm-resnet", "timm-grey", "hf-swin", "siglip", "hf-ast", "hf-wav2vec2", "clap"]
)
def test_any_encoder_takes_a_head_and_fine_tunes(data, folder_of, tmp_path, kind):
    options = ["--from", folder_of(kind), "--fine-tune", "--steps", 2, "--half"]
    assert "held-out log loss" in succeed(train, data, *options, "-o", "mine.pth").stderr
    assert answers(tmp_path / "mine.pth") == list(CLASSES)


def test_two_encoders_make_a_bundle_in_which_either_sensor_works(data, folder_of, monkeypatch):
    monkeypatch.setattr(trained, "WIDTH", 24)
    starts = ["--from", folder_of("hf-whisper"), "--from", folder_of("hf-vit")]
    result = succeed(train, data, *starts, "--layer", 1, "-o", "mine.pth")
    assert result.stdout.splitlines()[-1].split()[2:] == ["12", "100%"] * 2
    assert not any("layers.1." in name or "layer.1." in name for name in load_file("mine.pth"))
    succeed(export, "--checkpoint", "mine.pth", "-o", "bundle")
    classifier, rng = Classifier("bundle", "source"), np.random.default_rng(1)
    assert classifier.network.window_samples == 16_000
    for label in CLASSES:
        picture, sound = example(label, rng)
        for sensors in ((picture, sound), (picture, None), (None, sound)):
            result = classifier.predict(*sensors, 16_000)
            assert (result.label, result.score > 0.7) == (label, True)
            assert {len(x) for x in result.features.values()} == {24}


@torch.no_grad()
def test_narrowing_the_features_leaves_the_logits_alone(folder_of, monkeypatch):
    from pgc_export.pretrained.encoder import open_encoder

    monkeypatch.setattr(trained, "WIDTH", 16)
    tower = trained.Tower(open_encoder(str(folder_of("hf-vit"))))
    tower.encoder.layer, inputs = 2, torch.randn(9, *tower.recipe.shape)
    features, weight, bias = tower.encoder(inputs), torch.randn(3, 128), torch.randn(3)
    tower.set_head(features[:5], weight.double(), bias.double())
    assert tower(inputs).shape == (9, 16)
    logits = tower.head(tower(inputs))
    torch.testing.assert_close(logits, features @ weight.T + bias, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("removed", ["*/*.png", "*/*.wav"])
def test_a_cav_mae_learns_from_one_sensor_and_what_it_wrote_starts_another(data, tmp_path, removed):
    remove(data, removed)
    succeed(train, data, "--from", "demo", "-o", "first.safetensors")
    succeed(train, data, "--from", "first.safetensors", "-o", "second.pth")
    assert answers(tmp_path / "second.pth") == list(CLASSES)
    assert load_backbone(None, "second.pth", None).network.views == ["fused"]
    assert not succeed(
        train, data, "--from", "demo", "--validation", 0, "-o", "first.safetensors"
    ).stdout


def test_one_recording_a_class_trains_unchecked(data, folder_of, tmp_path):
    remove(data, "*/p[1-9].png")
    succeed(train, data, "--from", folder_of("hf-vit"), "--validation", 0, "-o", "mine.pth")
    assert answers(tmp_path / "mine.pth") == list(CLASSES)


def interrupting(after):
    def progress(items, *_):
        for index, item in enumerate(items):
            if index == after:
                signal.raise_signal(signal.SIGTERM)
            yield item

    return progress


@pytest.mark.parametrize(("module", "after"), [(frames, 9), (descent, 2)])
def test_an_interrupted_run_resumes_to_the_same_weights(
    data, folder_of, tmp_path, monkeypatch, module, after
):
    options = [data, "--from", folder_of("hf-whisper"), "--fine-tune", "--steps", 5, "-o"]
    succeed(train, *options, "whole.pth")
    with monkeypatch.context() as patch:
        patch.setattr(module, "progress", interrupting(after))
        assert invoke(train, *options, "resumed.pth").exit_code == 128 + signal.SIGTERM
    assert sorted(x.name for x in tmp_path.iterdir()) == ["data", "resumed.pth.resume", "whole.pth"]
    notes = succeed(train, *options, "resumed.pth").stderr
    assert "Resuming" in notes
    assert ("step 3/5" in notes) == (module is frames)
    torch.testing.assert_close(load_file("resumed.pth"), load_file("whole.pth"), rtol=0, atol=0)
    assert not list(tmp_path.glob("*.resume"))


@pytest.mark.parametrize(
    ("removed", "options", "message"),
    [
        ("*/*.wav", ["hf-whisper"], "takes sound, and data has none"),
        ("red/*.wav", ["hf-whisper"], "'red' lacks sound"),
        ("red/[1-9].wav", ["hf-whisper"], "'red' has too few recordings"),
        ("*/*.png", [], "--from openai/whisper-tiny"),
        ("none", ["hf-vit", "hf-resnet"], "two models take pictures"),
        ("none", ["hf-vit", "--layer=3"], "--layer is 3"),
        ("none", ["hf-vit", "--image-size=32"], "--image-size is for a CAV-MAE"),
        ("none", ["hf-vit", "--audio-seconds=1"], "--audio-seconds is for a model that hears"),
        ("none", ["hf-whisper", "--audio-seconds=9"], "cannot hear a window of that length"),
        ("none", ["hf-vit", "--region=0,0,500,500"], "does not fit"),
        ("none", ["hf-vit", "--fine-tune", "--learning-rate=1e30"], "turned NaN"),
        ("none", ["--from=data"], "cannot load data"),
        ("none", ["--from=absent.pth"], "absent.pth"),
        ("none", ["--teacher=data"], "data"),
        ("none", ["--state=mine.pth"], "--state is for a --teacher"),
    ],
)
def test_what_cannot_work_is_named_and_the_old_file_kept(
    data, folder_of, tmp_path, removed, options, message
):
    remove(data, removed)
    (tmp_path / "mine.pth").write_text("old")
    options = [x if x.startswith("--") else f"--from={folder_of(x)}" for x in options]
    assert message in error_line(invoke(train, "data", "-o", "mine.pth", *options))
    assert (tmp_path / "mine.pth").read_text() == "old"


@pytest.mark.parametrize("kind", ["hf-vit", "demo"])
def test_too_much_is_refused_before_it_is_read(data, folder_of, monkeypatch, kind):
    options = [data, "--from", kind if kind == "demo" else folder_of(kind), "-o", "mine.pth"]
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    assert "GB of memory" in error_line(invoke(train, *options))
    monkeypatch.setattr(recordings, "MOST_RECORDINGS", 20)
    assert "over 20 recordings" in error_line(invoke(train, *options))


def test_a_checkpoint_that_is_newer_or_lacks_a_part_is_named(data, folder_of):
    succeed(train, data, "--from", folder_of("hf-vit"), "-o", "mine.pth")
    assert "no CAV-MAE" in error_line(
        invoke(adapt, data, "--checkpoint", "mine.pth", "-o", "a.pth")
    )
    with safe_open("mine.pth", "pt") as file:
        notes, tensors = file.metadata(), load_file("mine.pth")
    save_file(tensors, "newer.pth", {TRAINED_KEY: json.dumps({"version": 2})})
    assert "newer pgc-train" in error_line(invoke(export, "--checkpoint", "newer.pth"))
    save_file(dict(list(tensors.items())[1:]), "part.pth", notes)
    assert "no whole checkpoint" in error_line(invoke(export, "--checkpoint", "part.pth"))


def film(path, labels):
    rng = np.random.default_rng(2)
    return write_clip(path, [(x / 5, example(label, rng)[0]) for x, label in enumerate(labels)])


def test_a_student_learns_the_teachers_labels_and_examples(data, folder_of, tmp_path, monkeypatch):
    succeed(train, data, "--from", folder_of("hf-vit"), "-o", "large.pth")
    succeed(export, "--checkpoint", "large.pth", "-o", "large")
    rng, state = np.random.default_rng(3), tmp_path / "site.state"
    options = ["--teacher", "large", "--from", folder_of("timm-resnet"), "-o", "small.pth"]
    assert "every frame 'red'" in error_line(invoke(train, film("a.mkv", ["red"] * 5), *options))
    assert "teacher takes pictures" in error_line(invoke(train, data / "red/1.wav", *options))

    with Classifier("large", state=state) as large:  # which holds the lock, as a live run does
        for label in ["green", "red", "blue"] * 2:
            large.teach(label, example(label, rng)[0])
        large.teach("night", np.zeros((48, 128, 3), np.uint8))
        large.save(state)
        before, video = state.read_bytes(), film("b.mkv", np.repeat([*CLASSES, "green"] * 3, 4))
        with monkeypatch.context() as patch:
            patch.setattr(teacher, "progress", interrupting(9))
            assert invoke(train, video, *options, "--state", state).exit_code > 128
        notes = succeed(train, video, *options, "--state", state).stderr
        assert state.read_bytes() == before
    assert "Resuming" in notes
    assert "never answered 'night'," in notes
    succeed(export, "--checkpoint", "small.pth", "-o", "small")
    small, shown = Classifier("small"), ["green", "red", "blue"] * 20
    assert small.labels == ("blue", "red", "green", "night")
    assert [small.step(example(label, rng)[0]).label for label in shown] == shown


def test_oggs_that_trim_their_last_packet_keep_their_length():
    path = shared_path("data/raw/esc10/dog bark/3-144028-A.ogg")
    assert len(list(read_moments(path, 16_000))) == 5
