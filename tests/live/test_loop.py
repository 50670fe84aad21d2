"""The loop on a file that is replayed in real time."""

import json
import threading
import time
from itertools import count

import numpy as np
import pytest
from sklearn.datasets import load_sample_images

from clips import error_line, invoke, write_clip
from pgc_models import demo
from pgc_runtime import Classifier, EventDetector, Live
from pgc_runtime.capture import sensors
from pgc_runtime.capture.moments import Capture
from pgc_runtime.capture.streams import Stream
from pgc_runtime.cli.main import main
from pgc_runtime.media.timeline import Timeline
from shared_data import shared_path


def test_a_replay_gives_every_view_and_learns_only_from_whole_windows(
    demo_bundle, video, scene, monkeypatch
):
    monkeypatch.setattr(sensors, "SHORTEST_SOUND", 0.25)  # as if the model's window were long
    classifier, statuses = Classifier(demo_bundle, "adapgc"), []
    results = list(Live(classifier, video, audio_hop=1, on_status=statuses.append))
    assert 3.5 < results[-1].time < 6
    assert {(x.sensor, x.up) for x in statuses} == {("camera", True), ("microphone", True)}
    assert (results[-1].label, results[-1].views) == (scene[2], ("fused", "audio", "video"))
    heard = [x for x in results if x.sound is not None]
    assert {x.learned for x in heard if len(x.sound) < 15_600} == {False}
    whole = [x for x in heard if len(x.sound) == 15_600]
    assert classifier.calibrator.state.counts.sum() == pytest.approx(len(whole))
    assert 3 <= len({id(x.sound) for x in whole}) <= 4


@pytest.mark.parametrize(("zeros", "level"), [(1500, 1e-3), (3000, 1e-3), (5000, 1e-2)])
def test_a_microphone_that_opens_on_room_noise_hears_no_word(demo_bundle, tmp_path, zeros, level):
    """A sound card starts with zeros. Between those and padding, noise looks like a short word."""
    noise = np.random.default_rng(0).normal(0, level, 24_000)
    write_clip(path := tmp_path / "room.wav", [], [(0, np.pad(noise, (zeros, 0))[None])])
    results = list(Live(Classifier(demo_bundle), microphone=path, audio_hop=0.1))
    assert max(x.score for x in results) < 0.8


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


def test_pictures_that_a_late_decoder_skips_are_counted(demo_bundle, tmp_path, monkeypatch):
    def decode_late(timeline, packet):
        time.sleep(1.0 * (next(decoded) == 10))
        return decode(timeline, packet)

    decode, decoded = Timeline.decode, count()
    monkeypatch.setattr(Timeline, "decode", decode_late)
    pictures = [(index / 50, np.full((16, 16, 3), index, np.uint8)) for index in range(100)]
    results = list(Live(Classifier(demo_bundle), write_clip(tmp_path / "a.mkv", pictures)))
    assert next(decoded) < 80
    assert results[-1].dropped_frames == int(results[-1].picture[0, 0, 0]) + 1 - len(results)


def test_pictures_within_a_hop_do_not_wake_the_loop(demo_bundle, tmp_path):
    pictures = [(index / 50, np.full((16, 16, 3), index, np.uint8)) for index in range(250)]
    path, network = write_clip(tmp_path / "a.mkv", pictures), Classifier(demo_bundle).network
    [source] = sensors.open_sources(network, str(path), None, (640, 480))
    capture, news = Capture([source], network, None), threading.Event()
    capture.start(news.set)
    try:
        assert news.wait(5)
        assert capture.take(hop=60)
        time.sleep(0.2)  # for a call that was under way
        news.clear()
        assert not news.wait(0.5)
        assert capture.take(hop=0).dropped_frames > 5
        assert news.wait(2)
    finally:
        source.stop()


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
        ([demo.VIDEO, "--preview"], "--preview is for live runs"),
        ([demo.VIDEO, "--only", 1], "add --events"),
        (["--camera", 0, "--camera", 1, "--microphone", 0], "one --microphone for each"),
        (["--camera", "absent.mp4"], "does not exist"),
        (["--camera", demo.VIDEO, "--region", "1,2,3"], "left, top, width and height"),
        (
            ["--camera", demo.VIDEO, "--region", "100,0,64,64"],
            "does not fit a picture of 128 x 128",
        ),
        (["--camera", demo.VIDEO, "--mqtt", "mqtt://a:hunter2@127.0.0.1/#"], "wildcard"),
        (["--camera", "rstp://a:hunter2@127.0.0.1/x"], "no such protocol"),
        (["--camera", "rtsp:/a:hunter2@127.0.0.1/x"], "neither a file nor a URL"),
        (["--microphone", "a:hunter2@127.0.0.1/x"], "neither a file nor a URL"),
        (["--microphone", demo.VIDEO, "--views", "video"], "give a picture"),
        (["--camera", "videotestsrc ! appsink"], "no GStreamer"),
    ],
)
def test_a_request_that_cannot_be_met(demo_bundle, arguments, message):
    result = invoke(main, "run", demo_bundle, *arguments)
    assert message in error_line(result)
    assert "hunter2" not in result.stderr


