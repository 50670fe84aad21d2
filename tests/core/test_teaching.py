"""Examples: at once, for good, for new labels, and through a change of the head's labels."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgc_core import InputError, StateError, create_calibrator, load_calibrator
from shared_data import shared_path
from streams import Model, Stream

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
NAMES = tuple("abcdefgh")


@cache
def conditions():
    return Model(8, 48, seed=3).conditions(1200)


def real(name):
    return Stream.load(shared_path(f"data/streams/{name}.npz"))


def examples_of(stream, each, classes=None):
    classes = range(len(stream.weight)) if classes is None else classes
    return stream[np.concatenate([np.flatnonzero(stream.labels == c)[-each:] for c in classes])]


def taught(stream, examples, **options):
    calibrator = stream.calibrator(**options)
    calibrator.teach(examples.views, examples.labels)
    return calibrator


@pytest.mark.parametrize("before", [0, 2, 300])
@pytest.mark.parametrize("sharpness", [1, 20])
def test_an_example_takes_effect_at_once_whatever_the_head_says(before, sharpness):
    stream = conditions()["clean"]
    stream = replace(stream, weight=sharpness * stream.weight, bias=sharpness * stream.bias)
    calibrator, frame = stream.calibrator(), stream[[-1]]
    if before:
        calibrator.step(stream[:before].views)
    for label in (int(frame.frozen().argmin()), 8):
        calibrator.teach(frame.views, [label])
        assert calibrator.predict(frame.views).argmax() == label
        assert calibrator.step(frame.views).argmax() == label
        calibrator.forget([calibrator.examples[-1].number])
    assert calibrator.predict(frame.views).shape == (1, 8)
    assert calibrator.predict(frame.views).argmax() == frame.labels[0]


@pytest.mark.parametrize("name", ["dino_pacs-art", "whisper_esc-clean", "digits-clean"])
@pytest.mark.parametrize("others", [0, 4])
def test_a_class_that_the_head_lacks_is_learned_from_four_examples(name, others):
    whole = real(name)
    last = len(whole.weight) - 1
    stream = replace(whole, weight=whole.weight[:-1], bias=whole.bias[:-1])
    calibrator = taught(stream, examples_of(whole, 4, range(last + 1) if others else [last]))
    stream = stream[:800]
    hits, is_new = calibrator.step(stream.views).argmax(1) == stream.labels, stream.labels == last
    assert hits[is_new].mean() > 0.6
    frozen = stream.frozen().argmax(axis=1) == stream.labels
    assert hits[~is_new].mean() > frozen[~is_new].mean() - 0.03


@pytest.mark.parametrize("seconds", [13, 26, 2])
def test_one_example_on_a_real_camera_loses_no_other_person(seconds):
    camera = np.load(shared_path("data/cameras/room.npz"))
    rows = [list(camera["names"]).index(x) for x in ("a person", "an empty room", "a car")]
    weight, labels = camera["embeddings"][rows], camera["labels"]
    stream = Stream(weight, 0 * weight[:, 0], {"fused": camera["clean"]}, labels, labels >= 0)
    example = stream[[np.abs(camera["times"] - seconds).argmin()]]
    assert stream.gain(taught(stream, example).step(stream.views)) >= 0


def test_examples_guide_what_is_learned_from_unlabelled_frames():
    stream = real("resnet_pacs-cartoon")
    guided, alone = taught(stream, examples_of(stream, 4)), stream.calibrator()
    shown, later = guided.predict(stream[800:1200].views), stream[800:1200]
    for calibrator in (guided, alone):
        calibrator.step(stream[:800].views)
    both = later.accuracy(guided.predict(later.views))
    assert both > later.accuracy(shown)
    assert both > later.accuracy(alone.predict(later.views)) + 5


@pytest.mark.parametrize("name", ["whisper_esc-hiss", "dino_pacs-sketch"])
def test_one_wrong_example_among_ten_does_little_harm(name):
    stream = real(name)
    right = examples_of(stream, 2)[:10]
    wrong = replace(right, labels=np.r_[right.labels[-1], right.labels[1:]])
    stream = stream[:600]
    good, bad = (stream.accuracy(taught(stream, x).step(stream.views)) for x in (right, wrong))
    assert bad > good - 2
    assert bad > stream.accuracy(stream.frozen())


@pytest.mark.parametrize("name", ["whisper_esc-hiss", "dino_pacs-sketch"])
@pytest.mark.parametrize("classes", [1, 2, 5])
def test_examples_of_some_classes_do_no_harm(name, classes):
    stream = real(name)
    calibrator, stream = taught(stream, examples_of(stream, 1, range(classes))), stream[:600]
    assert stream.gain(calibrator.step(stream.views)) > 0


def test_examples_outlast_a_full_memory_and_changes_of_conditions():
    whole = conditions()
    clean = replace(whole["clean"], weight=whole["clean"].weight[:7], bias=whole["clean"].bias[:7])
    examples = examples_of(whole["clean"], 4)
    calibrator = taught(clean, examples, capacity=256)
    size = calibrator.nbytes
    for name in ("clean", "both", "audio", "clean", "video"):
        stream = whole[name][:500]
        answers = calibrator.step(stream.views).argmax(axis=1)
        assert np.mean(answers[stream.labels == 7] == 7) > (0.5 if name == "clean" else 0.25), name
    assert calibrator.nbytes == size
    assert_array_equal(calibrator.predict(examples.views).argmax(axis=1), examples.labels)


def test_examples_are_listed_saved_and_removed(tmp_path):
    stream = conditions()["both"]
    calibrator = stream.calibrator(labels=NAMES)
    calibrator.step(stream[:150].views)
    calibrator.teach(stream[200:203].views, ["c", "parcel", 0], ["x.jpg", "y.jpg", "z.jpg"])
    calibrator.teach(stream[203:204].only("video").views, ["fox"])
    calibrator.save(tmp_path / "state")
    resumed = load_calibrator(tmp_path / "state")
    assert resumed.labels == (*NAMES, "parcel", "fox")
    assert [(x.number, x.label, x.source) for x in resumed.examples][:3] == [
        (1, "c", "x.jpg"),
        (2, "parcel", "y.jpg"),
        (3, "a", "z.jpg"),
    ]
    assert_array_equal(resumed.step(stream[300:380].views), calibrator.step(stream[300:380].views))
    resumed.forget([2])
    assert [(x.number, x.index) for x in resumed.examples] == [(1, 2), (3, 0), (4, 8)]
    assert resumed.predict(stream[203:204].only("video").views).argmax() == 8
    resumed.reset()
    assert (resumed.labels, resumed.examples) == (NAMES, ())


def test_a_head_with_other_labels_inherits_what_still_applies():
    stream, order = conditions()["both"], np.array([6, 1, 2, 7, 4, 5, 3])

    def with_classes(rows):
        labels = [NAMES[row] for row in rows]
        head = stream.weight[rows], stream.bias[rows]
        return create_calibrator("pgc", *head, tuple(stream.views), labels=labels)

    earlier, later, fresh = with_classes(np.arange(7)), with_classes(order), with_classes(order)
    earlier.step(stream[:800].views)
    shown = examples_of(stream, 1, [0, 1, 7])
    earlier.teach(shown.views, ["a", "b", "h"])
    later.inherit(earlier)
    assert later.labels == fresh.labels
    assert [x.index for x in later.examples] == [None, 1, 3]
    rest = stream[800:][stream.labels[800:] > 0]
    kept, lost = (order[x.predict(rest.views).argmax(axis=1)] for x in (later, fresh))
    assert np.mean(kept == rest.labels) > np.mean(lost == rest.labels) + 0.1
    again = with_classes(np.arange(8))
    again.inherit(later)
    assert again.predict(shown.views).argmax(axis=1).tolist() == [0, 1, 7]
    with pytest.raises(StateError, match="another method or network"):
        Model(8, 20).stream(8).calibrator().inherit(later)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0], "one label for each"),
        ("ab", "one label for each"),
        ([0, 9], "no class 9"),
        ([-1, 0], "no class -1"),
        ([0.5, 1], "give a class number"),
        (["a", " "], "give a class number"),
    ],
)
def test_bad_examples_are_refused_and_change_nothing(labels, message):
    stream = conditions()["clean"]
    calibrator = taught(stream, stream[:3])
    before = calibrator.predict(stream[:9].views)
    with pytest.raises(InputError, match=message):
        calibrator.teach(stream[:2].views, labels)
    with pytest.raises(InputError, match="no example 4"):
        calibrator.forget([1, 4])
    assert_array_equal(calibrator.predict(stream[:9].views), before)


def test_the_papers_methods_say_that_they_take_no_examples():
    stream = conditions()["clean"]
    with pytest.raises(InputError, match="use the method pgc"):
        taught(stream, stream[:3], method="dota")


@pytest.mark.parametrize("method", ["pgc", "source"])
def test_two_models_of_their_own_widths_pair_with_no_fused_view(method, tmp_path):
    joint = real("pair-hiss")[:600]
    halves = {"audio": slice(512), "video": slice(512, 900)}
    weights = {view: joint.weight[:, half] for view, half in halves.items()}
    views = {view: joint.views[view][:, half] for view, half in halves.items()}
    calibrator = create_calibrator(method, weights, dict.fromkeys(halves, joint.bias))
    alone = {view: rows @ weights[view].T + joint.bias for view, rows in views.items()}
    assert_allclose(calibrator.source_logits(views), sum(alone.values()) / 2, atol=1e-4)
    assert joint.accuracy(calibrator.step(views)) > max(map(joint.accuracy, alone.values())) + 5
    calibrator.save(tmp_path / "state")
    heard = {"audio": views["audio"]}
    assert_array_equal(load_calibrator(tmp_path / "state").step(heard), calibrator.step(heard))
