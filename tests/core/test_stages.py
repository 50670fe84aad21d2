"""Each stage of pgc by itself, on seeded cases whose answer is known."""

from dataclasses import fields

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from pgc_core import InputError, create_calibrator
from pgc_core.arrays import softmax
from pgc_core.head import Head
from pgc_core.pgc import centring, fusion, gaussians, refit, scores, weighting
from pgc_core.pgc.fit import Fit
from pgc_core.pgc.frames import Heads
from pgc_core.pgc.memory import Memory, Projected
from pgc_core.pgc.options import PgcOptions
from pgc_core.pgc.prior import Prior
from streams import VIEWS, Model, by_class, joined

OPTIONS, CLASSES, FRAMES = PgcOptions(), 8, 800
EVENLY = np.full(FRAMES, 1 / FRAMES)
seeded = pytest.mark.parametrize("rng", range(3), indirect=True)


@pytest.fixture
def rng(request):
    return np.random.default_rng(request.param)


def heads_of(*views):
    return Heads(dict.fromkeys(views, Head(np.eye(CLASSES), np.zeros(CLASSES))), CLASSES)


def logits_of(rng, present, offset=0):
    labels = rng.integers(present, size=FRAMES)
    logits = 5 * np.eye(CLASSES)[labels] + rng.standard_normal((FRAMES, CLASSES)) + offset
    return logits - logits.mean(axis=1, keepdims=True), labels


def test_there_are_at_most_twenty_constants_and_bad_ones_are_refused():
    assert len(fields(PgcOptions)) <= 20
    for options in ({"capacity": 2.5}, {"share": 1}, {"rank": "8"}, {"outlier": np.nan}):
        with pytest.raises(InputError, match="give a"):
            create_calibrator("pgc", np.eye(3), **options)


@seeded
@pytest.mark.parametrize(("present", "expected"), [(1, 0), (2, 0), (CLASSES, 1)])
def test_diversity_tells_many_classes_from_few_whatever_the_offset(rng, present, expected):
    logits, _ = logits_of(rng, present, rng.standard_normal(CLASSES))
    assert centring.diversity(heads_of("fused"), logits, EVENLY, OPTIONS) == expected


@seeded
def test_prevalence_tells_a_common_class_from_a_favoured_one(rng):
    heads, favoured = heads_of("fused"), 3 * np.eye(CLASSES)[0]
    common = centring.prevalence(heads, logits_of(rng, 2)[0], EVENLY, OPTIONS)
    assert common[:2].min() > 0.7
    assert not common[2:].any()
    assert not centring.prevalence(heads, logits_of(rng, 8, favoured)[0], EVENLY, OPTIONS).any()


@seeded
def test_dominance_tells_a_class_in_most_frames_from_a_favoured_one(rng):
    heads, first = heads_of("fused"), np.eye(CLASSES)[0]
    noise, is_common = rng.standard_normal((FRAMES, CLASSES)), rng.random((FRAMES, 1)) < 0.8
    true = np.where(is_common, 5 * first + noise, logits_of(rng, CLASSES)[0])
    favoured = logits_of(rng, CLASSES, 6 * first)[0]
    assert [centring.dominance(heads, x, EVENLY, OPTIONS) for x in (true, favoured)] == [1, 0]


@seeded
def test_the_offset_is_recovered_and_a_junk_view_gets_no_weight(rng):
    heads, offset = heads_of(*VIEWS), rng.standard_normal(CLASSES)
    heard, junk = logits_of(rng, CLASSES, offset)[0], logits_of(rng, CLASSES)[0]
    frames = heads.frames({"fused": heard, "audio": heard, "video": junk})
    fit, weights = Fit.empty(heads, 4, False), np.tile(EVENLY[:, None], 3)
    explained = fusion.fit_mixture(heads, fit, frames, weights)
    centring.fit_offsets(heads, fit, frames, weights, np.ones((3, CLASSES)))
    assert_allclose(fit.offsets[1], offset - offset.mean(), atol=0.2)
    view_weights = fusion.view_weights(heads, fit, frames, weights, explained, OPTIONS)
    assert_allclose(view_weights, [0.5, 1, 0], atol=1e-6)


