"""A running site takes up a changed file or bundle."""

import cProfile
import gc
import json
import os
import pstats
import signal
import socket
import threading
import time
from pathlib import Path

import pytest

from clips import edit_manifest, write_clip
from pgc_core import InputError, load_calibrator
from pgc_core.pgc.calibrator import Pgc
from pgc_runtime.capture.source import Source
from pgc_runtime.config.file import read_site
from pgc_runtime.inference.model import Model
from pgc_runtime.pipeline.camera import Pipeline
from pgc_runtime.pipeline.scheduler import Scheduler
from pgc_runtime.pipeline.site import Site
from servers import Broker, Link, RtspServer, Serve, free_port, receiving, wait_for
from sites import running, tables

ZONE = "zones.{}.region = [0, 0, 0.5, 1]\n"


@pytest.fixture
def camera(digits, tmp_path):
    """A network camera that shows a 1."""
    pictures = [(x / 10, digits["1"].image ^ x % 2 * 8) for x in range(100)]
    h264 = {"video_codec": "libx264", "pixel_format": "yuv420p", "video_options": {"g": "5"}}
    video = write_clip(tmp_path / "door.mp4", pictures, frame_rate=10, **h264)
    with RtspServer(tmp_path, video) as server:
        yield server


def reload(run):
    """Return what the log says of it."""

    def verdicts():
        return [x for x in run.notes if x.startswith(("Reloaded", "Not reloaded"))]

    count = len(verdicts())
    run.process.send_signal(signal.SIGHUP)
    return wait_for(lambda: verdicts()[count:])[0]


def events(run, camera):
    return [(x["event"], x["label"]) for x in run.lines if x["camera"] == camera]


def entities(messages):
    """Return the ids of those that are there now, by their device's name and their own."""
    found = [json.loads(x) for topic, x in dict(messages).items() if x and topic.endswith("config")]
    return {(x["device"]["name"], x["name"]): x["unique_id"] for x in found}


def devices(messages):
    return {device for device, _ in entities(messages)}


def relabel(bundle, labels):
    edit_manifest(bundle, lambda fields: fields.update(labels=list(labels)))


def test_cameras_come_go_and_are_renamed_beside_one_that_misses_nothing(
    site_file, film, camera, copied_bundle, tmp_path
):
    with (
        Link(camera.port) as link,
        Broker(tmp_path) as broker,
        broker.subscribed() as messages,
    ):
        url = camera.url.replace(f":{camera.port}/", f":{link.port}/")
        top = f'preview = 0\nmqtt = "{broker.url}"\n{tables(door=url)}'
        own = f'bundle = "{copied_bundle}"\n'
        path = site_file(top + tables(shed=film("1"), yard=film("2")) + own + ZONE.format("gate"))
        with Serve(path) as run:
            wait_for(lambda: events(run, "door") and devices(messages) == {"door", "shed", "yard"})
            wait_for(lambda: ("start", "2") in events(run, "yard"))
            before, connections = entities(messages), len(link.pairs)

            site_file(top + "threshold = 0.7\n" + tables(hall=film("12"), garden=film("2")) + own)
            assert reload(run) == f"Reloaded {path}\n"
            wait_for(lambda: devices(messages) == {"door", "hall", "garden"})
            wait_for(lambda: events(run, "garden") and ("garden", "2") in entities(messages))
            assert entities(messages)["garden", "2"] == before["yard", "2"]
            assert not [x for _, x in entities(messages) if "gate" in x]
            assert events(run, "shed") == [("start", "1"), ("end", "1")]
            assert (tmp_path / "site-state/shed.state").exists()
            gone = ("site/shed/", "site/yard/")
            kept = ("health", "subjects")  # which are not retained
            wait_for(
                lambda: all(
                    not x or topic.endswith(kept)
                    for topic, x in dict(messages).items()
                    if topic.startswith(gone)
                )
            )

            relabel(copied_bundle, "01c3456789")
            assert reload(run).startswith("Reloaded")
            wait_for(lambda: events(run, "garden")[1:] == [("end", "2"), ("start", "c")])
            wait_for(lambda: ("garden", "C") in entities(messages))
            assert ("garden", "2") not in entities(messages)

            assert (events(run, "door"), len(link.pairs)) == ([("start", "1")], connections)
            assert "offline" not in [x for topic, x in messages if topic == "site/availability"]
            assert run.end() == 0


