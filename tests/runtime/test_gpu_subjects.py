"""Subjects on a GPU are the CPU's, and their crops run in batches."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from devices import GPUS, need
from host_engine import HostEngine
from pgc_runtime import Classifier, Model, engines

BATCH, STEPS, EMPTY_STEPS = 4, 30, 10
COLOURS = {"red": (230, 20, 20), "green": (20, 230, 20), "blue": (20, 20, 230)}


def boxes_at(step):
    """Three subjects walk side by side. Each is (left, top, width, height), in pixels."""
    return [(20 + 12 * step, 20 + 120 * lane, 50 + 10 * lane, 70) for lane in range(len(COLOURS))]


def picture_with(boxes):
    blocks = np.random.default_rng(0).integers(90, 140, (18, 32, 1), np.uint8)
    picture = np.kron(blocks, np.ones((20, 20, 3), np.uint8))
    for (left, top, width, height), colour in zip(boxes, COLOURS.values(), strict=False):
        picture[top : top + height, left : left + width] = colour
    return picture


def watched(classifier, with_detector):
    """Return what each step found, from the top of the picture down."""
    found = []
    for step in range(STEPS):
        boxes = boxes_at(step) if step >= EMPTY_STEPS else []
        result = classifier.step(
            picture_with(boxes), time=step / 5, boxes=boxes if with_detector else None
        )
        found.append(sorted([*result.subjects, *result.unnamed], key=lambda x: x.box[1]))
    return found


def taught(model):
    """The model's weights are random, so only examples give its subjects labels worth comparing."""
    classifier, boxes = Classifier(model, watch="subjects"), boxes_at(EMPTY_STEPS)
    for label, box in zip(COLOURS, boxes, strict=True):
        classifier.teach(label, picture_with(boxes), box=box)
    return classifier


@pytest.mark.parametrize("with_detector", [False, True])
@pytest.mark.parametrize("device", ["host", *GPUS])
def test_subjects_are_the_cpus_and_run_in_batches(bundle_of, monkeypatch, device, with_detector):
    need("cpu" if device == "host" else device)
    monkeypatch.setitem(engines.ENGINES, "host", HostEngine)
    bundle = bundle_of("siglip", "fp32", "tensorrt")
    expected = watched(taught(Model(bundle, device="cpu")), with_detector)
    assert [x.label for x in expected[-1]] == list(COLOURS)

    model, runs = Model(bundle, device=device, batch=BATCH), Counter()
    classifier = taught(model)
    for (name, frames), bound in model.engine.bound.items():
        counted = replace(bound, replay=lambda x=bound, n=frames: (runs.update([n]), x.replay()))
        monkeypatch.setitem(model.engine.bound, (name, frames), counted)

    for ours, theirs in zip(watched(classifier, with_detector), expected, strict=True):
        assert [(x.label, x.box) for x in ours] == [(x.label, x.box) for x in theirs]
        for subject, reference in zip(ours, theirs, strict=True):
            assert subject.score == pytest.approx(reference.score, abs=1e-3)
            for view, features in reference.features.items():
                np.testing.assert_allclose(subject.features[view], features, atol=1e-3)
    assert BATCH * runs[BATCH] > runs[1]  # more crops than ran alone
