"""What a site file means, and what is said of a mistake in it."""

import random
import re

import pytest

from clips import error_line, invoke
from manual import CHECKOUT, PAGES, blocks
from pgc_core import InputError
from pgc_runtime.cli.main import main
from pgc_runtime.config import file, secrets
from pgc_runtime.config.file import read_site
from pgc_runtime.config.region import Region

DOOR = '[cameras.door]\nsource = "rtsp://admin:hunter2@127.0.0.1/a"\n'
SITE = """
bundle = "named"
threshold = 0.7
only = "a person"
mqtt = "mqtt://me:${MQTT_PASSWORD}@127.0.0.1/site"

[cameras."Front door"]
source = "rtsp://127.0.0.1/${DOOR_KEY}"
Hold = 1

[cameras."Front door".zones.step]
region = [0.5, 0, 0.5, 1]
threshold = 0.9

[cameras.usb]
source = 0
bundle = "other"
device = "triton://127.0.0.1:8001"
audio-hop = 2

[microphones.hall]
source = "default"
state = "hall.state"
"""


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setattr(secrets, "_masks", {})
    monkeypatch.setattr(secrets, "_private", {})
    monkeypatch.setenv("MQTT_PASSWORD", "p@ss:w/rd")
    monkeypatch.setenv("DOOR_KEY", "0123456789")


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_settings_pass_down_and_paths_start_from_the_file(tmp_path, saved):
    (tmp_path / "home.toml").write_bytes(saved(SITE).encode())
    site = read_site(tmp_path / "home.toml")
    door, usb, hall = site.cameras
    assert [(x.name, x.region, x.threshold, x.hold) for x in door.all_zones()] == [
        ("", None, 0.7, 1),
        ("step", (0.5, 0, 0.5, 1), 0.9, 1),
    ]
    states = [x.state.relative_to(tmp_path).as_posix() for x in (*door.all_zones(), hall)]
    assert states == [
        "home-state/front-door.state",
        "home-state/front-door.step.state",
        "hall.state",
    ]
    assert (door.bundle, usb.bundle) == (tmp_path / "named", tmp_path / "other")
    assert (usb.source, usb.device, usb.audio_hop) == ("0", "triton://127.0.0.1:8001", 2)
    assert (hall.source, hall.microphone, hall.only) == (None, "default", ("a person",))
    assert (site.mqtt, site.preview) == ("mqtt://me:p@ss:w/rd@127.0.0.1/site", "8080")
    assert secrets.redacted(f"{door.source} {site.mqtt}") == (
        "rtsp://127.0.0.1/*** mqtt://***@127.0.0.1/site"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "0 cameras; give 1 to 100"),
        (DOOR + "treshold = 0.9", "cameras.door.treshold is not a setting; did you mean threshold"),
        (DOOR + "threshold = 80", "cameras.door.threshold is 80; give a score from 0 to 1"),
        (DOOR + "threshold = nan", "cameras.door.threshold is NaN"),
        (DOOR + "threshold = 0.2", "cameras.door.threshold: the threshold is 0.2 and the hyst"),
        (DOOR + 'mqtt = "mqtt://b"', "cameras.door.mqtt is not a setting; move it above the first"),
        (DOOR + 'resolution = "big"', "cameras.door.resolution: .* such as 1920x1080"),
        (DOOR + "whole_picture = false", "cameras.door.whole_picture is false"),
        (DOOR + 'microphone = "${ABSENT}"', "cameras.door.microphone needs ABSENT"),
        (DOOR + "[cameras.door.zones.a]", "cameras.door.zones.a.region is missing; give left"),
        (DOOR + "[cameras.door.zones.a]\nregion = [1, 2]", "zones.a.region: .* give left, top"),
        (DOOR + "region = [0.5, 0.5, 1, 1]", "cameras.door.region: it reaches past the picture"),
        (DOOR + DOOR, r"not TOML \(.*line 5"),
        (DOOR + DOOR.replace("door", "Door"), "cameras.Door has nearly the name of cameras.door"),
        (DOOR.replace("source", "url"), "cameras.door.url is not a setting; did you mean source"),
        (DOOR.replace('"', "”"), "not TOML .* straight quotes"),
        (DOOR.replace("door", "Küche"), r'not TOML .* in quotes: \[cameras."Küche'),
        (DOOR.replace("door", "front door"), "not TOML .* a name with spaces"),
        (DOOR + r'state = "C:\Users"', "not TOML .* write a path with /"),
        (r'storage = "data\new"' + f"\n{DOOR}", "storage holds a line break .* a path with /"),
        (DOOR.replace("[cameras.door]", "[[cameras]]"), r"a list of tables; .*\[cameras.NAME\]"),
        (DOOR.replace("cameras.door", "cameras"), "cameras.source is not a table"),
        (DOOR.replace("cameras", "camera"), "camera is not a setting; did you mean cameras"),
        ('mqtt = "http://a:hunter2@b"\n' + DOOR, "mqtt: the broker must be"),
        (
            f'{DOOR}state = "a"\n{DOOR.replace("door", "yard")}state = "./a"',
            "cameras.yard.state is that of cameras.door too",
        ),
    ],
)
def test_a_mistake_names_its_key_and_the_fix(site_file, text, message):
    line = error_line(invoke(main, "serve", site_file(text)))
    assert re.search(f"site.toml: .*{message}", line), line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('source = "absent.mp4"', "cameras.door: .*absent.mp4 does not exist"),
        ('source = "{}"\nbundle = "absent"', "cameras.door.bundle: "),
        ('source = "{}"\ndevice = "abacus"', "cameras.door: there is no device 'abacus'"),
        (
            'source = "{}"\nonly = ["1", "22"]',
            "door.only: there is no label '22'; did you mean '2'",
        ),
    ],
)
def test_a_mistake_that_shows_only_on_opening(site_file, film, text, message):
    good = f'preview = false\n[cameras.yard]\nsource = "{film("1")}"\n'
    path = site_file(f"{good}[cameras.door]\n{text.format(film('1'))}")
    assert re.search(message, error_line(invoke(main, "serve", path)))
    assert not list(path.parent.rglob("*.state"))


