"""Cameras as people have them: behind TLS, on UDP, as single pictures, sideways or endless."""

import io
import shutil
import socket
import struct
import subprocess
import threading
import time
from contextlib import closing
from http.server import SimpleHTTPRequestHandler
from itertools import count, islice

import numpy as np
import pytest
from PIL import Image

from pgc_core import InputError
from pgc_runtime import Classifier, Live
from pgc_runtime.capture import streams, tls
from pgc_runtime.config import addresses
from pgc_runtime.outputs.connection import Connection
from servers import Broker, Certificate, RtspServer, Run, free_port, program, wait_for, web_server

LOOPBACK = "IP:127.0.0.1"


@pytest.fixture(scope="module")
def classifier(demo_bundle):
    return Classifier(demo_bundle, method="source")


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """Return one that the system trusts."""
    monkeypatch.setenv("SSL_CERT_FILE", str((made := Certificate(tmp_path)).path))
    tls._context.cache_clear()
    yield made
    tls._context.cache_clear()


def first_result(classifier, url, **options):
    with Live(classifier, url, **options) as live:
        return wait_for(lambda: (x := live.poll()) and x.picture is not None and x)


def refusal(classifier, url, **options):
    with Live(classifier, url, **options) as live:
        [status] = wait_for(lambda: live.health().sensors)
        assert not status.up
        return status.reason


def write_playlist(video, folder, *options):
    command = [program("ffmpeg"), "-v", "error", "-i", video, "-c", "copy", *options, "a.m3u8"]
    subprocess.run(command, cwd=folder, check=True)


