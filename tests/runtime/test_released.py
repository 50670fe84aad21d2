"""Everything that users stored with a released version still opens, whole."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgc_core import load_calibrator
from pgc_runtime import Classifier
from pgc_runtime.bundle.files import Bundle
from shared_data import shared_path

VIEWS = ("fused", "audio", "video")
BUNDLES = {"fp32": 1e-3, "fp16": 0.05, "int8": 0.3, "siglip": 1e-3}  # with their tolerances
STATES = ("adapgc", "dota", "gda", "source", "pgc", "site")


@pytest.fixture
def released(tmp_path):
    folder = shutil.copytree(shared_path("data/released/8d41ee3"), tmp_path / "released")
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o700)
    return folder


def next_frames():
    with np.load(shared_path("data/streams/digits-rain+fog.npz")) as stream:
        views = {view: stream[view][800:900].astype(np.float32) for view in VIEWS}
        return views, stream["labels"][800:900]


def played(calibrator, views):
    frames = ({view: rows[i : i + 1] for view, rows in views.items()} for i in range(100))
    return np.concatenate([calibrator.step(frame) for frame in frames])


def test_no_released_file_is_left_out():
    found = {path.name for path in shared_path("data/released").glob("*/*")}
    assert found == {"expected.npz", *BUNDLES, *(f"{name}.state" for name in STATES)}


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_gives_the_logits_that_it_gave(released, name):
    clips = np.load(shared_path("data/golden/cav_mae.npz"))
    with Classifier(released / name, device="cpu", threads=1) as classifier:
        logits = [
            classifier.predict(image, sound, 16_000).source_logits
            for image, sound in zip(clips["image"], clips["waveform"], strict=True)
        ]
    assert_allclose(logits, np.load(released / "expected.npz")[name], atol=BUNDLES[name])


def test_a_new_export_of_a_released_model_has_its_id(released, demo_bundle):
    stored = load_calibrator(released / "site.state").model_id
    assert [Bundle(x).manifest.model_id for x in (released / "fp32", demo_bundle)] == [stored] * 2


@pytest.mark.parametrize("method", STATES[:4])
def test_a_published_methods_state_goes_on_as_it_would_have(released, method):
    path, expected = released / f"{method}.state", np.load(released / "expected.npz")[method]
    load_calibrator(path).save(path)
    assert_allclose(played(load_calibrator(path), next_frames()[0]), expected, 1e-3, 1e-2)


def test_a_pgc_state_keeps_what_it_had_learned(released):
    path, (views, labels) = released / "pgc.state", next_frames()
    load_calibrator(path).save(path)
    calibrator = load_calibrator(path)
    assert np.mean(calibrator.predict(views).argmax(axis=1) == labels) >= 0.79
    assert np.mean(played(calibrator, views).argmax(axis=1) == labels) >= 0.79


@pytest.mark.parametrize("bundle", ["fp32", "int8"])
def test_a_sites_state_resumes_with_its_bundle(released, bundle):
    clips = np.load(shared_path("data/golden/cav_mae.npz"))
    for _ in range(2):  # the second time, from the file as this version writes it
        with Classifier(released / bundle, threads=1, state=released / "site.state") as classifier:
            result = classifier.step(clips["image"][0], clips["waveform"][0], 16_000)
        assert result.label == str(clips["labels"][0])
