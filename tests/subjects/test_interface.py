"""What a program sees of subjects: results, boxes, regions, teaching and engines."""

import json

import numpy as np
import pytest

from devices import GPUS, need
from films import CYAN, LIME, MAGENTA, VIOLET, Actor, figure, film, garden, visits, walker
from host_engine import HostEngine
from pgc_core import InputError, load_calibrator
from pgc_runtime import Classifier, Frame, Model, engines, step_all
from pgc_runtime.inference import launcher
from pgc_runtime.inference.subjects import moving_crops, subject_probabilities
from pgc_runtime.inference.subjects.boxes import iou
from pgc_runtime.inference.subjects.crops import cut
from pgc_runtime.inference.subjects.tracks import MOST_LOST, follow

PERSON, CAR = figure(MAGENTA), figure(CYAN, (40, 80))
PAIR = [Actor(PERSON, [(0.5, 0.1, 0.5), (2, 0.25, 0.5), (99, 0.25, 0.5)])]
PAIR += [Actor(CAR, [(0.5, 0.9, 0.7), (2, 0.75, 0.7), (99, 0.75, 0.7)])]
PIXEL_BOXES = {"a person": (81, 93, 30, 70), "a car": (248, 159, 80, 40)}
BOXES = {label: tuple(np.divide(box, (384, 256) * 2)) for label, box in PIXEL_BOXES.items()}


@pytest.fixture(scope="module")
def pictures():
    """A person and a car come, and stay."""
    return [picture for _, picture in film(garden(), 4, PAIR)]


def played(classifier, pictures, **options):
    return [classifier.step(picture, **options) for picture in pictures][-1]


def by_label(result):
    assert len({x.label for x in result.subjects}) == len(result.subjects)
    return {x.label: x for x in result.subjects}


def assert_both(result):
    assert by_label(result).keys() == BOXES.keys()
    assert all(iou(x.box, BOXES[x.label]) > 0.75 and x.score > 0.8 for x in result.subjects)


def test_a_result_speaks_of_its_best_subject_or_of_nothing(classifier, pictures):
    empty = classifier.step(pictures[0])
    assert (empty.label, empty.source_label, empty.subjects) == ("nothing", "nothing", ())
    assert (empty.score, empty.views, empty.to_dict()["subjects"]) == (1, ("fused",), [])
    assert_both(result := played(classifier, pictures))
    best, other = result.subjects
    assert best.score >= other.score
    assert (result.watch, result.label) == ("subjects", best.label)
    assert result.score == pytest.approx(best.score)
    assert dict(result.top(3)) == pytest.approx(dict(best.top(3)), abs=1e-6)
    assert dict(best.top(9)).keys() == {"a person", "a car", "nothing"}
    assert sum(dict(best.top(9)).values()) == pytest.approx(1)
    assert {type(x) for x in (*best.box, best.score)} == {float}
    written = json.loads(json.dumps(result.to_dict()))["subjects"][0]
    assert (written.keys(), written["id"]) == ({"id", "label", "score", "box"}, best.id)


def test_the_scene_is_the_default_and_keeps_its_state_beside_subjects(colours, pictures, tmp_path):
    classifier = Classifier(colours)
    scene = played(classifier, pictures)
    assert (scene.watch, scene.subjects, "subjects" in scene.to_dict()) == ("scene", (), False)
    classifier.save(tmp_path / "before")
    assert_both([classifier.find_subjects(picture) for picture in pictures][-1])
    classifier.save(tmp_path / "after")
    before, after = (load_calibrator(tmp_path / x).state.memory for x in ("before", "after"))
    np.testing.assert_array_equal(before.frames.features, after.frames.features)


