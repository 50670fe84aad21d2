"""Each visit is one event, and nothing else is. The model is small; motion and tracks are real."""

import numpy as np
import pytest

import films
from films import CYAN, MAGENTA, Actor, figure, film, garden, sitter, visits, walker
from pgc_runtime import Classifier
from pgc_runtime.inference.subjects.finder import MOST_LOOKS

PERSON, CAR = figure(MAGENTA), figure(CYAN, (40, 80))
LONGEST_BLINDNESS = 3  # seconds, for one who arrives inside a shadow, a beam or a downpour
LOOKS_OF_A_VISIT = 8  # runs of the model, those of the background among them


def assert_visits(found, expected, leeway=1.5, delay=None):
    """An event starts within `delay` seconds, by default the `leeway` within which it ends."""
    assert [x[0] for x in found] == [x[0] for x in expected], found
    errors = np.abs(np.subtract([x[1:] for x in found], [x[1:] for x in expected]))
    assert (errors <= [delay or leeway, leeway]).all(), found


def test_a_still_scene_runs_no_model(classifier, batches):
    assert visits(classifier, film(garden(), 10, noise=5)) == []
    assert batches == []


@pytest.mark.parametrize(
    ("step", "timed"), [(0.2, True), (0.2, False), (0.04, True), (0.04, False), (2, True)]
)
def test_a_walk_is_one_event_at_any_frame_rate(classifier, step, timed):
    seconds = 12 if step == 2 else 4
    moments = film(garden(), seconds + 6, [walker(PERSON, 1, seconds)], step=step)
    assert_visits(visits(classifier, moments, timed), [("a person", 1, 1 + seconds)], 1 + step)


def test_a_box_follows_its_subject_with_few_looks(classifier, batches):
    actor, seen = walker(PERSON, 1), []
    for time, picture in film(garden(), 5, [actor]):
        subjects = classifier.step(picture).subjects
        for subject in subjects if time > 2 else ():
            left, top, width, height = subject.box
            assert (left + width / 2, top + height / 2) == pytest.approx(
                actor.centre(time), abs=0.02
            )
            assert (width * 384, height * 256) == pytest.approx((30, 70), abs=6)
            seen.append(subject.id)
    assert (len(seen), len(set(seen))) == (14, 1)
    assert sum(batches) <= 4


def test_one_who_sits_for_minutes_stays_costs_nothing_and_leaves_no_ghost(classifier, batches):
    def dusk(picture, time):
        return picture * (1 - time / 600)

    moments = film(garden(), 190, [sitter(PERSON, 1, 181)], dusk, step=0.5)
    assert_visits(visits(classifier, moments), [("a person", 1, 181)])
    assert sum(batches) <= 2 * LOOKS_OF_A_VISIT


def test_what_was_there_at_the_start_leaves_no_ghost(classifier):
    parked = Actor(CAR, [(0, 0.4, 0.6), (4, 0.4, 0.6), (7, 1.2, 0.6)])
    found = visits(classifier, film(garden(), 20, [parked, walker(PERSON, 9)]))
    assert_visits(found, [("a car", 4.5, 7), ("a person", 9, 14)])


def test_a_person_passes_before_a_parked_car(classifier):
    actors = [sitter(CAR, 1, 20), walker(PERSON, 6, 8)]
    found = visits(classifier, film(garden(), 23, actors))
    assert_visits(found, [("a car", 1, 20), ("a person", 6, 14)])


def test_a_person_stands_beside_a_car(classifier):
    actors = [
        sitter(CAR, 1, 16, 0.6),
        Actor(PERSON, [(5, -0.1, 0.6), (7, 0.46, 0.6), (20, 0.46, 0.6)]),
    ]
    found = visits(classifier, film(garden(), 20, actors))
    assert_visits(found, [("a car", 1, 16), ("a person", 5, 20)])


def test_two_who_cross_keep_their_ids(classifier):
    actors = [walker(PERSON, 1, 8), Actor(CAR, [(2, 1.1, 0.62), (9, -0.1, 0.62)])]
    found = visits(classifier, film(garden(), 12, actors))
    assert_visits(found, [("a person", 1, 9), ("a car", 2, 9)])


