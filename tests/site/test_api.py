"""The HTTP API of a running site, held to its own OpenAPI description."""

import base64
import io
import json
import os
import random
import signal
import subprocess
import urllib.error
import urllib.request
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import jsonschema
import numpy as np
import openapi_spec_validator
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from clips import write_clip
from manual import CHECKOUT, blocks
from pgc_runtime.config.file import read_site
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.doubts import Doubts
from pgc_runtime.outputs.stills import Caption, Still
from pgc_runtime.pipeline import live_camera
from pgc_runtime.pipeline.scheduler import Scheduler
from pgc_runtime.pipeline.site import Site
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.server import Preview
from servers import PGC, Serve, program, receiving, wait_for

MANUAL = CHECKOUT / "docs/api.md"
PAST_EVENTS, CLIP = 50, bytes(range(256)) * 20


def fetch(url, body=None, method=None, **headers):
    request = urllib.request.Request(url, body, headers, method=method)
    try:
        answer = urllib.request.urlopen(request, timeout=60)
    except urllib.error.HTTPError as error:
        answer = error
    with answer:
        return answer.status, answer.headers, answer.read()


class Client:
    """Fails on any answer that the description does not foresee, or has fields that it lacks."""

    def __init__(self, run):
        self.run, (self.root, token), self.met = run, run.address.split("?token="), set()
        self.own = {"Authorization": f"Bearer {token}"}
        self.description = json.loads(fetch(f"{self.root}api/v1/openapi.json", **self.own)[2])
        schemas = self.description["components"]["schemas"].items()
        self.strict = {"schemas": {x: y | {"additionalProperties": False} for x, y in schemas}}

    def ask(self, path, body=None, status=200, **query):
        method, path = "get" if body is None else "post", f"/api/v1/{path}"
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        url = f"{self.root[:-1]}{path}?{urlencode(query)}"
        code, headers, content = fetch(url, body, **self.own)
        assert code in np.atleast_1d(status), content
        responses = self.description["paths"][path][method]["responses"]
        described = responses.get(str(code), responses["default"])["content"]
        schema = described[headers["Content-Type"]]["schema"]
        self.met |= {(path, method)} if code == 200 else set()
        if schema.get("format") == "binary":
            return content
        validator = jsonschema.Draft202012Validator(schema | {"components": self.strict})
        validator.validate(answer := json.loads(content))
        return answer

    def metrics(self):
        text = fetch(f"{self.root}metrics", **self.own)[2].decode()
        samples = (x for family in text_string_to_metric_families(text) for x in family.samples)
        return {(x.name, *x.labels.values()): x.value for x in samples}


def png(picture):
    Image.fromarray(np.uint8(picture)).save(stored := io.BytesIO(), "PNG")
    return stored.getvalue()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("api")


@pytest.fixture(scope="module")
def api(demo_bundle, colours, film, folder):
    (folder / "site.toml").write_text(
        f'bundle = "{demo_bundle}"\nthreads = 1\npreview = 0\nhop = 0.5\n'
        f'[cameras.door]\nsource = "{film("1", is_heard=True)}"\n'
        f'[cameras."Back yard"]\nsource = "{film("12")}"\nthreshold = 1\n'
        '[cameras."Back yard".zones."Right half"]\nregion = [0.5, 0, 0.5, 1]\n'
        f'[cameras.drive]\nsource = "{film("1")}"\nbundle = "{colours}"\nwatch = "subjects"\n'
    )
    ones = np.ones((1, 8), np.float32)
    with closing(Archive(folder / "site-state/history.sqlite", 1e8)) as archive:
        for index in range(PAST_EVENTS):
            caption = Caption(str(index), "drive", 1000.0 + index, [], None, 1, False)
            still = Still(caption, None, None, {"fused": ones}, ones[0])
            archive.start_event(still, ["red", "blue"][index % 2], 0.9)
        archive.keep_clip(["7"], CLIP)
    with Serve(folder / "site.toml") as run:
        client = Client(run)
        wait_for(lambda: client.ask("events", feed="door")["items"])
        wait_for(lambda: run.post("hold-live", feed="door")["has_sound"])  # once its window is full
        yield client
        assert run.end() == 0
    assert "Traceback" not in "".join(run.notes)


