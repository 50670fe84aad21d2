"""Many cameras in one process."""

import json
import threading
import time
from collections import Counter

import numpy as np
import pytest

import pgc_core
from clips import edit_manifest, error_line, invoke, write_clip
from pgc_core import load_calibrator
from pgc_runtime.capture.pacing import Pacer, Schedule, Timed
from pgc_runtime.cli.main import main
from pgc_runtime.config.file import read_site
from pgc_runtime.extras import DeviceError, ServerLostError
from pgc_runtime.inference.model import Model
from pgc_runtime.pipeline import live_camera
from pgc_runtime.pipeline import site as site_module
from pgc_runtime.pipeline.scheduler import Scheduler
from pgc_runtime.pipeline.site import Site
from servers import Serve, wait_for
from sites import running, tables
from triton_server import Triton


def test_each_camera_flag_is_run_and_finds_its_state_in_any_order(demo_bundle, digits, tmp_path):
    paths = {}
    for digit in "12":
        (tmp_path / digit).mkdir()
        pictures = [(x / 10, digits[digit].image) for x in range(15)]
        paths[digit] = write_clip(tmp_path / digit / "door.mkv", pictures)
    names = []
    for order in ("12", "21"):
        flags = [x for digit in order for x in ("--camera", paths[digit])]
        flags += ["--state", tmp_path / "site.state", "--format", "jsonl"]
        lines = map(json.loads, invoke(main, "run", demo_bundle, *flags).stdout.splitlines())
        names.append({x["camera"]: x["label"] for x in lines})
    assert names[0] == names[1]
    assert sorted(names[0].values()) == ["1", "2"]
    assert {x.name for x in tmp_path.glob("*.state")} == {f"site.{x}.state" for x in names[0]}


def test_zones_share_a_stream_and_label_lists_share_a_network(site_file, film, copied_bundle):
    edit_manifest(copied_bundle, lambda fields: fields.update(labels=list("abcdefghij")))
    path = site_file(
        tables(yard=film("1"))
        + f'bundle = "{copied_bundle}"\n'
        + tables(door=film("12"))
        + "whole_picture = false\n"
        + "zones.left.region = [0, 0, 0.5, 1]\nzones.right.region = [64, 0, 64, 64]\n"
    )
    with running(path) as run:
        pipeline, tally = run.pipeline, run.tally
        wanted = {("yard", "start", "b"), ("door/left", "start", "1"), ("door/right", "start", "2")}
        wait_for(lambda: set(tally.events) == wanted)
        zones = [*pipeline("yard").zones.values(), *pipeline("door").zones.values()]
        assert len({id(x.classifier.model.engine) for x in zones}) == 1
        assert len({id(x.classifier.calibrator) for x in zones}) == 3
        assert sum(x.name == pipeline("door").origin.input for x in threading.enumerate()) == 1
    assert load_calibrator(path.parent / "site-state/door.right.state").method == "pgc"


def test_a_cameras_sound_is_computed_once_and_raises_nothing_in_its_zones(site_file, film):
    graphs, zones = Counter(), "".join(f"zones.z{x}.region = [0, 0, 1, 1]\n" for x in range(3))

    def count(pipeline):
        engine = pipeline("door").classifier.model.engine
        engine.run = lambda graph, x, run=engine.run: graphs.update([graph.name]) or run(graph, x)

    text = tables(door=film("1", is_heard=True)) + f"reuse = false\n{zones}"
    with running(site_file(text), count) as run:
        pipeline, tally = run.pipeline, run.tally
        wait_for(lambda: graphs["audio_tower"])  # once its window is full
        tally.await_results("door", count=10)
        whole, *parts = (x.result.views for x in pipeline("door").latest.answers)
    assert (whole, parts) == (("fused", "audio", "video"), [("video",)] * 3)
    assert 0 < graphs["audio_tower"] <= tally.order.count("door")


