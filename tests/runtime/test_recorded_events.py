"""`pgc run FILES --events`, and `--format csv`."""

import csv
import io
import subprocess

import numpy as np
import pytest
from PIL import Image

from clips import edit_manifest, error_line, invoke, run_lines, write_clip
from digits import clearest
from pgc_runtime.cli.main import main
from pgc_runtime.cli.spreadsheet import as_text
from servers import PGC


@pytest.fixture(scope="module")
def moments(demo_bundle):
    return clearest(demo_bundle)


@pytest.fixture(scope="module")
def video(moments, tmp_path_factory):
    """A 1 for three seconds with a flicker of a 7, a 2 for two, and a 1 to the end."""
    shown = "1" * 5 + "7" + "1" * 6 + "2" * 8 + "1" * 8
    pictures = [(index / 4, moments[digit].image) for index, digit in enumerate(shown)]
    return write_clip(tmp_path_factory.mktemp("events") / "door.mkv", pictures, frame_rate=4)


def test_each_event_is_one_row_with_its_start_and_end(demo_bundle, video, moments, tmp_path):
    Image.fromarray(moments["1"].image).save(photo := tmp_path / "photo.png")
    rows = run_lines(demo_bundle, video, video, photo, "--events")
    assert [x["label"] for x in rows] == list("1211211")
    assert [x["input"] for x in rows] == [str(video)] * 6 + [str(photo)]
    times = [(x["start"], x["end"]) for x in rows]
    np.testing.assert_allclose(times, [(0, 3), (3, 5), (5, 7)] * 2 + [(0, 0)], atol=0.55)
    assert [x["label"] for x in run_lines(demo_bundle, video, "--events", "--only", 2)] == ["2"]
    header, *lines = invoke(main, "run", demo_bundle, video, "--events").stdout.splitlines()
    assert (header.split()[:3], lines[1].split()[0][:7]) == (["start", "end", "label"], "0:00:03")


def test_a_spoken_word_is_an_event(demo_bundle, moments, tmp_path):
    quiet = np.random.default_rng(0).normal(0, 0.001, 32_000)
    sound = np.concatenate([quiet, moments["1"].audio, quiet, moments["2"].audio, quiet])
    rows = run_lines(demo_bundle, write_clip(tmp_path / "a.wav", [], [(0, sound)]), "--events")
    assert [(x["label"], round(x["start"] / 3)) for x in rows] == [("1", 1), ("2", 2)]


def test_a_wrong_label_leaves_no_state(demo_bundle, video, tmp_path):
    flags = ["--events", "--only", "emu", "--state", tmp_path / "a.state"]
    assert "no label 'emu'" in error_line(invoke(main, "run", demo_bundle, video, *flags))
    assert not (tmp_path / "a.state").exists()


@pytest.mark.parametrize("flags", [["--events"], [], ["--events", "--camera"]])
def test_csv_is_utf_8_in_any_locale_and_labels_stay_text(copied_bundle, video, flags):
    labels = ["0", '=SUM(1,2) "x"', "café; 猫", *"3456789"]
    edit_manifest(copied_bundle, lambda fields: fields.update(labels=labels))
    command = ["env", "PYTHONIOENCODING=ascii", PGC, "run", copied_bundle, "--format", "csv"]
    written = subprocess.run([*command, *flags, video], capture_output=True, check=True).stdout
    assert written.startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader(io.StringIO(written.decode("utf-8-sig"), newline="")))
    assert {f"'{labels[1]}", labels[2]} <= {x["label"] for x in rows}
    assert all(0 < float(x["score"]) <= 1 and x["input"] == str(video) for x in rows)


def test_only_what_a_spreadsheet_would_change_is_marked():
    changed = ["=1", " +1", "-a", "@a", "\ta", "007", "1e5", "1-2", "3/4", "1.50", "TRUE", "Mar 1"]
    changed += ["SEPT2", "5 pm", "50%", "#N/A", "1234567890123456"]
    kept = ["7", "0", "a person", "may", "e", "4x4", "room 1", "a=b", "1" * 999 + "x", ""]
    assert list(map(as_text, changed + kept)) == [f"'{x}" for x in changed] + kept