def test_the_description_is_valid_and_every_operation_answers_as_it_says(api, digits):
    openapi_spec_validator.validate(api.description)
    feeds = [x["key"] for x in api.ask("feeds")["items"]]
    assert feeds == ["door", "back-yard", "back-yard/right-half", "drive"]
    door = {"feed": "door"}
    assert api.ask("snapshot", **door)[:2] == b"\xff\xd8"
    still = {"id": api.ask("hold-live", door)["id"]}
    assert api.ask("hold", still)["has_sound"]
    assert (api.ask("picture", **still)[:2], api.ask("sound", **still)[:4]) == (
        b"\xff\xd8",
        b"RIFF",
    )
    assert api.ask("clip", id="7") == CLIP
    taught = api.ask("teach", still | {"label": "one"})["example"]
    assert "one" in api.ask("labels", **door)["watched"]
    api.ask("watch", door | {"label": "one", "events": False})
    assert "one" not in api.ask("labels", **door)["watched"]
    assert api.ask("now", shown='{"door": ""}')["feeds"][0]["readiness"]
    api.ask("forget", door | {x: taught[x] for x in ("number", "source")})
    api.ask("restore", door | {x: taught[x] for x in ("number", "source")})
    [listed] = api.ask("examples", label="one")["items"]
    api.ask("unteach", door | {x: listed[x] for x in ("number", "source")})

    api.ask("draw", door | {"name": "mat", "region": [0, 0, 1, 1]})
    picture = png(digits["3"].image)
    assert api.ask("classify", picture, feed="door/mat")["label"] == "3"
    api.ask("examples", picture, feed="door/mat", label="three")
    api.ask("erase", {"feed": "door/mat"})
    [unused] = api.ask("now")["unused"]
    api.ask("take-up", door | {"unused": unused["key"]})
    assert api.ask("examples", feed="door/mat")["labels"] == ["three"]
    api.ask("erase", {"feed": "door/mat"})
    api.ask("discard", {"unused": unused["key"]})
    assert (api.ask("doubts").keys(), api.ask("doubts", shown="a")["taught"]) == (
        {"items", "more"},
        {"a": None},
    )
    assert api.met == {(x, y) for x, methods in api.description["paths"].items() for y in methods}
    assert all(f"`{y.upper()} {x.rpartition('/')[2]}`" in MANUAL.read_text() for x, y in api.met)


def test_events_are_paged_and_filtered(api):
    def seconds(**query):
        return [x["caption"]["time"] - 1000 for x in api.ask("events", **query)["items"]]

    found, query = [], {"feed": "drive", "label": "red", "count": 7}
    while (page := api.ask("events", **query))["more"]:
        found, query["last"] = found + page["items"], page["items"][-1]["number"] - 1
    assert [int(x["caption"]["id"]) for x in found + page["items"]] == [*range(48, -1, -2)]
    assert seconds(feed="drive", since=1010, until=1013) == [12, 11, 10]
    assert seconds(feed="drive", until=1013, last=2) == [1, 0]


def test_a_clip_is_sent_in_any_range(api):
    def part(wanted):
        headers = api.own | {"Range": wanted, "Accept-Encoding": "gzip"}
        status, headers, content = fetch(f"{api.root}api/v1/clip?id=7", **headers)
        return status, headers["Content-Range"], content

    rng, size = random.Random(0), len(CLIP)
    for first, more in ((rng.randrange(size), rng.randrange(size)) for _ in range(20)):
        span = f"bytes {first}-{min(first + more, size - 1)}/{size}"
        assert part(f"bytes={first}-{first + more}") == (206, span, CLIP[first:][: more + 1])
    assert part("bytes=0-") == (206, f"bytes 0-{size - 1}/{size}", CLIP)
    assert part("bytes=-10")[2] == CLIP[-10:]
    assert part(f"bytes={size}-")[:2] == (416, f"bytes */{size}")
    assert part("bytes=0-1,5-6") == part("bytes=-") == (200, None, CLIP)


def test_posted_files_are_classified_as_the_feed_would_and_teach_only_when_asked(
    api, digits, tmp_path
):
    both, zone = png(np.hstack([digits["4"].image, digits["7"].image])), "Back yard/Right half"
    assert api.ask("classify", both, feed=zone)["label"] == "7"
    sound = write_clip(tmp_path / "a.wav", [], [(0, digits["5"].audio)]).read_bytes()
    assert api.ask("classify", sound, feed="door")["views"] == ["audio"]
    files = {"picture": png(digits["5"].image), "sound": sound}
    pair = {"feed": "door"} | {x: base64.b64encode(y).decode() for x, y in files.items()}
    found = api.ask("classify", pair)
    assert (found["label"], len(found["views"])) == ("5", 3)
    halves = png(np.repeat([[[255, 0, 0], [0, 0, 255]]], 200, 1).repeat(100, 0))
    for box, colour in {"0,0,0.2,1": "red", "0.8,0,0.2,1": "blue"}.items():
        assert api.ask("classify", halves, feed="drive", box=box)["label"] == colour
    assert api.ask("examples", feed=zone)["items"] == []

    for label in ("fox", "badger"):  # the second takes the place of the first
        api.ask("examples", both, feed=zone, label=label, source="a.png")
        assert api.ask("classify", both, feed=zone)["label"] == label
    [example] = api.ask("examples", feed=zone)["items"]
    assert example["source"].startswith("a.png")
    assert api.ask("picture", id=example["caption"]["id"])[:2] == b"\xff\xd8"
    cat = api.ask("examples", halves, feed="drive", box="0,0,0.2,1", label="our cat")
    assert cat["example"]["is_subject"]
    short = write_clip(tmp_path / "b.wav", [], [(0, digits["5"].audio[:3000])]).read_bytes()
    assert api.ask("examples", short, feed="door", label="click")["label"] == "click"


