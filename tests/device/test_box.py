"""The manual's commands and the systemd unit, on an emulated ARM box. It boots twice."""

import base64
import re
import shutil

import numpy as np
import pytest

from clips import demo_moments, write_clip
from device.box import Box
from device.debian import documented, gather_wheels
from manual import CHECKOUT
from pgc_core import load_calibrator

pytestmark = pytest.mark.full

PGC, STORAGE = "/opt/pgc/venv/bin/pgc", "/var/lib/pgc"
PI_5, PI_4 = "cortex-a76", "cortex-a72"  # with the dot-product instructions, and without
WORDS, RATE = 6, 16_000
SITE = """
bundle = "/opt/pgc/bundle"

[cameras.bench]
source = "/dev/v4l/by-path/platform-vivid.0-video-index0"
resolution = "320x180"
hop = 1

[microphones.hall]
source = "hw:0,1"
"""
PLAY = "aplay --quiet --device plughw:0,0 speech.wav"  # the card's other end is the microphone
BOTH_UP = ["bench: The camera is up", "hall: The microphone is up"]
RELOADED = "Reloaded /etc/pgc/site.toml"


def write_speech(path):
    """The demo's first words, in a quiet room, with pauses between them."""
    words = [np.pad(moment.audio, (RATE, RATE // 2)) for moment, _ in demo_moments()[:WORDS]]
    sound = np.concatenate(words)[None]
    sound += np.random.default_rng(0).normal(0, 1e-3, sound.shape)
    write_clip(path, [], [(0, sound)])


@pytest.fixture(scope="module")
def box(demo_bundle, demo_int8_bundle, tmp_path_factory):
    files, folder = tmp_path_factory.mktemp("files"), tmp_path_factory.mktemp("box")
    gather_wheels(files / "wheels")
    shutil.copytree(demo_bundle, files / "bundle")
    shutil.copytree(demo_int8_bundle, files / "int8")
    shutil.copy(CHECKOUT / "examples/pgc.service", files)
    (files / "site.toml").write_text(SITE)
    write_speech(files / "speech.wav")
    box = Box(folder, files)
    try:
        box.boot(PI_5)
        # Compiling every module would take minutes, and most are never imported.
        box.run(f"export PIP_COMPILE=0\n{documented('--no-index')}\nsync")
        yield box
    finally:
        box.cut_power()
        box.disk.unlink()


class Service:
    """Reads the unit's log from the last `mark` on. Its deadlines are by the box's clock."""

    def __init__(self, box):
        self.run, self._seen = box.run, 0

    def mark(self):
        self._seen += len(self.log())

    def log(self):
        return self.run("journalctl --quiet --boot --unit pgc --output cat")[self._seen :]

    def says(self, *lines, seconds=60):
        for _ in range(seconds // 2):
            log = self.log()
            if all(line in log for line in lines):
                return log
            self.run("sleep 2")
        pytest.fail(f"waited in vain for {lines}, in:\n{log}")

    def show(self, name):
        return self.run(f"systemctl show --value --property {name} pgc").strip()

    def hears(self):
        """Return the labels of the events that the speech raises."""
        self.mark()
        self.run(f"{PLAY}; sleep 1")
        return re.findall(r"start +hall: (\d)", self.log())


@pytest.fixture
def service(box):
    """Running, with both sensors up at some time."""
    service = Service(box)
    if service.show("ActiveState") != "active":
        service.mark()
        box.run(documented("enable --now") + "sync")
        service.says(*BOTH_UP)
    service.mark()
    yield service
    assert "Traceback" not in Service(box).log()


def spoken():
    return [digit for _, digit in demo_moments()[:WORDS]]


def check_parity(box, processor):
    if box.processor != processor:
        box.run("sync")
        box.cut_power()
        box.boot(processor)
    assert ("asimddp" in box.run("cat /proc/cpuinfo")) == (processor == PI_5)
    for bundle, precision in (("bundle", "fp32"), ("int8", "int8")):
        assert re.search(f"Parity passed .* in {precision}", box.run(f"{PGC} verify {bundle}"))


def test_parity_with_the_dot_product_instructions(box):
    check_parity(box, PI_5)


def test_the_doctor_finds_the_camera_and_the_microphone(box):
    report = box.run(f"{PGC} doctor")
    assert re.search(r"system +ok .* aarch64", report)
    assert re.search(r"camera +ok .*/dev/video0", report)
    assert re.search(r"microphone +ok .*hw:0,1", report)


def test_no_sound_is_lost_between_frames(box):
    run = f"{PGC} run bundle --microphone hw:0,1 --format jsonl"
    # It ends when `head` does.
    assert box.run(f"{run} 2>/dev/null | head -n 12").count('"lost_samples": 0') == 12


def test_the_service_reports_the_words_that_are_spoken(service):
    assert service.hears() == spoken()
    assert service.show("StatusText") == ". ".join(BOTH_UP)
    assert service.run(f"stat --format %u /proc/{service.show('MainPID')}") != "0\n"
    assert "http://127.0.0.1:8080/?token=" in service.run(f"{PGC} address {STORAGE}")


@pytest.mark.parametrize(
    ("driver", "sensor"), [("vivid", "bench: The camera"), ("snd_aloop", "hall: The microphone")]
)
def test_a_sensor_that_is_unplugged_comes_back(service, driver, sensor):
    process, controls = service.show("MainPID"), f"/sys/bus/platform/drivers/{driver}"
    # Someone speaks as it is pulled out, since a microphone that is silent for long is down too.
    player = service.run(f"{PLAY} >/dev/null 2>&1 & echo $!; sleep 3").strip()
    assert service.show("StatusText") == ". ".join(BOTH_UP)
    service.mark()
    service.run(f"echo {driver}.0 > {controls}/unbind")
    service.run(f"kill {player} || true")
    service.says(f"{sensor} is down")
    service.mark()
    service.run(f"echo {driver}.0 > {controls}/bind")
    service.says(f"{sensor} is up")
    if driver == "snd_aloop":
        assert service.hears() == spoken()
    assert service.show("MainPID") == process


def test_a_reload_applies_a_good_file_and_refuses_a_bad_one(service):
    process = service.show("MainPID")
    service.run("echo 'treshold = 0.9' >> /etc/pgc/site.toml; systemctl reload pgc")
    assert "treshold" in service.says("Not reloaded")
    only = f'only = ["{spoken()[1]}"]'
    service.run(f"(cat site.toml; echo '{only}') > /etc/pgc/site.toml; systemctl reload pgc")
    assert "The camera is" not in service.says(RELOADED)
    assert service.hears() == [spoken()[1]]
    service.mark()
    service.run("cp site.toml /etc/pgc; systemctl reload pgc")
    service.says(RELOADED)
    assert (service.show("MainPID"), service.show("ActiveState")) == (process, "active")


def test_the_watchdog_restarts_a_process_that_hangs_and_no_other(service):
    assert service.show("NRestarts") == "0"
    service.run(f"kill -STOP {service.show('MainPID')}")
    service.says("Watchdog timeout", *BOTH_UP, seconds=240)
    assert service.show("NRestarts") == "1"


def test_a_power_cut_during_a_save_leaves_the_last_state(box, service, tmp_path):
    service.run("(echo 'save_every = 1'; cat site.toml) > /etc/pgc/site.toml")
    service.run("sync; systemctl restart pgc")
    service.says(*BOTH_UP)
    # Let a few saves pass, and hold the process still in the next, while its draft is there.
    # Flushing another file commits the journal, with the names of files but not their bytes.
    process, drafts = service.show("MainPID"), f"{STORAGE}/.bench.state.draft-*"
    saved = box.run(f"""sleep 5
        while :; do
            until [ -s {drafts}/bench.state ]; do :; done
            kill -STOP {process}
            sleep 0.1
            [ -s {drafts}/bench.state ] && break
            kill -CONT {process}
        done
        cp site.toml /etc/pgc; sync /etc/pgc/site.toml; base64 {STORAGE}/bench.state""")
    box.cut_power()

    box.boot(PI_4)
    log = Service(box).says(*BOTH_UP)
    assert box.run(f"base64 {STORAGE}/bench.state") == saved
    (tmp_path / "saved").write_bytes(base64.b64decode(saved))
    assert load_calibrator(tmp_path / "saved").method == "pgc"
    box.run("systemctl stop pgc")
    assert service.show("Result") == "success"
    assert not re.search("refused|draft|damaged", log + box.run(f"ls --all {STORAGE}/"))


def test_parity_without_the_dot_product_instructions(box):
    check_parity(box, PI_4)
