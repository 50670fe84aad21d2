import numpy as np
import pytest

from pgc_core import InputError
from pgc_runtime import EventDetector, Result

LABELS = ["dog", "cat", "fox"]


def events_of(dog_scores, span=0, **options):
    """Ten frames a second; what the dog lacks goes evenly to the others."""
    detector, events = EventDetector(LABELS, **options), []
    for index, score in enumerate(dog_scores):
        logits = np.log([score, (1 - score) / 2, (1 - score) / 2])
        events += detector.update(Result(LABELS, logits, logits, {}, {}), index / 10, span)
    return [(x.event, x.label, round(x.score, 2), x.time) for x in events + detector.end_all(99)]


def test_flicker_and_a_dip_within_the_hysteresis_raise_nothing():
    scores = [0.9, 0.3] * 5 + [0.9] * 10 + [0.6] * 10 + [0.3, 0.99] * 5 + [0.3] * 10
    assert events_of(scores) == [("start", "dog", 0.9, 1.5), ("end", "dog", 0.99, 4.5)]


def test_windows_of_sound_count_for_what_they_span():
    assert events_of([0.3, 0.9, 0.3], span=1)[0] == ("start", "dog", 0.9, 0.1)
    assert events_of([0.9, 0.6, 0.9], span=0.25)[0] == ("start", "dog", 0.9, 0.2)
    assert events_of([0.9, 0.3, 0.9, 0.6, 0.6, 0.9], span=0.25) == events_of([0.9, 0.6] * 20) == []


def test_one_picture_starts_an_event_where_pictures_are_rare_but_two_end_it():
    expected = [("start", "dog", 0.9, 0.1), ("end", "dog", 0.9, 0.5)]
    assert events_of([0.3, 0.9, 0.3, 0.9, 0.3, 0.3], hold=0.04) == expected
    assert events_of([0.9, 0.3], hold=0.04) == events_of([0.3, 0.9, 0.3], hold=0.06) == []


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_scenes_new_label_ends_the_last_at_once(multi_label):
    detector, events = EventDetector(LABELS), []
    for time, logits in enumerate(np.array([[9, -9, -9], [9, -9, -9], [-9, 9, -9.0]])):
        result = Result(LABELS, logits, logits, {}, {}, multi_label=multi_label)
        events = [(x.event, x.label) for x in detector.update(result, 10 * time)]
    assert events == [("end", "dog")] * (not multi_label) + [("start", "cat")]


def test_a_filter_and_an_unsure_scene():
    assert events_of([0.9] * 10, only=["Cat"]) == events_of([0.4] * 100) == []
    assert [x[0] for x in events_of([0.9] * 10, only=["DOG"])] == ["start", "end"]


@pytest.mark.parametrize("name", ["nothing", "Nothing"])
def test_the_label_for_none_of_these_raises_no_event(name):
    labels = ["dog", name]
    detector = EventDetector(labels, hold=0)
    detector.watch(labels, 0)
    results = [Result(labels, x, x, {}, {}) for x in np.array([[0, 9.0], [9, 0], [0, 9]])]
    events = [x for time, result in enumerate(results) for x in detector.update(result, time)]
    assert [(x.event, x.label, x.time) for x in events] == [("start", "dog", 1), ("end", "dog", 2)]


def test_each_label_of_a_multi_label_model_has_its_own_score_and_events():
    detector, events = EventDetector(LABELS, hold=0), []
    for time, logits in enumerate(np.array([[-5, -12, -900], [3, 4, -9], [-3, 900, -9.0]])):
        result = Result(LABELS, logits, logits, {}, {}, multi_label=True)
        events += [(x.event, x.label, x.time) for x in detector.update(result, time)]
    assert events == [("start", "dog", 1), ("start", "cat", 1), ("end", "dog", 2)]
    assert result.to_dict()["scores"] == {"cat": 1, "dog": 0.047426, "fox": 0.000123}


@pytest.mark.parametrize("seed", range(10))
def test_starts_and_ends_alternate(seed):
    scores = np.random.default_rng(seed).uniform(0.3, 0.999, 60).repeat(4)
    kinds = [x[0] for x in events_of(scores, hold=0.2)]
    assert kinds == ["start", "end"] * max(len(kinds) // 2, 1)


@pytest.mark.parametrize("options", [{"only": ["emu"]}, {"threshold": 0.2, "hysteresis": 0.5}])
def test_settings_that_could_never_work(options):
    with pytest.raises(InputError):
        EventDetector(LABELS, **options)
