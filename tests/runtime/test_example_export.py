"""`pgc teach --export`: class folders that teach another state the same."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from clips import chirps, demo_moments, error_line, invoke, run_lines, write_clip
from pgc_core import load_calibrator
from pgc_runtime import Classifier
from pgc_runtime.cli.main import main
from pgc_runtime.inference.example_media import FOLDER


@pytest.fixture(autouse=True)
def clips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second, third = (x for x, _ in demo_moments()[:3])
    Image.fromarray(first.image).resize((1280, 720)).save("large.jpg")
    Image.fromarray(second.image).save("small.png")
    write_clip("long.wav", sounds=[(0, np.pad(first.audio, 20_000))])
    write_clip("short.wav", sounds=[(0, chirps(44_100, 0.31))], rate=44_100)
    write_clip("both.mkv", [(x / 4, third.image) for x in range(4)], [(0, third.audio)])


@pytest.fixture
def teach(demo_bundle):
    def teach(state, *arguments, fails=False):
        result = invoke(main, "teach", demo_bundle, *arguments, "--state", state)
        assert bool(result.exit_code) == fails, result.stderr
        return error_line(result) if fails else result.stderr

    return teach


def contents(state):
    """Return each example's features by its label."""
    stored = load_calibrator(state)
    found = {(x.label, x.is_subject): stored.example_rows(x.number) for x in stored.examples}
    assert len(found) == len(stored.examples)
    return found


def assert_same_examples(first, second):
    ours, theirs = contents(first), contents(second)
    assert ours.keys() == theirs.keys()
    for key, views in ours.items():
        assert views.keys() == theirs[key].keys()
        for view, rows in views.items():
            np.testing.assert_allclose(theirs[key][view], rows, atol=1e-5, err_msg=f"{key} {view}")


def test_an_export_teaches_the_same_of_every_kind(teach, demo_bundle):
    region = "--region", "0.1,0.2,0.5,0.6"
    teach("a.state", "large.jpg", "--label", "yard", *region)
    for name in ("small.png", "long.wav", "short.wav", "both.mkv"):
        teach("a.state", name, "--label", Path(name).stem)
    teach("a.state", "large.jpg", "--label", "cat", "--watch", "subjects", *region)
    for name in ("large.jpg", "long.wav"):
        Path(name).rename(f"moved-{name}")
    assert "Exported 6 of 6" in teach("a.state", "--export", "out")
    assert sorted(x.suffix for x in Path("out/both").iterdir()) == [".png", ".wav"]
    for state in ("box/b.state", "box/b.state", "a.state"):  # and never twice over
        assert "6 taught, 0 removed, 6 in all" in teach(state, "out", *region)
        assert_same_examples("a.state", "box/b.state")
    inputs = "moved-long.wav", "small.png", "both.mkv", "--state"
    ours, theirs = (run_lines(demo_bundle, *inputs, x) for x in ("a.state", "box/b.state"))
    assert [x["label"] for x in ours] == [x["label"] for x in theirs]
    assert {"long", "small", "both"} <= {x["label"] for x in theirs}


def test_what_a_program_taught_is_exported_under_any_label(teach, demo_bundle):
    labels = ["../up", ".hidden", "a/b", "train", "test", "__MACOSX", "é" * 300, "猫", "x\x01"]
    with Classifier(demo_bundle, state="a.state") as classifier:
        for label, (moment, _) in zip(labels, demo_moments(), strict=False):
            classifier.teach(label, moment.image[..., ::-1], chirps(48_000), 48_000, "bgr")
        classifier.teach("cat", moment.image, box=(0.1, 0.1, 0.5, 0.7))
    teach("a.state", "--export", "deep/out")
    assert [x.name for x in Path("deep").iterdir()] == ["out"]
    teach("b.state", "deep/out")
    assert_same_examples("a.state", "b.state")


def test_an_example_with_no_media_is_named(teach):
    teach("a.state", "small.png", "--label", "older")
    stored = load_calibrator("a.state")
    stored.catalogue = replace(stored.catalogue, examples=(replace(*stored.examples, media=""),))
    stored.save("a.state")
    assert "has a stored picture" in teach("a.state", "--export", "out", fails=True)
    assert not list(Path().glob("*out*"))
    teach("a.state", "large.jpg", "--label", "kept")
    teach("a.state", "short.wav", "--label", "damaged")
    next(Path(FOLDER).glob("*.wav")).write_bytes(b"damaged")
    said = teach("a.state", "--export", "out")
    for words in ("example 1 ('older', from small.png", "example 3 ('damaged'", "Exported 1 of 3"):
        assert words in said
    assert "new or empty" in teach("a.state", "--export", "out", fails=True)


def test_media_go_with_the_last_example_that_has_them(teach):
    for state in ("a.state", "b"):
        teach(state, "both.mkv", "--label", "parcel")
    Path("broken.png").write_text("broken")
    teach("a.state", "small.png", "broken.png", "--label", "cat", fails=True)
    teach("a.state", "--remove", 1)
    assert len(list(Path(FOLDER).iterdir())) == 2
    teach("b", "--remove", 1)
    assert not list(Path(FOLDER).iterdir())