def test_what_cannot_be_done_gets_one_form_of_error(api, tmp_path):
    picture, door = png(np.zeros((9, 9, 3))), {"feed": "door"}
    long = write_clip(tmp_path / "long.flac", [], [(0, np.zeros(61 * 16_000))], audio_codec="flac")
    for path, body, query, status, words in [
        ("events", None, {"camera": "door"}, 400, "unknown field `camera`"),
        ("events", None, {"count": 0}, 400, "$.count"),
        ("snapshot", None, {"feed": "attic"}, 404, "no such camera"),
        ("events", None, {"feed": "door/attic"}, 404, "no such camera"),
        ("clip", None, {"id": "8"}, 404, "no clip"),
        ("classify", picture, {}, 400, "give feed, such as door"),
        ("classify", b"", door, 400, "no picture or sound"),
        ("classify", b"some words", door, 400, "cannot read the posted file"),
        ("classify", f"ffconcat version 1.0\nfile {long}".encode(), door, 400, "cannot read"),
        ("classify", picture, door | {"box": "0,0,1,1"}, 400, "watches the scene"),
        ("classify", picture, {"feed": "drive", "box": "2e3,0,1,1"}, 400, "a box is"),
        ("classify", long.read_bytes(), door, 413, "up to 60 s"),
        ("examples", picture, door, 400, "`label`"),
    ]:
        assert words in api.ask(path, body, status, **query)["error"]
    for status, path, body, headers in [
        (403, "api/v1/openapi.json", None, {}),
        (403, "metrics", None, {}),
        (404, "api/v2/events", None, api.own),
        (405, "api/v1/classify", None, api.own),
        (413, "api/v1/classify", b"", api.own | {"Content-Length": "32000001"}),
        (413, "api/v1/teach", iter([b" " * 2**16] * 30), api.own),  # in chunks, of no stated length
    ]:
        code, _, content = fetch(api.root + path, body, **headers)
        assert (code, list(json.loads(content))) == (status, ["error"])
    rng = random.Random(0)
    for _ in range(30):
        damaged = bytearray(picture[: rng.randrange(8, 2 * len(picture))])
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        api.ask("classify", bytes(damaged), (200, 400, 413), **door)


def test_the_manuals_examples(api, folder, digits):
    program("curl")
    Image.fromarray(digits["8"].image).save(folder / "parcel.jpg")
    environment = os.environ | {"PATH": f"{Path(PGC).parent}:{os.environ['PATH']}"}
    command = ["bash", "-ec", "".join(blocks(MANUAL, "sh"))]
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended
    assert Image.open(folder / "now.jpg").format == "JPEG"
    assert "parcel" in api.ask("examples", feed="door")["labels"]
    api.ask("discard", {"unused": "door/step"})


def test_the_metrics_follow_the_site_through_reloads(api, folder):
    first = api.metrics()
    assert first["pgc_camera_up", "door"] == first["pgc_sensor_up", "door", "microphone"] == 1
    assert first["pgc_events_total", "door", ""] >= 1
    assert first["pgc_events_total", "Back yard", ""] == 0
    assert first["process_resident_memory_bytes",] > 0
    assert all(f"`{x}`" in MANUAL.read_text() for x, *_ in first if x.startswith("pgc_"))
    wait_for(lambda: api.metrics()[key := ("pgc_results_total", "door")] > first[key])

    def reload(text, is_due):
        (folder / "site.toml").write_text(text)
        api.run.process.send_signal(signal.SIGHUP)
        return wait_for(lambda: is_due(found := api.metrics()) and found)

    written, worked = (folder / "site.toml").read_text(), ("pgc_last_reload_successful",)
    assert reload("[", lambda x: not x[worked])["pgc_notices",] > first["pgc_notices",]
    changed = written.replace("Right half", "Left half").replace("[0.5, 0,", "[0, 0,")
    after = reload(changed, lambda x: x[worked] and ("pgc_examples", "Back yard", "Left half") in x)
    assert ("pgc_examples", "Back yard", "Right half") not in after
    assert after["pgc_results_total", "door"] > first["pgc_results_total", "door"]
    with receiving(folder, status=lambda _: 404) as (url, _):
        camera = written[written.index("[cameras.door]") : written.index('[cameras."')]
        hooked = f'webhook = "{url}"\n{written}{camera.replace("door", "gate")}'
        failed = reload(hooked, lambda x: x["pgc_webhook_lost_total",])
    assert failed["pgc_webhook_failures_total",] > first["pgc_webhook_failures_total",] == 0
    reload(written, lambda x: ("pgc_camera_up", "gate") not in x)


def test_the_health_check_needs_no_token_and_fails_when_a_loop_is_stuck(
    api, site_file, film, monkeypatch
):
    assert fetch(f"{api.root}healthz", Host="anything")[::2] == (200, b'{"status":"ok"}')
    monkeypatch.setattr(live_camera, "STUCK", 0.2)
    plan = read_site(site_file(f'[cameras.door]\nsource = "{film("1")}"'))
    with Site(plan, Scheduler()) as site, closing(Preview("0")) as preview:  # with no loop
        preview.start(Corrections(site, Archive(None, 0), Doubts()))
        wait_for(lambda: fetch(f"{preview.root}healthz")[::2] == (503, b'{"status":"stuck"}'))