def test_boxes_are_of_the_whole_picture_in_a_region_and_in_bgr(colours, pictures):
    classifier = Classifier(colours, watch="subjects", region=(0.5, 0.25, 0.5, 0.75))
    [car] = played(classifier, [x[..., ::-1] for x in pictures], color="bgr").subjects
    assert (car.label, iou(car.box, BOXES["a car"]) > 0.75) == ("a car", True)
    [given] = classifier.predict(pictures[-1], boxes=BOXES.values()).subjects
    assert given.box == pytest.approx(BOXES["a car"])


def test_what_is_not_wanted_costs_no_look(classifier, pictures, batches):
    classifier.is_wanted = lambda box: False
    result = played(classifier, pictures)
    assert (result.subjects, result.unnamed, batches) == ((), (), [])
    classifier.is_wanted = lambda box: box[0] > 0.5
    assert by_label(classifier.step(pictures[-1])).keys() == {"a car"}


def test_a_cut_and_another_size_start_afresh_with_new_ids(classifier, pictures):
    ids = [x.id for x in played(classifier, pictures).subjects]
    classifier.cut()
    assert classifier.step(pictures[-1]).subjects == ()
    for shape in ((1, 1), (3, 500), (500, 3), (17, 17), (720, 1280)):
        for seed in range(4):
            classifier.step(np.random.default_rng(seed).integers(256, size=shape, dtype="u1"))
    ids += [x.id for x in played(classifier, pictures).subjects]
    assert len(set(ids)) == 4


def test_predict_changes_nothing(colours, pictures):
    plain, asked = (Classifier(colours, watch="subjects") for _ in "12")
    assert asked.predict(pictures[-1]).subjects == ()
    for picture in pictures:
        expected, actual = (x.step(picture).subjects for x in (plain, asked))
        assert [(x.label, x.score, x.box) for x in actual] == [
            (x.label, x.score, x.box) for x in expected
        ]
        assert_both(asked.predict(pictures[-1]))
        asked.predict(255 - picture)


@pytest.mark.parametrize("boxes", [BOXES, PIXEL_BOXES])
def test_a_detectors_boxes_are_named_at_once_and_keep_their_ids(
    classifier, pictures, batches, boxes
):
    first = classifier.step(pictures[-1], boxes=np.array([*boxes.values()]))
    assert_both(first)
    later = played(classifier, pictures[-5:], boxes=[*boxes.values()][::-1])
    assert {x.label: x.id for x in later.subjects} == {x.label: x.id for x in first.subjects}
    assert len(batches) == 1
    assert classifier.step(pictures[-1], boxes=[]).subjects == ()


def test_many_boxes_are_all_looked_at_and_one_may_reach_past_the_edge(classifier, pictures):
    boxes = [(x / 10 - 0.02, 0.9, 0.08, 0.15) for x in range(10)]
    result = classifier.step(pictures[0], boxes=boxes)
    assert (len(result.subjects), len(result.unnamed)) == (0, 10)


@pytest.mark.parametrize(
    "boxes",
    [
        *(5, "0,0,1,1", (0, 0, 1, 1), [None], [{"left": 0}]),
        *([x] for x in [(0, 0, 1), (0, 0, 0, 1), (9, 9, -5, -5), (400, 0, 9, 9), [np.nan] * 4]),
    ],
)
def test_bad_boxes_are_refused_and_change_nothing(classifier, pictures, boxes):
    before = played(classifier, pictures)
    with pytest.raises(InputError, match="left, top, width"):
        classifier.step(pictures[0], boxes=boxes)
    assert [x.id for x in classifier.step(pictures[-1]).subjects] == [x.id for x in before.subjects]


def test_other_mistakes_are_named(colours, classifier, bundle_of, pictures):
    for mistake, words in [
        (lambda: Classifier(colours, watch="people"), "scene or subjects"),
        (lambda: Classifier(bundle_of("clap", "fp32", "cpu"), watch="subjects"), "can see"),
        (lambda: Classifier(colours).step(pictures[0], boxes=[]), "boxes are for subjects"),
        (lambda: classifier.step(None), "give a picture"),
        (lambda: classifier.step(pictures[0], time=np.nan), "number of seconds"),
    ]:
        with pytest.raises(InputError, match=words):
            mistake()


