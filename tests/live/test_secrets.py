import json
import logging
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
from pgc_runtime.config.secrets import concealed, redacted


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(secrets, "_masks", {})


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
        "srt://host:9000?passphrase=hunter2",
        'rtspsrc location=rtsp://host user-pw="two words hunter2" ! appsink',
    ],
)
def test_passwords_are_hidden_however_they_are_quoted(source):
    assert "host" in concealed(source) or source.endswith("host:hunter2")
    for spell in (str, repr, json.dumps, lambda x: str(Path(x))):
        assert "hunter2" not in redacted(f"cannot open {spell(source)}: no")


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
