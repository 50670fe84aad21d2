import signal
import subprocess
import threading

import numpy as np
import pytest
from PIL import Image

from clips import demo_moments, error_line, invoke, write_clip
from clips import run_lines as run
from pgc_core import load_calibrator
from pgc_models import demo
from pgc_runtime import Classifier
from pgc_runtime.cli.main import main
from pgc_runtime.cli.terminal import printable
from pgc_runtime.config.schema import CameraConfig
from pgc_runtime.pipeline.camera import Pipeline
from pgc_runtime.pipeline.recordings import play
from servers import PGC


@pytest.fixture
def folder(tmp_path):
    moment = demo_moments()[0][0]
    Image.fromarray(moment.image).save(tmp_path / "1.png")
    write_clip(tmp_path / "2.wav", [], [(0, moment.audio)])
    write_clip(tmp_path / "3.mkv", [(0, moment.image)], [(0, moment.audio)])
    return tmp_path


def test_the_demo_video_is_won_back_from_its_noise(demo_bundle):
    lines, truth = run(demo_bundle, demo.VIDEO), np.array(demo.video_labels())
    assert [line["time"] for line in lines] == [second + 0.5 for second in range(len(truth))]
    frozen, ours = ([line[key] for line in lines] == truth for key in ("source_label", "label"))
    assert min(frozen[:40].mean(), ours[:40].mean()) >= 0.95
    assert ours[40:].mean() > frozen[40:].mean() + 0.03


@pytest.mark.parametrize("method", ["source", "adapgc"])
def test_each_file_runs_on_the_views_that_it_has(demo_bundle, folder, method):
    lines = run(demo_bundle, folder, "--method", method)
    assert [line["views"] for line in lines] == [["video"], ["audio"], ["fused", "audio", "video"]]
    assert [line["input"] for line in lines] == [str(x) for x in sorted(folder.iterdir())]
    assert {line["label"] for line in lines} == {demo_moments()[0][1]}


def test_views_can_be_chosen(demo_bundle, folder):
    assert run(demo_bundle, folder / "3.mkv", "--views", "audio")[0]["views"] == ["audio"]
    refused = invoke(main, "run", demo_bundle, folder / "1.png", "--views", "audio")
    assert "1.png: no view" in error_line(refused)


def test_text_shows_both_answers(demo_bundle, folder):
    header, row = invoke(main, "run", demo_bundle, folder / "3.mkv").stdout.splitlines()
    for column in ("frozen", "calibrated"):
        assert row[header.index(column)] == demo_moments()[0][1]


def test_a_bad_file_is_reported_and_the_others_still_run(demo_bundle, folder):
    (folder / "0.mp4").write_text("not a video")
    result = invoke(main, "run", demo_bundle, folder, "--format", "jsonl")
    assert "0.mp4" in error_line(result)
    assert len(result.stdout.splitlines()) == 3


def test_files_that_are_read_at_once_are_answered_in_order(demo_bundle, tmp_path):
    expected = []
    for index, (moment, _) in enumerate(demo_moments()[:30]):
        is_video = index % 7 in (3, 4)
        path = tmp_path / f"{index:02}.{'mkv' if is_video else 'png'}"
        if is_video:
            write_clip(path, [(time, moment.image) for time in range(index)])
        else:  # the slowest first
            Image.fromarray(moment.image).resize((1500 - 45 * index,) * 2).save(
                path, compress_level=1
            )
        expected += run(demo_bundle, path, "--method", "source")
    assert len({x["label"] for x in expected}) > 5
    assert run(demo_bundle, tmp_path, "--method", "source") == expected


def test_stopping_early_leaves_no_reader_running(demo_bundle, folder):
    classifier, before = Classifier(demo_bundle, threads=1), set(threading.enumerate())
    outcomes = play(
        Pipeline(CameraConfig(), "", lambda _: classifier),
        [demo.VIDEO, demo.VIDEO, *[folder / "1.png"] * 20],
    )
    next(outcomes)
    assert set(threading.enumerate()) - before
    outcomes.close()
    assert not set(threading.enumerate()) - before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "magic"], "choose from"),
        (["--device", "abacus"], "choose from"),
        (["--views", "smell"], "choose a list"),
        (["absent.mp4"], "does not exist"),
    ],
)
def test_a_request_that_cannot_be_met(demo_bundle, folder, arguments, message):
    assert message in error_line(invoke(main, "run", demo_bundle, folder, *arguments))


def test_sigterm_saves_the_state(demo_bundle, tmp_path):
    state = tmp_path / "site.state"
    command = [PGC, "run", demo_bundle, demo.VIDEO, "--hop", "0.01", "--state", state]
    with subprocess.Popen([*command, "--method", "adapgc"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        rows = len(process.stdout.readlines())
    assert process.returncode == 128 + signal.SIGTERM
    assert load_calibrator(state).state.counts.sum() == pytest.approx(rows)


def test_verify_prints_the_figures(demo_int8_bundle):
    assert "int8: lowest cosine" in invoke(main, "verify", demo_int8_bundle).stdout


def test_control_characters_are_spelled_out():
    assert printable("é\x1b[2J\n") == "é\\x1b[2J\\n"
