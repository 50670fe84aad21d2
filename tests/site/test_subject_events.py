"""Subjects through the commands: their events, zones, topics and examples."""

import csv
import io
import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from clips import error_line, invoke, run_lines, write_clip
from pgc_core import load_calibrator
from pgc_runtime import Classifier, Live
from pgc_runtime.cli.main import main
from pgc_runtime.config.file import read_site
from pgc_runtime.inference.model import Model
from pgc_runtime.media import read_moments
from pgc_runtime.pipeline.camera import Pipeline, open_classifier
from servers import Broker, Serve, wait_for

SUBJECTS = ("--watch", "subjects")
LEFT, RIGHT = "region = [0, 0, 0.5, 1]", "region = [0.5, 0, 0.5, 1]"


@pytest.fixture(scope="module")
def pair(parade):
    return parade(("red", 0.05, 2, 7), ("blue", 0.65, 4, 10), seconds=13)


@pytest.fixture(scope="module")
def standing(parade):
    return parade(("red", 0.02, 2, 99), ("blue", 0.37, 2, 99), ("blue", 0.72, 2, 99), seconds=60)


def test_a_recording_gives_the_events_that_its_camera_would_have(colours, pair):
    rows = run_lines(colours, pair, "--events", *SUBJECTS)
    assert [(x["label"], x["box"][0] < 0.5) for x in rows] == [("red", True), ("blue", False)]
    np.testing.assert_allclose([(x["start"], x["end"]) for x in rows], [(2, 7), (4, 10)], atol=1.5)
    live = run_lines(colours, "--camera", pair, "--events", *SUBJECTS)
    assert [(x["event"], x["label"]) for x in live] == [
        (event, label) for event in ("start", "end") for label in ("red", "blue")
    ]
    assert [x["id"] for x in live[:2]] == [x["id"] for x in live[2:]]
    raised = [x[key] + 0.6 for key in ("start", "end") for x in rows]
    np.testing.assert_allclose([x["time"] for x in live], raised, atol=0.8)


def test_results_and_every_format_name_the_subjects(colours, pair):
    lines = run_lines(colours, pair, *SUBJECTS)
    assert (lines[0]["label"], lines[0]["subjects"], len(lines)) == ("nothing", [], 65)
    assert sorted(x["label"] for x in lines[30]["subjects"]) == ["blue", "red"]
    assert "red #" in invoke(main, "run", colours, pair, *SUBJECTS).stdout
    table = invoke(main, "run", colours, pair, "--events", "--format", "csv", *SUBJECTS).stdout
    first, _ = csv.DictReader(io.StringIO(table))
    assert (first["label"], len(first["box"].split()), first["id"].isdigit()) == ("red", 4, True)
    with Classifier(colours, watch="subjects") as classifier, Live(classifier, pair) as live:
        assert next(x for x in live if x.subjects).subjects[0].label == "red"


def test_subjects_are_the_default_only_for_the_events_of_text_labels(
    bundle_of, demo_bundle, digits, tmp_path
):
    def watched(bundle, *arguments):
        header = invoke(main, "run", bundle, *arguments, "--format", "csv").stdout.splitlines()[0]
        return "subjects" if "box" in header else "scene"

    named, picture = bundle_of("siglip", "fp32", "cpu"), digits["1"].image
    video = write_clip(tmp_path / "a.mkv", [(x / 5, picture) for x in range(5)])
    Image.fromarray(picture).save(photo := tmp_path / "a.png")
    for source in ([video], ["--camera", video]):
        assert watched(named, *source, "--events") == "subjects"
        assert watched(named, *source, "--events", "--watch", "scene") == "scene"
        assert watched(demo_bundle, *source, "--events") == "scene"
        assert "subjects" not in run_lines(named, *source)[0]
    sure = ["--events", "--threshold", 0.01, "--hysteresis", 0]
    assert {x["input"] for x in run_lines(named, photo, video, photo, *sure)} == {str(photo)}
    assert "nothing moves" in error_line(invoke(main, "run", named, photo, *SUBJECTS))
    for watch in ("subjects", "scene"):
        with Classifier(named, watch=watch, state=tmp_path / "a.state") as classifier:
            classifier.teach("parcel", picture)
        assert watched(named, video, "--events", "--state", tmp_path / "a.state") == watch