def test_an_rtsps_camera_runs_once_its_certificate_is_trusted(
    demo_bundle, classifier, video, tmp_path
):
    own, port = Certificate(tmp_path), free_port()
    secure = {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{port}"}
    secure |= {"rtspServerCert": str(own.path), "rtspServerKey": str(own.key)}
    url = f"rtsps://someone:hunter2@127.0.0.1:{port}/camera"
    with RtspServer(tmp_path, video, **secure):
        reason = refusal(classifier, url)
        assert "certificate is not trusted: self-signed" in reason
        assert f"--certificate {own.fingerprint}," in reason
        other = Certificate(tmp_path).fingerprint
        assert "not the one that was given" in refusal(classifier, url, certificate=other)
        with Run(demo_bundle, url, "--certificate", own.fingerprint) as run:
            run.next_line(views=["fused", "audio", "video"])


@pytest.mark.parametrize("name", ["a.mp4", "a.m3u8"])
def test_https_is_verified_by_the_systems_authorities(classifier, video, tmp_path, authority, name):
    shutil.copy(video, tmp_path / "a.mp4")
    write_playlist(video, tmp_path)
    with web_server(tmp_path, Certificate(tmp_path, LOOPBACK, authority)) as url:
        first_result(classifier, f"{url}/{name}")
    with web_server(tmp_path, Certificate(tmp_path, authority=authority)) as url:
        assert "for another address" in refusal(classifier, f"{url}/{name}")


def test_a_file_trusts_its_own_certificate_or_those_that_it_signed(classifier, video, tmp_path):
    expired, signer = Certificate(tmp_path, has_expired=True), Certificate(tmp_path)
    for shown, given in [(expired, expired), (Certificate(tmp_path, LOOPBACK, signer), signer)]:
        with web_server(video.parent, shown) as url:
            first_result(classifier, f"{url}/{video.name}", certificate=str(given.path))
    with web_server(video.parent, expired) as url:
        assert "not trusted" in refusal(classifier, url, certificate=str(signer.path))
    with web_server(video.parent) as url:
        assert "TLS failed" in refusal(classifier, url.replace("http", "https"))


def test_no_segment_or_redirect_escapes_the_check(classifier, video, tmp_path, authority):
    def redirect(request):
        request.send_response(302)
        request.send_header("Location", f"{stranger}/a0.ts")
        request.end_headers()

    asked, own = [], Certificate(tmp_path, LOOPBACK, authority)
    with web_server(
        tmp_path, Certificate(tmp_path, LOOPBACK), lambda x: asked.append(x)
    ) as stranger:
        write_playlist(video, tmp_path, "-hls_base_url", f"{stranger}/")
        for certificate, answer in [(own, None), (own, redirect), (None, redirect)]:
            with web_server(tmp_path, certificate, answer) as url:
                refusal(classifier, f"{url}/a.m3u8")
    assert not asked


@pytest.mark.parametrize("given", ["sha256:12ab", "absent.pem", __file__])
def test_a_certificate_that_is_none_is_refused_at_the_start(classifier, given):
    with pytest.raises(InputError, match=r"certificate is .*; give"):
        Live(classifier, "rtsps://127.0.0.1/a", certificate=given)


def test_a_brokers_certificate_is_named_and_can_be_trusted(tmp_path, caplog):
    own = Certificate(tmp_path)
    with Broker(tmp_path, certificate=own) as broker, broker.subscribed() as messages:
        with closing(Connection(addresses.Broker.at(broker.url))) as connection:
            connection.set_available(True)
            wait_for(lambda: f"--mqtt-certificate {own.fingerprint}" in caplog.text)
        with closing(
            Connection(addresses.Broker.at(broker.url), "", own.fingerprint)
        ) as connection:
            connection.deliver("site/events", "a" * 300_000)
        with pytest.raises(InputError, match="mqtts://"):
            Connection(addresses.Broker.at("mqtt://127.0.0.1"), "", own.fingerprint)
        wait_for(lambda: len(messages) == 2)
        assert messages == [("site/events", "a" * 300_000), ("site/availability", "offline")]


@pytest.mark.parametrize("form", ["mpegts", "fmp4"])
def test_an_hls_camera_comes_back_after_its_server_has_failed(classifier, video, tmp_path, form):
    def answer(request):
        asked.append(request.path[:3])
        if "/a2" in asked and not is_mended.is_set():  # the last segment, and then the playlist
            return request.send_error(404)
        SimpleHTTPRequestHandler.do_GET(request)

    live_form = ["-hls_segment_type", form, "-hls_time", "0.8", "-hls_flags", "omit_endlist"]
    write_playlist(video, tmp_path, "-t", "2.4", *live_form)
    asked, is_mended = [], threading.Event()
    with web_server(tmp_path, answer=answer) as url, Live(classifier, f"{url}/a.m3u8") as live:
        [source] = live.capture.sources
        wait_for(lambda: source.faults)
        last = source.pictures.newest
        is_mended.set()
        wait_for(lambda: source.pictures.newest.number > last.number)


def test_a_server_that_refuses_tcp(classifier, video, scene, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1] // 2 * 2
    ports = {"rtpAddress": f"127.0.0.1:{port}", "rtcpAddress": f"127.0.0.1:{port + 1}"}
    with RtspServer(tmp_path, video, rtspTransports=["udp"], **ports) as server:
        assert first_result(classifier, server.url).label == scene[2]


@pytest.mark.parametrize("form", ["jpeg", "png"])
def test_a_url_of_one_picture_is_asked_again_and_again(classifier, scene, tmp_path, form):
    def answer(request):
        Image.fromarray(scene[0] ^ next(numbers)).save(picture := io.BytesIO(), form)
        request.send_response(200)
        request.send_header("Content-Length", picture.tell()) if form == "jpeg" else None
        request.end_headers()
        request.wfile.write(picture.getvalue())

    numbers, statuses = count(), []
    with web_server(tmp_path, answer=answer) as url:
        live = Live(classifier, f"{url}/snap.{form}", on_status=statuses.append)
        times = [x.time for x in islice(live, 5)]
        live.close()
    assert times[-1] - times[0] == pytest.approx(4 * streams.SNAPSHOT_INTERVAL, abs=0.8)
    assert [(x.sensor, x.up) for x in statuses] == [("camera", True)]


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_camera_on_its_side_is_turned_clockwise(classifier, video, degrees):
    upright = Image.fromarray(first_result(classifier, str(video)).picture)
    turned = first_result(classifier, str(video), rotate=degrees).picture
    assert np.abs(np.asarray(upright.rotate(-degrees, expand=True), int) - turned).mean() < 2


def test_an_endless_stream_that_states_a_length_is_heard_again_at_once(
    classifier, scene, tmp_path, monkeypatch
):
    def answer(request):
        starts.append(began := time.monotonic())
        request.send_response(200)
        request.send_header("Content-Length", 10**8 + 44)
        request.end_headers()
        form = 16, 1, 1, 16_000, 32_000, 2, 16
        head = struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", 10**8, b"WAVEfmt ", *form, b"data", 10**8)
        request.wfile.write(head)
        for index in range(50):
            request.wfile.write(np.random.default_rng(index).integers(-99, 99, 1600, "<i2").data)
            time.sleep(max(began + (index + 1) / 10 - time.monotonic(), 0))

    monkeypatch.setattr(streams, "TRIAL", 1.0)
    starts = []
    with web_server(tmp_path, answer=answer) as url, Live(classifier, microphone=url) as live:
        wait_for(lambda: len(starts) == 2)
        wait_for(lambda: live.capture.microphone.buffer.arrival > starts[1])
        assert time.monotonic() - starts[1] < 3.5
