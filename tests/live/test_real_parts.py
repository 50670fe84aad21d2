"""A real RTSP server, sound server, GStreamer camera and broker."""

import base64
import json
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from clips import write_clip
from pgc_models import demo
from pgc_runtime import Classifier, Live
from pgc_runtime.config import addresses
from pgc_runtime.limits import allow_open_files
from pgc_runtime.outputs import connection as connection_module
from pgc_runtime.outputs.connection import QUEUED_MESSAGES, Connection
from servers import Broker, Link, RtspServer, Run, SoundServer, program, unavailable, wait_for

ALL_VIEWS = ["fused", "audio", "video"]
GONE = {"site/availability": "offline", "site/camera": "down", "site/microphone": "down"}


def event_kinds(messages):
    return [json.loads(text)["event"] for topic, text in messages if topic == "site/events"]


def connected(url):
    connection = Connection(addresses.Broker.at(url))
    connection.set_available(True)
    return closing(connection)


def test_rtsp_comes_back_after_the_server_dies_or_stalls(demo_bundle, video, scene, tmp_path):
    with (
        RtspServer(tmp_path, video) as server,
        Broker(tmp_path) as broker,
        broker.subscribed() as messages,
        Run(demo_bundle, server.url, "--mqtt", broker.url) as run,
    ):
        assert run.next_line(views=ALL_VIEWS, label=scene[2])["utc"].endswith("+00:00")
        faults = [(server.stop, server.start), (server.stall, server.resume)]
        for times, (fail, recover) in enumerate(faults, 1):
            wait_for(lambda times=times: event_kinds(messages).count("start") == times)
            downs = sum("camera is down" in note for note in run.notes)
            fail()
            run.says("The camera is down", downs + 1)
            wait_for(lambda times=times: event_kinds(messages) == ["start", "end"] * times)
            wait_for(
                lambda: dict(messages)["site/camera"] == dict(messages)["site/microphone"] == "down"
            )
            recover()
            run.next_line(views=ALL_VIEWS, label=scene[2])
        assert run.end() == 0
        wait_for(lambda: messages[-1] == ("site/availability", "offline"))
        assert GONE.items() <= dict(messages).items()
    assert "hunter2" not in repr([run.lines, run.notes, messages])


def test_the_loop_outlives_its_broker(demo_bundle, tmp_path):
    with (
        Broker(tmp_path) as broker,
        Run(demo_bundle, "--camera", demo.VIDEO, "--mqtt", broker.url) as run,
    ):
        run.says("is connected")
        broker.stop()
        run.says("is unreachable")
        run.next_line()
        broker.start()
        with broker.subscribed() as messages:
            back = {"site/availability": "online", "site/camera": "up", "site/microphone": "up"}
            wait_for(lambda: back.items() <= dict(messages).items())
            wait_for(lambda: "start" in event_kinds(messages))
            links = psutil.Process(run.process.pid).net_connections()
            assert [x.raddr.port for x in links if x.raddr].count(broker.port) == 1
            run.process.kill()
            wait_for(lambda: dict(messages)["site/availability"] == "offline")


def test_a_run_stays_available_when_another_on_its_topic_ends(tmp_path):
    with Broker(tmp_path) as broker, broker.subscribed() as messages, connected(broker.url):
        wait_for(lambda: messages)
        with closing(Connection(addresses.Broker.at(broker.url), "another")) as other:
            other.set_available(True)
            wait_for(lambda: len(messages) == 2)
        wait_for(lambda: [x for _, x in messages[2:]] == ["offline", "online"])


def test_the_broker_is_reached_with_over_1024_files_open(tmp_path):
    allow_open_files()
    with Broker(tmp_path) as broker, broker.subscribed() as messages, ExitStack() as files:
        for _ in range(1100):
            files.enter_context(Path(os.devnull).open())
        with connected(broker.url):
            wait_for(lambda: ("site/availability", "online") in messages)


def test_a_stalled_broker_holds_a_bounded_queue_and_then_gets_it(tmp_path):
    with (
        Broker(tmp_path) as broker,
        broker.subscribed() as messages,
        connected(broker.url) as mqtt,
    ):
        wait_for(lambda: ("site/availability", "online") in messages)
        broker.stall()
        for _ in range(5 * QUEUED_MESSAGES):
            mqtt.deliver("site/events", json.dumps({"event": "start", "label": "a/#+"}))
        assert mqtt.dropped == 4 * QUEUED_MESSAGES
        broker.resume()
        wait_for(lambda: len(event_kinds(messages)) == QUEUED_MESSAGES)


def test_a_microphone_hears_and_comes_back_after_a_stall_or_a_restart(demo_bundle, scene, tmp_path):
    _, sound, digit = scene
    spoken = write_clip(tmp_path / "spoken.wav", [], [(0, np.tile(sound, 30))])
    sensors = ["--camera", demo.VIDEO, "--microphone", "default", "--audio-hop", 0.3]
    with SoundServer(tmp_path) as server:
        with Run(demo_bundle, *sensors[2:], environment=server.environment) as run:
            run.next_line(views=["audio"])  # a quiet room is no fault
            server.play(spoken)
            wait_for(
                lambda: any(x["label"] == digit and x["source_score"] > 0.9 for x in run.lines)
            )
            assert not any("is down" in note for note in run.notes)
        with Run(demo_bundle, *sensors, environment=server.environment) as run:
            faults = [(server.stall, server.resume), (server.stop, server.start)]
            for times, (fail, recover) in enumerate(faults, 1):
                run.next_line(views=ALL_VIEWS)
                fail()
                run.says("The microphone is down", times)
                run.next_line(views=["video"])
                recover()
            run.next_line(views=ALL_VIEWS)
            server.stall()
            assert run.end() == 0


