import json
import struct
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from calibrators import VARIANTS, played, small_stream, started
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

from pgc_core import InputError, MemoryLimitError, StateError, load_calibrator, state_file
from pgc_core.state_file import LARGEST_HEADER, read_snapshot, write_snapshot


def saved(variant, folder):
    calibrator, path = started(variant), folder / "state"
    played(calibrator, small_stream()[:20])
    calibrator.save(path)
    return calibrator, path


@pytest.fixture
def pgc(tmp_path):
    return saved(("pgc", {}), tmp_path)


def assert_refused_and_kept(calibrator, path, message):
    before = path.read_bytes()
    with pytest.raises(StateError, match=message):
        load_calibrator(path, model_id=calibrator.model_id)
    with pytest.raises(StateError, match=message):
        calibrator.save(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_damaged_file_is_refused_and_never_overwritten(variant, tmp_path):
    calibrator, path = saved(variant, tmp_path)
    good = path.read_bytes()
    for bad in (good[:-1], good[:5], good + b"\0", good[:-1] + bytes([good[-1] ^ 1]), b"notes\n"):
        path.write_bytes(bad)
        assert_refused_and_kept(calibrator, path, "damaged")


@pytest.mark.parametrize("variant", VARIANTS)
def test_another_models_file_is_refused_and_never_overwritten(variant, tmp_path):
    _, path = saved(variant, tmp_path)
    stream, (method, options) = small_stream(), variant
    for other in (
        started(variant, replace(stream, bias=stream.bias + 0.01)),
        started(variant, small_stream(classes=2, width=32)),
        stream.calibrator(method, model_id="other labels", **options),
    ):
        assert_refused_and_kept(other, path, "another model")


def test_precision_does_not_make_another_model(pgc):
    narrow, path = pgc
    stream = small_stream()
    fresh = replace(stream, weight=stream.weight.astype(np.float64)).calibrator()
    wide = load_calibrator(path, like=fresh.weight, model_id=fresh.model_id)
    assert wide.dtype == np.float64
    assert_allclose(wide.predict(stream.views), narrow.predict(stream.views), atol=1e-3)
    with pytest.raises(InputError, match="like is float16"):
        load_calibrator(path, like=np.ones(1, np.float16))


def test_a_newer_format_is_refused_with_the_fix(pgc):
    calibrator, path = pgc
    description = json.dumps({"format_version": 4})
    save_file({"weight": calibrator.weight}, path, metadata={"pgc_state": description})
    assert_refused_and_kept(calibrator, path, "format 4; upgrade")


@pytest.mark.parametrize("metadata", [None, {"pgc_state": "[" * 100_000}, {"pgc_state": "7"}])
def test_other_safetensors_files_are_refused(pgc, metadata):
    calibrator, path = pgc
    save_file({"weight": calibrator.weight}, path, metadata=metadata)
    assert_refused_and_kept(calibrator, path, "not a state file")


def test_a_failed_save_leaves_the_last_file_and_nothing_else(pgc, monkeypatch):
    def fill_the_disk(arrays, draft, metadata):
        draft.write_bytes(b"half")
        raise OSError("no space left")

    calibrator, path = pgc
    before = path.read_bytes()
    monkeypatch.setattr(state_file, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        calibrator.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_an_empty_file_holds_no_state_and_may_be_replaced(pgc):
    calibrator, path = pgc
    path.write_bytes(b"")
    with pytest.raises(StateError, match="damaged"):
        load_calibrator(path)
    calibrator.save(path)
    assert load_calibrator(path).model_id == calibrator.model_id


def test_a_folder_is_not_a_state_file(pgc, tmp_path):
    for call in (load_calibrator, pgc[0].save):
        with pytest.raises(InputError, match="not a regular file"):
            call(tmp_path)


@pytest.mark.parametrize("excess", [0, 8])
def test_the_header_is_limited(pgc, excess):
    calibrator, path = pgc
    good = path.read_bytes()
    end = 8 + struct.unpack("<Q", good[:8])[0]
    padded = good[8:end].ljust(LARGEST_HEADER + excess)
    path.write_bytes(struct.pack("<Q", len(padded)) + padded + good[end:])
    if excess:
        assert_refused_and_kept(calibrator, path, "damaged")
    else:
        assert load_calibrator(path).method == "pgc"


def test_a_file_larger_than_the_free_memory_is_refused_unread(tmp_path, monkeypatch):
    path = tmp_path / "state"
    small_stream(width=256).calibrator("adapgc").save(path)
    monkeypatch.setattr(state_file, "free_bytes", lambda like: path.stat().st_size - 1)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryLimitError, match="MB of memory are free"):
            load_calibrator(path)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 10
    finally:
        tracemalloc.stop()


def mutated(good, rng):
    """Change, drop or add a few bytes, mostly in the header."""
    data, header = bytearray(good), 8 + struct.unpack("<Q", good[:8])[0]
    place = int(rng.integers(rng.choice([8, header, header, len(good)])))
    new = (
        rng.bytes(4)
        if rng.random() < 0.3
        else bytes(rng.choice(list(b'019-e.,"[]{} '), 4).tolist())
    )
    length = int(rng.integers(1, 5))
    replaced, put = [(length, length), (1, 1), (length, 0), (0, length), (len(good), 0)][
        rng.integers(5)
    ]
    data[place : place + replaced] = new[:put]
    return bytes(data)


@pytest.mark.parametrize("variant", VARIANTS[:5])
def test_fuzzed_bytes_are_refused_or_change_nothing(variant, tmp_path):
    calibrator, path = saved(variant, tmp_path)
    good, frames, rng = path.read_bytes(), small_stream()[:3].views, np.random.default_rng(0)
    refused = 0
    for _ in range(400):
        path.write_bytes(mutated(good, rng))
        try:
            resumed = load_calibrator(path)
        except StateError:
            refused += 1
        else:
            assert np.array_equal(resumed.predict(frames), calibrator.predict(frames))
    assert refused > 350


def malformed(snapshot, rng):
    """Return a snapshot with one entry dropped, or of the wrong kind or shape."""
    field = rng.choice(["method", "views", "options", "numbers", "arrays", "arrays"])
    value = getattr(snapshot, field)
    if field in ("method", "views") or not value:
        wrong = {"method": ["tent", 7, []], "views": [[], [[]], ["fused"] * 3]}
        return replace(snapshot, **{field: wrong.get(field, [7, "x", [1]])[rng.integers(3)]})
    name = list(value)[rng.integers(len(value))]
    if field == "arrays":
        array = value[name]
        wrong = [array[..., None], np.zeros(1), np.full(array.shape if array.size else 1, np.nan)]
    else:
        wrong = ["x", None, np.inf]
    rest = {key: x for key, x in value.items() if key != name}
    if field == "options":
        return replace(snapshot, options=rest | {f"{name}s": value[name]})
    changed = rest if rng.random() < 0.25 else rest | {name: wrong[rng.integers(3)]}
    return replace(snapshot, **{field: changed})


@pytest.mark.parametrize("variant", VARIANTS[:5])
def test_fuzzed_contents_under_a_right_checksum_are_refused(variant, tmp_path):
    _, path = saved(variant, tmp_path)
    good, rng = read_snapshot(path), np.random.default_rng(0)
    for _ in range(60):
        path.unlink()
        write_snapshot(path, malformed(good, rng))
        with pytest.raises(StateError, match="damaged"):
            load_calibrator(path)