def test_the_broker_the_webhook_and_the_page_follow(site_file, film, tmp_path):
    (tmp_path / "other").mkdir()
    cameras, ports = tables(door=film("1")), (free_port(), free_port())
    with (
        Broker(tmp_path) as first,
        Broker(tmp_path / "other") as second,
        first.subscribed() as earlier,
        second.subscribed() as later,
        receiving(tmp_path) as (hook, posts),
        Serve(site_file(f'preview = false\nmqtt = "{first.url}"\n{cameras}')) as run,
    ):
        wait_for(lambda: run.lines and devices(earlier) == {"door"})
        outputs = f'mqtt = "{second.url.replace("/site", "/moved")}"\nwebhook = "{hook}"\n'
        for port, more in zip(ports, ("", tables(yard=film("2"))), strict=True):
            site_file(f"preview = {port}\nhistory_mb = {port}\n{outputs}{cameras}{more}")
            assert reload(run).startswith("Reloaded")
        wait_for(lambda: devices(later) == {"door", "yard"} and not devices(earlier))
        wait_for(lambda: "yard" in [json.loads(x.body)["camera"] for x in posts])
        assert f":{ports[1]}/" in run.address
        assert {x["key"] for x in run.get("now")["feeds"]} == {"door", "yard"}
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", ports[0])).close()
        assert run.end() == 0
    assert "sesame" not in "".join(run.notes)


def test_a_mistake_changes_nothing_and_is_named_in_the_log_on_the_page_and_to_systemd(
    site_file, film, copied_bundle, tmp_path
):
    good, other = f"preview = 0\n{tables(door=film('1'))}", tables(yard=film("2"))
    next(copied_bundle.glob("*.onnx")).write_bytes(b"half")
    (tmp_path / "notes.txt").write_text("mine")
    mistakes = {
        "it is not TOML": good + "hold =",
        "did you mean threshold": good + "treshold = 1",
        "there is no label '11'": good + "only = [11]",
        "door: the region": good + "zones.wide.region = [0, 0, 999, 9]",
        "is damaged": f'{good}bundle = "{copied_bundle}"',
        "nonesuch": f'{good}method = "nonesuch"',
        "is not a state file": f'{good}state = "notes.txt"',
        "absent.mkv": f"preview = 0\n{other}{tables(hall='absent.mkv')}",
        "storage cannot change while pgc runs; restart": f'storage = "elsewhere"\n{good}',
        "for a broker with TLS": f'mqtt = "127.0.0.1:{free_port()}"\n'
        f'mqtt_certificate = "sha256:{"0" * 64}"\npreview = 0\n{other}',
    }
    said = []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0pgc-reload-{os.getpid()}")

        def listen():
            while not said or said[-1] != "STOPPING=1":
                said.append(systemd.recv(4096).decode())

        threading.Thread(target=listen, daemon=True).start()
        environment = {"NOTIFY_SOCKET": f"@pgc-reload-{os.getpid()}"}
        with Serve(site_file(good), environment=environment) as run:
            wait_for(lambda: run.lines)
            for cause, text in mistakes.items():
                site_file(text)
                assert cause in (verdict := reload(run))
                assert run.get("now")["notices"] == [verdict.strip()]
            site_file(good)
            asked = time.monotonic_ns() // 1000
            assert reload(run).startswith("Reloaded")
            assert run.get("now")["notices"] == []
            assert [(x["camera"], x["event"]) for x in run.lines] == [("door", "start")]
            assert run.end() == 0
        wait_for(lambda: "STOPPING=1" in said)
    states = [x for x in said if not x.startswith("WATCHDOG")]
    each = ["RELOADING=1", "READY=1"] * (len(mistakes) + 1)
    assert [x.split()[0] for x in states] == ["READY=1", *each, "STOPPING=1"]
    assert int(states[-3].partition("MONOTONIC_USEC=")[2]) >= asked