def test_a_gstreamer_camera_with_the_systems_opencv(demo_bundle, tmp_path):
    """The environment is made as on a Jetson, over the system's packages and its NumPy 1."""
    system = program("/usr/bin/python3")
    probe = "import cv2; assert cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER)"
    if subprocess.run([system, "-c", probe], capture_output=True).returncode:
        unavailable("needs the system's OpenCV with GStreamer; see .ci/run")
    subprocess.run([system, "-m", "venv", "--system-site-packages", tmp_path], check=True)
    checkout, lock = Path(__file__).parents[2], tmp_path / "lock.txt"
    locked = (checkout / "requirements.lock").read_text()
    lock.write_text(re.sub(r"(?m)^numpy==.*", "numpy<2", locked))
    subprocess.run(
        [tmp_path / "bin/pip", "install", "--quiet", "--no-compile", f"{checkout}[cpu]"],
        env=os.environ | dict.fromkeys(["PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"], str(lock)),
        check=True,
    )
    pipeline = (
        "videotestsrc is-live=true num-buffers=45 ! videoconvert ! video/x-raw,format=BGR ! appsink"
    )
    with Run(demo_bundle, "--camera", pipeline, pgc=[tmp_path / "bin/pgc"]) as run:
        wait_for(lambda: len(run.lines) > 60)  # more than one opening gives
        assert {tuple(line["views"]) for line in run.lines} == {("video",)}
        assert run.end() == 0


def test_a_camera_that_is_not_there_is_reported_and_retried(demo_bundle):
    with Run(demo_bundle, "--camera", "/dev/video99") as run:
        run.says("The camera is down (it cannot be opened; run pgc doctor); retrying")
        assert (run.end(), run.lines) == (0, [])


def test_a_dead_session_cannot_speak_after_its_successor(tmp_path):
    with Broker(tmp_path) as broker, broker.subscribed() as messages, Link(broker.port) as link:
        url = broker.url.replace(str(broker.port), str(link.port))
        with connected(url) as mqtt:
            wait_for(lambda: messages)
            link.cut_near_ends()
            wait_for(lambda: messages.count(("site/availability", "online")) == 2)
            link.pairs[0][1].shutdown(socket.SHUT_RDWR)  # only now does the broker notice
            mqtt.deliver("site/events", json.dumps({"event": "start"}))
            wait_for(lambda: event_kinds(messages))
            assert dict(messages)["site/availability"] == "online"


def test_events_that_wait_at_the_end_are_sent_or_counted(tmp_path, caplog, monkeypatch):
    def send_and_close():
        with connected(broker.url) as mqtt:
            for _ in range(50):
                mqtt.deliver("site/events", json.dumps({"event": "end"}))

    with Broker(tmp_path) as broker, broker.subscribed() as messages:
        send_and_close()
        wait_for(lambda: len(event_kinds(messages)) == 50)
    monkeypatch.setattr(connection_module, "FAREWELL", 0.1)
    send_and_close()
    assert caplog.text.count("never reached") == caplog.text.count("50 event(s) never") == 1


@pytest.mark.parametrize("password", ["p@ss/w#r?d 100%+é", "Pass%20word"])
def test_passwords_connect_as_they_are_typed(demo_bundle, video, tmp_path, password):
    with (
        RtspServer(tmp_path, video, password) as server,
        Broker(tmp_path, password) as broker,
        broker.subscribed() as messages,
        Run(demo_bundle, f' "{server.url}"', "--mqtt", broker.url) as run,
    ):
        assert run.next_line()["input"] == f"rtsp://***@127.0.0.1:{server.port}/camera"
        wait_for(lambda: event_kinds(messages))
    assert password[:4] not in repr([run.lines, run.notes, messages])


def test_a_password_with_a_colon_is_sent_whole(demo_bundle, video, tmp_path):
    """mediamtx splits a login at every colon, so it lets nobody in with such a password.

    Its challenge is real, and our answer to that is read off the link.
    """
    password = "a:b@c:1/d"
    with (
        RtspServer(tmp_path, video) as server,
        Link(server.port) as link,
        Broker(tmp_path, password) as broker,
        broker.subscribed() as messages,
    ):
        url = f"rtsp://someone:{password}@127.0.0.1:{link.port}/camera"
        with Run(demo_bundle, url, "--mqtt", broker.url) as run:
            login = wait_for(lambda: re.search(rb"Authorization: Basic (\S+)\r", link.relayed))
            assert base64.b64decode(login[1]).decode() == f"someone:{password}"
            wait_for(lambda: ("site/availability", "online") in messages)
    assert "b@c" not in repr([run.notes, messages])


def test_a_camera_without_sound_has_no_microphone_to_be_down(demo_bundle, scene, tmp_path):
    pictures = [(index / 25, scene[0]) for index in range(50)]
    codec = {"video_codec": "libx264", "pixel_format": "yuv420p", "video_options": {"g": "10"}}
    with (
        RtspServer(tmp_path, write_clip(tmp_path / "mute.mp4", pictures, **codec)) as server,
        Live(Classifier(demo_bundle), server.url) as live,
    ):
        next(iter(live))
        assert [x.name for x in live.capture.sensors if x.status(time.monotonic() + 60)] == [
            "camera"
        ]


def test_a_microphone_waits_for_its_sound_server(demo_bundle, tmp_path):
    server = SoundServer(tmp_path)
    with Run(demo_bundle, "--microphone", "default", environment=server.environment) as run:
        run.says("The microphone is down")
        with server:
            run.next_line(views=["audio"])
            assert run.end(signal.SIGHUP) == 0
    assert "Traceback" not in "".join(run.notes)
