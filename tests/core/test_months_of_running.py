"""pgc through what a site delivers over months, on synthetic streams and on real features.

Each scenario runs on several streams of a model. On average pgc must do at least as well as the
frozen model, and no single run, being a few hundred frames, may fall WORST_HARM below it.
"""

from dataclasses import replace
from functools import cache
from itertools import permutations, product

import numpy as np
import pytest
from calibrators import contents, played
from numpy.testing import assert_allclose

import streams
from pgc_core.arrays import softmax
from shared_data import shared_path
from streams import NO_LABEL, VIEWS, Model, Stream, joined

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

HARM, WORST_HARM = 1.5, 4  # points
REAL = {
    "digits": ("clean", "hiss", "fog", "rain+fog"),
    "objects": ("clean", "rain", "helicopter+fog"),
    "unaligned": ("rain", "grain"),
    "zeroshot": ("clean", "grain"),
}


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


THREE_VIEWS = ["synthetic", "digits", full("objects"), full("unaligned")]
on_three_views = pytest.mark.parametrize("model", THREE_VIEWS)
on_every_model = pytest.mark.parametrize("model", [*THREE_VIEWS, full("zeroshot")])


@cache
def streams_of(model):
    """Return a model's streams, from the least damaged to the most."""
    if model == "synthetic":
        conditions = Model(12, 48, seed=1).conditions(2000)
        return [conditions[name] for name in ("clean", "audio", "both")]
    return [Stream.load(shared_path(f"data/streams/{model}-{x}.npz")) for x in REAL[model]]


def best_and_worst(model):
    return streams_of(model)[0], streams_of(model)[-1]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_no_worse(gains):
    assert np.mean(gains) >= 0, gains
    assert min(gains) > -WORST_HARM, gains


def gain(stream):
    return stream.gain(stream.adapted())


@on_every_model
def test_ordinary_frames_are_no_worse_after_5000_of_one_scene(model, rng):
    best, worst = best_and_worst(model)
    cases = [
        streams.after_static_scene(best[:800], 300, 5000, 0.05, rng),
        streams.after_static_scene(worst[:500], 0, 5000, 0.01, rng),
    ]
    assert_no_worse([gain(case) for case in cases])


@pytest.mark.full
@pytest.mark.parametrize("model", ["synthetic", "digits"])
def test_nor_after_a_scene_too_noisy_to_be_recognised(model, rng):
    best, worst = best_and_worst(model)
    cases = [
        streams.after_static_scene(best[:500], 0, 5000, 0.3, rng),
        streams.after_static_scene(worst[:800], 300, 5000, 0.5, rng),
    ]
    assert_no_worse([gain(case) for case in cases])