@pytest.mark.parametrize("batch", [1, 4])
def test_overload_is_shared_evenly_and_no_picture_waits(site_file, film, monkeypatch, batch):
    sizes, step_all, encode = [], live_camera.step_all, Model.encode
    monkeypatch.setattr(
        live_camera, "step_all", lambda x, y: sizes.append(len(x)) or step_all(x, y)
    )
    monkeypatch.setattr(
        Model, "encode", lambda *x, **y: time.sleep(0.05 * len(x[1])) or encode(*x, **y)
    )
    sources = {f"c{digit}": film(digit) for digit in "12"} | dict.fromkeys("abcdef", film("1"))

    def widen(pipeline):
        pipeline("a").classifier.model.engine.batch = batch

    with running(site_file(tables(**sources)), widen) as run:
        pipeline, tally = run.pipeline, run.tally
        tally.await_results(*sources, count=1)
        start = len(tally.order)
        tally.await_results(*sources, count=5)
        counts = Counter(tally.order[start:]).values()
        assert max(counts) - min(counts) <= 2
        assert [pipeline(key).latest.answers[0].result.label for key in ("c1", "c2")] == ["1", "2"]
        assert min(pipeline(key).latest.moment.dropped_frames for key in sources) > 0
    assert max(sizes, default=1) == batch


def test_cameras_that_fail_cost_the_others_nothing(site_file, film, caplog, monkeypatch):
    bad = {"absent": "/dev/video99", "mistyped": "rstp://127.0.0.1/x", "nan": film("2")}
    text = (
        tables(good=film("1"), twin=film("1"), **bad, small=film("1")) + "region = [0, 0, 999, 9]"
    )
    is_spoiled = threading.Event()

    def spoil(pipeline):
        pipeline("good").classifier.model.engine.batch = 4
        calibration, step_all = pipeline("nan").classifier.calibration, pgc_core.step_all

        def spoiled(views, calibrator=calibration.calibrator):
            factor = np.nan if is_spoiled.is_set() and calibrator is calibration.calibrator else 1
            return {view: x * factor for view, x in views.items()}

        def step(calibrators, frames, novelties):
            return step_all(calibrators, list(map(spoiled, frames, calibrators)), novelties)

        predict = calibration.predict
        monkeypatch.setattr(calibration, "predict", lambda views: predict(spoiled(views)))
        monkeypatch.setattr(pgc_core, "step_all", step)

    with running(site_file(text), spoil) as run:
        pipeline, tally = run.pipeline, run.tally
        tally.await_results("good", "nan")
        is_spoiled.set()
        for words in (
            "absent: The camera is down (it cannot be opened",
            "mistyped: Stopped: cannot read rstp://127.0.0.1/x",
            "nan: The camera is down (the video features hold a NaN",
            "small: The model is down (the region",
        ):
            wait_for(lambda words=words: words in caplog.text)
        tally.await_results("good", "twin")
        assert pipeline("good").latest.learned
        assert [x for x in tally.events if x[0] == "good"] == [("good", "start", "1")]
        is_spoiled.clear()
        tally.await_results("nan")


def test_a_lost_model_is_reported_and_retried_and_teaches_nothing(
    site_file, film, monkeypatch, caplog
):
    """The CPU stands in for a server, under another name."""
    is_lost, is_hung, opened = threading.Event(), threading.Event(), Model.__init__
    surprises = [KeyError("an answer of another form")]

    def refuse_if_lost():
        while is_hung.is_set():
            time.sleep(0.01)
        if is_lost.is_set():
            raise ServerLostError("the server is away")

    def open_remotely(model, bundle, *, device, **options):
        if device == "cpu":
            return opened(model, bundle, **options)
        refuse_if_lost()
        if surprises:
            raise surprises.pop()
        opened(model, bundle, **options)
        run, model.device = model.engine.run, device
        model.engine.run = lambda *given: refuse_if_lost() or run(*given)

    monkeypatch.setattr(Model, "__init__", open_remotely)
    monkeypatch.setattr(site_module, "RETRY", 0.05)
    caplog.set_level("INFO")
    is_lost.set()
    remote = 'device = "far"\nmethod = "adapgc"\nreuse = false'  # so that each frame asks the model
    path = site_file(tables(near=film("1"), far=film("2")) + remote)
    with running(path) as run:
        pipeline, tally, site = run.pipeline, run.tally, run.site
        tally.await_results("near")
        assert "the server is away" in site.waiting["far"]
        is_lost.clear()
        wait_for(lambda: ("far", "start", "2") in tally.events)
        assert not site.waiting
        is_hung.set()
        tally.await_results("near")
        is_lost.set()
        is_hung.clear()
        wait_for(lambda: ("far", "end", "2") in tally.events)
        steps = []
        calibration = pipeline("far").classifier.calibration
        result = calibration.result
        monkeypatch.setattr(calibration, "result", lambda *x: steps.append(x) or result(*x))
        tally.await_results("near", count=5)
        assert not steps
        is_lost.clear()
        wait_for(lambda: "far: The model is up" in caplog.text)
        wait_for(lambda: tally.events.count(("far", "start", "2")) == 2)
    assert caplog.text.count("far: The model is down (the server is away); retrying") == 1
    assert "near: The model" not in caplog.text


