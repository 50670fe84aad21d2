"""Outputs that fail or block, and a loop that does."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from pgc_core import load_calibrator
from pgc_models import demo
from pgc_runtime.config import addresses
from pgc_runtime.config.flags import site_of
from pgc_runtime.media import Moment
from pgc_runtime.outputs import queued
from pgc_runtime.outputs.connection import Connection
from pgc_runtime.outputs.mqtt import Mqtt
from pgc_runtime.outputs.queued import Output, Queued
from pgc_runtime.outputs.systemd import Systemd
from pgc_runtime.pipeline import live_camera
from pgc_runtime.pipeline.events import Event
from pgc_runtime.pipeline.observation import Answer, Observation
from pgc_runtime.pipeline.scheduler import Scheduler
from pgc_runtime.pipeline.site import Site
from servers import PGC, Broker, Run, program, wait_for


@pytest.fixture
def full_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"\n" * fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096))
    yield writing
    os.close(reading)
    os.close(writing)


@pytest.mark.parametrize("fault", ["unread", "full disk", "reader gone", "closed"])
def test_events_and_saves_go_on_whatever_befalls_the_streams(
    demo_bundle, tmp_path, full_pipe, fault
):
    state, (reading, abandoned) = tmp_path / "site.state", os.pipe()
    os.close(reading)
    with (
        Broker(tmp_path) as broker,
        broker.subscribed() as messages,
        Path("/dev/full").open("w") as disk,
    ):
        stream = {"unread": full_pipe, "full disk": disk}.get(fault, abandoned)
        pgc = ["sh", "-c", 'exec "$0" "$@" <&- >&- 2>&-', PGC] if fault == "closed" else [PGC]
        arguments = ["--camera", demo.VIDEO, "--mqtt", broker.url, "--state", state]
        with Run(
            demo_bundle, *arguments, "--save-every", 0.1, pgc=pgc, stdout=stream, stderr=stream
        ) as run:
            wait_for(lambda: any(topic == "site/events" for topic, _ in messages))
            wait_for(state.exists)
            assert run.end() == 0
    os.close(abandoned)


def test_a_run_with_no_other_output_ends_with_its_reader(demo_bundle):
    command = [PGC, "run", demo_bundle, "--camera", demo.VIDEO, "--format", "jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert b"label" in process.stdout.readline()
        process.stdout.close()
        assert process.wait(30) == 0


def test_a_run_on_files_that_nobody_reads_still_stops_and_saves(demo_bundle, tmp_path, full_pipe):
    (tmp_path / "bad.mp4").write_text("reported once the run is under way")
    files, state = [tmp_path / "bad.mp4", demo.VIDEO], tmp_path / "site.state"
    with Run(demo_bundle, *files, "--state", state, stdout=full_pipe) as run:
        run.says("bad.mp4")
        assert run.end(signal.SIGHUP) == 128 + signal.SIGHUP
    assert load_calibrator(state).method == "pgc"


class Broken(Output):
    def observe(self, observation):
        raise RuntimeError("broken")


def test_a_stuck_loop_is_offline_and_starves_the_watchdog(
    demo_bundle, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(live_camera, "STUCK", 1.0)
    monkeypatch.setenv("NOTIFY_SOCKET", f"@pgc-test-{os.getpid()}")
    scheduler, flowing = Scheduler(), threading.Event()
    systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    systemd.bind(f"\0pgc-test-{os.getpid()}")

    def notices():
        said = b""
        while True:
            try:
                said += systemd.recv(4096, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return said

    def healths():
        return [json.loads(text) for topic, text in messages if topic == "site/health"]

    with (
        systemd,
        Broker(tmp_path) as broker,
        broker.subscribed() as messages,
        Site(site_of(demo_bundle, [str(demo.VIDEO)], [], {}), scheduler) as site,
        closing(Queued(Broken(), Systemd())) as local,
        closing(Queued(Mqtt(Connection(addresses.Broker.at(broker.url))))) as publisher,
    ):
        camera, scheduler.outputs = site.cameras["camera"], [local, publisher]
        engine = camera.pipeline.classifier.model.engine
        monkeypatch.setattr(engine, "run", lambda *x, run=engine.run: flowing.wait() and run(*x))
        runner = threading.Thread(target=scheduler.run)
        runner.start()
        try:
            assert b"READY=1" in notices()
            flowing.set()
            wait_for(
                lambda: camera.has_answered and dict(messages).get("site/availability") == "online"
            )
            flowing.clear()
            wait_for(lambda: dict(messages)["site/availability"] == "offline")
            assert healths()[-1]["stalled"]
            assert healths()[-1]["result_age"] > 0.9
            notices()
            wait_for(lambda: camera.report().health.result_age > 2)
            assert notices() == b""
            flowing.set()
            wait_for(lambda: b"WATCHDOG=1\nSTATUS=The camera is up" in notices())
            wait_for(lambda: dict(messages)["site/availability"] == "online")
        finally:
            flowing.set()
            scheduler.stop()
            runner.join()
    assert caplog.text.count("Broken failed") == 1
    assert "The loop is stuck" in caplog.text


def test_an_output_that_is_stuck_holds_up_nothing_and_loses_its_events_last(monkeypatch, caplog):
    class Stuck(Output):
        def observe(self, observation):
            flowing.wait()
            told.append(observation)

    monkeypatch.setattr(queued, "MOST_WAITING", 20)
    flowing, told, picture = threading.Event(), [], np.zeros((2160, 3840, 3), np.uint8)
    with closing(Queued(Stuck())) as output:
        for number in range(100):
            events = [Event("start", "a", 1, number, number, number)] * (number % 10 == 0)
            answer = Answer(None, (), (), (), (), events=events)
            output.observe(Observation("", "", Moment(number, picture, None), [answer], 1))
        flowing.set()
    assert {*range(20), *range(0, 100, 10)} <= {x.moment.time for x in told}
    assert len(told) < 30
    kept = sum(x.moment.image.nbytes for x in told if x.moment.image is not None)
    assert 0 < kept <= queued.MOST_BYTES + 2 * picture.nbytes  # with those in hand
    assert caplog.text.count("Stuck is too slow") == 1


def test_each_new_failure_of_an_output_is_logged_and_a_lasting_one_again(monkeypatch, caplog):
    class Failing(Output):
        def review(self, reports):
            raise RuntimeError(reports)

    with closing(Queued(Failing())) as output:
        for cause in ["full", "full", "locked", *range(100)]:
            output.review(cause)
    assert (caplog.text.count("full"), caplog.text.count("locked")) == (1, 1)
    assert len(caplog.records) == queued.MOST_TROUBLES
    monkeypatch.setattr(queued, "REMINDER", 0)
    with closing(Queued(Failing())) as output:
        output.review("again")
        output.review("again")
    assert caplog.text.count("again") == 2


def test_systemd_accepts_the_unit(tmp_path):
    unit = (Path(__file__).parents[2] / "examples/pgc.service").read_text()
    (tmp_path / "pgc.service").write_text(unit.replace("/opt/pgc/venv/bin/pgc", str(PGC)))
    command = [program("systemd-analyze"), "verify", tmp_path / "pgc.service"]
    verdict = subprocess.run(command, capture_output=True, text=True)
    assert (verdict.returncode, verdict.stderr) == (0, "")
