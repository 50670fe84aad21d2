"""The state file of a live run."""

import errno
import resource
import shutil
import signal
import time
from functools import partial

import numpy as np
import pytest
from filelock import FileLock

from clips import edit_manifest, error_line, invoke, write_clip
from pgc_core import load_calibrator
from pgc_models import demo
from pgc_runtime import Classifier
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.cli.main import main
from pgc_runtime.inference.state import StateFile
from pgc_runtime.pipeline.saver import usual_interval
from servers import Run, wait_for


@pytest.fixture
def taught(demo_bundle, scene, tmp_path):
    with Classifier(demo_bundle, state=tmp_path / "site.state") as classifier:
        classifier.teach("parcel", scene[0])
    return tmp_path / "site.state"


@pytest.fixture
def glimpse(scene, tmp_path):
    return write_clip(tmp_path / "glimpse.mkv", [(x / 10, scene[0]) for x in range(5)])


@pytest.mark.parametrize(
    "mistake",
    [
        ["--only", "emu"],
        ["--device", "abacus"],
        ["--camera", "absent.mp4"],
        ["--camera", "rstp://127.0.0.1/x"],
        ["--region", "100,0,64,64"],
        ["--preview", "nonsense"],
        ["--mqtt", "ftp://127.0.0.1"],
    ],
)
def test_a_run_that_fails_leaves_the_state_alone(demo_bundle, taught, mistake):
    before, arguments = taught.read_bytes(), ["--state", taught, "--method", "dota", *mistake]
    camera = ["--camera", demo.VIDEO] * ("--camera" not in mistake)
    error_line(invoke(main, "run", demo_bundle, *camera, *arguments))
    assert [path.read_bytes() for path in taught.parent.glob("site.*")] == [before]


@pytest.mark.parametrize("name", ["door.mp4", "head.safetensors", "labels"])
def test_another_file_is_not_taken_for_a_damaged_state(demo_bundle, tmp_path, name):
    [head] = demo_bundle.glob("head*")
    path = shutil.copy(demo.VIDEO if name == "door.mp4" else head, tmp_path / name)
    result = invoke(main, "run", demo_bundle, "--camera", demo.VIDEO, "--state", path)
    assert "not a state file" in error_line(result)
    assert [x for x in tmp_path.iterdir() if x.is_file()] == [path]


def test_a_state_comes_back_with_its_bundle(demo_bundle, copied_bundle, taught, glimpse):
    edit_manifest(copied_bundle, lambda fields: fields.update(labels=list("abcdefghij")))
    for bundle in (copied_bundle, demo_bundle) * 2:
        result = invoke(main, "run", bundle, "--camera", glimpse, "--state", taught)
        assert result.exit_code == 0
        assert "parcel" in result.stdout  # whose example was made anew for the other bundle
        assert load_calibrator(taught).labels == (*Bundle(bundle).manifest.labels, "parcel")
        assert len(list(taught.parent.glob("*.refused-*"))) == 1


def test_a_read_only_disk_is_resumed_from_and_saved_to_once_it_can_be(demo_bundle, taught):
    def refuse(_):
        raise OSError(errno.EROFS, "Read-only file system")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FileLock, "acquire", refuse)
        classifier = Classifier(demo_bundle, state=StateFile(taught, self_healing=True))
    classifier.forget([classifier.examples[0].number])
    classifier.close()
    assert load_calibrator(taught).examples == ()


def replaying(bundle, state, *options):
    return Run(bundle, "--camera", demo.VIDEO, "--state", state, *options)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_damaged_state_is_moved_aside_and_the_new_one_is_saved_and_guarded(
    demo_bundle, tmp_path, stop
):
    state = tmp_path / "site.state"
    state.write_text("damaged")
    with replaying(demo_bundle, state, "--method", "adapgc") as run:
        run.says("moved it to site.state.refused-")
        wait_for(lambda: sum("fused" in x["views"] for x in run.lines) > 3)  # adapgc needs it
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