def test_zones_select_at_no_cost_and_an_ignored_one_saves_its_looks(colours, site_file, pair):
    def played(text):
        [config] = read_site(
            site_file(f'[cameras.a]\nsource = 0\nwatch = "subjects"\n{text}', colours)
        ).cameras
        model, runs = Model(colours, threads=1), Counter()
        model.engine.run = lambda x, y, run=model.engine.run: runs.update([x.name]) or run(x, y)
        pipeline = Pipeline(config, "", lambda zone: open_classifier(model, config, zone, None))
        pipeline.measure(next(read_moments(pair, None)))
        seen = [pipeline.observe(x) for x in read_moments(pair, None, 0.2)]
        events = [(x.zone.name, y.label) for z in seen for x, y in z.events if y.event == "start"]
        return sorted(events), runs["image_tower"]

    whole, cost = played("")
    assert whole == [("", "blue"), ("", "red")]
    both = played(f"zones.left.{LEFT}\nzones.right.region = [120, 0, 120, 120]")
    assert both == ([*whole, ("left", "red"), ("right", "blue")], cost)
    # Heads reach into it, but nobody stands there.
    assert played("zones.sky.region = [0, 0, 1, 0.4]") == (whole, cost)
    for text, zone in (
        (f"zones.street = {{{RIGHT}, ignore = true}}", ""),
        (f"whole_picture = false\nzones.left.{LEFT}", "left"),
    ):
        events, less = played(text)
        assert (events, less < cost) == ([(zone, "red")], True)
    beside_a_scene, _ = played(
        f'zones.gate = {{{LEFT}, watch = "scene", only = "red", threshold = 0.5}}'
    )
    assert beside_a_scene[:2] == whole


def test_the_broker_and_home_assistant_get_each_subject_and_a_count(
    colours, site_file, standing, tmp_path
):
    def count(name):
        found = [json.loads(x) for topic, x in messages if x and topic.endswith("config")]
        return next(
            (dict(messages).get(x["state_topic"]) for x in found if x["name"] == name), None
        )

    with Broker(tmp_path) as broker, broker.subscribed() as messages:
        text = f'mqtt = "{broker.url}"\npreview = false\nwatch = "subjects"\n'
        with Serve(
            site_file(f'{text}[cameras.door]\nsource = "{standing}"\nzones.step.{RIGHT}', colours)
        ) as run:
            names = ["Blue count", "Red count", "Green count", "step red count"]
            wait_for(lambda: list(map(count, names)) == ["2", "1", "0", "0"])
            wait_for(lambda: len(json.loads(dict(messages)["site/door/subjects"])["subjects"]) == 3)
            assert run.end() == 0
        wait_for(lambda: count("Blue count") == "0")
    events = [json.loads(x) for topic, x in messages if topic == "site/events" and "zone" not in x]
    assert sorted(Counter(x["id"] for x in events).values()) == [2, 2, 2]
    assert all(len(x["box"]) == 4 for x in events)


def test_a_subject_is_taught_from_its_zone_and_outlives_that_and_a_kill(
    colours, site_file, standing
):
    def in_view():
        return sorted(x["label"] for x in run.get("now")["feeds"][0].get("subjects", ()))

    path = site_file(
        f'preview = 0\n[cameras.door]\nsource = "{standing}"\nwatch = "subjects"', colours
    )
    with Serve(path) as run:
        assert run.post("draw", feed="door", name="mat", region=[0, 0, 0.3, 1]) == {}
        wait_for(lambda: in_view() == ["blue", "blue", "red"])
        held = run.post("hold-live", feed="door/mat")
        assert [x["answers"][0][0] for x in held["subjects"]] == ["red"]
        assert run.post("teach", id=held["id"], label="our cat")["example"]["is_subject"]
        wait_for(lambda: ("start", "our cat") in [(x["event"], x["label"]) for x in run.lines])
        assert len(run.get("examples")["items"]) == 1
        event = wait_for(lambda: run.get("events", feed="door", label="blue")["items"])[0]
        assert event["caption"]["box"][0] > 0.3
        assert "example" in run.post("teach", id=event["caption"]["id"], label="Nothing")
        wait_for(lambda: in_view() == ["our cat"])
        assert run.post("erase", feed="door/mat") == {}
        mine = [(x["event"], x["id"], x["label"]) for x in run.lines if x.get("zone")]
        wait_for(lambda: sum(x.get("zone") == "mat" for x in run.lines) % 2 == 0 and mine)
    assert len(load_calibrator(path.parent / "site-state/door.state").examples) == 2
    with Serve(path) as run:
        assert wait_for(lambda: run.lines)[0]["label"] == "our cat"
        assert run.post("draw", feed="door", name="mat", region=[0, 0, 0.3, 1], ignore=True) == {}
        wait_for(lambda: run.lines[-1]["event"] == "end")