@pytest.mark.parametrize(
    "value", ["-1", "1e99", "true", '""', "[]", "[[1]]", "{a=1}", "1979-05-27"]
)
def test_any_value_of_any_key_is_taken_or_named(site_file, value):
    tables = {"": file.SITE, "[cameras.a]\n": file.CAMERA, "[cameras.b.zones.c]\n": file.ZONE}
    for head, known in tables.items():
        for key in known.keys() - {"bundle", "threads", "cameras"}:
            needed = {
                "[cameras.a]\n": "source = 0\n",
                "[cameras.b.zones.c]\n": 'region = "0,0,1,1"\n',
            }
            rest = "" if key in ("source", "region") else needed.get(head, "")
            try:
                read_site(site_file(f"{head}{rest}{key} = {value}\n[cameras.b]\nsource = 1\n"))
                refusal = key
            except InputError as error:
                refusal = str(error)
            assert key in refusal or "source" in refusal


def test_a_region_that_is_accepted_fits_a_picture_of_any_size(site_file):
    rng = random.Random(0)
    for _ in range(200):
        left, top = rng.random(), rng.choice([0, 0.3333, 0.9999])
        region = [left, top, min(1.0009 - left, 1), rng.choice([1e-5, 1 - top])]
        [camera] = read_site(site_file(f"{DOOR}region = {region}")).cameras
        for size in ((1080, 1920), (2160, 3840), (3, 5)):
            spans = Region.of(camera.region).slices(*size)
            assert all(x.start < x.stop <= side for x, side in zip(spans, size, strict=True))


def test_the_manuals_site_files_and_its_table_of_keys(tmp_path, monkeypatch):
    texts = [text for page in PAGES for text in blocks(page, "toml")]
    for text in [*texts, (CHECKOUT / "examples/site.toml").read_text()]:
        for variable in re.findall(r"\$\{(\w+)", text):
            monkeypatch.setenv(variable, "hunter2")
        (tmp_path / "site.toml").write_text(text)
        assert read_site(tmp_path / "site.toml").cameras
    manual = (CHECKOUT / "docs/site.md").read_text()
    assert [
        x for x in file.SITE | file.CAMERA | file.ZONE if not re.search(rf"[`\[.]{x}[`.]", manual)
    ] == []
