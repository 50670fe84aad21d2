"""What pgc's model promises: probabilities, a class for none, and one batch for many cameras."""

from dataclasses import replace

import numpy as np
import pytest
from calibrators import contents, small_stream
from numpy.testing import assert_allclose

from calibrator_ablation import camera as recorded
from pgc_core import InputError, create_calibrator, step_all
from pgc_core.arrays import softmax
from pgc_core.pgc.options import PgcOptions
from pgc_core.pgc.runs import REDRAWN, Runs, forward
from shared_data import shared_path
from streams import Model, Stream

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
THRESHOLD = 0.8  # of an event, by default


def camera(name, labels, condition="clean"):
    return recorded(shared_path(f"data/cameras/{name}.npz"), condition, labels)


def test_before_it_has_learned_the_scores_are_the_frozen_models():
    stream = small_stream()
    assert_allclose(
        softmax(stream.calibrator().predict(stream.views)), softmax(stream.frozen()), atol=1e-3
    )


@pytest.mark.parametrize("name", ["digits-rain", "objects-fog", "siglip_cifar-fog"])
def test_a_score_is_the_chance_of_being_right(name):
    stream = Stream.load(shared_path(f"data/streams/{name}.npz"))[:1200]
    logits = stream.adapted()
    assert stream.calibration_error(logits) < 12
    is_sure = softmax(logits).max(axis=1) >= THRESHOLD
    assert stream[is_sure].accuracy(logits[is_sure]) > 100 * THRESHOLD
    assert is_sure.sum() > np.sum(softmax(stream.frozen()).max(axis=1) >= THRESHOLD)


def test_a_person_whom_the_head_doubts_reaches_the_threshold():
    room = camera("room", ["a person", "an empty room", "a car"], "night")
    ours, frozen = (softmax(x)[:, 0] >= THRESHOLD for x in (room.adapted(), room.frozen()))
    assert frozen[room.labels == 0].mean() < 0.2
    assert ours[room.labels == 0].mean() > 0.6
    assert not ours[room.labels == 1].any()


@pytest.mark.parametrize("is_crossed", [False, True])
@pytest.mark.parametrize("name", ["room", "road"])
def test_an_empty_scene_that_has_no_label_is_none_of_them(name, is_crossed):
    stream = camera(name, ["a person", "a car", "a dog", "a cat", "a parcel"])
    stream = stream if is_crossed else stream[stream.labels == 1]
    ours, frozen = (
        softmax(x)[stream.labels == 1].max(axis=1) for x in (stream.adapted(), stream.frozen())
    )
    assert np.mean(ours >= THRESHOLD) <= np.mean(frozen >= THRESHOLD) + 0.05


@pytest.mark.parametrize("sharpness", [0.4, 1])
def test_a_label_that_comes_for_the_first_time_is_not_held_down(sharpness):
    labels = ["a person", "an empty room", "a car"]
    room, road = (camera(x, labels, "night") for x in ("room", "road"))
    room, road = (replace(x, weight=sharpness * x.weight) for x in (room, road))
    calibrator, cars = room.calibrator(), road[road.labels == 0][::2]
    calibrator.step(room.views)
    ours, frozen = (softmax(x)[:, 2] for x in (calibrator.step(cars.views), cars.frozen()))
    assert np.sum(ours >= THRESHOLD) >= 0.5 * np.sum(frozen >= THRESHOLD) > 0


def test_an_overlapping_window_is_not_tempered_as_a_whole_frame_is():
    room = camera("room", ["a person", "an empty room"], "night")
    whole, overlapping = room.calibrator(), room.calibrator()
    for calibrator in (whole, overlapping):
        calibrator.step(room[:400].views)
        calibrator.cut()
    frame = room[[400]].views
    gaps = [np.ptp(x) for x in (whole.step(frame), overlapping.step(frame, {"fused": 0.125}))]
    assert gaps[1] > 1.5 * gaps[0]


def test_a_new_scene_that_stays_soon_outlives_the_last_ones_run():
    room = camera("room", ["a person", "an empty room"])
    calibrator, person = room.calibrator(), room[[400]]
    calibrator.step(room[:360].views)
    assert (room.labels[359], person.labels[0]) == (1, 0)
    scores = softmax(calibrator.step(person[np.zeros(12, int)].views))[:, 0]
    assert scores[-1] == pytest.approx(softmax(calibrator.predict(person.views))[0, 0], abs=0.02)
    assert scores[-1] >= scores[0]


@pytest.mark.parametrize("seed", range(5))
def test_the_filter_is_the_forward_algorithm(seed):
    rng, runs, options = np.random.default_rng(seed), Runs(3), PgcOptions()
    lengths, yes = len(REDRAWN), np.array([True])
    for alone in rng.dirichlet(np.ones(4), 6):
        usual = (runs.counts + 1 / 4) / (runs.counts.sum() + 1)
        moves = [(1 - x) * np.eye(4) + x * usual for x in REDRAWN[:, 0]]
        joint = np.array([runs.beliefs[0, k] @ moves[k] for k in range(lengths)]) * alone / usual
        found = forward([runs], alone[None], np.ones((1, 1)), np.ones(1), yes, yes, options)
        assert_allclose(found[0], joint.sum(axis=0) / joint.sum())
        assert_allclose(runs.beliefs[0].sum(axis=0), found[0])


