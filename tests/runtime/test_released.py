"""Everything that users stored with a released version still opens, whole."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_allclose

from clips import invoke, run_lines
from pgc_core import load_calibrator
from pgc_export.cli import export
from pgc_runtime import Classifier
from pgc_runtime.bundle.files import Bundle
from servers import Serve, wait_for
from shared_data import shared_path

VIEWS = ("fused", "audio", "video")
BUNDLES = {  # with their tolerances
    "8d41ee3/fp32": 1e-3,
    "8d41ee3/fp16": 0.05,
    "8d41ee3/int8": 0.3,
    "8d41ee3/siglip": 1e-3,
    "755d95b/bundle": 0.3,  # int8
}
UNCHANGED_STATES = [  # whose methods have not changed since
    *(f"8d41ee3/{method}.state" for method in ("adapgc", "dota", "gda", "source")),
    *(f"755d95b/{method}.state" for method in ("adapgc", "dota", "gda")),
]
PGC_STATES = {  # with the classes of their examples, and the accuracy to keep
    "8d41ee3/pgc.state": ([], 0.79),
    "755d95b/pgc.state": ([5, 1, 9, 8, 1], 0.86),
}
SITE_EXAMPLES = [("hall", 1, "Päckchen"), ("hall", 2, "7"), ("hall/left-side", 1, "open")]
SITE_STATES = {"hall": "hall.state", "hall/left-side": "hall.left-side.state"}


@pytest.fixture
def released(tmp_path):
    folder = shutil.copytree(shared_path("data/released"), tmp_path / "released")
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o700)
    return folder


def expected_logits(path):
    with np.load(path.with_name("expected.npz")) as expected:
        return expected[path.stem]


def next_frames():
    with np.load(shared_path("data/streams/digits-rain+fog.npz")) as stream:
        views = {view: stream[view][800:900].astype(np.float32) for view in VIEWS}
        return views, stream["labels"][800:900]


def played(calibrator, views):
    frames = ({view: rows[i : i + 1] for view, rows in views.items()} for i in range(100))
    return np.concatenate([calibrator.step(frame) for frame in frames])


def as_stored_and_as_saved_again(path):
    yield load_calibrator(path)
    load_calibrator(path).save(path)
    yield load_calibrator(path)


def test_no_released_file_is_left_out():
    folder = shared_path("data/released")
    assert {path.relative_to(folder).as_posix() for path in folder.glob("*/*")} == {
        *BUNDLES,
        *UNCHANGED_STATES,
        *PGC_STATES,
        *(f"8d41ee3/{name}" for name in ("expected.npz", "site.state")),
        *(f"755d95b/{name}" for name in ("expected.npz", "trained.pth")),
        *(f"755d95b/{name}" for name in ("site.toml", "site-state", "digits.mp4")),
    }
    of_site = {path.name for path in folder.glob("*/site-state/*")}
    assert of_site == {"choices.json", "history.sqlite", *SITE_STATES.values()}


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_gives_the_logits_that_it_gave(released, name):
    clips = np.load(shared_path("data/golden/cav_mae.npz"))
    with Classifier(released / name, device="cpu", threads=1) as classifier:
        logits = [
            classifier.predict(image, sound, 16_000).source_logits
            for image, sound in zip(clips["image"], clips["waveform"], strict=True)
        ]
    assert_allclose(logits, expected_logits(released / name), atol=BUNDLES[name])


@pytest.mark.parametrize(
    ("bundle", "state"),
    [("8d41ee3/fp32", "8d41ee3/site.state"), ("755d95b/bundle", "755d95b/site-state/hall.state")],
)
def test_a_new_export_of_a_released_model_has_its_id(released, demo_bundle, bundle, state):
    stored = load_calibrator(released / state).model_id
    assert [Bundle(x).manifest.model_id for x in (released / bundle, demo_bundle)] == [stored] * 2


@pytest.mark.parametrize("name", UNCHANGED_STATES)
def test_a_state_goes_on_as_it_would_have(released, name):
    expected = expected_logits(released / name)
    for calibrator in as_stored_and_as_saved_again(released / name):
        assert_allclose(played(calibrator, next_frames()[0]), expected, 1e-3, 1e-2)


@pytest.mark.parametrize("name", PGC_STATES)
def test_a_pgc_state_keeps_what_it_had_learned(released, name):
    (taught, accuracy), (views, labels) = PGC_STATES[name], next_frames()
    for calibrator in as_stored_and_as_saved_again(released / name):
        examples = [(x.number, x.label, x.index) for x in calibrator.examples]
        assert examples == [(number, f"class {x}", x) for number, x in enumerate(taught, 1)]
        assert np.mean(calibrator.predict(views).argmax(axis=1) == labels) >= accuracy
        assert np.mean(played(calibrator, views).argmax(axis=1) == labels) >= accuracy


@pytest.mark.parametrize("bundle", ["fp32", "int8"])
def test_a_sites_state_resumes_with_its_bundle(released, bundle):
    clips, folder = np.load(shared_path("data/golden/cav_mae.npz")), released / "8d41ee3"
    for _ in range(2):  # the second time, from the file as this version writes it
        with Classifier(folder / bundle, threads=1, state=folder / "site.state") as classifier:
            result = classifier.step(clips["image"][0], clips["waveform"][0], 16_000)
        assert result.label == str(clips["labels"][0])


def test_a_trained_checkpoint_exports_and_knows_its_sounds(released):
    bundle = released / "trained"
    result = invoke(export, "--checkpoint", released / "755d95b/trained.pth", "-o", bundle)
    assert result.exit_code == 0, result.stderr
    assert list(Bundle(bundle).manifest.labels) == ["rain", "rooster"]
    for label in ("rain", "rooster"):
        clips = sorted(shared_path(f"data/raw/esc10/{label}").glob("4-*"))
        lines = run_lines(bundle, *clips, "--method", "source", "--hop", 5, "--threads", 1)
        assert [x["label"] for x in lines] == [label] * 8


def stored_history(path):
    """Return the events and the media of a history of 755d95b, read with no code of ours."""
    with closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        events = database.execute(
            "SELECT number, label, score, seconds, is_open, caption"
            " FROM events JOIN stills ON still = id ORDER BY number"
        )
        events = [dict(x) | {"caption": json.loads(x["caption"])} for x in events]
        media = database.execute("SELECT still, picture, sound FROM media")
        return events, {still: (picture, sound) for still, picture, sound in media}


def narrowed(found, wanted):
    """Leave out the keys that a later version has added."""
    if isinstance(wanted, dict):
        return {key: narrowed(found[key], value) for key, value in wanted.items()}
    return found


def check_site(run, events, media):
    feeds = {x["key"]: x for x in run.get("now")["feeds"]}
    assert {key: x["is_drawn"] for key, x in feeds.items()} == {
        "hall": False,
        "hall/left-side": True,
    }
    assert feeds["hall/left-side"]["zone"] == "left side"
    assert wait_for(lambda: run.get("now")["feeds"][1].get("region")) == [0, 0, 0.6, 1]

    for feed, taught, muted in [("hall", "Päckchen", {"0"}), ("hall/left-side", "open", set())]:
        found = run.get("labels", feed=feed)
        assert found["labels"] == [*"0123456789", taught]
        assert set(found["watched"]) == set(found["labels"]) - muted

    examples = run.get("examples")["items"]
    assert sorted((x["feed"], x["number"], x["label"]) for x in examples) == SITE_EXAMPLES

    listed = {x["number"]: x for x in run.get("events", count=1000)["items"]}
    assert [narrowed(listed[x["number"]], x) for x in events] == events

    stills = {x["caption"]["id"] for x in (*events, *examples)}
    assert {x: (run.get("picture", id=x), run.get("sound", id=x)) for x in stills} == media


def test_a_site_keeps_its_zone_examples_choices_and_events(released):
    site, storage = released / "755d95b/site.toml", released / "755d95b/site-state"
    site.write_text(f"preview = 0\nthreads = 1\n{site.read_text()}")  # on a free port
    events, media = stored_history(storage / "history.sqlite")
    assert len(events) == 21
    stored = {path: path.stat().st_mtime_ns for path in storage.iterdir()}
    for _ in range(2):  # the second time, from the files as this version writes them
        with Serve(site) as run:
            check_site(run, events, media)
            for feed in SITE_STATES:  # an old event can still be taught; undoing it saves again
                old = next(x["caption"] for x in events if x["caption"]["feed"] == feed)
                taught = run.post("teach", id=old["id"], label="new", events=False)
                assert taught["label"] == "new"
                which = {key: taught["example"][key] for key in ("number", "source")}
                assert run.post("forget", feed=feed, **which) == {}
            assert run.end() == 0
        assert all(path.stat().st_mtime_ns > time for path, time in stored.items())


@pytest.mark.parametrize(
    ("feed", "region", "taught"),
    [("hall", "0,0,1.0,1.0", {5.5: "Päckchen"}), ("hall/left-side", "0,0,0.6,1.0", {7.5: "open"})],
)
def test_a_sites_examples_are_still_recognised(released, feed, region, taught):
    folder = released / "755d95b"
    options = ["--state", folder / "site-state" / SITE_STATES[feed], "--region", region]
    for _ in range(2):
        lines = run_lines(folder / "bundle", folder / "digits.mp4", *options, "--threads", 1)
        assert taught.items() <= {x["time"]: x["label"] for x in lines}.items()
