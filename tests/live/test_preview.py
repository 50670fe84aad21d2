"""The page, in a real browser."""

import re
import signal
import urllib.error
import urllib.request
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from clips import edit_manifest, write_clip
from pgc_models import demo
from pgc_runtime import Classifier, EventDetector, Live
from pgc_runtime.live import loop
from pgc_runtime.live.preview import Preview
from pgc_runtime.live.service import Feed
from servers import Link, RtspServer, Run, program, wait_for

PHONE, DESKTOP = {"width": 360, "height": 640}, {"width": 1200, "height": 750}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def page():
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        yield browser.new_page()
        browser.close()


def address(run):
    return run.says("The preview is at").split()[-1]


def test_every_request_needs_the_token(demo_bundle):
    def status(url, method="GET", **headers):
        try:
            return urllib.request.urlopen(
                urllib.request.Request(url, None, headers, method=method)
            ).status
        except urllib.error.HTTPError as error:
            return error.code

    with Run(demo_bundle, "--camera", demo.VIDEO, "--preview", 0) as run:
        root, token = address(run).split("?token=")
        assert len(token) >= 32
        for path in ("", "now", "other", "now?token=", "now?token=%C3%A9", f"?token={token[:-1]}"):
            assert status(root + path) == status(root + path, "POST") == 403
        assert status(f"{root}now?token={token}") == 200
        assert status(f"{root}now", Authorization=f"token {token}") == 200
        assert status(f"{root}now?token={token}", Host="elsewhere.test") == 403


def test_a_portrait_camera_with_long_labels_and_each_kind_of_stall(
    page, copied_bundle, scene, tmp_path
):
    picture, sound, digit = scene
    names = [f"<b>{index}</b> a parcel left by the door {'unbroken' * 7}" for index in range(100)]
    edit_manifest(copied_bundle, lambda fields: fields.update(labels=names[:10]))
    with Classifier(copied_bundle, state=tmp_path / "site.state") as classifier:
        noise = np.random.default_rng(0).integers(256, size=(90, 64, 64, 3), dtype=np.uint8)
        features = [classifier.features(x)["video"] for x in noise]
        classifier.calibration.teach({"video": np.concatenate(features)}, names[10:], [""] * 90)
    tall = np.pad(picture, ((64, 64), (0, 0), (0, 0)), "edge")
    codecs = {"video_codec": "libx264", "audio_codec": "aac", "pixel_format": "yuv420p"}
    pictures = [(index / 10, tall ^ index % 2 * 4) for index in range(20)]
    video = write_clip(
        tmp_path / "tall.mp4",
        pictures,
        [(0, np.tile(sound, 2))],
        video_options={"g": "10"},
        **codecs,
    )
    arguments = ["--preview", 0, "--state", tmp_path / "site.state"]
    with RtspServer(tmp_path, video) as server, Run(copied_bundle, server.url, *arguments) as run:
        port = re.search(r":(\d+)/", address(run))[1]
        with Link(int(port)) as link:
            page.goto(address(run).replace(f":{port}/", f":{link.port}/"))
            status, banner = page.locator(".status"), page.locator("#link")
            is_live = re.compile(r"camera is up.*microphone is up.*\d frames a second")
            expect(status).to_have_text(is_live)
            expect(page.locator(".frozen .row").first).to_contain_text(names[int(digit)])
            for name, size in (("desktop", DESKTOP), ("phone", PHONE)):
                page.set_viewport_size(size)
                expect(status).to_be_in_viewport(ratio=1)
                expect(page.locator(".view")).to_be_in_viewport(ratio=0.99)
                assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
                page.screenshot(path=tmp_path / f"{name}.png", full_page=True)
            assert "hunter2" not in page.content()

            signals = run.process.send_signal
            for stall, resume in (
                (link.flowing.clear, link.flowing.set),
                (lambda: signals(signal.SIGSTOP), lambda: signals(signal.SIGCONT)),
            ):
                stall()
                expect(banner).to_contain_text("Not live")
                expect(banner).to_be_visible()
                expect(page.locator(".old .picture .age")).to_contain_text(
                    re.compile(r"[2-9]\.\d s")
                )
                assert not re.search("is up|frames a second", status.inner_text())
                page.screenshot(path=tmp_path / "stalled.png")
                resume()
                expect(status).to_have_text(is_live)
                expect(banner).to_be_hidden()

            server.stop()
            expect(status).to_have_text(re.compile("camera is down.*s ago.*No result for"))
            expect(page.locator(".picture")).to_be_hidden()
            page.screenshot(path=tmp_path / "down.png")


def test_with_one_sensor_down_only_the_other_has_headings(page, demo_bundle, tmp_path):
    sensors = ["--camera", "/dev/video99", "--microphone", demo.VIDEO]
    with Run(demo_bundle, *sensors, "--preview", 0) as run:
        page.goto(address(run))
        expect(page.locator(".status")).to_have_text(re.compile("camera is down.*microphone is up"))
        headings = [re.compile(f"^{name}") for name in ("Sound", "Calibrated", "Frozen")]
        expect(page.locator("h2:visible")).to_have_text(headings)
        page.screenshot(path=tmp_path / "sound.png")


def test_a_loop_that_stalls_behind_a_page_that_answers(page, demo_bundle, monkeypatch):
    monkeypatch.setattr(loop, "STUCK", 0.5)
    with Live(Classifier(demo_bundle), demo.VIDEO) as live, closing(Preview("0")) as preview:
        preview.start([Feed(live, EventDetector(live.classifier.labels))])
        wait_for(live.poll)
        page.goto(preview.url)
        expect(page.locator(".status")).to_contain_text("The loop is stuck. No result for")
        expect(page.locator(".old .picture")).to_be_visible()