@pytest.mark.parametrize("times", [[5.0] * 3, [9, 2, 2.2], [1e9, 2e9, None]])
def test_a_subject_outlasts_a_clock_that_stops_or_jumps(classifier, pictures, times):
    ids = {x.id for x in played(classifier, pictures).subjects}
    for time in times:
        assert {x.id for x in classifier.step(pictures[-1], time=time).subjects} == ids


def test_step_all_takes_scenes_and_subjects_together(colours, pictures):
    classifiers = [Classifier(colours, watch=x) for x in ("subjects", "scene", "subjects")]
    for picture in pictures:
        busy, scene, empty = step_all(classifiers, [*[Frame(picture)] * 2, Frame(pictures[0])])
    assert_both(busy)
    assert (scene.watch, empty.label) == ("scene", "nothing")


def test_a_taught_subject_is_known_anywhere_and_takes_over_no_other(classifier):
    postman = Actor(figure(VIOLET), [(1, 0.2, 0.3), (3, 0.5, 0.3)])
    pictures = [picture for _, picture in film(garden(), 3, [postman])]
    [before] = played(classifier, pictures).subjects
    assert classifier.teach("the postman", pictures[-1]).is_subject
    [after] = classifier.step(pictures[-1]).subjects
    assert (before.label, after.label, after.id) == ("a person", "the postman", before.id)
    classifier.cut()
    actors = [walker(figure(VIOLET, (90, 50)), 1, y=0.8), walker(PERSON, 8, y=0.3)]
    found = visits(classifier, film(garden(), 14, actors))
    assert [x[0] for x in found] == ["the postman", "a person"]


def test_nothing_can_be_taught_and_forgotten(classifier, pictures):
    played(classifier, pictures)
    example = classifier.teach("NOTHING", pictures[-1], box=PIXEL_BOXES["a car"])
    result = classifier.step(pictures[-1])
    assert (by_label(result).keys(), len(result.unnamed)) == ({"a person"}, 1)
    assert classifier.labels == ("a person", "a car")
    classifier.forget([example.number])
    assert_both(classifier.step(pictures[-1]))


def test_an_unnamed_subjects_features_teach_it_and_are_stored(colours, tmp_path):
    pictures = [x for _, x in film(garden(), 3, [walker(figure(LIME), 0.5)])]
    with Classifier(colours, watch="subjects", state=tmp_path / "site.state") as classifier:
        [stranger] = played(classifier, pictures).unnamed
        features = {view: x[None] for view, x in stranger.features.items()}
        classifier.calibration.teach(features, ["a frog"], ["page"], is_subject=True)
        assert [x.id for x in classifier.step(pictures[-1]).subjects] == [stranger.id]
    resumed = Classifier(colours, watch="subjects", state=tmp_path / "site.state")
    assert played(resumed, pictures).label == "a frog"
    resumed.calibration.calibrator = Classifier(colours).calibrator
    assert resumed.step(pictures[-1]).label == "nothing"


def test_a_picture_of_another_scene_is_taught_whole(classifier, pictures):
    played(classifier, pictures)
    for photo in (figure(LIME)[..., :3], figure(LIME, (256, 384))[..., :3]):
        classifier.teach("a frog", photo)
        classifier.teach("a frog", photo, box=(0, 0, 1, 1))
        whole, boxed = classifier.calibrator.example_features("fused")[-2:]
        np.testing.assert_allclose(whole, boxed, atol=1e-6)


