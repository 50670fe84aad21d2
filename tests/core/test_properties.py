"""Seeded random cases of what must hold for any head and any stream."""

from dataclasses import replace

import numpy as np
import pytest
from calibrators import played, small_stream
from numpy.testing import assert_allclose, assert_array_equal

from pgc_core import METHODS, create_calibrator, load_calibrator
from pgc_core.arrays import softmax
from streams import VIEWS, Model, bursts

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def odd_frames(rng, width, count):
    """Yield frames with views missing, and stretches that repeat, vanish or change in size."""
    rows, scale = rng.standard_normal((len(VIEWS), 1, width)), 1.0
    for _ in range(count):
        if rng.random() < 0.1:
            scale = rng.choice([1, 1, 1, 0, 1e-30, 1e-8, 1e5, 1e10])
        if rng.random() < 0.8:
            rows = rng.standard_normal(rows.shape) + rng.choice([0, 3])
        present = rng.permutation(len(VIEWS))[: rng.choice([1, 2, 3, 3, 3])]
        yield {VIEWS[index]: scale * rows[index] for index in present}


@pytest.mark.parametrize("seed", range(40))
def test_pgc_stays_finite_and_resumable_on_any_head_and_stream(seed, tmp_path):
    rng = np.random.default_rng(seed)
    classes, width = rng.choice([1, 2, 3, 30]), rng.choice([1, 2, 9, 60])
    weight = rng.choice([0, 1e-4, 1, 1, 100]) * rng.standard_normal((classes, width), np.float32)
    bias = rng.choice([0, 1, 50]) * rng.standard_normal(classes)
    calibrator = create_calibrator("pgc", weight.astype(np.float32), bias, VIEWS)
    for frame in odd_frames(rng, width, 150):
        logits = calibrator.step(frame, {"audio": rng.choice([0, 0.3, 1, 1])})
        assert np.isfinite(logits).all()
        shares = calibrator.reliability
        assert shares.keys() == frame.keys()
        assert min(shares.values()) >= 0
        assert sum(shares.values()) == pytest.approx(1)
        if rng.random() < 0.03:
            calibrator.cut()
    calibrator.save(tmp_path / "state")
    assert load_calibrator(tmp_path / "state").nbytes == calibrator.nbytes


def in_float64(seed):
    rng = np.random.default_rng(seed)
    stream = bursts(Model(6, 16, seed).stream(150, audio=0.8), rng)
    return replace(stream, weight=stream.weight.astype(np.float64)), rng


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(2))
def test_the_order_of_the_classes_does_not_matter(method, seed):
    stream, rng = in_float64(seed)
    order = rng.permutation(len(stream.weight))
    reordered = replace(stream, weight=stream.weight[order], bias=stream.bias[order])
    expected = played(stream.calibrator(method), stream)[:, order]
    assert_allclose(played(reordered.calibrator(method), stream), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_pgc_ignores_rotation_and_units_of_the_features(seed):
    stream, rng = in_float64(seed)
    turn, unit = np.linalg.qr(rng.standard_normal((16, 16)))[0], 10 ** rng.uniform(-2, 2)
    views = {view: unit * rows.astype(np.float64) @ turn for view, rows in stream.views.items()}
    weight = stream.weight @ turn / unit
    moved = replace(stream, weight=weight, views=views)
    assert_allclose(softmax(moved.adapted()), softmax(stream.adapted()), atol=1e-4)


def test_pgc_takes_the_rows_of_a_step_as_frames_in_order():
    stream = small_stream()
    assert_array_equal(stream.adapted(), played(stream.calibrator(), stream))


@pytest.mark.parametrize("case", ["a frame is taught twice", "a view is missing", "few directions"])
def test_rounding_decides_nothing_where_the_frames_span_less_than_the_subspace(case):
    stream = small_stream(width=52)[:40]
    answers = []
    for seed in range(2):
        rng, views = np.random.default_rng(seed), {}
        for view, rows in stream.views.items():
            rows = rows.astype(np.float64)
            if case == "few directions":
                rows = rows[:, :6] @ stream.views[view][:6]
            views[view] = rows * (1 + 1e-14 * rng.standard_normal(rows.shape))
        if case == "a view is missing":
            views["audio"][::2] = 0
        rounded = replace(stream, weight=stream.weight.astype(np.float64), views=views)
        calibrator = rounded.calibrator()
        if case == "a frame is taught twice":
            calibrator.teach(rounded[[0, 0, 1]].views, [0, 0, 1])
        answers.append(played(calibrator, rounded))
    assert_allclose(*answers, atol=1e-4)
