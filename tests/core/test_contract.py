"""What every method promises."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from calibrators import VARIANTS, contents, played, small_stream, started
from numpy.testing import assert_allclose, assert_array_equal

from pgc_core import METHODS, InputError, MemoryLimitError, create_calibrator, load_calibrator
from streams import VIEWS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
every_variant = pytest.mark.parametrize("variant", VARIANTS)


@every_variant
def test_equal_streams_give_equal_outputs_and_so_does_a_reset(variant):
    calibrator, stream = started(variant), small_stream()
    first = played(calibrator, stream)
    assert_array_equal(played(started(variant), stream), first)
    calibrator.reset()
    assert_array_equal(played(calibrator, stream), first)


def test_calibrators_hold_one_copy_of_equal_heads_and_their_own_of_any_other():
    weight = small_stream().weight.astype(np.float64)
    first, second = (create_calibrator(x, weight.copy()) for x in ("pgc", "source"))
    assert np.shares_memory(first.weight, second.weight)
    for other in (weight * (1 + 1e-13), weight.astype(np.float32), weight.reshape(2, -1)):
        assert_array_equal(create_calibrator("pgc", other).weight, other, strict=True)


@every_variant
def test_the_callers_arrays_are_neither_changed_nor_kept(variant):
    stream = small_stream()
    weight, bias = stream.weight.copy(), stream.bias.copy()
    calibrator = started(variant, replace(stream, weight=weight, bias=bias))
    weight[:], bias[:] = np.nan, np.nan
    outputs = []
    for index in range(len(stream)):
        frame = stream[[index]].views
        logits = calibrator.step(frame)
        outputs.append(logits.copy())
        for view, rows in frame.items():
            assert_array_equal(rows[0], stream.views[view][index])
            rows[:] = np.nan
        logits[:] = np.nan
    assert_array_equal(np.concatenate(outputs), played(started(variant), stream))


@every_variant
def test_step_learns_and_predict_does_not(variant, tmp_path):
    calibrator, stream = started(variant), small_stream()
    fresh = contents(calibrator, tmp_path)
    played(calibrator, stream[:60])
    learned = contents(calibrator, tmp_path)
    assert (learned == fresh) == (calibrator.method == "source")
    together = calibrator.predict(stream[60:].views)
    apart = [calibrator.predict(stream[[index]].views)[0] for index in range(60, len(stream))]
    assert_allclose(together, apart, rtol=1e-3, atol=1e-3)
    assert contents(calibrator, tmp_path) == learned


@every_variant
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("stop", [0, 1, 43])
def test_a_saved_state_resumes_to_the_same_outputs(variant, dtype, stop, tmp_path):
    stream = replace(small_stream(), weight=small_stream().weight.astype(dtype))
    calibrator = started(variant, stream)
    if stop:
        played(calibrator, stream[:stop], {"audio": 0.7})
    calibrator.save(tmp_path / "state")
    resumed = load_calibrator(tmp_path / "state")
    assert (resumed.method, resumed.options) == (calibrator.method, calibrator.options)
    assert (resumed.views, resumed.dtype) == (VIEWS, dtype)
    rest = stream[stop : stop + 40]
    assert_array_equal(played(resumed, rest), played(calibrator, rest))


def with_video(value):
    def spoil(frame):
        frame["video"][-1, 3] = value
        return frame

    return spoil


BAD_FRAMES = {
    "a NaN": with_video(np.nan),
    "an infinity": with_video(-np.inf),
    "a value past": with_video(1e30),
    r"shape \(2, 11\)": lambda frame: frame | {"video": frame["video"][:, 1:]},
    r"shape \(12,\)": lambda frame: frame | {"video": frame["video"][0]},
    r"shape \(0, 12\)": lambda frame: {"fused": frame["fused"][:0]},
    "one row a frame": lambda frame: frame | {"video": frame["video"][:1]},
    "got.*depth": lambda frame: frame | {"depth": frame["video"]},
    r"got \[\]": lambda frame: {},
    "got ndarray": lambda frame: frame["fused"],
    "video features are not": lambda frame: frame | {"video": None},
    "audio features are not": lambda frame: frame | {"audio": frame["audio"] * 1j},
}


@every_variant
def test_bad_input_is_refused_and_leaves_the_state_untouched(variant, tmp_path):
    calibrator, stream = started(variant), small_stream()
    played(calibrator, stream[:30])
    before = contents(calibrator, tmp_path)
    for message, spoil in BAD_FRAMES.items():
        for call in (calibrator.step, calibrator.predict):
            with pytest.raises(InputError, match=message):
                call(spoil(stream[[30, 31]].views))
    for novelty in ({"audio": 1.5}, {"audio": np.nan}, {"audio": "all"}, {"depth": 1}):
        with pytest.raises(InputError, match="from 0 to 1"):
            calibrator.step(stream[[30]].views, novelty)
    assert contents(calibrator, tmp_path) == before


@every_variant
def test_the_head_decides_the_dtype_and_both_agree(variant):
    stream = small_stream()
    wide = replace(stream, weight=stream.weight.astype(np.float64))
    narrow_logits = played(started(variant), stream, convert=np.float64)
    wide_logits = played(started(variant, wide), stream)
    assert (narrow_logits.dtype, wide_logits.dtype) == (np.float32, np.float64)
    assert_allclose(narrow_logits, wide_logits, rtol=0.02, atol=0.02)


@every_variant
def test_two_classes_give_two_columns_and_useful_answers(variant):
    stream = small_stream(classes=2, width=32)
    logits = played(started(variant, stream), stream)
    assert logits.shape == (len(stream), 2)
    assert stream.accuracy(logits) > 60


@every_variant
@pytest.mark.parametrize("views", [("audio",), ("audio", "video"), ("fused", "video")])
def test_any_view_may_be_absent(variant, views):
    stream = small_stream()[:30].only(*views)
    logits = played(started(variant), stream)
    assert logits.shape == (30, 5)
    assert np.isfinite(logits).all()


@every_variant
def test_memory_stays_the_same_and_within_its_estimate(variant):
    calibrator, stream = started(variant), small_stream()
    at_first = calibrator.nbytes
    played(calibrator, stream)
    assert calibrator.nbytes == at_first
    estimate = 4 * calibrator.state_numbers(5, 12, len(VIEWS), calibrator.options)
    assert at_first <= 1.2 * estimate


@pytest.mark.parametrize(
    ("method", "options", "free", "fitting"),
    [
        ("adapgc", {}, 100e6, "pgc"),
        ("dota", {}, 100e6, "pgc"),
        ("gda", {"covariance": "class"}, 100e6, "pgc"),
        ("pgc", {}, 20e6, "gda"),
        ("pgc", {}, 5e6, "source"),
    ],
)
def test_a_method_too_large_is_refused_before_it_allocates(
    method, options, free, fitting, monkeypatch
):
    monkeypatch.setattr("pgc_core.methods.free_bytes", lambda like: free)
    weight = np.ones((309, 768), np.float32)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryLimitError, match=f"{method} needs .* use the method {fitting},"):
            create_calibrator(method, weight, None, VIEWS, **options)
        assert tracemalloc.get_traced_memory()[1] < weight.nbytes
    finally:
        tracemalloc.stop()
    assert create_calibrator(fitting, weight, None, VIEWS).nbytes < free


def test_a_method_that_needs_terabytes_is_refused_on_this_machine():
    with pytest.raises(MemoryLimitError, match="use the method"):
        create_calibrator("adapgc", np.ones((1000, 30_000), np.float32))


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("no method 'tent'", {"method": "tent"}),
        ("no option 'rate'", {"rate": 1}),
        ("gamma is nan", {"method": "adapgc", "gamma": np.nan}),
        ("rho is '1'", {"method": "dota", "rho": "1"}),
        ("distinct names", {"views": "fused"}),
        ("distinct names", {"views": ("fused", "fused")}),
        ("expected float32 or float64", {"weight": np.eye(3, dtype=np.float16)}),
        (r"shape \(classes, width\)", {"weight": np.ones(3)}),
        ("one per class", {"bias": np.ones(4)}),
        ("a NaN", {"bias": np.full(3, np.nan)}),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(message, arguments):
    with pytest.raises(InputError, match=message):
        create_calibrator(**{"method": "pgc", "weight": np.eye(3)} | arguments)


def test_the_five_methods_are_there_and_pgc_comes_first():
    assert list(METHODS) == ["pgc", "adapgc", "dota", "gda", "source"]
