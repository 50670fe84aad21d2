"""`pgc teach` and `Classifier.teach`, and a state under a bundle with other labels."""

import numpy as np
import pytest
from PIL import Image

from clips import demo_moments, error_line, invoke, run_lines, write_clip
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


def crossing(path, *visitors):
    """A video in which each (picture, row) crosses a grey scene, after an empty second."""
    pictures = np.full((20, 240, 480, 3), 128, np.uint8)
    for step, picture in enumerate(pictures[4:]):
        for visitor, top in visitors:
            left = 20 + 16 * step
            picture[top : top + len(visitor), left : left + visitor.shape[1]] = visitor
    return write_clip(path, [(index / 4, x) for index, x in enumerate(pictures)], frame_rate=4)


def subjects_in(bundle, video):
    lines = run_lines(bundle, video, "--watch", "subjects", "--hop", 0.25, "--state", "site.state")
    return {subject["label"] for line in lines for subject in line["subjects"]}


def test_a_video_teaches_the_largest_thing_that_moves_wherever_it_is(demo_bundle):
    parcel, cat = (np.array(Image.open(x))[:64, :64] for x in ("parcel.png", "cat.png"))
    crossing("both.mkv", (cat[:24, :24], 200), (parcel, 20))
    notes = teach(demo_bundle, "both.mkv", "--label", "parcel", "--watch", "subjects").stderr
    assert "1 taught as subjects, 0 removed, 1 in all. Labels that the bundle lacks" in notes
    assert subjects_in(demo_bundle, crossing("parcel.mkv", (parcel, 150))) == {"parcel"}
    with Classifier(demo_bundle, watch="subjects") as classifier:
        for visitor in (parcel, cat):
            classifier.teach(
                "known", np.pad(visitor, [(5, 5), (5, 5), (0, 0)], constant_values=128)
            )
        known = classifier.calibrator.example_features("video")
    [taught] = load_calibrator("site.state").example_features("video")
    assert (known @ taught).argmax() == 0

    assert "1 in all" in teach(demo_bundle, "both.mkv", "--label", "Nothing").stderr
    assert subjects_in(demo_bundle, "parcel.mkv") == set()
    still = [crossing("still.mkv"), "--label", "cat", "--state", "site.state"]
    assert "nothing moves in still.mkv" in error_line(invoke(main, "teach", demo_bundle, *still))


def test_each_part_of_a_picture_is_a_subject_of_its_own(demo_bundle):
    picture = np.full((240, 480, 3), 128, np.uint8)
    parcel, cat = (np.array(Image.open(x))[:64, :64] for x in ("parcel.png", "cat.png"))
    picture[80:144, 40:104], picture[80:144, 300:364] = parcel, cat
    Image.fromarray(picture).save("both.png")
    for label, region in (("box", "40,80,64,64"), ("cat", "300,80,64,64"), ("mail", "40,80,64,64")):
        teach(demo_bundle, "both.png", "--label", label, "--region", region, "--watch", "subjects")
    teach(demo_bundle, "both.png", "--label", "yard", "--watch", "scene")
    listed = [x.split()[1:3] for x in teach(demo_bundle, "--list").stdout.splitlines()[1:]]
    assert listed == [["cat", "subjects"], ["mail", "subjects"], ["yard", "scene"]]
    assert subjects_in(demo_bundle, crossing("a.mkv", (cat, 10), (parcel, 160))) == {"cat", "mail"}


def test_the_first_whole_picture_says_that_it_changes_what_is_watched(bundle_of, tmp_path):
    bundle, said = bundle_of("siglip", "fp32", "cpu"), "will watch the scene"
    assert said not in teach(bundle, "cat.png", "--label", "cat", "--watch", "subjects").stderr
    assert said in teach(bundle, "cat.png", "--label", "cat", "--watch", "scene").stderr
    assert said not in teach(bundle, "parcel.png", "--label", "parcel").stderr
    assert [x.is_subject for x in load_calibrator("site.state").examples] == [True, False, False]