def test_the_shift_of_a_stream_is_recovered():
    rng, shift = np.random.default_rng(0), np.array([2.0, -1, 0, 0.5, -1.5, 0])
    rows = 5 * np.eye(6)[rng.integers(6, size=1000)] + shift + rng.standard_normal((1000, 6))
    calibrator = create_calibrator("pgc", np.eye(6))
    calibrator.step({"fused": rows})
    assert_allclose(calibrator.state.fit.shifts[0, 0], shift, atol=0.3)


def test_a_full_memory_keeps_a_rare_class():
    stream = Model(4, 24).stream(2000)
    rare, common = stream[stream.labels == 3][:6], stream[stream.labels < 2][:300]
    calibrator = stream.calibrator(capacity=64)
    calibrator.step(rare.views)
    calibrator.step(common.views)
    memory, rows = calibrator.state.memory, rare.views["fused"]
    cosines = memory.frames.features[0] @ rows.T / np.linalg.norm(rows, axis=1)
    assert np.sum(cosines.max(axis=0) > 0.9999) >= 4


def site(stream):
    """Cameras of one model that were taught different things, and two of other kinds."""
    cameras = [stream.calibrator() for _ in range(5)] + [stream.calibrator("dota")]
    cameras.append(replace(stream, weight=2 * stream.weight).calibrator())
    cameras[1].teach(stream[:2].views, [0, 1])
    cameras[2].teach(stream[2:3].views, ["new"])
    cameras[3].teach(stream[3:5].views, ["other", 2])
    cameras[4].restrict(["class 1", "class 2"])
    return cameras


def test_cameras_in_a_batch_answer_as_they_do_alone():
    stream = Model(5, 12).stream(700, audio=0.8)
    stream = replace(stream, weight=stream.weight.astype(np.float64))
    together, apart = site(stream), site(stream)
    for step in range(100):
        frames = [stream[[100 * x + step // (1 + x % 2)]] for x in range(7)]
        frames = [
            (x.only("audio") if (step + i) % 9 == 0 else x).views for i, x in enumerate(frames)
        ]
        novelties = [{"audio": 0.5} if x % 3 else None for x in range(7)]
        expected = [x.step(*rest) for x, *rest in zip(apart, frames, novelties, strict=True)]
        for ours, theirs in zip(step_all(together, frames, novelties), expected, strict=True):
            assert_allclose(ours, theirs, atol=1e-4)
        assert [x.reliability for x in together] == [pytest.approx(x.reliability) for x in apart]


def test_a_batch_with_a_bad_frame_teaches_no_camera(tmp_path):
    stream = small_stream()
    cameras, frames = site(stream), [stream[[x]].views for x in range(7)]
    before = [contents(x, tmp_path / str(i)) for i, x in enumerate(cameras)]
    for bad in (
        {"fused": np.full((1, 12), np.nan)},
        stream[:2].views,
        {"depth": frames[0]["fused"]},
    ):
        with pytest.raises(InputError):
            step_all(cameras, [*frames[:-1], bad])
    with pytest.raises(InputError, match="each calibrator once"):
        step_all([cameras[0]] * 2, frames[:2])
    assert [contents(x, tmp_path / str(i)) for i, x in enumerate(cameras)] == before


def test_a_restricted_calibrator_chooses_among_its_labels():
    stream = small_stream()
    calibrator = stream.calibrator(labels=list("abcde"))
    calibrator.restrict(["b", "new"])
    assert set(calibrator.step(stream.views).argmax(axis=1)) == {1}
    calibrator.teach(stream[:1].views, ["new"])
    assert set(calibrator.step(stream.views).argmax(axis=1)) == {1, 5}
    calibrator.restrict(None)
    assert len(set(calibrator.predict(stream.views).argmax(axis=1))) > 2


def test_an_example_is_scored_by_the_others():
    room = camera("room", ["a dog", "a cat"])
    rows = np.concatenate([np.flatnonzero(room.labels == x)[5:95:30] for x in (0, 1)])
    calibrator = room.calibrator()
    calibrator.restrict(["busy", "free"])
    calibrator.teach(room[rows[[0, 3]]].views, ["busy", "free"])
    assert_allclose(calibrator.held_out_scores(), 0, atol=1e-6)  # no other example has its label
    calibrator.teach(room[rows[[1, 2, 4, 5]]].views, ["busy", "busy", "free", "free"])
    assert min(calibrator.held_out_scores()) > 0.5
    calibrator.teach(room[[rows[2] + 1, rows[2] + 2]].views, ["free"] * 2, as_one=True)
    calibrator.teach(room[:1].views, ["fox"], is_subject=True)
    *_, mistaken, subject = calibrator.held_out_scores()
    assert mistaken < 0.5
    assert np.isnan(subject)