def test_examples_of_subjects_lie_idle_for_the_scene(colours, colours_with, pictures, tmp_path):
    with Classifier(colours, state=tmp_path / "site.state") as classifier:
        before = classifier.predict(pictures[-1]).logits
        for label in ("a car", "our van"):
            classifier.teach(label, pictures[-1], box=BOXES["a car"])
        np.testing.assert_allclose(classifier.predict(pictures[-1]).logits, before, atol=1e-4)
        assert classifier.labels == ("a person", "a car")
        assert classifier.subject_labels == ("a person", "a car", "our van")
        classifier.teach("our van", pictures[0])
        assert [x.index for x in classifier.examples] == [None, None, 2]
    other = colours_with(["our van", "a car"], 200 * np.eye(2, 5))
    with Classifier(other, state=tmp_path / "site.state") as classifier:
        kept = [(x.index, x.is_subject) for x in classifier.examples]
        assert kept == [(None, True), (None, True), (0, False)]


@pytest.mark.parametrize("device", ["host", *GPUS])
def test_a_frames_crops_are_one_batch_of_one_size(
    bundle_of, device, pictures, batches, monkeypatch
):
    """The demo also hears, so this takes its picture-only view."""
    if device != "host":
        need(device)
    monkeypatch.setitem(engines.ENGINES, "host", HostEngine)
    shapes, preparing = set(), launcher._preparing
    monkeypatch.setattr(launcher, "_preparing", lambda *x: shapes.add(x[2][1:]) or preparing(*x))
    bundle, found = bundle_of("cav-mae", "fp32", "tensorrt"), []
    for model in (Model(bundle, device="cpu"), Model(bundle, device=device, batch=4)):
        classifier = Classifier(model, watch="subjects")
        shapes.clear()  # of the parity check
        for picture in pictures:
            batches.clear()
            classifier.step(picture)
            assert len(batches) <= 1
        result = classifier.predict(picture, boxes=BOXES.values())
        found.append({x.box: x.features["video"] for x in result.subjects + result.unnamed})
    assert (batches[-1] >= 2, len(shapes), len(found[0])) == (True, 1, 2)
    for box, features in found[0].items():
        np.testing.assert_allclose(found[1][box], features, atol=1e-3)


def test_moving_crops_are_cut_as_looks_are():
    crops = list(moving_crops(film(garden(), 4, [walker(PERSON, 0.5)], noise=0)))
    pictures = dict(film(garden(), 4, [walker(PERSON, 0.5)], noise=0))
    assert len(crops) >= 14
    for crop in crops:
        np.testing.assert_array_equal(crop.picture, cut(pictures[crop.time], crop.box))
        np.testing.assert_array_equal(crop.background, cut(garden(), crop.box))


@pytest.mark.parametrize("classes", [1, 2, 5, 1000])
def test_probabilities_add_up_and_what_has_not_risen_is_nothing(classes):
    logits, behind = np.random.default_rng(classes).normal(0, 30, (2, 50, classes)).astype("f4")
    chances = subject_probabilities(logits, behind)
    assert (chances.shape, chances.min() >= 0) == ((50, classes + 1), True)
    np.testing.assert_allclose(chances.sum(1), 1, atol=1e-5)
    assert subject_probabilities(logits, logits)[:, -1].min() > 0.95


@pytest.mark.parametrize("seconds", [0, 0.04, 0.2, 2])
def test_tracks_stay_few_and_within_the_picture_among_random_boxes(seconds):
    rng, tracks = np.random.default_rng(0), []
    for _ in range(60):
        corners = np.sort(rng.random((rng.integers(8), 2, 2)), axis=1)
        boxes = [(*a.tolist(), *((b - a) * rng.random()).tolist()) for a, b in corners]
        tracks = follow(tracks, boxes, seconds)
        assert len({x.id for x in tracks}) == len(tracks) <= 2 * MOST_LOST
        for track in tracks:
            track.label = rng.choice(["nothing", "a cat", "a dog"])
            left, top, width, height = track.box
            assert 0 <= left < left + width <= 1 + 1e-9
            assert 0 <= top < top + height <= 1 + 1e-9
