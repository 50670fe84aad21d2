"""The loop on a file that is replayed in real time."""

import json
import resource
import signal
import time
from functools import partial

import numpy as np
import pytest
from sklearn.datasets import load_sample_images

from clips import error_line, invoke, write_clip
from pgc_core import load_calibrator
from pgc_models import demo
from pgc_runtime import Classifier, EventDetector, Live
from pgc_runtime.cli.main import main
from pgc_runtime.live.saver import usual_interval
from servers import Run, wait_for


def test_a_replay_gives_every_view_and_learns_only_from_whole_windows(demo_bundle, video, scene):
    classifier, statuses = Classifier(demo_bundle, "adapgc"), []
    results = list(Live(classifier, video, on_status=statuses.append))
    assert 3.5 < results[-1].time < 6
    assert {(x.sensor, x.up) for x in statuses} == {("camera", True), ("microphone", True)}
    assert (results[-1].label, results[-1].views) == (scene[2], ("fused", "audio", "video"))
    heard = [x for x in results if x.sound is not None]
    assert {x.learned for x in heard if len(x.sound) < 15_600} == {False}
    whole = [x for x in heard if len(x.sound) == 15_600]
    assert classifier.calibrator.state.counts.sum() == pytest.approx(len(whole))
    assert 3 <= len({id(x.sound) for x in whole}) <= 4


def test_a_slow_reader_gets_fresh_pictures_and_a_count_of_what_it_missed(demo_bundle, tmp_path):
    pictures = [(index / 50, np.full((16, 16, 3), index, np.uint8)) for index in range(250)]
    path = write_clip(tmp_path / "a.mkv", pictures, [(0, np.zeros(80_000))])
    seen = []
    for result in Live(Classifier(demo_bundle), path, audio_hop=0.2):
        seen.append((int(result.picture[0, 0, 0]), result))
        time.sleep(2 if len(seen) == 4 else 0.3)
    numbers, last = [number for number, _ in seen], seen[-1][1]
    assert np.diff(numbers).min() > 5
    assert last.dropped_frames == numbers[-1] + 1 - len(numbers)
    assert 8000 < last.lost_samples < 32_000


def test_a_slow_audio_tower_leaves_pictures_their_turn(demo_bundle, video, monkeypatch):
    classifier = Classifier(demo_bundle)
    run = classifier.encoder.engine.run

    def slowed(graph, inputs):
        time.sleep(0.2 * (graph.name == "audio_tower"))
        return run(graph, inputs)

    monkeypatch.setattr(classifier.encoder.engine, "run", slowed)
    heard = [x.sound for x in Live(classifier, video, audio_hop=0.15) if x.sound is not None]
    assert len(heard) > 2 * len(set(map(id, heard)))


def test_a_region_is_what_the_model_looks_at(demo_bundle, scene):
    picture, _, digit = scene
    wide = np.zeros((128, 512, 3), np.uint8)
    wide[:, 384:] = picture
    expected = Classifier(demo_bundle).predict(picture)
    for region in ((0.75, 0, 0.25, 1), (384, 0, 128, 128)):
        classifier = Classifier(demo_bundle, region=region)
        np.testing.assert_array_equal(classifier.predict(wide).logits, expected.logits)
        assert classifier.field_of_view(128, 512) == (0.75, 0, 0.25, 1)
    assert Classifier(demo_bundle).field_of_view(128, 512) == (0.375, 0, 0.25, 1)
    assert expected.label == digit


