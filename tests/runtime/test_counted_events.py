"""`pgc eval` on recordings with a list of their true spans."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from clips import error_line, invoke, run_lines, write_clip
from digits import clearest
from manual import CHECKOUT
from pgc_runtime import Classifier
from pgc_runtime.cli.main import main

AUDACITY = "0,000000\t3,000000\t1\n\\\t0,0\t900,0\n3,000000\t5,000000\t2\n"


@pytest.fixture(scope="module")
def moments(demo_bundle):
    return clearest(demo_bundle)


@pytest.fixture(autouse=True)
def home(moments, tmp_path, monkeypatch):
    """door.mkv shows a 1 for three seconds, a 2 for two, and a 1 for four."""
    monkeypatch.chdir(tmp_path)
    shown = "1" * 12 + "2" * 8 + "1" * 16
    pictures = [(index / 4, moments[digit].image) for index, digit in enumerate(shown)]
    Path("site").mkdir()
    write_clip("site/door.mkv", pictures, frame_rate=4)


def counted(bundle, *arguments, files=None):
    for name, text in (files or {}).items():
        Path(name).write_text(text)
    result = invoke(main, "eval", bundle, *arguments, "--no-html")
    assert result.exit_code == 0, result.stderr
    return json.loads(Path("pgc-eval/results.json").read_text()) | {"notes": result.stderr}


def figures(results, label=None, threshold=0.8):
    [row] = [x for x in results["figures"] if (x["label"], x["threshold"]) == (label, threshold)]
    return row


def tally(results, label=None, threshold=0.8):
    row = figures(results, label, threshold)
    return row["found"], row["visits"], row["false_events"]


@pytest.mark.parametrize(
    ("arguments", "name", "text"),
    [
        (["a.csv"], "a.csv", "file,label,start,end\nsite/door.mkv,1,0,3\nsite\\door.mkv,2,3,5"),
        (["site/door.mkv"], "site/door.txt", AUDACITY),
        (["site"], "site/door.csv", "Start;End;Label\n0:00:00;0:00:03;1\n0:03;0:05;2"),
        (["."], "site/door.mkv.txt", AUDACITY),
        (["site/door.txt"], "site/door.txt", AUDACITY),
        (["site/door.mkv", "a.txt"], "a.txt", AUDACITY),
        (["site/door.mkv", "--spans", "a.lab"], "a.lab", AUDACITY),
        (["site", "--spans", "a.csv"], "a.csv", "path,class,from,to\ndoor,1,0,3\ndoor.mkv,2,3,5"),
    ],
)
def test_every_way_to_give_the_spans(demo_bundle, arguments, name, text):
    results = counted(demo_bundle, *arguments, files={name: text})
    assert [tally(results, x) for x in ("1", "2", None)] == [(1, 1, 1), (1, 1, 0), (2, 2, 1)]
    assert figures(results)["false_events_per_hour"] == pytest.approx(3600 / 9)
    assert 0.25 <= figures(results, "2")["median_delay"] <= 1


def crossing(path, picture):
    pictures = np.zeros((40, 200, 480, 3), np.uint8)
    for step in (*range(4, 16), *range(26, 40)):
        pictures[step, 60:124, 10 * step :][:, :64] = picture[:64, :64]
    return write_clip(path, [(index / 4, x) for index, x in enumerate(pictures)], frame_rate=4)


@pytest.mark.parametrize("kind", ["scene", "sound", "one picture", "subjects"])
def test_the_events_are_those_of_pgc_run_at_each_threshold(demo_bundle, moments, kind):
    files, flags = ["site/door.mkv"], ["--hold", 0.7]
    if kind == "sound":
        quiet = np.random.default_rng(0).normal(0, 0.001, 32_000)
        sound = np.concatenate([quiet, moments["1"].audio, quiet, moments["2"].audio, quiet])
        files, flags = [*files, write_clip("a.wav", [], [(0, sound)])], []
    elif kind == "one picture":
        files = [write_clip("a.mkv", [(0, moments["1"].image)]), *files]
    elif kind == "subjects":
        box = np.full((64, 64, 3), (200, 120, 20), np.uint8)
        with Classifier(demo_bundle, watch="subjects", state="a.state") as classifier:
            classifier.teach("parcel", np.pad(box, [(8, 8), (8, 8), (0, 0)]))
        files, flags = [crossing("a.mkv", box)], ["--watch", "subjects", "--state", "a.state"]
    before = {x: x.read_bytes() for x in Path().glob("*.state")}
    nothing = {"a.csv": "file,label,start,end\n" + "".join(f"{x},,,\n" for x in files)}
    results = counted(demo_bundle, "a.csv", *flags, files=nothing)
    assert before == {x: x.read_bytes() for x in Path().glob("*.state")}
    rows = run_lines(demo_bundle, *files, "--events", *flags)
    found, raised = (
        sorted((x["input"], x["label"], x["start"], x["end"]) for x in each)
        for each in (results["mistakes"], rows)
    )
    assert found == raised != []
    for threshold in (0.5, 0.99):
        rows = run_lines(demo_bundle, *files, "--events", *flags, "--threshold", threshold)
        assert tally(results, threshold=threshold) == (0, 0, len(rows))


def test_what_pgc_run_wrote_is_a_list_of_spans(copied_bundle):
    manifest = copied_bundle / "manifest.json"
    labels = ["0", "=a 1?", "café, 猫", *"3456789"]
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"labels": labels}))
    written = invoke(main, "run", copied_bundle, "site", "--events", "--format", "csv").stdout
    results = counted(copied_bundle, "site/a.csv", files={"site/a.csv": written})
    assert (tally(results), figures(results)["time_covered"]) == ((3, 3, 0), 100)


@pytest.mark.parametrize(
    ("rows", "flags", "false", "seconds"),
    [
        ("", [], 3, 9),
        ("?,6,9", [], 2, 6),
        ("1?,,", [], 1, 8.1),
        ("1?,,\n2?,0,4", ["--only", 1, "--only", 2], 0, 2.5),
        ("1,0,9", ["--only", 2], 1, 9),
        ("nothing,0,9", [], 3, 9),
    ],
)
def test_what_is_not_labelled_counts_neither_way(demo_bundle, rows, flags, false, seconds):
    results = counted(
        demo_bundle, "site", *flags, files={"site/door.csv": f"label,start,end\n{rows}"}
    )
    assert tally(results) == (0, 0, false)
    assert 3600 * figures(results)["hours"] == pytest.approx(seconds)


def test_recordings_without_a_list_and_broken_ones_are_left_out(demo_bundle):
    shutil.copy("site/door.mkv", "site/new.mkv")
    files = {"site/door.txt": AUDACITY, "site/bad.mp4": "broken", "site/bad.txt": "1\t2\t7"}
    results = counted(demo_bundle, "site", files=files)
    assert (tally(results), results["recordings"]) == ((2, 2, 1), ["site/door.mkv"])
    assert "such as site/new.mkv" in results["notes"]
    assert "cannot read site/bad.mp4" in results["notes"]


def test_class_folders_with_text_files_are_still_clips(demo_bundle):
    Path("clips").mkdir()
    Path("site").rename("clips/1")
    assert counted(demo_bundle, "clips", files={"clips/1/door.txt": AUDACITY})["clips"] == 1
    for flag in ("--hold", "--leeway"):
        assert "is for recordings" in error_line(
            invoke(main, "eval", demo_bundle, "clips", flag, 1)
        )


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (None, [], "site/door.mkv has no list of spans"),
        (
            "0\t1\tthe parcel",
            [],
            "line 1: the model has no label 'the parcel'; did you mean 'parcel'",
        ),
        ("0\t1\t", [], "the span has no label"),
        ("label,start,end\n1,,", [], "has no start and end"),
        ("1:30:00\t1:31:00\t1", [], "it starts at 5400 s, and site/door.mkv lasts 9.0 s"),
        ("file,label,start,end\nhall.mp4,1,0,1", [], "names hall.mp4, and not site/door.mkv"),
        (AUDACITY, ["--order", "listed"], "--order is for labelled clips"),
        (AUDACITY, ["--methods", "pgc"], "give one --method"),
        (AUDACITY, ["--only", "emu"], "'emu'"),
        (AUDACITY, ["--threshold", 0.2], "hysteresis"),
    ],
)
def test_bad_input_is_named(demo_bundle, moments, text, flags, message):
    with Classifier(demo_bundle, state="a.state") as classifier:
        classifier.teach("parcel", moments["7"].image)
    if text is not None:
        Path("site/door.txt").write_text(text)
    failed = invoke(main, "eval", demo_bundle, "site", "--state", "a.state", *flags)
    assert message in error_line(failed)
    assert not Path("pgc-eval").exists()


def test_the_table_and_the_report(demo_bundle):
    Path("site/door.mkv").rename("site/<b>.mkv")
    Path("site/<b>.txt").write_text(AUDACITY + "8\t8\t7")
    lines = invoke(main, "eval", demo_bundle, "site", "--threshold", 0.75).stdout.splitlines()
    starred = [" ".join(x.split()[:6]) for x in lines if "*" in x]
    assert starred[:3] == ["1 * 0.75 1 of 1", "2 * 0.75 1 of 1", "7 * 0.75 0 of 1"]
    assert "2 of 3 visits found" in lines[-1]
    assert "1 false event in 9 seconds" in lines[-1]
    page = Path("pgc-eval/report.html").read_text()
    assert (lines[-1] in page, page.count("&lt;b&gt;.mkv"), "<b>" in page) == (True, 2, False)


def test_the_benchmark_counts_only_what_its_truth_files_know(demo_bundle):
    one = {"present": [[0, 1], [1.2, 3], [4.1, 4.2]], "absent": [[3, 4]]}
    truth = {"recording": "door.mkv", "labels": {"1": one}, "never": ["2"]}
    Path("site/door.json").write_text(json.dumps(truth))
    command = [sys.executable, CHECKOUT / "benchmarks/events.py", demo_bundle, "site", "-o", "out"]
    subprocess.run([*command, "--watch", "scene", "--no-html"], check=True)
    results = json.loads(Path("out/scene/results.json").read_text())
    assert [tally(results, x) for x in ("1", "2")] == [(1, 1, 0), (0, 0, 1)]
    assert 3600 * figures(results, "1")["hours"] == pytest.approx(4)
