"""A corrected sound stays corrected, judged by the events of pgc run."""

from dataclasses import replace

import numpy as np
import pytest

from clips import demo_moments, invoke, run_lines, write_clip
from pgc_core import InputError
from pgc_runtime import Classifier
from pgc_runtime.cli.main import main
from pgc_runtime.inference.sound_examples import shifted
from pgc_runtime.outputs.stills import Caption, Still, as_wav
from pgc_runtime.sensors.sound import Filterbank
from pgc_runtime.web.still_examples import teach_still

RATE, WINDOW, REPEATS = 16_000, 15_600, 6
GREY = np.full((64, 64, 3), 128, np.uint8)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def said(digits):
    """Speak them over a hiss, at uneven times."""
    words = {digit: moment.audio for moment, digit in demo_moments()[:40]}
    rng = np.random.default_rng(len(digits))
    sound = np.concatenate([np.pad(words[x], (RATE + rng.integers(RATE), RATE)) for x in digits])
    return (sound + rng.normal(0, 0.002, len(sound))).astype(np.float32)


def events(bundle, sound, picture=None):
    pictures = [(x / 4, picture) for x in range(4 * len(sound) // RATE) if picture is not None]
    write_clip("later.mkv", pictures, [(0, sound)])
    return [x["label"] for x in run_lines(bundle, "later.mkv", "--events", "--state", "s.state")]


def first_still(classifier, sound, picture, digit):
    """The frame in which the word is first taken for the digit, as an event's still is."""
    for end in range(WINDOW, len(sound), RATE // 4):
        frame = picture, sound[end - WINDOW : end], RATE
        if dict(classifier.predict(*frame).top(10))[digit] > 0.8:
            caption = Caption("id", "feed", 0, [], None, 1, True)
            wav = as_wav(frame[1], RATE)
            return Still(caption, None, wav, classifier.features(*frame), np.zeros(1))
    raise AssertionError(f"{digit} was never heard")


PICTURES = {  # when it is corrected, and later
    "no picture": (None, None),
    "the same": (GREY, GREY),
    "picture lost": (GREY, None),
    "picture changed": (GREY, GREY // 3),
    "picture added": (None, GREY),
}


@pytest.mark.parametrize("pictures", PICTURES)
@pytest.mark.parametrize("label", ["bell", "nothing"])
def test_one_correction_holds_wherever_the_word_falls(demo_bundle, label, pictures):
    then, later = PICTURES[pictures]
    with Classifier(demo_bundle, state="s.state") as classifier:
        still = first_still(classifier, said("7"), then, "7")
        teach_still(classifier, classifier.calibration, still, label, "page")
        assert len(classifier.examples) == 1
    found = events(demo_bundle, said("7" * REPEATS + "3"), later)
    rung = ["bell"] * REPEATS * (label == "bell")
    assert [x for x in found if x in ("7", "3", "bell")] == [*rung, "3"]


def test_pgc_teach_finds_the_sound_in_a_file_and_leaves_the_quiet_alone(demo_bundle):
    write_clip("word.wav", [], [(0, np.r_[said("7"), np.zeros(4 * RATE)])])
    invoke(main, "teach", demo_bundle, "word.wav", "--label", "bell", "--state", "s.state")
    found = events(demo_bundle, said("7" * REPEATS + "3"))
    assert [x for x in found if x in ("7", "3", "bell")] == ["bell"] * REPEATS + ["3"]


def test_the_page_teaches_no_window_that_is_not_full(demo_bundle):
    with Classifier(demo_bundle) as classifier:

        def teach(picture):
            still = first_still(classifier, said("7"), picture, "7")
            early = replace(still, sound=as_wav(said("7")[: WINDOW // 2], RATE))
            teach_still(classifier, classifier.calibration, early, "bell", "page")

        with pytest.raises(InputError, match="only just started"):
            teach(None)
        teach(GREY)
        rows = classifier.calibrator.example_features
        assert [rows(view).any() for view in ("video", "audio", "fused")] == [True, False, False]


@pytest.mark.parametrize("seed", range(10))
def test_every_shifted_window_holds_the_sound_over_the_same_background(seed):
    rng, recipe = np.random.default_rng(seed), Filterbank(96, 0, 1)
    quiet = rng.normal(0, 0.01, WINDOW).astype(np.float32)
    assert not shifted(quiet, recipe)
    assert not shifted(0 * quiet[: rng.integers(400, WINDOW)], recipe)
    start, sound = rng.integers(WINDOW - 1600), quiet.copy()
    sound[start : start + 1600] += 0.5 * np.sin(np.arange(1600))
    windows = np.array(shifted(sound, recipe))
    places = [np.flatnonzero(abs(x) > 0.3).mean() / WINDOW for x in windows]
    assert np.diff(sorted([0, *places, 1])).max() < 0.11
    np.testing.assert_allclose(np.median(abs(windows), axis=1), np.median(abs(sound)), rtol=0.2)