def test_a_visit_outlasts_a_moment_behind_a_pillar(classifier):
    scene = garden()

    def pillar(picture, _):
        picture[:, 160:220] = scene[:, 160:220]
        return picture

    found = visits(classifier, film(scene, 10, [walker(PERSON, 1, 6)], pillar))
    assert_visits(found, [("a person", 1, 7)])


def test_what_is_set_down_at_once_is_found_until_it_is_taken(classifier):
    found = visits(classifier, film(garden(), 25, [Actor(CAR, [(2, 0.3, 0.7), (20, 0.3, 0.7)])]))
    assert_visits(found, [("a car", 2, 20)])


def test_a_crowd_is_all_found_with_a_bound_on_each_frames_looks(classifier, batches):
    places = [(x, y) for x in (0.1, 0.3, 0.5, 0.7) for y in (0.2, 0.5, 0.8)]
    actors = [Actor(figure(MAGENTA, (40, 20)), [(1, x, y), (5, x + 0.25, y)]) for x, y in places]
    *_, last = (classifier.step(picture) for _, picture in film(garden(), 4, actors))
    assert len({x.id for x in last.subjects}) == len(places)
    assert max(batches) <= 2 * MOST_LOOKS


def test_what_fits_no_label_is_unnamed_and_fades(classifier, batches):
    moments = film(garden(), 20, [sitter(figure(films.LIME), 1, 40)])
    results = [classifier.step(picture) for _, picture in moments]
    assert not any(x.subjects for x in results)
    assert [x.label for x in results[15].unnamed] == ["nothing"]
    assert results[-1].unnamed == ()
    assert sum(batches) <= LOOKS_OF_A_VISIT


@pytest.mark.parametrize("nuisance", films.NUISANCES)
def test_a_nuisance_is_seldom_looked_at(classifier, batches, nuisance):
    """This model could hardly be fooled, so the test is of how often a larger one might be."""
    assert visits(classifier, film(garden(), 20, [], nuisance)) == []
    assert sum(batches) <= 20  # of a hundred frames


def sparing_colour(nuisance):
    """Infrared would hide the figures from a model of colours, so they keep theirs."""

    def applied(picture, time):
        red, green, blue = np.split(picture, 3, axis=2)
        return np.where(np.minimum(red, blue) > green + 100, picture, nuisance(picture, time))

    return applied if nuisance is films.infrared else nuisance


@pytest.mark.parametrize("nuisance", films.NUISANCES)
def test_visitors_are_found_during_a_nuisance_and_right_after(classifier, nuisance):
    actors = [walker(PERSON, 5, 4), walker(PERSON, 10, 4, y=0.7)]
    found = visits(classifier, film(garden(), 17, actors, sparing_colour(nuisance)))
    assert_visits(found, [("a person", 5, 9), ("a person", 10, 14)], delay=LONGEST_BLINDNESS)


@pytest.mark.parametrize("nuisance", films.NUISANCES)
def test_a_sitter_outlasts_a_nuisance(classifier, nuisance):
    moments = film(garden(), 24, [sitter(PERSON, 1, 18)], sparing_colour(nuisance))
    assert_visits(visits(classifier, moments), [("a person", 1, 18)], delay=LONGEST_BLINDNESS)


@pytest.mark.parametrize(
    ("labels", "rows"),
    [
        (["a person"], [[200, 0, 0, 0, 0]]),
        (["a person", "an empty room"], [[200, 0, 0, 0, 0], [-20, 0, 0, 0, 400]]),
        (["Nothing", "a person"], [[0, 200, 0, 0, 0], [200, 0, 0, 0, 0]]),
    ],
)
def test_other_lists_of_labels(colours_with, labels, rows):
    """The second's "an empty room" rises where the one who was there at the start has left."""
    classifier = Classifier(colours_with(labels, rows), watch="subjects")
    leaver = Actor(PERSON, [(0, 0.4, 0.6), (2, 0.4, 0.6), (5, 1.1, 0.6)])
    found = visits(classifier, film(garden(), 20, [leaver, walker(CAR, 7), walker(PERSON, 13)]))
    assert_visits(found, [("a person", 2.5, 5), ("a person", 13, 18)])
