"""The reports of `pgc verify`, and the answers that an update would change."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from clips import chirps, demo_moments, edit_manifest, error_line, invoke, run_lines, write_clip
from pgc_runtime.bundle.files import Bundle, sha256_of
from pgc_runtime.cli.main import main
from pgc_runtime.inference.answer_changes import Answer, pairs_of


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("samples").mkdir()
    for digit, moment in {digit: x for x, digit in demo_moments()[:40]}.items():
        Image.fromarray(moment.image).save(f"samples/{digit}.png")


def verify(*arguments):
    """Return the command's result, and its reports in JSON and JUnit."""
    result = invoke(main, "verify", *arguments, "--report", "r/a.json", "--report", "r/a.xml")
    report = json.loads(Path("r/a.json").read_text(), parse_constant=pytest.fail)
    [suite] = ElementTree.parse("r/a.xml").getroot()
    faults = int(suite.get("failures")) + int(suite.get("errors"))
    assert report["passed"] == (result.exit_code == 0) == (faults == 0)
    return result, report, suite


def shift_probes(bundle, view, amount):
    arrays = load_file(path := Bundle(bundle).path("probes"))
    save_file(arrays | {f"view.{view}": arrays[f"view.{view}"] + np.float32(amount)}, path)
    edit_manifest(bundle, lambda x: x["files"]["probes"].update(sha256=sha256_of(path)))


def test_each_format_gives_every_view_and_the_engine_that_ran(bundle_of):
    bundle = bundle_of("cav-mae", "fp32", "tensorrt")
    result, report, suite = verify(bundle, "--device", "cpu")
    assert (report["target"], report["device"]) == ("tensorrt", "cpu")
    assert report["engine"].startswith("onnxruntime ")
    assert report["engine"] in result.stdout
    assert [x["view"] for x in report["views"]] == ["fused", "audio", "video"]
    for view, case in zip(report["views"], suite.iter("testcase"), strict=True):
        assert 0 < view["measured"] < view["allowed"] == 1e-3
        assert f"{view['measured']:.6g}" in result.stdout
        assert f"{view['measured']:.4g}, and fp32 allows at most 0.001" in case[0].text
    for form, name in (("json", "r/a.json"), ("junit", "r/a.xml")):
        printed = invoke(main, "verify", bundle, "--device", "cpu", "--format", form).stdout
        assert printed == Path(name).read_text()


@pytest.mark.parametrize(("amount", "measured"), [(0.5, pytest.approx(0.5, 1e-3)), (np.nan, None)])
def test_a_miss_is_reported_beside_the_views_that_pass(copied_bundle, amount, measured):
    shift_probes(copied_bundle, "audio", amount)
    result, report, suite = verify(copied_bundle)
    assert error_line(result) == f"Error: {report['error']}"
    assert [x["passed"] for x in report["views"]] == [True, False, True]
    assert report["views"][1]["measured"] == measured
    assert [x.get("name") for x in suite.findall("testcase[failure]")] == ["audio view"]
    assert "MISSED" in result.stdout
    assert "Parity passed" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "words", "has_run"),
    [
        (["no\x01<such> & é"], "manifest.json", False),
        (["bundle", "--device", "cuda"], "--target cuda", False),
        (["bundle", "--against", "bundle"], "--samples DIR", False),
        (["bundle", "--report", "r.csv"], "names no format", False),
        (["bundle", "--against", "gone", "--samples", "samples"], "gone", True),
        (["bundle", "--against", "bundle", "--samples", "gone"], "gone does not exist", True),
        (["bundle", "--against", "bundle", "--samples", "broken.png"], "cannot read", True),
    ],
)
def test_any_failure_gives_a_report(copied_bundle, arguments, words, has_run):
    Path("broken.png").write_text("broken")
    result, report, suite = verify(*arguments, "--format", "junit")
    assert words in error_line(result)
    assert words in report["error"]
    assert words in ElementTree.fromstring(result.stdout).find(".//error").get("message")
    assert (bool(report["engine"]), suite.get("errors")) == (has_run, "1")


def test_an_update_lists_the_answers_that_change(demo_bundle, copied_bundle, demo_int8_bundle):
    assert verify(demo_int8_bundle, "--against", demo_bundle, "--samples", "samples")[1]["passed"]
    labels = ["Zero", *"1234", "<five>", *"6789"]
    old = shutil.copytree(copied_bundle, "old")
    edit_manifest(Path(old), lambda x: x.update(labels=["zero", *"123456789"]))
    edit_manifest(copied_bundle, lambda x: x.update(labels=labels))
    arguments = copied_bundle, "--against", old, "--samples", "samples"
    result, report, suite = verify(*arguments)
    update = report["against"]
    assert (update["labels_added"], update["labels_removed"]) == (["<five>"], ["5"])
    [change] = update["changes"]
    assert (change["input"], change["old"]["label"]) == ("samples/5.png", "5")
    assert (change["new"]["label"], update["compared"], result.exit_code) == ("<five>", 10, 0)
    for text in (result.stdout, "".join(suite.itertext())):
        assert "samples/5.png" in text
        assert "1 of 10 answers would change" in text
    assert verify(*arguments, "--max-changed", 10)[1]["passed"]
    assert "allows 9%" in error_line(verify(*arguments, "--max-changed", 9)[0])


def test_another_network_is_compared_where_it_has_the_sensor(demo_bundle, bundle_of):
    write_clip("samples/heard.wav", sounds=[(0, chirps(16_000, 3))])
    new = bundle_of("siglip", "fp32", "cpu")
    changes = verify(new, "--against", demo_bundle, "--samples", "samples")[1]["against"]["changes"]
    frozen = run_lines(new, *sorted(Path("samples").glob("*.png")), "--method", "source")
    assert [x["new"] and x["new"]["label"] for x in changes] == [
        *(x["label"] for x in frozen),
        *[None] * 3,
    ]
    same = verify(new, "--against", new, "--samples", "samples")[1]["against"]
    assert (same["changed"], same["unanswered"]) == (0, ["samples/heard.wav"])
    assert (
        "nothing that"
        in verify(new, "--against", new, "--samples", "samples/heard.wav")[1]["error"]
    )


def test_one_answer_for_a_whole_clip_meets_each_of_a_shorter_window():
    dog, cat = Answer(("dog",), 1), Answer(("cat",), 1)
    for both in (({1.5: dog}, each := {0.5: dog, 1.5: dog, 2.5: cat}), (each, {1.5: dog})):
        assert [x.is_changed for x in pairs_of((Path(),), *both)] == [False, False, True]
