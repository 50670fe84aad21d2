"""The demo model's accuracy, and what int8 does to it."""

import numpy as np
import pytest

from clips import lettered
from pgc_models import demo
from pgc_runtime import Classifier
from shared_data import shared_path


def accuracies(bundle, frames):
    """Return each view's accuracy in percent over (digit, picture, 8 kHz sound) frames."""
    with Classifier(bundle, "source") as classifier:
        weight, bias = classifier.calibrator.weight, classifier.calibrator.bias
        hits = {}
        for digit, picture, sound in frames:
            for view, features in classifier.predict(picture, sound, 8000).features.items():
                hits.setdefault(view, []).append((weight @ features + bias).argmax() == digit)
    return {view: 100 * np.mean(right) for view, right in hits.items()}


@pytest.mark.parametrize("inverted", [False, True])
def test_on_the_clean_test_rows(demo_bundle, demo_int8_bundle, inverted):
    fsdd, mnist = (dict(np.load(shared_path(f"data/raw/{x}.npz"))) for x in ("fsdd", "mnist"))
    sounds = np.split(fsdd["samples"], fsdd["offsets"][1:-1])
    frames = []
    for digit in range(10):
        spoken = np.flatnonzero(fsdd["test"] & (fsdd["digit"] == digit))
        written = mnist["images"][mnist["test"] & (mnist["digit"] == digit)]
        written = 255 - written if inverted else written
        frames += [(digit, x, sounds[row]) for x, row in zip(written, spoken, strict=False)]
    exact, quantised = accuracies(demo_bundle, frames), accuracies(demo_int8_bundle, frames)
    print(len(frames), exact, quantised)
    assert exact["fused"] >= 97
    assert all(quantised[view] >= exact[view] - 0.5 for view in exact)


def test_on_a_font_that_it_never_saw(demo_bundle, demo_int8_bundle):
    rng = np.random.default_rng(0)
    frames = [(digit, lettered(digit, rng), None) for digit in list(range(10)) * 60]
    exact, quantised = accuracies(demo_bundle, frames), accuracies(demo_int8_bundle, frames)
    assert exact["video"] >= 90
    assert quantised["video"] >= exact["video"] - 0.5


def test_the_demo_model_is_under_five_megabytes():
    assert demo.CHECKPOINT.stat().st_size < 5e6
