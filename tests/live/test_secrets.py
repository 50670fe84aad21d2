import json
import logging
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest

from clips import invoke
from pgc_core import InputError
from pgc_runtime import Classifier, Live
from pgc_runtime.cli.main import main
from pgc_runtime.config import secrets
from pgc_runtime.config.addresses import Url
from pgc_runtime.config.file import read_site
from pgc_runtime.config.flags import site_of
from pgc_runtime.config.secrets import concealed, redacted
from pgc_runtime.extras import require
from servers import Broker, Run, wait_for, web_server


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(secrets, "_masks", {})
    monkeypatch.setattr(secrets, "_private", {})


@pytest.mark.parametrize(
    "source",
    [
        "rtsp://admin:hunter2@host/live",
        "rtsp://admin:a@b/c#hunter2@host/live",
        "rtsp://admin:a//b\\'\"é hunter2@host/live",
        ' "rtsp://admin: hunter2@host/live"',
        "rtsp:/admin:hunter2@host/live",
        "rtsp//admin:hunter2@host/live",
        "admin:hunter2@host/live",
        "admin:hunter2//x@host/live",
        "rtsp://host:hunter2",
        "http://host/video?user=admin&Password=hunter2&size=2",
        "rtsp://host/user=admin_password=hunter2_channel=1",
        "http://host/videostream.cgi?loginuse=admin&loginpas=hunter2",
        "http://host:81/v?u=me@mail.example&p=a b&hunter2",
        "http://host:81/v?p=a@hunter2",
        "http://host/v?hunter2",
        "http://host/v#hunter2",
        "rtsp://host/v;pin=hunter2",
        "rtsp://host/u=admin&p=hunter2/1",
        "rtsps://host:7441/Xy7hunter2Qr4ZZb?enableSrtp",
        "host.local/v?u=admin&p=hunter2",
        "souphttpsrc location=http://host/v?p=hunter2 cookies=hunter2 ! appsink",
        "srt://host:9000?passphrase=hunter2",
        'rtspsrc location=rtsp://host user-pw="two words hunter2" ! appsink',
    ],
)
def test_passwords_are_hidden_however_they_are_quoted(source):
    assert "host" in concealed(source) or source.endswith("host:hunter2")
    for spell in (str, repr, json.dumps, lambda x: str(Path(x))):
        assert "hunter2" not in redacted(f"cannot open {spell(source)}: no")


@pytest.mark.parametrize(
    "source",
    [
        "rtsp://10.0.0.2:554/h264Preview_01_main",
        "rtsp://[::1]/Streaming/Channels/101/",
        "http://cam.local/axis-cgi/mjpg/video.cgi",
        "v4l2src device=/dev/video0 ! video/x-raw,format=BGR,width=640 ! appsink drop=true",
        "clips/what?.mp4",
        "USB Audio (hw:1,0)",
    ],
)
def test_a_plain_address_is_shown_whole(source):
    assert concealed(source) == source


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("rtsp://me:${X}@host/live", "rtsp://***@host/live"),
        ("rtsp://host/${X}/live", "rtsp://host/***"),
        ("rtsp://host/a/${X}", "rtsp://host/a/***"),
        (" 'http://host/v?a=${X}'", "http://host/v?***"),
        ("rtsp://me:pw@${X}/live", "rtsp://***@***"),
        ("${URL}&b=c", "***"),
        ("rtspsrc user-id=${X} ! appsink", "rtspsrc ***"),
    ],
)
@pytest.mark.parametrize("value", ["pin", "a&pin b", "a@pin.org/c"])
def test_nothing_from_the_environment_is_shown(tmp_path, monkeypatch, source, shown, value):
    monkeypatch.setenv("X", value)
    monkeypatch.setenv("URL", f"http://host/{value}")
    (tmp_path / "site.toml").write_text(f'bundle = "b"\n[cameras.a]\nsource = "{source}"')
    [camera] = read_site(tmp_path / "site.toml").cameras
    assert "pin" not in concealed(camera.source) + redacted(repr(camera.source))
    assert "@" in value or concealed(camera.source) == shown


def test_cameras_that_differ_in_a_hidden_part_keep_their_own_names_and_states(tmp_path):
    cameras = [f"http://nvr/v?ch={x}&p=hunter2" for x in (1, 2)]
    (earlier := tmp_path / "a.nvr-v-ch-1-p-hunter2.state").touch()
    first, second = site_of(tmp_path, cameras, [], {"state": tmp_path / "a.state"}).cameras
    assert first.name != second.name
    assert first.state == earlier
    assert "hunter2" not in f"{first.name} {second.name} {second.state.name}"


