"""Each tutorial does its job when its blocks are pasted into a shell, one after another.

Recordings stand in for cameras, and a private sound server for the microphone.
"""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from clips import write_clip
from manual import CHECKOUT, steps
from pgc_core import load_calibrator
from pgc_models import demo
from pgc_runtime import Classifier
from pgc_runtime.media import read_moments
from servers import PGC, SoundServer, free_port, program, wait_for
from shared_data import shared_path


class Reader:
    """Pastes a page's blocks in order. Each call names a part of the block that is next."""

    def __init__(self, name, **environment):
        self.blocks = steps(CHECKOUT / "docs" / name)
        path = os.pathsep.join([str(PGC.parent), os.environ["PATH"]])
        self.environment = os.environ | {"PATH": path} | environment

    def paste(self, part):
        """Return what the block printed as its results."""
        with self._shell(self._next(part)) as shell:
            assert shell.wait() == 0, Path("stderr").read_text()
        return Path("stdout").read_text()

    def paste_until(self, part, pattern, camera=None, when_up=lambda: None):
        """Press Ctrl-C once a live command has printed the pattern."""
        block = self._next(part).replace("--camera 0", f"--camera {camera}")
        block = block.replace("preview = 8080", f"preview = {free_port()}")
        with self._shell(block) as shell:

            def shows(name, wanted):
                has_ended, text = shell.poll() is not None, Path(name).read_text()
                assert re.search(wanted, text) or not has_ended, Path("stderr").read_text()
                return re.search(wanted, text)

            wait_for(lambda: shows("stderr", " is up"), 300)
            when_up()
            wait_for(lambda: shows("stdout", pattern), 300)
            os.killpg(shell.pid, signal.SIGINT)
            assert shell.wait(60) in (0, 130), Path("stderr").read_text()

    def _next(self, part):
        assert part in self.blocks[0]
        return self.blocks.pop(0)

    @contextmanager
    def _shell(self, block):
        with Path("stdout").open("w") as stdout, Path("stderr").open("w") as stderr:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            command = ["env", "--default-signal=INT", "bash", "-e", "-c", block]
            shell = subprocess.Popen(
                command, env=self.environment, start_new_session=True, **streams
            )
        try:
            yield shell
        finally:
            if shell.poll() is None:
                os.killpg(shell.pid, signal.SIGKILL)
                shell.wait()
            print(block, Path("stdout").read_text(), Path("stderr").read_text())


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def microphone(tmp_path_factory):
    with SoundServer(tmp_path_factory.mktemp("sound")) as server:
        yield server


def write_sound(name, recording, start, end):
    sound = [x.audio for x in islice(read_moments(recording, 16_000), start, end)]
    return write_clip(Path(name).resolve(), sounds=[(0, np.concatenate(sound))])


def counted_events():
    """Return the visits found, all visits and the false events of the last `pgc eval`."""
    rows = json.loads(Path("pgc-eval/results.json").read_text())["figures"]
    [row] = [x for x in rows if (x["label"], x["threshold"]) == (None, 0.8)]
    return row["found"], row["visits"], row["false_events"]


def test_the_quick_start(microphone):
    reader = Reader("quickstart.md", **microphone.environment)
    reader.paste("pgc-export")
    assert len(reader.paste("pgc run").splitlines()) == 1 + len(demo.video_labels())
    speech = write_sound("speech.wav", demo.VIDEO, 0, 40)
    reader.paste_until("--camera", "fused", demo.VIDEO, lambda: microphone.play(speech))
    assert load_calibrator("demo.state").method == "pgc"
    assert "Parity passed" in reader.paste("pgc verify")
    reader.paste("--against")
    assert "changed answers" in Path("parity.xml").read_text()
    assert not reader.blocks


@pytest.mark.full
def test_subjects():
    program("ffmpeg")
    reader = Reader("subjects.md", CAMERA_URL=str(shared_path("data/cameras/room.mp4")))
    reader.paste("pgc-export")
    assert reader.paste("pgc run").count("a person") == 2
    reader.paste("pgc eval")
    assert counted_events() == (2, 2, 0)
    Path("cat.jpg").symlink_to(shared_path("data/raw/photos/285_Egyptian_cat.jpg"))
    reader.paste("pgc teach")
    [example] = load_calibrator("door.state").examples
    assert (example.label, example.is_subject) == ("our cat", True)
    reader.paste_until("pgc serve", "start .*a person")
    assert not reader.blocks


def parking_space(state):
    """Return camera pictures in which the tutorial's region holds a real space in this state."""
    truth = np.load(shared_path("data/sites/spaces.npz"))
    is_wanted = (truth["zone"] == 0) & (truth["labels"] == ["taken", "free"].index(state))
    frames = [x.image for x in read_moments(shared_path("data/sites/spaces.mp4"), None, 1.0)]
    margins = (160, 64), (48, 336), (0, 0)
    return [np.pad(frames[x][:96, :96], margins) for x in truth["moment"][is_wanted]]


@pytest.mark.full
def test_states():
    program("ffmpeg")
    untaught = []
    for state in ("taken", "free"):
        (folder := Path("examples", state)).mkdir(parents=True)
        pictures = parking_space(state)
        third = len(pictures) // 3
        for index in (2, 1, 0):
            Image.fromarray(pictures.pop(index * third)).save(folder / f"{index}.png")
        untaught += pictures[:: len(pictures) // 25][:25]
    video = Path("camera.mp4").resolve()
    write_clip(video, list(enumerate(untaught)), video_codec="libx264", pixel_format="yuv420p")
    reader = Reader("states.md", CAMERA_URL=str(video))
    reader.paste("pgc-export")
    assert len(reader.paste("pgc teach").splitlines()) == 1 + 6
    assert re.findall("taken|free", reader.paste("pgc run")) == ["taken", "free"]
    reader.paste_until("pgc serve", "(?s)start .*taken.*start .*free")
    assert not reader.blocks


@pytest.mark.full
def test_sound(microphone):
    """This is the suite's only training of a real Whisper, so it also checks the accuracy."""
    held = []
    for path in shared_path("data/raw/esc10").glob("*/*"):
        (folder := Path("sounds", path.parent.name)).mkdir(parents=True, exist_ok=True)
        if path.name.startswith("4"):
            held.append(path)
        else:
            (folder / path.name).symlink_to(path)
    yard = write_sound("yard.wav", shared_path("data/sites/sounds/day.ogg"), 90, 140)
    reader = Reader("sound.md", **microphone.environment)

    reader.paste("pgc-train")
    classifier, hits, scores = Classifier("heard"), [], []
    for path in held:
        moments = read_moments(path, classifier.network.window_samples, 0.5)
        loudest = max((x.audio for x in moments), key=np.var)  # a pause is rightly "nothing"
        result = classifier.predict(audio=loudest, sample_rate=16_000)
        hits.append(result.label == path.parent.name)
        scores.append(result.source_score)
    assert np.mean(hits) >= 0.9
    assert abs(np.mean(scores) - np.mean(hits)) < 0.06

    assert re.search("(?s)dog bark.*baby cry", reader.paste("pgc run"))
    reader.paste("pgc eval")
    assert counted_events() == (2, 2, 0)
    reader.paste_until("--microphone", "start +baby cry", when_up=lambda: microphone.play(yard))
    assert not reader.blocks
