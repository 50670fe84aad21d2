"""The same code on other array libraries.

array-api-strict's `device1` allows only the standard's calls and refuses arrays from elsewhere, so
it stands in for a GPU where there is none.
"""

from dataclasses import replace
from functools import partial

import array_api_strict
import numpy as np
import pytest
from array_api_compat import device
from calibrators import VARIANTS, played, small_stream, started
from numpy.testing import assert_allclose

from pgc_core import load_calibrator, step_all
from pgc_core.arrays import to_numpy
from pgc_runtime.extras import DeviceError, gpu_name, require
from streams import Model


@pytest.fixture(params=["strict", pytest.param("cupy", marks=pytest.mark.gpu)])
def convert(request):
    if request.param == "strict":
        return partial(array_api_strict.asarray, device=array_api_strict.Device("device1"))
    try:
        gpu_name()
    except DeviceError as error:
        pytest.skip(f"no GPU for CuPy: {error}")
    return require("cupy").asarray


def in_float64(frames):
    stream = small_stream(width=52)[:frames]
    return replace(stream, weight=stream.weight.astype(np.float64))


@pytest.mark.parametrize("variant", VARIANTS)
def test_outputs_and_state_files_agree_with_numpy(variant, convert, tmp_path):
    stream = in_float64(48)
    theirs = started(variant, replace(stream, weight=convert(stream.weight)))
    ours = started(variant, stream)
    expected = played(ours, stream)
    assert theirs.nbytes == ours.nbytes
    assert_allclose(played(theirs, stream[:36], convert=convert), expected[:36], rtol=1e-5)

    theirs.save(tmp_path / "state")
    assert_allclose(played(load_calibrator(tmp_path / "state"), stream[36:]), expected[36:], 1e-5)
    resumed = load_calibrator(tmp_path / "state", like=theirs.weight)
    assert_allclose(played(resumed, stream[36:], convert=convert), expected[36:], rtol=1e-5)


@pytest.mark.parametrize("variant", VARIANTS)
def test_float32_results_stay_on_the_device_of_the_head(variant, convert):
    stream = small_stream()
    weight = convert(stream.weight)
    calibrator = started(variant, replace(stream, weight=weight))
    batch = stream[[*range(20), 19, 3]].views  # in NumPy, as the engines give it, with repeats
    results = [calibrator.step(batch), calibrator.step({"audio": 0 * batch["audio"][:1]})]
    calibrator.cut()
    for logits in (*results, calibrator.predict(batch)):
        assert (type(logits), logits.dtype) == (type(weight), weight.dtype)
        assert device(logits) == device(weight)
        assert np.isfinite(to_numpy(logits)).all()


def test_teaching_and_a_full_memory_agree_with_numpy(convert):
    stream = in_float64(90)
    theirs = replace(stream, weight=convert(stream.weight)).calibrator(capacity=32)
    ours = stream.calibrator(capacity=32)
    for calibrator in (ours, theirs):
        calibrator.step(stream[:20].views)
        calibrator.teach(stream[20:24].views, [0, 1, 5, 5])
        calibrator.forget([1])
    assert_allclose(played(theirs, stream, convert=convert), played(ours, stream), 1e-4, 1e-4)


def test_between_refits_pgc_reads_from_the_device_twice_for_all_cameras(monkeypatch):
    stream, readings = Model(5, 12).stream(400, audio=0.8), []
    on_device = replace(stream, weight=array_api_strict.asarray(stream.weight))
    cameras = [on_device.calibrator(growth=1e6, interval=1e6) for _ in range(8)]
    for camera in cameras:
        camera.step(stream[:4].views)
    kind = type(on_device.weight)
    for name in ("__bool__", "__float__", "__int__", "__index__", "__dlpack__"):

        def counted(*arguments, read=getattr(kind, name), **options):  # noqa: B008
            readings.append(read)
            return read(*arguments, **options)

        monkeypatch.setattr(kind, name, counted)
    for index in range(10, 30):
        step_all(cameras, [stream[[index + 40 * x]].views for x in range(8)])
    assert len(readings) == 2 * 20  # one checks the features, and one brings the answers
