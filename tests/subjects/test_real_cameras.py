"""SigLIP on real recordings, with nuisances laid over them and with examples taught."""

import json
from functools import cache
from itertools import takewhile

import cv2
import numpy as np
import pytest

from clips import invoke
from films import NUISANCES, STEP, Actor, film, sitter, visits, walker
from pgc_export.cli import export
from pgc_runtime import Classifier, Model
from pgc_runtime.media import read_moments
from shared_data import shared_path

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    bundle, labels = tmp_path_factory.mktemp("siglip") / "bundle", "data/sites/labels.txt"
    result = invoke(export, "--backbone", "siglip", "--labels", shared_path(labels), "-o", bundle)
    assert result.exit_code == 0, result.stderr
    return Model(bundle)


@pytest.fixture
def classifier(siglip):
    return Classifier(siglip, watch="subjects")


@cache
def recording(name, seconds=46):
    """Return a recording's first pictures, five a second."""
    folder = shared_path("data/sites/cameras")
    path = folder / json.loads((folder / f"{name}.json").read_text())["recording"]
    moments = takewhile(lambda x: x.time < seconds, read_moments(path, None, STEP))
    return [x.image for x in moments]


def at(name, seconds):
    return recording(name)[round(seconds / STEP)]


def cut_out(name, seconds, height):
    """Return the largest thing in a picture that differs greatly from the first, in RGBA."""
    picture = at(name, seconds)
    is_new = cv2.absdiff(picture, at(name, 0)).max(2) > 60
    contours = cv2.findContours(is_new.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[
        0
    ]
    largest = max(contours, key=cv2.contourArea)
    mask = cv2.drawContours(np.zeros(is_new.shape, np.uint8), [largest], 0, 255, cv2.FILLED)
    x, y, across, down = cv2.boundingRect(largest)
    figure = np.dstack([picture, mask])[y : y + down, x : x + across]
    return cv2.resize(figure, (across * height // down, height), interpolation=cv2.INTER_AREA)


def photo(name, width):
    picture = cv2.imread(str(shared_path(f"data/raw/photos/{name}.jpg")))
    size = width, width * picture.shape[0] // picture.shape[1]
    return cv2.cvtColor(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2RGBA)


def over(nuisance, pictures):
    for index, picture in enumerate(pictures):
        changed = nuisance(picture.astype(np.float32), index * STEP)
        yield index * STEP, changed.clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("nuisance", NUISANCES)
@pytest.mark.parametrize("name", ["hall", "tree"])
def test_a_nuisance_raises_nothing(classifier, name, nuisance):
    """Cars are parked under the tree."""
    assert visits(classifier, film(at(name, 0), 16, [], nuisance)) == []


@pytest.mark.parametrize("nuisance", NUISANCES)
def test_a_real_visit_is_one_event_through_a_nuisance(classifier, nuisance):
    """She is in the room from 6 s to 19.5 s, and stands still for most of that."""
    [(label, start, end)] = visits(classifier, over(nuisance, recording("room")[:112]))
    assert (label, start, end) == (
        "a person",
        pytest.approx(7, abs=1.5),
        pytest.approx(20, abs=1.5),
    )


def test_a_sitter_and_a_parked_car_stay_until_they_leave(classifier):
    person, car = cut_out("room", 35, 110), cut_out("road", 16.6, 130)
    actors = [sitter(car, 1, 130, 0.75), sitter(person, 6, 120, 0.3)]
    found = visits(classifier, film(at("highway", 15), 140, actors))
    assert [x[0] for x in found] == ["a car", "a person"]
    np.testing.assert_allclose([x[1:] for x in found], [(1.5, 130), (6.5, 120)], atol=1.5)


def test_our_dog_is_known_anywhere_and_other_dogs_are_not_ours(classifier):
    scene, ours = at("lobby", 0), photo("225_malinois", 110)
    for _, picture in film(scene, 2, [Actor(ours, [(0.5, 0.25, 0.25), (2, 0.25, 0.25)])]):
        classifier.step(picture)
    classifier.teach("our dog", picture)
    classifier.cut()
    smaller = np.ascontiguousarray(photo("225_malinois", 80)[:, ::-1])
    dogs = [smaller, photo("195_Boston_bull", 100), photo("230_Shetland_sheepdog", 100)]
    actors = [walker(dog, 1 + 7 * index, y=0.75) for index, dog in enumerate(dogs)]
    assert [x[0] for x in visits(classifier, film(scene, 22, actors))] == [
        "our dog",
        *["a dog"] * 2,
    ]


def test_one_person_is_taught_and_the_next_is_still_a_person(classifier):
    pictures = recording("room")
    for picture in pictures[:60]:
        classifier.step(picture)
    classifier.teach("the postman", picture)
    classifier.cut()
    found = visits(classifier, ((i * STEP, x[:, ::-1]) for i, x in enumerate(pictures)))
    assert [[label for label, start, end in found if start < x < end] for x in (14, 35)] == [
        ["the postman"],
        ["a person"],
    ]


@pytest.mark.parametrize(("name", "start"), [("hall", 5), ("hall", 7), ("shop", 9)])
def test_someone_who_is_in_the_first_picture_is_found(classifier, name, start):
    pictures = recording(name)[round(start / STEP) :][:20]
    found = [[x.label for x in classifier.step(y).subjects if x.score >= 0.8] for y in pictures]
    assert "a person" in found[-1]
