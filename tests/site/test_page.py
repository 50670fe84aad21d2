"""The page, in a real browser."""

import json
import re
import signal
import urllib.error
import urllib.request
import wave
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect

from browsers import DESKTOP, PHONE, fits, tab_to
from clips import edit_manifest, write_clip
from pgc_core import load_calibrator
from pgc_models import demo
from pgc_runtime import Classifier
from pgc_runtime.config.file import read_site
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.doubts import Doubts
from pgc_runtime.pipeline import live_camera
from pgc_runtime.pipeline.live_camera import answer_all
from pgc_runtime.pipeline.scheduler import Scheduler
from pgc_runtime.pipeline.site import Site
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.server import Preview
from servers import Link, RtspServer, Run, Serve, wait_for, web_server

MARKUP = '<img src=x onerror="document.title=1"> parcel'


def seconds_heard(run, feed):
    held = run.post("hold-live", feed=feed)
    if not held["has_sound"]:
        return 0
    address = run.address.replace("?", f"api/v1/sound?id={held['id']}&")
    with urllib.request.urlopen(address) as answer, wave.open(answer) as sound:
        return sound.getnframes() / sound.getframerate()


def test_every_request_needs_the_token(demo_bundle):
    def status(url, method="GET", **headers):
        try:
            return urllib.request.urlopen(
                urllib.request.Request(url, None, headers, method=method)
            ).status
        except urllib.error.HTTPError as error:
            return error.code

    with Run(demo_bundle, "--camera", demo.VIDEO, "--preview", 0) as run:
        root, token = run.address.split("?token=")
        assert len(token) >= 32
        assert status(root) == status(f"{root}?token={token[:-1]}") == 403
        root += "api/v1/"
        for path in ("", "now", "other", "now?token=", "now?token=%C3%A9", f"?token={token[:-1]}"):
            assert status(root + path) == status(root + path, "POST") == 403
        assert status(f"{root}now?token={token}") == 200
        assert status(f"{root}now", Authorization=f"token {token}") == 200
        assert status(f"{root}now?token={token}", Host="elsewhere.test") == 403
        assert status(f"{root}erase?token={token}", "POST") == 403
        assert status(f"{root}erase?token={token}") == 405
        for foreign in ({"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}):
            assert status(f"{root}erase", "POST", Authorization=f"token {token}", **foreign) == 403


def test_another_sites_page_can_do_nothing_even_with_the_token(page, site_file, film, tmp_path):
    (tmp_path / "index.html").write_text("<title>elsewhere</title>")
    path = site_file(f'preview = 0\n[cameras.door]\nsource = "{film("1")}"')
    with Serve(path) as run, web_server(tmp_path) as elsewhere:
        root, token = run.address.split("?token=")
        [event] = wait_for(lambda: run.get("events")["items"])
        page.goto(elsewhere)
        attempts = """async ([root, token, id, body]) => {
            const post = { method: "POST", body }, headers = { Authorization: `token ${token}` };
            const at = path => `${root}api/v1/${path}?id=${id}&token=${token}`;
            await fetch(at("teach"), { ...post, mode: "no-cors" }).catch(() => {});
            const image = Object.assign(new Image(), { src: at("picture") });
            const tries = [fetch(at("teach"), { ...post, headers }), fetch(at("now"))];
            return (await Promise.allSettled([...tries, image.decode()])).map(x => x.status);
        }"""
        frame = event["caption"]["id"]
        body = json.dumps({"id": frame, "label": "2"})
        assert page.evaluate(attempts, [root, token, frame, body]) == ["rejected"] * 3
        assert run.get("examples")["items"] == []
        assert run.post("teach", **json.loads(body))["example"]["label"] == "2"


def test_a_site_is_corrected_by_keyboard_and_by_touch_and_all_survives_a_kill(
    page, site_file, film, digits, tmp_path
):
    between = np.uint8(digits["1"].image // 2 + digits["2"].image // 2)
    shades = [(x / 5, np.roll(between, 9 * (x % 7), axis=1)[::2, ::2]) for x in range(450)]
    path = site_file(
        "preview = 0  # any free port\n"
        f'[cameras.door]\nsource = "{film("1", is_heard=True)}"\n'
        f'[cameras."<b>yard</b>"]\nsource = "{film("12")}"\nonly = [2]\n'
        f'[cameras.fog]\nsource = "{write_clip(tmp_path / "fog.mkv", shades)}"\nthreshold = 1\n'
    )
    written, toast, items = path.read_text(), page.locator("#toast"), page.locator(".item")
    door, yard = (page.locator(".camera").nth(index) for index in range(2))
    with Serve(path) as run:
        page.goto(run.address)
        expect(door.locator(".answer .name")).to_have_text("1")
        expect(items.filter(has_text="door")).to_contain_text("Now")
        expect(yard.locator("h2")).to_have_text("<b>yard</b>")

        # An event can start before the window of sound is full.
        wait_for(lambda: seconds_heard(run, "door") > 0.9)
        tab_to(page, "Teach door")
        page.keyboard.press("Enter")
        page.wait_for_function("() => document.querySelector('#teach audio')?.duration > 0.9")
        tab_to(page, "Another label")
        page.keyboard.type(MARKUP)
        page.screenshot(path=tmp_path / "teach.png")
        page.keyboard.press("Enter")
        expect(toast).to_contain_text(f"Saved as “{MARKUP}”")
        assert load_calibrator(tmp_path / "site-state/door.state").examples[0].label == MARKUP
        expect(door.locator(".answer .name")).to_have_text(MARKUP)
        expect(door.get_by_role("button", name="Teach door")).to_be_focused()
        page.get_by_role("button", name=re.compile(r"Show \d+ new")).press("Enter")
        expect(items.filter(has_text=MARKUP).first).to_contain_text("Now")

        tab_to(page, "+ Draw a zone")
        page.keyboard.press("Enter")
        expect(page.locator("#draw")).to_be_visible()
        tab_to(page, "Width")
        page.keyboard.type("60")
        tab_to(page, "Name")
        page.keyboard.type("step\n")
        expect(door.locator(".box")).to_have_text("step")

        page.set_viewport_size(PHONE)
        yard.get_by_role("button", name="Draw a zone").tap()
        expect(page.locator("#draw")).to_be_visible()
        box = page.locator("#draw .view").bounding_box()
        touch = page.context.new_cdp_session(page)
        corners = [(0.5, 0.004), (0.8, 0.5), (1.05, 1.05)]
        for kind, (x, y) in zip(["touchStart", "touchMove", "touchMove"], corners, strict=True):
            point = {"x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        expect(page.get_by_label("Width")).to_have_value("50")
        page.get_by_label("Name").fill("right")
        page.screenshot(path=tmp_path / "draw.png")
        page.locator("#draw").get_by_role("button", name="Save").tap()
        wait_for(lambda: ("right", "2") in [(x.get("zone"), x["label"]) for x in run.lines])
        page.screenshot(path=tmp_path / "phone.png", full_page=True)
        assert fits(page)

        page.get_by_role("link", name="Unsure").tap()
        page.get_by_label("Camera", exact=True).select_option("fog")
        expect(items.filter(has_not_text="fog")).to_have_count(0)
        items.get_by_role("button", name="Teach").first.tap()
        page.locator(".choices button").nth(1).tap()
        expect(page.locator("#teach")).to_be_hidden()
        assert len(load_calibrator(tmp_path / "site-state/fog.state").examples) == 1

    with Serve(path) as run:
        page.set_viewport_size(DESKTOP)
        page.goto(f"{run.address}#events")
        page.get_by_label("Label", exact=True).select_option("2")
        expect(items.filter(has_not_text="yard")).to_have_count(0)
        past = items.filter(has_text="right").last
        expect(past).not_to_contain_text("Now")
        expect(past.locator("img")).to_have_js_property("naturalWidth", 128)
        past.get_by_role("button", name="Teach").click()
        page.get_by_label("Another label").fill("7")
        page.keyboard.press("Enter")
        expect(past).to_contain_text("Corrected: 7")

        page.get_by_role("link", name="Examples").click()
        expect(items).to_have_count(3)
        page.screenshot(path=tmp_path / "examples.png")
        items.filter(has_text=MARKUP).get_by_role("button", name="Remove").click()
        expect(page.locator(".item:not(.gone)")).to_have_count(2)
        page.get_by_role("link", name="Cameras").click()
        expect(door.locator(".answer .name").first).to_have_text("1")
        zone = yard.locator(".feed").last
        expect(zone.locator(".name")).to_have_text("7")
        zone.get_by_text("Details").click()
        zone.get_by_role("button", name="Choose events").click()
        page.get_by_label("7", exact=True).check()
        expect(zone.locator(".answer")).to_contain_text("Event")
        page.keyboard.press("Escape")
        page.screenshot(path=tmp_path / "desktop.png")
        zone.get_by_role("button", name="Edit zone").click()
        page.get_by_role("button", name="Remove zone").click()
        expect(yard.locator(".feed")).to_have_count(1)
        assert page.title() == "pgc-edge"
        assert run.end() == 0
    assert path.read_text() == written


def test_a_portrait_camera_with_long_labels_and_each_kind_of_stall(
    page, copied_bundle, digits, tmp_path
):
    picture, sound, digit = digits["1"].image, np.pad(digits["1"].audio, (0, 400)), "1"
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
        port = re.search(r":(\d+)/", run.address)[1]
        with Link(int(port)) as link:
            page.goto(run.address.replace(f":{port}/", f":{link.port}/"))
            status, banner = page.locator(".status"), page.locator("#link")
            is_live = re.compile(r"camera is up.*microphone is up.*\d frames a second")
            expect(status).to_have_text(is_live)
            expect(page.locator(".frozen .row").first).to_contain_text(names[int(digit)])
            for name, size in (("desktop", DESKTOP), ("phone", PHONE)):
                page.set_viewport_size(size)
                expect(status).to_be_in_viewport(ratio=1)
                expect(page.locator(".camera .view")).to_be_in_viewport(ratio=0.99)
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
        page.goto(run.address)
        expect(page.locator(".status")).to_have_text(re.compile("camera is down.*microphone is up"))
        expect(page.locator(".spectrogram img")).to_be_visible()
        expect(page.locator(".picture")).to_be_hidden()
        page.get_by_text("Details").click()
        expect(page.locator("h4:visible")).to_have_text(["Calibrated", "Frozen"])
        expect(page.locator("#read-only")).to_contain_text("--state")
        page.screenshot(path=tmp_path / "sound.png")


def test_a_loop_that_stalls_behind_a_page_that_answers(page, site_file, film, monkeypatch):
    monkeypatch.setattr(live_camera, "STUCK", 0.5)
    plan = read_site(site_file(f'[cameras.door]\nsource = "{film("1")}"'))
    with Site(plan, Scheduler()) as site, closing(Preview("0")) as preview:
        preview.start(Corrections(site, Archive(None, 0), Doubts()))
        answer_all({site.cameras["door"]: wait_for(site.cameras["door"].take)})
        page.goto(f"{preview.root}?token={preview.token}")
        expect(page.locator(".status")).to_contain_text("The loop is stuck. No result for")
        expect(page.locator(".old .picture")).to_be_visible()


def test_subjects_have_boxes_and_are_taught_and_ignored_by_touch(
    page, site_file, colours, parade, tmp_path
):
    video = parade(("red", 0.05, 2, 99), ("blue", 0.65, 2, 99), seconds=60)
    path = site_file(
        f'preview = 0\n[cameras.door]\nsource = "{video}"\nwatch = "subjects"', colours
    )
    boxes, answer = page.locator(".camera .subject"), page.locator(".answer .name")
    with Serve(path) as run:
        page.set_viewport_size(PHONE)
        page.goto(run.address)
        expect(answer).to_have_text("blue, red")
        expect(boxes).to_have_count(2)
        view, box = (
            x.bounding_box()
            for x in (page.locator(".camera .view"), boxes.filter(has_text=re.compile("^blue")))
        )
        assert (box["x"] - view["x"]) / view["width"] == pytest.approx(0.65, abs=0.02)
        expect(page.locator(".item .subject")).to_have_count(2)
        page.screenshot(path=tmp_path / "boxes.png", full_page=True)

        page.get_by_role("button", name="Teach door").tap()
        page.get_by_role("button", name="looks like red").tap()
        expect(page.locator(".choices button").first).to_have_text(re.compile("^red"))
        expect(page.locator(".choices")).to_contain_text("nothing")
        page.screenshot(path=tmp_path / "teach.png")
        page.get_by_label("Another label").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(answer).to_have_text(f"{MARKUP}, blue")
        expect(boxes.filter(has_text=MARKUP)).to_have_count(1)
        assert fits(page)

        page.get_by_role("button", name="Draw a zone").tap()
        for name, value in {"Left": "0", "Top": "0", "Height": "100", "Name": "street"}.items():
            page.get_by_label(name, exact=True).fill(value)
        page.get_by_label("In this zone").select_option("ignore")
        page.screenshot(path=tmp_path / "draw.png")
        page.locator("#draw").get_by_role("button", name="Save").tap()
        expect(answer).to_have_text("blue")
        expect(page.locator(".box.ignored")).to_have_text("street")
        page.set_viewport_size(DESKTOP)
        page.screenshot(path=tmp_path / "ignored.png")
