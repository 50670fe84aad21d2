import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy.stats import binomtest

from clips import chirps, demo_moments, edit_manifest, error_line, invoke, write_clip
from pgc_core import METHODS
from pgc_export.cli import export
from pgc_runtime import Classifier
from pgc_runtime.bundle.files import Bundle, sha256_of
from pgc_runtime.cli.commands.evaluate import ORDERS
from pgc_runtime.cli.main import main
from pgc_runtime.evaluation import metrics
from pgc_runtime.evaluation.corruptions import PICTURE_CORRUPTIONS, SOUND_CORRUPTIONS, Corruption
from pgc_runtime.evaluation.orders import arrange
from pgc_runtime.media import read_moments
from pgc_runtime.pipeline.events import EventDetector

CLIPS = range(20, 90)  # clean at first, then in the weather


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The same clips as class folders, as a CSV list, and as the benchmarks lay them out."""
    root = tmp_path_factory.mktemp("site")
    rows, entries = ["My clips", "Label;Image;Audio"], []
    (root / "frames/frame_5").mkdir(parents=True)
    for index in sorted(CLIPS, key=lambda index: demo_moments()[index][1]):
        moment, digit = demo_moments()[index]
        stem = f"folders/{digit}/{index}"
        (root / stem).parent.mkdir(exist_ok=True, parents=True)
        Image.fromarray(moment.image).save(root / f"{stem}.jpg", quality=95)
        shutil.copy(root / f"{stem}.jpg", root / "frames/frame_5")
        write_clip(root / f"{stem}.wav", [], [(0, moment.audio)])
        rows.append(f"{digit};{stem}.jpg;{stem}.wav".replace("/", "\\"))
        files = {"wav": str(root / f"{stem}.wav"), "video_path": "frames", "video_id": str(index)}
        entries.append(files | {"labels": f"/m/{digit}"})
    (root / "list.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    (root / "list.json").write_text(json.dumps({"data": entries}))
    mids = [f"{digit},/m/{digit},digit {digit}" for digit in range(10)]
    (root / "mids.csv").write_text("\n".join(["index,mid,display_name", *mids]))
    return root


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def evaluated(*arguments, html=False):
    result = invoke(main, "eval", *arguments, "--html" if html else "--no-html")
    assert result.exit_code == 0, result.stderr
    return json.loads(Path("pgc-eval/results.json").read_text())


def test_every_kind_of_list_gives_the_same_figures(demo_bundle, site):
    ways = [
        [site / "folders"],
        [site / "list.csv"],
        [site / "list.json", "--labels", site / "mids.csv"],
    ]
    runs = [evaluated(demo_bundle, *way) for way in ways]
    assert runs[0]["clips"] == len(CLIPS)
    assert runs[0]["methods"].keys() == METHODS.keys()
    for run in runs[1:]:
        assert run["views"] == runs[0]["views"]
        for name, figures in run["methods"].items():
            assert figures["confusions"] == runs[0]["methods"][name]["confusions"]


def test_the_figures_are_those_of_a_classifier_on_the_same_order(demo_bundle, site):
    figures = evaluated(demo_bundle, site / "list.csv", "--order", "listed", "--methods", "adapgc")
    classifier, hits = Classifier(demo_bundle, "adapgc"), []
    for index in sorted(CLIPS, key=lambda index: demo_moments()[index][1]):
        digit = demo_moments()[index][1]
        picture = Image.open(site / f"folders/{digit}/{index}.jpg")
        [heard] = read_moments(site / f"folders/{digit}/{index}.wav", 15_600)
        result = classifier.step(picture, heard.audio, 16_000)
        hits.append([result.source_label == digit, result.label == digit])
    accuracies = [method["accuracy"] for method in figures["methods"].values()]
    assert accuracies == pytest.approx(100 * np.mean(hits, axis=0))


def test_corruption_hits_only_its_sensor_and_repeats_on_any_threads(demo_bundle, site):
    damage = ["--corrupt-picture", "noise", "--severity", 5, "--methods", "pgc"]
    clean = evaluated(demo_bundle, site / "folders", "--methods", "pgc")["views"]
    one, two = (
        evaluated(demo_bundle, site / "folders", *damage, "--threads", n)["views"] for n in (1, 2)
    )
    assert one == two
    assert one["audio"]["accuracy"] == clean["audio"]["accuracy"]
    assert one["video"]["accuracy"] < clean["video"]["accuracy"] - 10


def test_the_report_stands_alone_and_lists_what_could_not_be_read(demo_bundle, site):
    shutil.copytree(site / "folders", "data")
    Path("data/3/<script>.wav").write_text("broken")
    next(Path("data/4").glob("*.jpg")).write_text("broken")
    Path("quiet").mkdir()
    write_clip("quiet/hum.wav", [], [(0, chirps(16_000, 12))])
    figures = evaluated(
        demo_bundle, "data", "--background", "quiet", "--false-alarms", 8.4, html=True
    )
    assert (figures["clips"], len(figures["unreadable"])) == (len(CLIPS) - 1, 2)
    assert figures["background_frames"] == 12
    assert figures["methods"]["source"]["suggested_alarm"]["false_alarms"] <= 100 / 12
    page = Path("pgc-eval/report.html").read_text()
    assert "&lt;script&gt;.wav" in page
    assert "<script" not in page
    assert [source[:5] for source in re.findall(r'(?:src|srcset|href)="(.*?)"', page)] == [
        "data:"
    ] * 6


def only(site, suffix):
    """Copy the clips of one sensor."""
    other = ".wav" if suffix == ".jpg" else ".jpg"
    return shutil.copytree(site / "folders", "data", ignore=shutil.ignore_patterns(f"*{other}"))


def test_too_little_background_gives_no_threshold(demo_bundle, site):
    picture = next(site.glob("folders/3/*.jpg"))
    result = invoke(
        main, "eval", demo_bundle, site / "folders", "--background", picture, "--methods", "pgc"
    )
    for text in (result.stdout, Path("pgc-eval/report.html").read_text()):
        assert "That takes 100 frames" in text
        assert "--threshold" not in text
    figures = json.loads(Path("pgc-eval/results.json").read_text())
    assert [x["suggested_alarm"] for x in figures["methods"].values()] == [None, None]


def test_pgc_run_takes_the_flags_of_a_low_threshold(copied_bundle, site):
    head = load_file(path := Bundle(copied_bundle).path("head"))
    save_file({name: x / 20 for name, x in head.items()}, path)  # a model that is never sure
    edit_manifest(copied_bundle, lambda x: x["files"]["head"].update(sha256=sha256_of(path)))
    options = ["--background", site / "frames", "--false-alarms", 5, "--methods", "source"]
    result = invoke(main, "eval", copied_bundle, site / "folders", *options, "--no-html")
    flags = shlex.split(re.search("For pgc run: (.*)", result.stdout)[1])
    taken = main.commands["run"].make_context("run", [str(copied_bundle), *flags]).params
    assert taken["method"] == "source"
    assert 0 < taken["hysteresis"] < taken["threshold"] < 0.3
    EventDetector(["a", "b"], taken["threshold"], taken["hysteresis"])


@pytest.mark.parametrize(
    ("threshold", "usual", "expected"), [(0.9, 0.2, 0.3), (0.9, 0.75, 0.15), (0.25, 0.01, 0.125)]
)
def test_the_hysteresis_lets_an_event_end_in_the_background(threshold, usual, expected):
    assert metrics.hysteresis(threshold, [np.full(9, usual)]) == pytest.approx(expected, abs=2e-4)


def test_the_bound_on_false_alarms_is_wilsons():
    interval = binomtest(3, 200, alternative="less").proportion_ci(method="wilson")
    assert metrics.upper_bound(1.5, 200) == pytest.approx(100 * interval.high, rel=1e-3)


@pytest.mark.parametrize(
    ("suffix", "flag", "name"),
    [(".jpg", "--corrupt-sound", "hiss"), (".wav", "--corrupt-picture", "fog")],
)
def test_a_corruption_with_nothing_to_act_on_is_refused(demo_bundle, site, suffix, flag, name):
    result = invoke(main, "eval", demo_bundle, only(site, suffix), flag, name, "--no-html")
    assert f"to put {name} on; leave out {flag}" in error_line(result)


def test_one_sensor_shows_inactive_methods_and_absent_views(demo_bundle, site):
    result = invoke(main, "eval", demo_bundle, only(site, ".jpg"))
    page = re.sub("<.*?>", " ", Path("pgc-eval/report.html").read_text())
    for text in (result.stdout, page):
        assert re.findall(r"(\w+) +inactive", text) == ["adapgc", "dota", "gda"]
        assert re.findall(r"(\w+) +0 +absent", text) == ["fused", "audio"]
    assert "reliability, %" not in Path("pgc-eval/report.html").read_text()


def test_a_view_has_no_reliability_while_it_is_absent(demo_bundle, site):
    entries = json.loads((site / "list.json").read_text())["data"]
    data = [x | {"missing_a": index >= 40} for index, x in enumerate(entries)]
    (site / "missing.json").write_text(json.dumps({"data": data}))
    options = ["--labels", site / "mids.csv", "--order", "listed", "--methods", "pgc"]
    views = evaluated(demo_bundle, site / "missing.json", *options)["views"]
    assert [views[x]["clips"] for x in ("fused", "audio", "video")] == [40, 40, 70]
    for seen, share in views["audio"]["recent_reliability"]:
        assert (share is None) == (seen >= 60)


def test_no_html_removes_only_our_own_earlier_report(demo_bundle, site):
    run, page = (demo_bundle, site / "folders", "--methods", "source"), Path("pgc-eval/report.html")
    evaluated(*run, html=True)
    evaluated(*run)
    assert not page.exists()
    page.write_text("<title>Mine</title>")
    evaluated(*run)
    assert page.exists()


def test_a_state_is_judged_with_its_taught_labels_and_left_as_it_was(demo_bundle, site):
    shutil.copytree(site / "folders", "data")
    Path("data/parcel").mkdir()
    parcels = np.random.default_rng(0).integers(256, size=(12, 64, 64, 3), dtype=np.uint8)
    for index, picture in enumerate(parcels[6:]):
        Image.fromarray(picture).save(f"data/parcel/{index}.png")
    with Classifier(demo_bundle, state="site.state") as classifier:  # which holds its lock
        for picture in parcels[:6]:
            classifier.teach("parcel", picture)
        classifier.save("site.state")
        before = Path("site.state").read_bytes()
        figures = evaluated(
            demo_bundle, "data", "--state", "site.state", "--methods", "pgc", html=True
        )
        assert Path("site.state").read_bytes() == before
    assert figures["labels"][10] == "parcel"
    right = {
        k: sum(n for *pair, n in x["confusions"] if pair == [10, 10])
        for k, x in figures["methods"].items()
    }
    assert right["source"] == right["pgc"] == 0 < right["state"]


def test_a_folder_may_have_the_first_of_a_labels_synonyms(demo_bundle, copied_bundle, site):
    edit_manifest(copied_bundle, lambda x: x.update(labels=[f"{y}, a digit" for y in x["labels"]]))
    figures = (
        evaluated(x, site / "folders", "--methods", "pgc") for x in (demo_bundle, copied_bundle)
    )
    plain, listed = (x["methods"]["source"]["accuracy"] for x in figures)
    assert listed == plain


def test_slow_methods_run_only_when_named(demo_bundle, site, monkeypatch):
    monkeypatch.setattr("pgc_runtime.evaluation.evaluate.MOST_PRODUCTS", 1)
    usual = evaluated(demo_bundle, site / "folders")
    assert list(usual["methods"]) == ["source", "pgc"]
    assert list(usual["skipped_methods"]) == ["adapgc", "dota", "gda"]
    assert "dota" in evaluated(demo_bundle, site / "folders", "--methods", "dota")["methods"]


def test_a_name_that_two_classes_share_is_refused(copied_bundle, site):
    edit_manifest(copied_bundle, lambda x: x["labels"].__setitem__(4, "3"))
    Path("a.csv").write_text(f"path,label\n{next(site.glob('folders/3/*.jpg'))},3")
    result = invoke(main, "eval", copied_bundle, "a.csv", "--no-html")
    assert "classes are called '3'" in error_line(result)


@pytest.mark.parametrize("name", PICTURE_CORRUPTIONS)
def test_a_picture_need_not_be_square(name):
    picture = np.full((24, 40, 3), 90, np.uint8)
    assert Corruption(name).of_picture(picture, np.random.default_rng(0)).shape == picture.shape


@pytest.mark.parametrize("rate", [16_000, 48_000])
def test_an_engine_hums_at_one_pitch_at_any_rate(rate):
    hum = Corruption(None, "engine").of_sound(np.zeros(rate, "f4"), np.random.default_rng(0), rate)
    assert 45 <= np.abs(np.fft.rfft(hum)).argmax() <= 60


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("list.json", [], "no label '/m/0'"),
        ("mids.csv", [], "no header"),
        ("frames/frame_5", [], "no subfolders"),
        ("folders", ["--methods", "magic"], "choose from"),
        ("folders", ["--corrupt-sound", "fog"], "choose from hiss"),
    ],
)
def test_bad_input(demo_bundle, site, data, options, message):
    assert message in error_line(invoke(main, "eval", demo_bundle, site / data, *options))
    assert not Path("pgc-eval").exists()


@pytest.mark.parametrize("order", ORDERS)
def test_orders(order):
    targets = np.repeat(np.arange(10), 40)
    chosen = arrange(targets, order, np.random.default_rng(0))
    counts, changes = np.bincount(targets[chosen]), np.count_nonzero(np.diff(targets[chosen]))
    assert len(set(chosen)) == len(chosen)
    assert np.count_nonzero(counts) == (2 if order == "few" else 10)
    assert counts[counts > 0].min() == (2 if order == "long-tail" else 40)
    least, most = {"listed": (9, 9), "sorted": (9, 9), "bursts": (25, 39)}.get(
        order, (len(chosen) / 3, 400)
    )
    assert least <= changes <= most


@pytest.mark.parametrize("name", [*PICTURE_CORRUPTIONS, *(f"sound {x}" for x in SOUND_CORRUPTIONS)])
def test_each_severity_does_more_harm(name):
    moment, harms = demo_moments()[0][0], []
    for severity in range(1, 6):
        rng = np.random.default_rng(0)
        if name in PICTURE_CORRUPTIONS:
            clean, damaged = (
                moment.image,
                Corruption(name, None, severity).of_picture(moment.image, rng),
            )
        else:
            clean, damaged = (
                moment.audio,
                Corruption(None, name[6:], severity).of_sound(moment.audio, rng),
            )
        assert (damaged.shape, damaged.dtype) == (clean.shape, clean.dtype)
        harms.append(np.abs(damaged.astype(float) - clean).mean())
    assert (np.diff([0, *harms]) > 0).all()


def test_calibration_error_by_hand():
    hits, scores = np.array([1, 0, 1, 1]), np.array([0.95, 0.95, 0.55, 0.55])
    assert metrics.calibration_error(hits, scores) == pytest.approx(45)


@pytest.mark.parametrize("seed", range(10))
def test_the_suggested_threshold_is_the_lowest_within_the_limit(seed):
    rng = np.random.default_rng(seed)
    hits, scores, background = (
        rng.random(50) < 0.8,
        rng.random(50),
        0.9 * rng.random(rng.integers(1, 900)),
    )
    alarm, _ = metrics.alarms(hits, scores, [background / 2, background], allowed=2)
    assert (
        (background >= alarm.threshold).mean()
        <= 0.02
        < (background >= alarm.threshold - 1e-4).mean()
    )
    assert alarm.recall == pytest.approx(100 * np.mean(hits & (scores >= alarm.threshold)))
    assert metrics.alarms(hits, scores, [np.ones(5)], allowed=2)[0] is None
    assert metrics.alarms(hits, scores / 2, [np.full(5, 0.6)], allowed=2)[0] is None


@pytest.fixture
def animals():
    """Clips with both sensors, and for `fox` with sound alone."""
    rng = np.random.default_rng(0)
    for index, label in enumerate(["cat", "dog", "fox"] * 2):
        Path("data", label).mkdir(parents=True, exist_ok=True)
        write_clip(
            f"data/{label}/{index}.wav", [], [(0, rng.uniform(-0.3, 0.3, 16_000).astype("f4"))]
        )
        if label != "fox":
            picture = rng.integers(256, size=(40, 50, 3), dtype=np.uint8)
            Image.fromarray(picture).save(f"data/{label}/{index}.png")
    return "data"


def test_a_model_that_only_hears_at_48_khz(bundle_of, animals):
    bundle = bundle_of("clap", "fp32", "cpu")
    figures = evaluated(bundle, animals, "--corrupt-sound", "rain", html=True)
    assert (figures["clips"], figures["unreadable"]) == (6, [])
    result = invoke(main, "eval", bundle, animals, "--corrupt-picture", "fog")
    assert "does not see" in error_line(result)


def test_a_pair_with_a_head_for_each_view_and_no_fused_one(bundle_of, animals):
    parts = [bundle_of(kind, "fp32", "cpu") for kind in ("hf-resnet", "clap")]
    assert invoke(export, "--pair", *parts, "-o", "pair").exit_code == 0
    figures = evaluated("pair", animals, html=True)
    assert {name: x["clips"] for name, x in figures["views"].items()} == {"audio": 6, "video": 4}
    assert [figures["methods"][x]["active_frames"] for x in ("adapgc", "dota", "gda")] == [0] * 3
    alone = evaluated(parts[1], animals, "--methods", "source")["methods"]["source"]
    assert figures["views"]["audio"]["accuracy"] == alone["accuracy"]