@seeded
def test_sensors_that_add_up_to_the_fused_view_get_its_mean_when_nothing_is_centred(rng):
    heads, bias = heads_of(*VIEWS), rng.standard_normal(CLASSES)
    heard, seen = logits_of(rng, CLASSES)[0], logits_of(rng, CLASSES)[0]
    frames = heads.frames(
        {"fused": heard + seen + bias, "audio": heard + bias, "video": seen + bias}
    )
    fit, weights = Fit.empty(heads, 4, False), np.tile(EVENLY[:, None], 3)
    fusion.fit_mixture(heads, fit, frames, weights)
    centring.fit_offsets(heads, fit, frames, weights, np.zeros((3, CLASSES)))
    fused, *sensors = (frames.logits - fit.offsets).swapaxes(0, 1)
    assert_allclose(sum(sensors), fused, atol=1e-4)


@seeded
def test_sensors_conflict_only_if_both_are_sure_and_unrelated(rng):
    heads, (seen, labels) = heads_of(*VIEWS), logits_of(rng, CLASSES)
    agreeing = 5 * np.eye(CLASSES)[labels] + rng.standard_normal(seen.shape)
    unrelated, conflicts = logits_of(rng, CLASSES)[0], []
    for heard in (agreeing, 0.1 * unrelated, unrelated):
        frames = heads.frames({"fused": heard + seen, "audio": heard, "video": seen})
        fit, weights = Fit.empty(heads, 4, False), np.tile(EVENLY[:, None], 3)
        conflicts.append(fusion.conflict(heads, fit, frames, weights, OPTIONS))
    assert conflicts == [0, 0, 1]


@seeded
def test_a_true_common_class_is_discounted_and_a_favoured_one_hardly(rng):
    heads, common = heads_of("fused"), rng.random((FRAMES, 1)) < 0.5
    logits, first = logits_of(rng, CLASSES)[0], np.eye(CLASSES)[0]
    noise = rng.standard_normal(logits.shape)
    true, favoured = (
        weighting.discounts(heads, heads.frames({"fused": x}), np.ones(FRAMES), OPTIONS)
        for x in (np.where(common, 5 * first + noise, logits), 0.3 * logits + noise + 2 * first)
    )
    assert true[0] < 0.2 < 0.6 < favoured[0]
    assert_array_equal(true[1:], 1)


def test_the_gaussians_outweigh_the_head_once_a_class_has_more_frames_than_it_is_worth():
    heads, counts = heads_of("fused"), np.full(CLASSES, OPTIONS.prior_frames)
    weights = [gaussians.weight(heads, x * counts, heads.one, OPTIONS) for x in (1 / 9, 1, 9)]
    assert_allclose(weights, [0.5, 1, 1.5])
    assert gaussians.weight(heads, 9 * counts, heads.zero, OPTIONS) == 1


@seeded
def test_scales_even_out_the_noise(rng):
    heads, noise = heads_of("fused"), np.array([1, 2] * 4)
    frames = heads.frames({"fused": noise * rng.standard_normal((FRAMES, CLASSES))})
    fit = Fit.empty(heads, 4, False)
    centring.fit_scales(heads, fit, frames, EVENLY, heads.one, OPTIONS)
    deviations = (frames.logits[:, 0] * fit.scales).std(axis=0)
    assert deviations.max() < 1.25 * deviations.min()


@seeded
def test_the_discriminant_agrees_with_scikit_learns(rng):
    labels, mixing = np.arange(FRAMES) % CLASSES, rng.standard_normal((CLASSES, CLASSES))
    rows = (3 * np.eye(CLASSES)[labels] + rng.standard_normal((FRAMES, CLASSES))) @ mixing
    rows = np.hstack([rows, np.full((FRAMES, 1), 100)])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    head = Head(np.eye(CLASSES, CLASSES + 1), np.zeros(CLASSES))
    heads, options = Heads({"fused": head}, CLASSES), PgcOptions(shrinkage=1e-4, prior_frames=1e-4)
    fit, memory = Fit.empty(heads, options.rank, False), Memory.empty(heads, 0, options)
    frames = heads.frames({"fused": rows})
    memory.put(0, Projected(frames, 0, 0), np.eye(CLASSES)[labels])
    gaussians.fit_subspace(heads, fit, memory, 0, EVENLY)
    gaussians.fit_discriminant(heads, fit, memory, 0, EVENLY, options)
    ours = (fit.points(heads, frames)[:, 0] @ fit.directions[0] + fit.intercepts[0]).argmax(axis=1)
    assert np.mean(ours == LinearDiscriminantAnalysis().fit(rows, labels).predict(rows)) > 0.95


