"""Changes made through the page's requests, and what is kept of events."""

import resource
import signal
import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from pgc_core import load_calibrator
from pgc_runtime import EventDetector, Result
from pgc_runtime.config.schema import ZoneConfig
from pgc_runtime.media import Moment
from pgc_runtime.outputs import doubts
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.stills import Caption, Still
from pgc_runtime.pipeline.observation import Answer, Observation
from servers import Run, Serve, wait_for


def still(feed, number, size=50_000):
    caption = Caption(f"{feed}{number}", feed, number, [("a", 0.9)], (0, 0, 1, 1), 1.0, False)
    ones = np.ones((1, 8), np.float32)
    return Still(caption, bytes(size), None, {"fused": ones}, ones[0])


def live_still(run, feed):
    return wait_for(lambda: run.post("hold-live", feed=feed).get("id"))


def test_a_full_disk_changes_nothing_and_a_kill_loses_nothing(site_file, film):
    path = site_file(f'preview = 0\nonly = ["1"]\n[cameras.door]\nsource = "{film("1")}"')
    state = path.parent / "site-state/door.state"
    with Serve(path) as run:
        frame, token = live_still(run, "door"), run.address.split("=")[1]
        limit_files = partial(resource.prlimit, run.process.pid, resource.RLIMIT_FSIZE)
        limit_files((1000, resource.RLIM_INFINITY))
        assert "could not write" in run.post("teach", id=frame, label="parcel")["error"]
        assert "parcel" not in run.get("labels", feed="door")["labels"]
        limit_files((resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        run.post("teach", id=frame, label="box")
        taught = run.post("teach", id=frame, label=" parcel ")
        assert run.end(signal.SIGKILL) == -signal.SIGKILL
    assert [x.label for x in load_calibrator(state).examples] == [taught["label"]] == ["parcel"]
    assert {x.stat().st_mode & 0o77 for x in state.parent.glob("[ht]*")} == {0}

    path.write_text(path.read_text().replace('["1"]', '["parcel"]'))
    with Serve(path) as run:
        assert run.address.endswith(token)
        assert wait_for(lambda: run.lines)[0]["label"] == "parcel"
        [example] = run.get("examples")["items"]
        assert run.get("picture", id=example["caption"]["id"])[:2] == b"\xff\xd8"
        which = {"feed": "door", "number": example["number"]}
        assert "removed already" in run.post("forget", **which, source="other")["error"]
        assert run.post("forget", **which, source=example["source"]) == {}
        assert not load_calibrator(state).examples
        wait_for(lambda: run.lines[-1]["event"] == "end")
    with Serve(path) as run:  # although `only` names a label that has gone
        assert run.get("labels", feed="door")["watched"] == []


def test_requests_that_cannot_be_met(demo_bundle, film, tmp_path):
    flags = [demo_bundle, "--camera", film("1"), "--preview", 0]
    with Run(*flags) as run:
        assert "--state" in run.post("teach", id=live_still(run, "camera"), label="1")["error"]
    with Run(*flags, "--state", tmp_path / "a.state") as run:
        frame, zone = live_still(run, "camera"), {"feed": "camera", "name": "a"}
        assert run.post("draw", **zone | {"name": "../../b"}, region=[0, 0, 1, 1]) == {}
        for path, body, message in [
            ("teach", {"id": frame, "label": " "}, "empty"),
            ("teach", {"id": frame, "label": "a" * 1001}, "1 to 1,000"),
            ("teach", {"id": frame, "label": 7}, "$.label"),
            ("teach", {"id": "other", "label": "a"}, "no longer kept"),
            ("draw", zone | {"region": [0.5, 0, 0.6, 1]}, "past the picture"),
            ("draw", zone | {"region": [0, 0, 0, 1]}, "too small"),
            ("draw", zone | {"region": [0, 0, 1, 1], "name": "\n"}, "needs a name"),
            ("draw", zone | {"region": [0, 0, 1, 1], "name": "B"}, "already"),
            ("erase", {"feed": "camera"}, "not drawn"),
            ("watch", {"feed": "camera", "label": "emu", "events": True}, "gone"),
        ]:
            assert message in run.post(path, **body)["error"]
        assert run.end() == 0
    assert {x.name for x in tmp_path.glob("*.state")} <= {"a.state", "a.b.state"}
    assert not load_calibrator(tmp_path / "a.state").examples


def test_the_archive_keeps_its_size_and_a_busy_camera_pays(tmp_path):
    path = tmp_path / "history.sqlite"
    with closing(Archive(path, 1e6)) as archive:
        archive.start_event(still("quiet", 0), "a", 0.9)
        archive.keep_example(still("busy", 1))
        for number in range(2, 60):
            archive.start_event(still("busy", number), "b", 0.9)
            archive.end_event(f"busy{number}", "b", 0.95, 2.0)
    assert 0.8e6 < path.stat().st_size < 1.05e6
    with closing(Archive(path, 1e6)) as archive:
        newest, *_, oldest = archive.events(["quiet", "busy"], None, 100)
        assert (newest.caption.id, newest.score, newest.seconds) == ("busy59", 0.95, 2.0)
        assert (oldest.caption.id, oldest.is_open, oldest.seconds) == ("quiet0", False, None)
        assert archive.still("busy1").picture == bytes(50_000)
        archive.release_example("busy1")
        archive.release_example("busy59")
        assert (archive.still("busy1"), bool(archive.still("busy59"))) == (None, True)


@pytest.mark.parametrize("fault", ["damaged", "newer"])
def test_an_archive_that_cannot_be_read_is_not_overwritten(tmp_path, fault, caplog):
    path = tmp_path / "history.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    if fault == "damaged":
        path.write_text("damaged" * 1000)
    before = path.read_bytes()
    with closing(Archive(path, 1e6)) as archive:
        archive.start_event(still("a", 0), "a", 0.9)
        assert len(archive.events(["a"], "a", 5)) == 1
    assert before in [x.read_bytes() for x in tmp_path.iterdir()]
    assert fault in caplog.text


def test_doubts_are_the_least_sure_and_no_two_are_alike():
    rng, found = np.random.default_rng(0), doubts.Doubts()
    scenes, leads = rng.normal(size=(12, 64)), np.linspace(0, 0.99, 12)
    for time, scene in enumerate(rng.integers(12, size=300)):
        logits = np.log([1 + leads[scene], 1 - leads[scene]])
        result = Result(
            "ab", logits, logits, {"fused": scenes[scene] + rng.normal(0, 0.05, 64)}, {}
        )
        answer = Answer(ZoneConfig(watch="scene"), "ab", "ab", (), (), result)
        found.observe(Observation("a", "", Moment(3 * time, None, None), [answer], 1))
    assert [x.lead for x in found.all()] == pytest.approx(leads[: doubts.KEPT])


def test_an_event_follows_its_label_through_a_change_of_labels():
    detector, logits = EventDetector("abc", hold=0), np.log([0.01, 0.01, 0.98])
    detector.update(Result("abc", logits, logits, {}, {}), 0)
    assert detector.watch("ac", 1) == []
    assert detector.update(Result("ac", logits[1:], logits, {}, {}), 2) == []
    assert [(x.event, x.label) for x in detector.watch("a", 3)] == [("end", "c")]