def test_a_mistyped_label_is_refused_while_the_server_is_away(site_file, film, monkeypatch):
    def refuse(*_, **__):
        raise ServerLostError("the server is away")

    monkeypatch.setattr(Model, "__init__", refuse)
    path = site_file(f'preview = false\n{tables(far=film("1"))}only = "11"')
    assert "far.only: there is no label '11'" in error_line(invoke(main, "serve", path))


@pytest.mark.parametrize("error", [RuntimeError, DeviceError])
def test_a_device_that_stays_broken_ends_the_run_beside_a_camera_that_is_offline(
    site_file, film, monkeypatch, error
):
    def fail(*_):
        raise error("an illegal memory access")

    monkeypatch.setattr(live_camera, "FIRST_RETRY", 0.01)
    path, scheduler = site_file(tables(door=film("1"), absent="/dev/video99")), Scheduler()
    with Site(read_site(path), scheduler) as site:
        site.cameras["door"].pipeline.classifier.model.engine.run = fail
        (limit := threading.Timer(30, scheduler.stop)).start()
        with pytest.raises(DeviceError, match=r"illegal memory access.*start pgc again"):
            scheduler.run()
        limit.cancel()


@pytest.mark.full
def test_cameras_on_a_real_triton_server_that_comes_late_and_is_lost(
    site_file, film, bundle_of, tmp_path
):
    def count(camera, event):
        return sum((x["camera"], x["event"]) == (camera, event) for x in run.lines)

    bundle, models = bundle_of("cav-mae", "fp32", "tensorrt"), tmp_path / "models"
    assert invoke(main, "build", bundle, "--triton", models).exit_code == 0
    with Triton(models) as server:
        server.stop()
        remote = f'bundle = "{bundle}"\ndevice = "{server.device}"\n'
        text = tables(near=film("1"), a=film("1")) + remote + tables(b=film("2")) + remote
        with Serve(site_file(f"preview = false\n{text}")) as run:
            wait_for(lambda: count("near", "start"))
            server.start()
            wait_for(lambda: count("a", "start") and count("b", "start"))
            server.stop()
            run.says("b: The model is down")
            wait_for(lambda: count("a", "end") and count("b", "end"))
            server.start()
            wait_for(lambda: count("a", "start") == count("b", "start") == 2)
            assert (count("near", "end"), run.end()) == (0, 0)


def test_a_decoder_that_falls_behind_skips_to_a_key_frame_and_keeps_the_sound():
    packets = [(track, x) for x in range(1000) for track in (0, 1)]
    timed = [(Timed(a, b / 1000, 1, a == 0 and b % 100 == 0), (a, b)) for a, b in packets]
    pacer, taken = Pacer(timed, Schedule(is_recorded=True), lambda: True), []
    for packet, delay in pacer:
        taken.append((*packet, delay))
        time.sleep(1.1 * (len(taken) == 1))
    pacer.close()
    assert [x for track, x, _ in taken if track == 0] == [0, *range(900, 1000)]
    assert [x for track, x, _ in taken if track == 1] == list(range(1000))
    assert taken[1][2] > 1