@pytest.mark.parametrize("seed", range(6))
def test_a_scene_that_fits_no_label_raises_no_event(demo_bundle, seed):
    rng, classifier = np.random.default_rng(seed), Classifier(demo_bundle)
    top, left = rng.integers(200, size=2)
    photograph = load_sample_images().images[seed % 2][top : top + 200, left : left + 260]
    room, detector = rng.normal(0, 0.01, 200_000), EventDetector(classifier.labels)
    for index in range(300):
        picture = (photograph + rng.normal(0, 2, photograph.shape)).clip(0, 255).astype(np.uint8)
        result = classifier.step(picture, room[index // 30 * 16_000 :][:15_600], 16_000)
        assert detector.update(result, index / 30) == []


def test_events_are_printed_and_closed_at_the_end(demo_bundle, video, scene):
    result = invoke(main, "run", demo_bundle, "--camera", video, "--events", "--format", "jsonl")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(x["event"], x["label"]) for x in events] == [("start", scene[2]), ("end", scene[2])]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give files"),
        ([demo.VIDEO, "--camera", 0], "give files"),
        ([demo.VIDEO, "--events"], "--events is for live runs"),
        (["--camera", "absent.mp4"], "does not exist"),
        (["--camera", demo.VIDEO, "--region", "1,2,3"], "left, top, width and height"),
        (
            ["--camera", demo.VIDEO, "--region", "100,0,64,64"],
            "does not fit a picture of 128 x 128",
        ),
        (["--camera", demo.VIDEO, "--mqtt", "mqtt://a:hunter2@127.0.0.1/#"], "wildcard"),
        (["--camera", "videotestsrc ! appsink"], "no GStreamer"),
    ],
)
def test_a_request_that_cannot_be_met(demo_bundle, arguments, message):
    result = invoke(main, "run", demo_bundle, *arguments)
    assert message in error_line(result)
    assert "hunter2" not in result.stderr


def replaying(bundle, state, *options):
    return Run(bundle, "--camera", demo.VIDEO, "--state", state, *options)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_damaged_state_is_moved_aside_and_the_new_one_is_saved_and_guarded(
    demo_bundle, tmp_path, stop
):
    state = tmp_path / "site.state"
    state.write_text("damaged")
    with replaying(demo_bundle, state, "--method", "adapgc") as run:
        run.says("moved it to site.state.refused-")
        wait_for(lambda: len(run.lines) > 3)
        second = invoke(main, "run", demo_bundle, "--camera", demo.VIDEO, "--state", state)
        assert "in use by another run" in error_line(second)
        assert run.end(stop) == 0
    assert [path.read_text() for path in tmp_path.glob("*.refused-*")] == ["damaged"]
    assert load_calibrator(state).state.counts.sum() > 0.9


def test_a_disk_that_takes_no_more_is_reported_and_the_loop_goes_on(demo_bundle, tmp_path):
    state = tmp_path / "site.state"
    with replaying(demo_bundle, state, "--save-every", 0.1) as run:
        wait_for(state.exists)
        limit_files = partial(resource.prlimit, run.process.pid, resource.RLIMIT_FSIZE)
        limit_files((1000, resource.RLIM_INFINITY))
        run.says("The state was not saved")
        assert run.next_line()["label"]
        assert load_calibrator(state).method == "pgc"
        limit_files((resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        run.says("being saved again")


def test_larger_states_are_saved_less_often():
    assert usual_interval(100_000) == 300
    assert 86_400 / usual_interval(32e6) * 32e6 == pytest.approx(500e6)


@pytest.mark.full
def test_the_state_opens_after_a_hundred_kills(demo_bundle, video, tmp_path):
    state, rng, killed_while_saving = tmp_path / "site.state", np.random.default_rng(0), 0
    for _ in range(100):
        with Run(demo_bundle, "--camera", video, "--state", state, "--save-every", 0.001) as run:
            wait_for(lambda run=run: run.lines and state.exists())
            time.sleep(rng.uniform(0, 0.1))
            assert run.end(signal.SIGKILL) == -signal.SIGKILL
        drafts = list(tmp_path.glob(".*draft*"))
        killed_while_saving += len(drafts)
        assert len(drafts) <= 1
        assert load_calibrator(state).method == "pgc"
    assert killed_while_saving
    assert not list(tmp_path.glob("*.refused-*"))