@on_every_model
def test_a_background_that_fits_no_label_raises_no_more_false_alarms(model, rng):
    best, worst = best_and_worst(model)
    cases = [
        streams.unknown_background(best, 1, 3, rng),
        streams.unknown_background(worst, len(worst.weight) // 3, 1, rng),
        streams.lookalike_background(worst, 0.6, 3, rng),
    ]
    fewer = []
    for case in cases:
        logits, frozen = case.adapted(), case.frozen()
        fewer += [case.false_alarms(frozen, x) - case.false_alarms(logits, x) for x in (0.5, 0.8)]
    assert np.mean(fewer) > -WORST_HARM, fewer


@pytest.mark.parametrize("model", ["synthetic", "digits"])
def test_a_standing_wrong_label_does_not_become_certain(model, rng):
    site = streams.lookalike_background(streams_of(model)[0], 0.5, 3, rng)
    site = site[site.labels == NO_LABEL][:1000]
    frozen, late = site.frozen()[500:], site.adapted()[500:]
    assert np.bincount(frozen.argmax(axis=1)).max() > 0.8 * len(frozen)
    assert softmax(late).max(axis=1).mean() <= softmax(frozen).max(axis=1).mean() + 0.02


@pytest.mark.parametrize("model", ["synthetic", "digits", full("objects")])
def test_a_class_that_fills_a_clean_stream_is_not_taken_for_a_shift(model, rng):
    rare = streams.rare(streams_of(model)[0], rng)[:1000]
    common, logits = replace(rare, counted=~rare.counted), rare.adapted()
    assert common.gain(logits) >= -HARM


@pytest.mark.parametrize("model", ["synthetic", "digits", full("objects")])
@pytest.mark.parametrize("share", [0.4, 0.8])
def test_nor_is_one_that_comes_in_no_order(model, share, rng):
    stream, gains = streams_of(model)[0], []
    for label in range(3):
        gains.append(gain(streams.dominated(stream, label, share, rng)))
    assert np.mean(gains) >= -HARM, gains
    assert min(gains) > -WORST_HARM, gains


def test_nor_is_one_whose_own_recordings_differ_as_classes_do(rng):
    stream = Stream.load(shared_path("data/streams/whisper_esc-clean.npz"))
    kept = ((stream.labels == label) | (rng.random(len(stream)) < 0.02) for label in range(8))
    assert_no_worse([gain(stream[frames]) for frames in kept])


@pytest.mark.parametrize("order", ["shuffled", "long-tail", "few", "bursts"])
def test_a_sensor_that_is_sure_of_something_else_does_no_harm(order, rng):
    """The pair's fused view is its sound beside its picture; here the sound is another clip's."""
    pair = Stream.load(shared_path("data/streams/pair-clean.npz"))[:1200]
    heard, seen = rng.permutation(pair.views["audio"]), pair.views["video"]
    deaf = replace(pair, views={"fused": heard + seen, "audio": heard, "video": seen})
    assert gain(streams.ORDERS[order](deaf, rng)) >= -HARM


@pytest.mark.parametrize("view", ["audio", "video"])
def test_a_steady_stream_of_one_view_is_not_taken_for_a_change(view):
    for stream in streams_of("digits")[-2:]:
        calibrator = stream.calibrator()
        calibrator.step(stream[:1000].only(view).views)
        assert calibrator.state.memory.count > 800


@on_three_views
@pytest.mark.parametrize("junk", streams.JUNK)
def test_junk_single_views_do_no_harm(model, junk, rng):
    for stream in best_and_worst(model):
        assert gain(streams.with_junk_views(stream[:300], junk, rng)) >= -HARM


@pytest.mark.parametrize("model", ["synthetic", full("digits"), full("objects")])
@pytest.mark.parametrize("recording", ["held", "overlapping"])
def test_1_and_30_frames_a_second_end_equally_accurate(model, recording, rng):
    stream = streams_of(model)[-1]
    clips, later = stream[:100], stream[1000:]
    slow, fast = stream.calibrator(), stream.calibrator()
    slow.step(clips.views)
    if recording == "held":
        fast.step(streams.noisy(clips[np.arange(3000) // 30], stream, 0.05, rng).views)
    else:
        fast.step(streams.filmed(clips, 30, rng).views, dict.fromkeys(VIEWS, 1 / 30))
    gains = [later.gain(calibrator.predict(later.views)) for calibrator in (slow, fast)]
    assert gains[0] > 2 * HARM
    assert gains[1] == pytest.approx(gains[0], abs=HARM)


def test_a_frame_with_nothing_new_teaches_nothing(tmp_path):
    stream = streams_of("synthetic")[-1]
    calibrator = stream.calibrator()
    calibrator.step(stream[:100].views)
    before = contents(calibrator, tmp_path)
    calibrator.step(stream[100:200].views, dict.fromkeys(VIEWS, 0))
    assert contents(calibrator, tmp_path) == before


def test_separate_files_are_not_consecutive_frames():
    stream = streams_of("synthetic")[-1]
    stream = stream[:400][np.argsort(stream.labels[:400], kind="stable")]
    last = stream[[-1]]
    joined_up, separate = stream.calibrator(), stream.calibrator()
    for calibrator in (joined_up, separate):
        calibrator.step(stream[:-1].views)
    separate.cut()
    alone = separate.predict(last.views)
    assert_allclose(separate.step(last.views), alone, atol=1e-5)
    assert joined_up.step(last.views)[0, last.labels[0]] > alone[0, last.labels[0]] + 0.5


@on_three_views
def test_with_a_view_absent_the_other_is_no_worse_and_it_recovers(model):
    alone, recovered = [], []
    for stream, left in zip(streams_of(model)[-2:], ("video", "audio"), strict=True):
        without, after = stream[300:700].only(left), stream[700:1300]
        interrupted, undisturbed = stream.calibrator(), stream.calibrator()
        for calibrator in (interrupted, undisturbed):
            calibrator.step(stream[:300].views)
        alone.append(without.gain(interrupted.step(without.views)))
        recovered.append(after.gain(interrupted.step(after.views)))
        assert recovered[-1] >= after.gain(undisturbed.step(after.views)) - 2 * HARM
    assert_no_worse(alone)
    assert_no_worse(recovered)


@on_three_views
def test_with_a_view_absent_for_good_the_other_is_no_worse(model):
    cases = [(x, x[:400].only(left)) for x in streams_of(model) for left in ("audio", "video")]
    assert_no_worse([left.gain(whole.calibrator().step(left.views)) for whole, left in cases])


@pytest.mark.parametrize("model", ["synthetic", "digits", full("zeroshot")])
@pytest.mark.parametrize(("factor", "count"), [(0, 50), (1e-4, 1), (1e6, 1), (1e9, 30)])
def test_zeros_and_outliers_do_no_harm(model, factor, count):
    stream = streams_of(model)[-1][:300]
    logits = streams.with_faults(stream, 100, count, factor).adapted()
    assert np.isfinite(logits).all()
    assert (
        stream[-200:].accuracy(logits[-200:])
        >= stream[-200:].accuracy(stream.adapted()[-200:]) - HARM
    )


@pytest.mark.parametrize("model", ["synthetic", full("digits")])
@pytest.mark.parametrize(("before", "count"), [(0, 1), (0, 60), (3, 1), (30, 300)])
def test_outliers_that_come_first_or_take_over_do_no_lasting_harm(model, before, count):
    stream = streams_of(model)[-1][:800]
    late, logits = stream[-400:], streams.with_faults(stream, before, count, 1e6).adapted()
    assert late.gain(logits[-400:]) >= 0.5 * late.gain(stream.adapted()[-400:]) > 0


@pytest.mark.parametrize(
    ("model", "before"),
    [
        ("synthetic", 40),
        ("digits", 40),
        *(full(model, 40) for model in ("objects", "unaligned", "zeroshot")),
        *(full(model, 300) for model in ("synthetic", *REAL)),
    ],
)
def test_a_change_of_conditions_does_no_harm_to_a_short_stream(model, before):
    pairs = permutations(streams_of(model), 2)
    assert_no_worse([gain(joined([first[:before], then[-200:]])) for first, then in pairs])


@pytest.mark.full
def test_the_answer_does_not_stick_when_damage_moves_to_the_other_sensor():
    """So early, the change may go unnoticed, and the new shift looks like a run of one class."""
    _, hiss, fog, _ = streams_of("digits")
    late = []
    for before, start in product((25, 30, 35, 40), range(0, 1600, 200)):
        then = fog[start : start + 200]
        parts = [hiss[-start - before - 1 :][:before], then[:100]]
        late.append(gain(joined([*(part.uncounted() for part in parts), then[100:]])))
    assert_no_worse(late)


def test_a_shift_that_looks_like_a_skew_does_no_harm_to_a_lone_view():
    """If it went uncorrected, the learned frequencies would add to the head's bias."""
    assert gain(Model(12, 32, seed=7).stream(3000, 0.6, 0.6).only("fused")) >= 0


@pytest.mark.parametrize("sharpness", [0.05, 10])
def test_a_flat_or_a_sharp_head_gains_too(sharpness):
    stream = streams_of("synthetic")[-1][:400]
    scaled = replace(stream, weight=sharpness * stream.weight, bias=sharpness * stream.bias)
    assert gain(scaled) >= 0.7 * gain(stream) > 0


@pytest.mark.parametrize("order", streams.ORDERS)
def test_no_order_loses_and_each_keeps_its_scores_usable(order, rng):
    cases = [streams.ORDERS[order](x, rng)[:800] for x in streams_of("synthetic")[1:]]
    runs = [(case, case.adapted()) for case in cases]
    assert min(case.gain(logits) for case, logits in runs) >= 0
    runs = [(case[case.counted], logits[case.counted]) for case, logits in runs]
    excess = [x.calibration_error(logits) - x.calibration_error(x.frozen()) for x, logits in runs]
    assert np.mean(excess) <= 1


def test_the_damaged_view_is_reported_as_the_less_reliable():
    model = Model(12, 48, seed=1)
    for damaged, healthy in permutations(("audio", "video")):
        stream = model.stream(200, **{damaged: 1})
        played(calibrator := stream.calibrator(), stream)
        assert calibrator.reliability[damaged] < calibrator.reliability[healthy]


@pytest.mark.full
def test_late_accuracy_is_as_good_as_early_and_memory_is_flat():
    """A short form of benchmarks/calibrator_soak.py."""
    stream = Model(12, 48, seed=2).stream(24_000, audio=0.9)
    calibrator = stream.calibrator()
    size, logits = calibrator.nbytes, calibrator.step(stream.views)
    assert calibrator.nbytes == size
    early, late = (stream[x].gain(logits[x]) for x in (slice(1000, 7000), slice(-6000, None)))
    assert late >= early - HARM > 0


@pytest.mark.parametrize("classes", [2, 3])
def test_with_few_classes_a_steady_stream_is_not_taken_for_a_change(classes):
    stream = streams_of("digits")[1]
    few = replace(stream, weight=stream.weight[:classes], bias=stream.bias[:classes])
    few = few[few.labels < classes]
    calibrator = few.calibrator()
    calibrator.step(few.views)
    assert calibrator.state.memory.count > len(few) / 2


def test_a_lone_biased_view_of_two_classes_is_not_pushed_further_by_the_prior():
    stream, gains = streams_of("digits")[1].only("fused"), []
    for pair in ([0, 1], [2, 3], [4, 5], [6, 7], [8, 9]):
        labels = np.searchsorted(pair, stream.labels)
        two = replace(stream, weight=stream.weight[pair], bias=stream.bias[pair], labels=labels)
        gains.append(gain(two[np.isin(stream.labels, pair)]))
    assert min(gains) >= -HARM, gains