def test_a_region_in_pixels_follows_a_picture_that_shrinks(demo_bundle, scene, tmp_path):
    picture, _, digit = scene
    wide = np.zeros((128, 512, 3), np.uint8)
    wide[:, 384:] = picture
    codec = {"video_codec": "libx264", "pixel_format": "yuv420p"}
    parts = [
        write_clip(
            tmp_path / "part.ts", [(start + x / 25, size) for x in range(20)], **codec
        ).read_bytes()
        for start, size in ((0, wide), (0.8, wide[::2, ::2]))
    ]
    (tmp_path / "night.ts").write_bytes(b"".join(parts))
    classifier = Classifier(demo_bundle, region=(384, 0, 128, 128))
    seen = {(x.picture.shape[1], x.label) for x in Live(classifier, tmp_path / "night.ts")}
    assert seen == {(512, digit), (256, digit)}


def test_a_tower_that_gives_nan_costs_only_its_sensor(demo_bundle, monkeypatch):
    classifier, is_broken = Classifier(demo_bundle), True
    run = classifier.encoder.engine.run

    def spoiled(graph, inputs):
        outputs = run(graph, inputs)
        return [x * np.nan for x in outputs] if is_broken and "audio" in graph.name else outputs

    monkeypatch.setattr(classifier.encoder.engine, "run", spoiled)
    status = {}
    with Live(classifier, demo.VIDEO, on_status=lambda x: status.update({x.sensor: x})) as live:
        results = iter(live)
        for result in results:
            assert result.views == ("video",)
            if "NaN" in str(status.get("microphone")):
                break
        assert status["camera"].up
        is_broken = False
        assert any(len(x.views) == 3 and status["microphone"].up for x in results)


def test_a_frozen_camera_and_a_dead_microphone_are_down_until_they_change(
    demo_bundle, scene, tmp_path, monkeypatch
):
    monkeypatch.setattr(sensors, "FROZEN", 1.0)
    picture, sound, digit = scene
    pictures = [(x / 10, picture if x < 35 else picture ^ x % 2) for x in range(50)]
    path = write_clip(tmp_path / "a.mkv", pictures, [(0, np.pad(sound, (64_000, 0)))])
    result = invoke(main, "run", demo_bundle, "--camera", path, "--events", "--format", "jsonl")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(x["event"], x["label"]) for x in events] == [("start", digit), ("end", digit)] * 2
    for sensor, reason in (("camera", "frozen"), ("microphone", "digital silence")):
        first, down, last = (x for x in result.stderr.splitlines() if sensor in x)
        assert first == last == f"The {sensor} is up"
        assert reason in down


def spoken_digits(count, seed):
    """Return a recording of digits two to three seconds apart, and each one's time and name."""
    rng, data = np.random.default_rng(seed), dict(np.load(shared_path("data/raw/fsdd.npz")))
    starts = np.cumsum(rng.uniform(2, 3, count))
    sound, said = rng.normal(0, 0.001, round(8000 * (starts[-1] + 3))), []
    for start, clip in zip(starts, rng.choice(np.flatnonzero(data["test"]), count), strict=True):
        word = data["samples"][data["offsets"][clip] : data["offsets"][clip + 1]].astype(float)
        sound[round(8000 * start) :][: len(word)] += word / np.abs(word).max() / 2
        said.append((start, str(data["digit"][clip])))
    return sound, said


@pytest.mark.parametrize("seed", range(3))
def test_spoken_digits_raise_events_with_the_defaults(demo_bundle, seed, monkeypatch):
    """The sound is handed to the loop as fast as it takes it."""
    sound, said = spoken_digits(40, seed)
    monkeypatch.setattr(Stream, "start", lambda *_: None)
    classifier, events = Classifier(demo_bundle), []
    live, detector = Live(classifier, None, demo.VIDEO), EventDetector(classifier.labels)
    for start in range(0, len(sound) - 200, 200):
        live.capture.sources[0]._hear(sound[start : start + 200], 8000)
        if result := live.poll():
            events += detector.update(result, start / 8000)
    starts = [x for x in events if x.event == "start"]
    heard = sum(any(x.label == y and 0 < x.time - at < 2 for x in starts) for at, y in said)
    assert heard >= 38
    assert len(starts) - heard <= 1
