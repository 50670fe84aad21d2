"""Scores and events, as `pgc run` gives them, on what fits no label and on what stands still."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from clips import demo_moments, invoke, run_lines, write_clip
from pgc_models import demo
from pgc_runtime import Classifier
from pgc_runtime.cli.main import main
from shared_data import shared_path

THRESHOLD = 0.8  # of an event, by default


@pytest.fixture(scope="module")
def learned(demo_bundle, tmp_path_factory):
    state = tmp_path_factory.mktemp("learned") / "site.state"
    run_lines(demo_bundle, demo.VIDEO, "--state", state)
    return state


@pytest.fixture
def state(learned, tmp_path):
    return shutil.copy(learned, tmp_path)


def grey_wall(path, seconds, sound=None, seed=0):
    rng = np.random.default_rng(seed)
    pictures = [
        (index / 10, rng.normal(128, 2, (96, 128, 3)).astype(np.uint8))
        for index in range(10 * seconds)
    ]
    sound = 0.002 * rng.standard_normal(16_000 * seconds) if sound is None else sound
    return write_clip(path, pictures, [(0, sound)])


def helicopter():
    return np.tile(np.load(shared_path("data/raw/noise.npz"))["helicopter"] / 2**15, 3)


def new_alarms(lines):
    """Return the frames whose score passes the threshold where the frozen model's does not."""
    return [
        x
        for x in lines
        if x["score"] >= THRESHOLD
        and (x["source_score"] < THRESHOLD - 1e-3 or x["source_label"] != x["label"])
    ]


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("scene", ["wall", "helicopter", "helicopter alone"])
def test_a_scene_that_fits_no_label_scores_no_alarm(demo_bundle, state, tmp_path, scene, resumed):
    clip = grey_wall(tmp_path / "scene.mkv", 48, None if scene == "wall" else helicopter())
    views = ["--views", "audio"] * ("alone" in scene)
    lines = run_lines(demo_bundle, clip, *views, *["--state", state] * resumed)
    assert len(lines) == 48
    assert new_alarms(lines) == []


@pytest.mark.parametrize(("camera", "hop"), [("room", 1), ("road", 0.25)])
def test_nor_does_one_that_people_or_cars_cross(demo_bundle, camera, hop):
    video = shared_path(f"data/cameras/{camera}.mp4")
    lines = run_lines(demo_bundle, video, "--hop", hop)
    assert len(lines) > 100
    raised = [
        {x["label"] for x in run_lines(demo_bundle, video, "--hop", hop, "--events", *method)}
        for method in ([], ["--method", "source"])
    ]
    assert raised[0] <= raised[1]
    assert len(new_alarms(lines)) <= len(lines) / 100


def test_a_grey_wall_raises_no_event_on_any_resumed_start(demo_bundle, state, tmp_path):
    for seed in range(3):
        clip = grey_wall(tmp_path / f"{seed}.mkv", 2, seed=seed)
        sensors = ["--camera", clip, "--microphone", clip, "--events"]
        lines = run_lines(demo_bundle, *sensors, "--state", state)
        assert [x for x in lines if x.get("event") == "start"] == []


def test_a_standing_label_does_not_take_over_the_leaders_score(demo_bundle, tmp_path):
    moments = [x for x in demo_moments()[:40] if x[1] == demo_moments()[0][1]] * 15
    moments += [x for x in demo_moments() if x[1] != demo_moments()[0][1]][:60]
    rng = np.random.default_rng(0)
    noisy = [(x.image + rng.normal(0, 6, x.image.shape)).clip(0, 255) for x, _ in moments]
    pictures = [(index + 0.5, x.astype(np.uint8)) for index, x in enumerate(noisy)]
    clip = write_clip(tmp_path / "standing.mkv", [(0, pictures[0][1]), *pictures])
    lines = run_lines(demo_bundle, clip)
    standing = [x for x in lines if x["label"] == moments[0][1]]
    assert len(standing) > 20
    assert all(x["score"] < 0.5 for x in standing if x["source_label"] != x["label"])


@pytest.mark.parametrize("noise", [1, 12])
def test_a_folder_of_near_identical_stills_erases_nothing(demo_bundle, state, tmp_path, noise):
    def accuracy():
        with Classifier(demo_bundle, state=state, threads=1) as classifier:
            moments = demo_moments()[-100:]
            answers = [classifier.predict(x.image, x.audio, 16_000).label for x, _ in moments]
        return np.mean([x == digit for x, (_, digit) in zip(answers, moments, strict=True)])

    before, still, rng = accuracy(), demo_moments()[0][0].image, np.random.default_rng(0)
    (tmp_path / "stills").mkdir()
    for index in range(200):
        picture = (still + rng.normal(0, noise, still.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(picture).save(tmp_path / f"stills/{index}.jpg")
    run_lines(demo_bundle, tmp_path / "stills", "--state", state)
    assert accuracy() >= before - 0.02


def test_eval_replays_what_run_does_and_its_threshold_holds(demo_bundle, tmp_path):
    for index, (moment, digit) in enumerate(demo_moments()[100:200]):
        (folder := tmp_path / "clips" / digit).mkdir(parents=True, exist_ok=True)
        sound = np.tile(np.pad(moment.audio, (0, 400)), 1 + 2 * (index % 10 == 0))
        write_clip(folder / f"{index}.mkv", [(0, moment.image)], [(0, sound)])
    quiet = grey_wall(tmp_path / "quiet.mkv", 48, helicopter())
    options = ["--order", "listed", "--methods", "pgc", "--no-html", "-o", tmp_path / "out"]
    options += ["--background", quiet, "--false-alarms", 5]
    assert invoke(main, "eval", demo_bundle, tmp_path / "clips", *options).exit_code == 0
    figures = json.loads((tmp_path / "out/results.json").read_text())
    ours = figures["methods"]["pgc"]
    lines = run_lines(demo_bundle, tmp_path / "clips", quiet)
    hits = [x["label"] == x["input"].split("/")[-2] for x in lines[:-48]]
    assert figures["frames"] == len(hits) > figures["clips"]
    assert ours["accuracy"] == pytest.approx(100 * np.mean(hits))
    for background in (lines[-48:], run_lines(demo_bundle, quiet)):
        passed = [x["score"] >= ours["suggested_alarm"]["threshold"] for x in background]
        assert np.mean(passed) <= 0.05


@pytest.mark.full
def test_siglip_finds_the_person_in_a_real_room_as_often_as_the_frozen_model(tmp_path):
    from pgc_export.cli import export

    (labels := tmp_path / "labels.txt").write_text("a person\na dog\nan empty room\na parcel\n")
    exported = invoke(export, "--backbone", "siglip", "--labels", labels, "-o", tmp_path / "named")
    assert exported.exit_code == 0
    lines = run_lines(tmp_path / "named", shared_path("data/cameras/room.mp4"))
    camera = np.load(shared_path("data/cameras/room.npz"))
    nearest = np.abs(camera["times"] - np.array([[x["time"]] for x in lines])).argmin(axis=1)
    truth = camera["labels"][nearest]
    ours, frozen = (
        np.array([x[k] == "a person" for x in lines]) for k in ("label", "source_label")
    )
    assert ours[truth == 0].sum() >= frozen[truth == 0].sum() > 40
    assert ours[truth == 1].sum() <= frozen[truth == 1].sum()
