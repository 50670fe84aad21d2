"""pgc-train --teacher on crops of what moves."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from clips import edit_manifest, error_line, invoke, run_lines, write_clip
from pgc_export.backbones.trained import read_trained
from pgc_export.cli import export, train
from pgc_export.training import crops
from pgc_export.training.recordings import unlabelled_recordings
from pgc_export.training.settings import Settings
from pgc_runtime import Classifier

COLOURS = {"blue": (30, 30, 220), "red": (220, 30, 30), "pink": (255, 190, 200)}


def scene(rng, colour=None, left=0, shape=(120, 200), side=32):
    picture = rng.normal(120, 2, (*shape, 3))
    top = (shape[0] - side) // 2
    picture[top : top + side, left : left + side] += np.subtract(COLOURS.get(colour, 120), 120)
    return picture.clip(0, 255).astype(np.uint8)


def film(path, visitors, seed=0, ending=()):
    """Each visitor crosses in three seconds, after two of the empty scene."""
    rng, pictures = np.random.default_rng(seed), []
    for colour in visitors:
        pictures += [scene(rng) for _ in range(8)]
        pictures += [scene(rng, colour, 10 + 12 * step) for step in range(12)]
    return write_clip(
        path, [(index / 4, x) for index, x in enumerate([*pictures, *ending])], frame_rate=4
    )


def succeed(command, *arguments):
    result = invoke(command, *arguments)
    assert result.exit_code == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def teacher(folder_of, tmp_path_factory):
    """It knows red and blue squares."""
    folder, rng = tmp_path_factory.mktemp("teacher"), np.random.default_rng(0)
    for label in ("blue", "red"):
        (folder / "data" / label).mkdir(parents=True)
        for index in range(20):
            side = 26 + index % 8
            crop = scene(rng, label, (40 - side) // 2, (40, 40), side)
            Image.fromarray(crop).save(folder / "data" / label / f"{index}.png")
    succeed(train, folder / "data", "--from", folder_of("hf-vit"), "-o", folder / "large.pth")
    succeed(export, "--checkpoint", folder / "large.pth", "-o", folder / "large")
    return folder / "large"


@pytest.fixture
def options(teacher, folder_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(teacher, "large")
    return ["--teacher", "large", "--from", folder_of("timm-resnet"), "-o", "small.pth"]


def learned_labels():
    return [x.name for x in read_trained(Path("small.pth"))[1]]


def test_a_student_finds_subjects_and_passes_over_what_was_taught_as_nothing(options):
    with Classifier("large", watch="subjects", state="site.state") as large:
        large.teach("nothing", scene(np.random.default_rng(0), "pink", 4, (40, 40)))
    video = film("a.mkv", ["red", "pink", "blue"] * 2)
    succeed(train, video, *options, "--watch", "subjects", "--state", "site.state")
    assert learned_labels() == ["blue", "red", "nothing"]
    succeed(export, "--checkpoint", "small.pth", "-o", "small")
    other = film("b.mkv", ["blue", "pink", "red", "blue"], seed=1)
    rows = run_lines("small", other, "--watch", "subjects", "--events")
    assert [(x["label"], x["start"] // 5) for x in rows] == [("blue", 0), ("red", 2), ("blue", 3)]


def test_subjects_are_the_default_only_for_labels_from_text_and_no_scene_examples(
    options, tmp_path
):
    rng = np.random.default_rng(0)
    close = [scene(rng, x, 40, side=100) for x in ("red", "blue") for _ in range(4)]
    video = film("a.mkv", ["red", "blue"], ending=close)

    def learns(*flags):
        notes = succeed(train, video, *options, *flags).stderr
        return "Learning subjects" in notes, "nothing" in learned_labels()

    assert learns() == (False, False)
    edit_manifest(tmp_path / "large", lambda fields: fields.update(backbone="siglip"))
    assert learns() == (True, True)
    assert learns("--watch", "scene") == (False, False)
    with Classifier("large", state="site.state") as large:
        for colour in ("red", "blue"):
            large.teach(colour, scene(rng, colour, 40, side=100))
    assert learns("--state", "site.state") == (False, False)


def test_subjects_need_a_teacher_a_student_that_sees_and_something_that_moves(options, folder_of):
    rng, subjects = np.random.default_rng(0), ["--watch", "subjects"]
    pictures = [(index / 4, scene(rng)) for index in range(12)]
    still = write_clip("still.mkv", pictures, [(0, rng.normal(0, 0.1, 48_000))])
    assert "nothing moves" in error_line(invoke(train, still, *options, *subjects))
    hears = ["--from", folder_of("hf-whisper")]
    assert "a model that sees" in error_line(invoke(train, still, *options, *subjects, *hears))
    assert "for a --teacher" in error_line(invoke(train, ".", *options[2:], *subjects))


def test_only_so_many_crops_are_kept_and_they_are_from_all_over(tmp_path, monkeypatch):
    monkeypatch.setattr(crops, "MOST_CROPS", 20)
    recordings = unlabelled_recordings(film(tmp_path / "a.mkv", ["red"] * 4))
    kept = [crop for _, crop in crops.gather_crops(recordings, 0.25, 16, Settings())]
    assert [x.picture.shape for x in kept] == [(16, 16, 3)] * 20
    assert list(dict.fromkeys(x.time // 5 for x in kept)) == [0, 1, 2, 3]
