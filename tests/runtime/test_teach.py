"""`pgc teach` and `Classifier.teach`, and a state under a bundle with other labels."""

import numpy as np
import pytest
from PIL import Image

from clips import demo_moments, error_line, invoke, run_lines
from pgc_core import load_calibrator
from pgc_export.backbones import zero_shot
from pgc_export.exporter import export_bundle
from pgc_runtime import Classifier
from pgc_runtime.cli.main import main
from tiny_models import write_tiny_zero_shot


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for label, colour in (("Parcel", (200, 120, 20)), ("CAT", (20, 40, 220))):
        (tmp_path / "shown" / label).mkdir(parents=True)
        for index in range(3):
            picture = (rng.normal(0, 5, (96, 128, 3)) + colour).clip(0, 255).astype(np.uint8)
            place = f"shown/{label}/{index}.png" if index else f"{label.lower()}.png"
            Image.fromarray(picture).save(place)


def teach(bundle, *arguments):
    result = invoke(main, "teach", bundle, *arguments, "--state", "site.state")
    assert result.exit_code == 0, result.stderr
    return result


def answers(bundle, *files):
    return [x["label"] for x in run_lines(bundle, *files, "--state", "site.state")]


def test_examples_are_taught_listed_corrected_and_removed(demo_bundle):
    assert "4 taught" in teach(demo_bundle, "shown").stderr
    assert answers(demo_bundle, "parcel.png", "cat.png") == ["Parcel", "CAT"]
    assert "4 in all" in teach(demo_bundle, "shown/CAT", "--label", " fox ").stderr
    listed = [x.split()[:2] for x in teach(demo_bundle, "--list").stdout.splitlines()[1:]]
    assert listed == [["3", "Parcel"], ["4", "Parcel"], ["5", "fox"], ["6", "fox"]]
    assert "Parcel 2; fox 2" in invoke(main, "inspect", "site.state").stdout
    teach(demo_bundle, "--remove", 3, "--remove-label", "FOX")
    assert load_calibrator("site.state").labels[10:] == ("Parcel",)


def test_a_classifier_follows_an_example_at_once(demo_bundle):
    (moment, digit), (other, other_digit) = demo_moments()[:2]
    with Classifier(demo_bundle, state="site.state") as classifier:
        example = classifier.teach("parcel", moment.image, moment.audio, 16_000)
        result = classifier.step(moment.image, moment.audio, 16_000)
        assert (result.label, result.source_label) == ("parcel", digit)
        assert result.score > 0.9
        assert classifier.step(other.image, other.audio, 16_000).label == other_digit
    with Classifier(demo_bundle, state="site.state") as classifier:
        assert classifier.examples == (example,)
        classifier.forget([example.number])
        assert classifier.predict(moment.image, moment.audio, 16_000).label == digit


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give examples"),
        (["cat.png"], "say what it shows with --label"),
        (["cat.png", "--label", " "], "or a name"),
        (["broken.png", "cat.png", "--label", "cat", "--remove", 1], "cannot read broken.png"),
        (["--remove", 9], "no example 9"),
        (["--remove-label", "dog"], "no example has the label 'dog'"),
        (["twice.csv"], "are the same"),
    ],
)
def test_bad_input_changes_nothing(demo_bundle, tmp_path, arguments, message):
    teach(demo_bundle, "shown")
    (tmp_path / "broken.png").write_text("broken")
    (tmp_path / "twice.csv").write_text("path,label\ncat.png,cat\ncat.png,dog\n")
    before = (tmp_path / "site.state").read_bytes()
    failed = invoke(main, "teach", demo_bundle, *arguments, "--state", "site.state")
    assert message in error_line(failed)
    assert (tmp_path / "site.state").read_bytes() == before


def test_a_state_follows_its_network_to_other_labels_and_to_no_other(tmp_path, bundle_of):
    folder = write_tiny_zero_shot(tmp_path / "model", "siglip")
    for name, labels in (("first", "cat\ndog\nfox\n"), ("second", "parcel\nfox\ndog\nowl\n")):
        (tmp_path / "labels.txt").write_text(labels)
        backbone = zero_shot.load_siglip(str(folder), tmp_path / "labels.txt")
        export_bundle(backbone, tmp_path / name, "fp32", None, "cpu")
    teach("first", "shown")
    assert answers("first", "parcel.png", "cat.png") == ["Parcel", "cat"]
    assert answers("second", "parcel.png") == ["parcel"]
    assert load_calibrator("site.state").labels == ("parcel", "fox", "dog", "owl")
    assert "cat (not in this bundle)" in teach("second", "--list").stdout
    assert answers("first", "cat.png") == ["cat"]
    other = invoke(
        main, "run", bundle_of("clip", "fp32", "cpu"), "cat.png", "--state", "site.state"
    )
    assert "another model" in error_line(other)