def test_hangups_from_the_start_to_the_end_do_no_harm(site_file, film, tmp_path):
    def is_caught():
        status = Path(f"/proc/{run.process.pid}/status").read_text()
        return int(status.partition("SigCgt:")[2].split()[0], 16) & 1

    def hang_up():
        while run.process.poll() is None:
            run.process.send_signal(signal.SIGHUP)
            time.sleep(0.005)

    with Serve(site_file(f"preview = 0\n{tables(door=film('1'))}")) as run:
        wait_for(is_caught)
        (sender := threading.Thread(target=hang_up)).start()
        wait_for(lambda: run.lines)
        run.says("Reloaded", times=3)
        assert run.end() == 0
        sender.join()
    assert events(run, "door") == [("start", "1"), ("end", "1")]
    assert not [x for x in run.notes if "Not reloaded" in x or "Traceback" in x]
    assert load_calibrator(tmp_path / "site-state/door.state").method == "pgc"


def test_settings_keep_the_stream_and_the_examples(site_file, film, copied_bundle):
    def apply(text, name="door"):
        run.site.apply(read_site(site_file(tables(**{name: film("12")}) + text, copied_bundle)))
        assert run.site.cameras["door"].capture is capture
        run.tally.await_results("door")

    with running(site_file(tables(door=film("12")) + ZONE.format("a"), copied_bundle)) as run:
        capture, pipeline = run.site.cameras["door"].capture, run.pipeline("door")
        run.teach("door/a", "one")
        wait_for(lambda: ("door/a", "start", "one") in run.tally.events)
        apply(f'hop = 0.3\nhold = 1\nresolution = "64x64"\nclip_seconds = 4\n{ZONE.format("a")}')
        assert ("door/a", "end", "one") not in run.tally.events
        assert (run.pipeline("door"), pipeline.hop) == (pipeline, 0.3)
        assert capture.sources[0].packets.seconds == 4
        apply(ZONE.format("b"), "porch")
        assert (run.pipeline("door").latest.camera, run.answer("door/a").zone.name) == (
            "porch",
            "b",
        )
        relabel(copied_bundle, "01c3456789")
        apply(ZONE.format("b"), "porch")
        assert run.answer("door/a").labels == (*"01c3456789", "one")
        apply("")
        assert run.examples() == []
        apply(f"reuse = false\n{ZONE.format('b')}")
        assert (run.examples("door/a"), run.label("door/a")) == (["one"], "one")


def test_a_failure_halfway_puts_the_cameras_back(site_file, film, monkeypatch):
    def refuse_one(pipeline, config, *more, opened=Pipeline.__init__):
        if config.name == "hall":
            raise InputError("there is no room")
        opened(pipeline, config, *more)

    with running(site_file(tables(door=film("1"), yard=film("2")))) as run:
        run.teach("yard", "two")
        monkeypatch.setattr(Pipeline, "__init__", refuse_one)
        with pytest.raises(InputError, match="hall: there is no room"):
            run.site.apply(read_site(site_file(tables(door=film("1"), hall=film("12")))))
        run.tally.await_results("door", "yard")
        assert (list(run.site.cameras), run.examples()) == (["door", "yard"], ["two"])
        assert ("door", "end", "1") not in run.tally.events