def test_no_output_has_a_query_or_a_path_from_the_environment(demo_bundle, video, tmp_path):
    shutil.copy(video, tmp_path / "hunter3.mp4")
    with Broker(tmp_path) as broker, broker.subscribed() as messages, web_server(tmp_path) as url:
        camera = {"PGC_CAMERA": f"{url}/hunter3.mp4?u=hunter4&p=hunter5"}
        with Run(demo_bundle, "--mqtt", broker.url, environment=camera) as run:
            assert run.next_line()["input"] == f"{url}/***"
            wait_for(lambda: any(topic.endswith("config") for topic, _ in messages))
    assert not re.search(r"hunter\d", repr([run.lines, run.notes, messages]))


def test_telemetry_is_turned_off_in_a_library_that_was_imported_first(monkeypatch):
    onnxruntime, calls = require("onnxruntime"), []
    monkeypatch.setattr(onnxruntime, "disable_telemetry_events", lambda: calls.append(1))
    require("onnxruntime")
    assert calls


@pytest.mark.parametrize("seed", range(3))
def test_no_part_of_any_password_is_shown_from_a_login_or_a_query(seed):
    rng = np.random.default_rng(seed)
    forms = ["{}/v?u=me&p={}", "{}?p={}&a=1", "me:{1}@{0}/v", "me:{1}@{0}/v?p={1}"]
    for _ in range(2000):
        password = "".join(rng.choice(list("QQQ@/#?:%&= .;'"), rng.integers(1, 10)))
        host = rng.choice(["10.0.0.2:554", "cam.local", "cam:81", "[::1]"])
        address = "http://" + rng.choice(forms).format(host, password)
        assert "Q" not in secrets.safe_part(address), address


def test_other_text_stays():
    concealed("rtsp://camera:camera@host/live")
    text = '{"input": "12:30/monkey=1@2x.png", "camera": "http://127.0.0.1:80/?token=ab", "a": "@"}'
    assert redacted(text) == text


@pytest.mark.parametrize("seed", range(5))
def test_any_password_is_found_as_typed_or_escaped(seed):
    rng = np.random.default_rng(seed)
    for _ in range(200):
        password = "".join(rng.choice(list("ab12@/#?:%& +"), rng.integers(1, 12)))
        place = rng.choice(["10.0.0.2:554/a", "cam.local/a?b=c", "cam", "[::1]:1/a", "1.2.3.4/a@b"])
        for typed in (password, quote(password, safe="")):
            url = Url.of(f"RTSP://me:{typed}@{place}")
            assert (url.scheme, url.place) == ("rtsp", place)
            assert ("me", password) in url.logins
        secrets._masks.clear()
    assert Url.of("http://me:pw@cam/v?u=me@mail.example").place == "cam/v?u=me@mail.example"
    assert Url.of("rtsp://10.0.0.2:554/a@b").logins == Url.of("rtsp://cam/a:b@c").logins == []


@pytest.mark.parametrize(
    "arguments",
    [["{}"], ["run", "{}", "--camera", "0"], ["run", "b", "--hop={}"], ["inspect", "{}"]],
)
def test_a_url_in_the_wrong_place(arguments):
    result = invoke(main, *(x.format("rtsp://a:b/c hunter2@127.0.0.1/x") for x in arguments))
    assert "***@127.0.0.1" in result.stderr
    assert "hunter2" not in result.stderr


def test_tracebacks_and_the_messages_of_native_libraries():
    program = """
import os, sys, click
from pgc_runtime.cli.main import main
from pgc_runtime.cli.streams import outlets

@main.command()
@click.argument("url")
def fail(url):
    with outlets():
        os.write(2, f"native {url}\\n".encode())
        raise RuntimeError(url)

main()
"""
    command = [sys.executable, "-c", program, "fail", "rtsp://a:b/hunter2@host"]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert "native rtsp://***@host" in said
    assert "RuntimeError: rtsp://***@host" in said
    assert "hunter2" not in said


def test_the_exceptions_and_logs_of_the_python_api(demo_bundle, caplog):
    address = "rtsp:/a:b/hunter2@127.0.0.1/x"
    with pytest.raises(InputError) as refusal:
        Live(Classifier(demo_bundle), address)
    logging.getLogger("libav.rtsp").error("cannot open %s", address)
    assert "hunter2" not in f"{refusal.value} {refusal.value.__context__} {caplog.text}"
    assert "cannot open rtsp:/***@" in caplog.text