@seeded
def test_neighbours_mend_labels_in_runs_and_leave_shuffled_ones(rng):
    logits, labels = logits_of(rng, CLASSES)
    heads, order = heads_of("fused"), np.argsort(labels)
    soft = softmax(logits + 2 * rng.standard_normal(logits.shape))
    assert_allclose(refit.with_neighbours(heads, soft.copy(), heads.one), soft, atol=0.1)
    mended = refit.with_neighbours(heads, soft[order], heads.one).argmax(axis=1)
    assert np.mean(mended == labels[order]) > np.mean(soft.argmax(axis=1) == labels) + 0.1


@seeded
def test_the_prior_expects_a_run_to_go_on_and_little_of_a_shuffled_stream(rng):
    labels, spreads = rng.integers(CLASSES, size=200), []
    for stream in (labels, np.sort(labels)[:190]):
        prior = Prior.empty(CLASSES)
        for label in stream:
            prior.learn(8 * np.eye(CLASSES)[label], OPTIONS)
        assert prior.belief.sum() == pytest.approx(1)
        spreads.append(np.ptp(prior.logits(prior.belief)))
    assert spreads[0] < 1 < 3 < spreads[1]
    assert prior.logits(prior.belief).argmax() == stream[-1]


@seeded
def test_tempering_keeps_the_order_and_reaches_the_odds(rng):
    for _ in range(200):
        logits = rng.choice([1, 10, 100]) * rng.standard_normal(rng.choice([2, 5, 300]))
        label = int(logits.argmax())
        odds = rng.uniform(0.1, 1) * scores.log_odds(logits, label)
        if odds > 0.05:
            flatter = scores.tempered(logits, label, odds)
            assert_array_equal(flatter.argsort(), logits.argsort())
            assert scores.log_odds(flatter, label) == pytest.approx(odds, abs=0.02)


def test_a_full_memory_forgets_the_oldest_frames_and_spares_a_rare_label():
    heads, labels = heads_of("fused"), np.r_[3, np.zeros(31, int)]
    memory = Memory.empty(heads, 0, PgcOptions(capacity=32))
    frames = heads.frames({"fused": np.arange(1.0, 33)[:, None] * np.eye(CLASSES)[0]})
    memory.put(0, Projected(frames, 0, 0), np.eye(CLASSES)[labels])
    memory.make_room(heads, 4)
    assert_allclose(memory.frames[memory.seen].lengths[:, 0], np.r_[1, 6:33])


@pytest.mark.parametrize("quick", [0, 2**30], ids=["a step a frame", "at once"])
def test_the_memorys_points_are_always_in_the_present_subspace(quick, monkeypatch):
    monkeypatch.setattr("pgc_core.pgc.calibrator.QUICK_REFIT", quick)
    stream = Model(5, 24).stream(90, audio=0.8)
    calibrator = stream.calibrator(capacity=40, rank=8)
    for index in range(len(stream)):
        calibrator.step(stream[[index]].views)
        if index == 50:
            calibrator.teach(stream[:2].views, [0, 5])
        memory, fit = calibrator.state.memory, calibrator.state.fit
        expected = fit.points(calibrator.layout, memory.frames[: memory.end])
        assert_allclose(memory.points[: memory.end], expected, atol=1e-5)
    assert expected.all()


def test_repeats_are_remembered_once():
    stream = Model(12, 48).stream(60)
    calibrator = stream.calibrator()
    calibrator.step(stream[np.r_[np.repeat(np.arange(60), 3), np.arange(60)]].views)
    assert calibrator.state.memory.count == 60


@seeded
def test_a_change_of_conditions_starts_afresh_and_a_change_of_class_does_not(rng):
    model = Model(12, 48, seed=1)
    changing = joined([model.stream(300), model.stream(100, audio=0.8)])
    counts = []
    for stream in (changing, by_class(model.stream(400), rng)):
        (calibrator := stream.calibrator()).step(stream.views)
        counts.append(calibrator.state.memory.count)
    assert counts[0] < 130 < 390 < counts[1]
