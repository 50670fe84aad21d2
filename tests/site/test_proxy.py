"""The page behind nginx with TLS, under a sub-path, and in another origin's frame."""

import json
import re
import signal
import ssl
import urllib.error
import urllib.request
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect

from browsers import PHONE
from clips import write_clip
from manual import CHECKOUT, blocks
from pgc_core import InputError
from pgc_runtime.config.file import read_site
from pgc_runtime.outputs.archive import Archive
from servers import Certificate, Serve, Server, free_port, is_listening, wait_for, web_server

MANUAL = CHECKOUT / "docs/api.md"
SANDBOX = "allow-forms allow-popups allow-same-origin allow-scripts allow-modals allow-downloads"


class Nginx(Server):
    """The manual's configuration, in front of `upstream`."""

    def __init__(self, folder, port, upstream):
        super().__init__(folder)
        self.port, self.certificate = port, Certificate(folder, "IP:127.0.0.1")
        self.location = blocks(MANUAL, "nginx")[0].replace(":8080", f":{upstream}")

    def start(self):
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        (self.folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {} http { access_log off; "
            + "".join(f"{x}_temp_path {x}; " for x in kinds)
            + f"server {{ listen 127.0.0.1:{self.port} ssl; ssl_certificate "
            f"{self.certificate.path}; ssl_certificate_key {self.certificate.key};\n"
            f"{self.location}\n}} }}"
        )
        self.spawn("nginx", "-p", self.folder, "-c", "nginx.conf", "-e", "error.log")
        wait_for(lambda: is_listening(self.port))


def answer_to(url, context=None, **headers):
    request = urllib.request.Request(url, None, headers)
    try:
        return urllib.request.urlopen(request, timeout=60, context=context)
    except urllib.error.HTTPError as error:
        return error


def test_the_page_works_behind_nginx_and_only_in_the_frame_of_a_named_origin(
    browser, site_file, film, digits, tmp_path
):
    port, upstream, faults = free_port(), free_port(), []
    public = f"https://127.0.0.1:{port}/pgc/"
    with web_server(tmp_path) as assistant, web_server(tmp_path) as stranger:
        settings = blocks(MANUAL, "toml")[0].replace("8080", str(upstream))
        settings = settings.replace("https://home.example/pgc/", public)
        settings = settings.replace("https://assistant.example", assistant)
        settings = settings.replace("rtsp://camera.example/stream", str(film("1")))
        path = site_file(settings.partition("\n")[2])  # which names the bundle
        with (
            Serve(path) as run,
            Nginx(tmp_path, port, upstream) as nginx,
            browser.new_page(viewport=PHONE, has_touch=True, ignore_https_errors=True) as page,
        ):
            query, trust = run.address.partition("?")[2], ssl.create_default_context()
            trust.load_verify_locations(nginx.certificate.path)
            assert answer_to(f"{public}healthz", trust).status == 200
            assert answer_to(f"{public}api/v1/feeds", trust).status == 403
            described = json.load(answer_to(f"{public}api/v1/openapi.json?{query}", trust))
            assert described["servers"] == [{"url": "/pgc"}]

            [event] = wait_for(lambda: run.get("events")["items"])
            pictures = [(x / 10, np.roll(digits["1"].image, x, 1)) for x in range(20)]
            clip = write_clip(
                tmp_path / "clip.mp4", pictures, video_codec="libx264", pixel_format="yuv420p"
            )
            with closing(Archive(tmp_path / "site-state/history.sqlite", 1e8)) as archive:
                archive.keep_clip([event["caption"]["id"]], clip.read_bytes())

            (tmp_path / "index.html").write_text(
                '<meta name="viewport" content="width=device-width"><body style="margin: 0">'
                f'<iframe src="{public}?{query}#events" sandbox="{SANDBOX}" '
                'style="width: 100%; height: 98vh; border: 0"></iframe>'
            )
            page.on("pageerror", lambda x: faults.append(x))
            page.goto(assistant)
            frame = page.frame_locator("iframe")
            expect(frame.locator(".item .view:not(.awaited)").first).to_be_visible()
            page.screenshot(path=tmp_path / "events.png")
            frame.get_by_role("button", name="Play").tap()
            video = frame.locator("video")
            wait_for(lambda: video.evaluate("x => x.videoWidth && x.currentTime > 0.5"))
            page.screenshot(path=tmp_path / "clip.png")
            frame.locator("#large .close").tap()
            frame.get_by_role("button", name="Teach").first.tap()
            frame.locator("#teach .choices button").first.tap()
            expect(frame.locator("#toast")).to_contain_text("Saved")
            reads = "url => fetch(url).then(() => 'read', () => 'refused')"
            assert page.evaluate(reads, f"{public}api/v1/feeds?{query}") == "refused"

            with page.expect_console_message(lambda x: "frame-ancestors" in x.text):
                page.goto(stranger)
            expect(frame.locator("nav")).to_have_count(0)
            page.goto(f"{public[:-1]}?{query}")
            expect(page.locator(".badge")).to_have_text("Live")
            assert faults == []

            def status(path, **headers):
                return answer_to(f"http://127.0.0.1:{upstream}/{path}?{query}", **headers).status

            framed = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}
            forwarded = {"Host": "home.example", "X-Forwarded-Host": "127.0.0.1"}
            assert [status("", **framed), status("api/v1/feeds", **framed)] == [200, 403]
            assert status("pgc") == status("api/v1/feeds", Origin=public[:-5]) == 200
            assert status("api/v1/feeds", Origin=assistant) == status("", **forwarded) == 403
            changed = path.read_text().replace(public, "https://Home.example/")
            path.write_text(re.sub("frame_origins.*", "", changed))
            run.process.send_signal(signal.SIGHUP)
            wait_for(lambda: status("", Host="home.example") == 200)
            assert status("", **framed) == status("", Host="home.example.test") == 403


@pytest.mark.parametrize(
    "line",
    [
        'frame_origins = ["*"]',
        'frame_origins = ["https://a.example; script-src *"]',
        'frame_origins = ["https://a.example\\n"]',
        'frame_origins = ["https://a.example/dashboard"]',
        'frame_origins = ["https://[:]"]',
        'public_url = "home.example/pgc"',
        'public_url = "https://[1.2]/"',
        'public_url = "https://home.example/?token=1"',
    ],
)
def test_an_address_that_is_not_plain_is_refused(site_file, line):
    with pytest.raises(InputError, match=line.split()[0]):
        read_site(site_file(f"{line}\n[cameras.door]\nsource = 0"))