def test_cameras_run_on_while_a_model_loads_or_an_example_is_fitted(
    site_file, film, colours, monkeypatch
):
    def after_more_results(work):
        def slow(*given, **options):
            run.tally.await_results("door", "yard", "shed")
            waits.append(work)
            return work(*given, **options)

        return slow

    waits, grouped = [], 'group = "all"\n'
    text = tables(shed=film("1"), door=film("1")) + grouped + tables(yard=film("2")) + grouped
    with running(site_file(text)) as run:
        monkeypatch.setattr(Model, "__init__", after_more_results(Model.__init__))
        monkeypatch.setattr(Pgc, "_carry_over", after_more_results(Pgc._carry_over))
        run.teach("shed", "own")
        run.teach("door", "shared")
        assert "shared" in run.answer("yard").labels
        run.site.apply(read_site(site_file(f'{text}{tables(new=film("2"))}bundle = "{colours}"')))
        run.tally.await_results("new")
    assert len(waits) == 5  # a camera, a group and its two members, and the model


@pytest.mark.parametrize("count", [12, pytest.param(1000, marks=pytest.mark.full)])
def test_reloads_leave_no_thread_file_or_model_behind(
    site_file, film, camera, demo_bundle, colours, count, request
):
    def held():
        models = sum(type(x) is Model for x in gc.get_objects()) - others
        return threading.active_count(), len(os.listdir("/proc/self/fd")), models  # noqa: PTH208

    gc.collect()
    gc.disable()  # a model is too large to wait for it
    request.addfinalizer(gc.enable)
    others = sum(type(x) is Model for x in gc.get_objects())
    with running(site_file(tables(door=camera.url, yard=film("2")))) as run:
        run.tally.await_results("door", "yard")
        before = held()
        for number in reversed(range(count)):
            name, shown, bundle = (("yard", "2", demo_bundle), ("hall", "12", colours))[number % 2]
            text = tables(door=camera.url, **{name: film(shown)}) + f'bundle = "{bundle}"\n'
            text += ZONE.format("a")
            run.site.apply(read_site(site_file(text)))
        run.tally.await_results("door", "yard")
        wait_for(lambda: all(x <= y for x, y in zip(held(), before, strict=True)))
        assert [x for x in run.tally.events if x[0] == "door"] == [("door", "start", "1")]


@pytest.mark.full
def test_outputs_that_come_and_go_leave_no_thread_or_file_behind(site_file, camera, tmp_path):
    def held():
        return [len(list(Path(f"/proc/{run.process.pid}/{x}").iterdir())) for x in ("task", "fd")]

    plain = f"preview = false\n{tables(door=camera.url)}clip_seconds = 0"
    with (
        Broker(tmp_path) as broker,
        receiving(tmp_path) as (hook, _),
        Serve(site_file(plain)) as run,
    ):
        wait_for(lambda: run.lines)
        wired = f'mqtt = "{broker.url}"\nwebhook = "{hook}"\n{plain.replace("false", "0")}'
        before = held()
        for number in range(50):
            for text in (wired, plain):
                site_file(text)
                assert reload(run).startswith("Reloaded")
                time.sleep(0.3 * (number % 5 == 0))  # some connect, and some close before that
        wait_for(lambda: all(x <= y for x, y in zip(held(), before, strict=True)))
        assert (events(run, "door"), run.end()) == ([("start", "1")], 0)


@pytest.mark.full
def test_a_start_and_a_reload_cost_each_camera_the_same_in_a_large_site(
    site_file, colours, monkeypatch
):
    def calls(count):
        zones = "".join(f"zones.z{x}.region = [0.{x}, 0, 0.1, 1]\n" for x in range(4))
        urls = {f"c{x}": f"rtsp://someone:secret-{count}-{x}@127.0.0.1/{x}" for x in range(count)}
        text = f'storage = "{count}"\n' + "".join(tables(**{x: urls[x]}) + zones for x in urls)
        path = site_file(text, colours)
        with cProfile.Profile() as profile, Site(read_site(path), Scheduler()) as site:
            site.apply(read_site(site_file(f"threshold = 0.7\n{text}", colours)))
        return pstats.Stats(profile).total_calls / count

    monkeypatch.setattr(Source, "start", lambda *_: None)
    calls(1)  # which fills the caches
    assert calls(100) <= calls(10)
