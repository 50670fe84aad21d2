import numpy as np
import onnx
import pytest
from PIL import Image

from clips import demo_moments, edit_manifest
from pgc_core import InputError, StateError
from pgc_runtime import Classifier
from pgc_runtime.bundle.manifest import BundleError, Graph
from pgc_runtime.engines import cpu
from pgc_runtime.engines.cpu import CpuEngine
from pgc_runtime.inference import parity
from pgc_runtime.sensors.novelty import new_samples


@pytest.fixture(scope="module")
def frozen(demo_bundle):
    return Classifier(demo_bundle, "source")


def frame(index):
    moment = demo_moments()[index][0]
    return {"image": moment.image, "audio": moment.audio, "sample_rate": 16_000}


def test_a_result_describes_itself(demo_bundle):
    result = Classifier(demo_bundle).step(**frame(0))
    assert result.label == result.source_label == demo_moments()[0][1]
    assert result.top(3)[0] == (result.label, result.score)
    assert sum(score for _, score in result.top(99)) == pytest.approx(1, abs=1e-5)
    assert result.logits.shape == result.source_logits.shape == (10,)
    assert result.views == ("fused", "audio", "video")
    assert result.features["fused"].shape == (128,)


def test_step_learns_and_predict_does_not(demo_bundle):
    asked, unasked = Classifier(demo_bundle), Classifier(demo_bundle)

    def answers():
        return [asked.predict(**frame(index)).logits for index in range(160, 180)]

    fresh = answers()
    for index in range(60, 120):
        asked.predict(**frame(index + 30))
        first, second = (x.step(**frame(index)).logits for x in (asked, unasked))
        np.testing.assert_array_equal(first, second)
    assert not np.allclose(answers(), fresh)
    asked.reset()
    np.testing.assert_array_equal(answers(), fresh)


def test_any_layout_of_one_sound_gives_the_same_features(frozen):
    pcm = (frame(0)["audio"] * 32767).astype(np.int16)
    floats = pcm / 32768
    expected = frozen.predict(audio=floats, sample_rate=16_000).features["audio"]
    layouts = [
        pcm,
        pcm.astype(np.int32) << 16,
        pcm.astype(">i2"),
        floats.tolist(),
        floats[:, None],
        np.stack([floats] * 2),
        np.stack([1.5 * floats, 0.5 * floats], axis=1),
        np.stack([pcm] * 6, axis=1)[:, 2],
        np.concatenate([np.ones(50_000), floats]),
    ]
    for audio in layouts:
        actual = frozen.predict(audio=audio, sample_rate=16_000).features["audio"]
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("rate", [22_050, 44_100, 48_000, 96_000])
def test_any_sample_rate_gives_the_same_answer(frozen, rate):
    sound = frame(1)["audio"]
    length = round(len(sound) * rate / 16_000)
    resampled = np.fft.irfft(np.fft.rfft(sound), length) * length / len(sound)
    expected, actual = frozen.predict(None, sound, 16_000), frozen.predict(None, resampled, rate)
    assert actual.label == expected.label
    assert np.corrcoef(actual.features["audio"], expected.features["audio"])[0, 1] > 0.999


def test_any_form_of_one_picture_gives_the_same_features(frozen):
    picture = frame(0)["image"]
    expected = frozen.predict(picture).features["video"]
    opaque = np.dstack([picture, np.full(picture.shape[:2], 255, np.uint8)])
    for image in (Image.fromarray(picture), np.asfortranarray(picture), opaque):
        np.testing.assert_array_equal(frozen.predict(image).features["video"], expected)
    swapped = frozen.predict(picture[..., ::-1], color="bgr")
    np.testing.assert_array_equal(swapped.features["video"], expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give"),
        ({"audio": np.zeros(10), "sample_rate": 16_000}, "give"),
        ({"audio": np.zeros(9000)}, "sample_rate"),
        ({"audio": np.zeros(9000), "sample_rate": 16}, "sample_rate"),
        ({"audio": np.full(9000, np.nan), "sample_rate": 16_000}, "finite"),
        ({"audio": np.full(9000, 20_000.0), "sample_rate": 16_000}, r"\[-1, 1\]"),
        ({"audio": np.zeros(9000, np.int64), "sample_rate": 16_000}, "int16"),
        ({"audio": np.zeros((2, 2, 9000)), "sample_rate": 16_000}, "shape"),
        ({"image": np.zeros((9, 9, 3))}, "uint8"),
        ({"image": np.zeros((3, 9, 9), np.uint8)}, "height, width, 3"),
        ({"image": np.zeros((0, 9, 3), np.uint8)}, "empty"),
        ({"image": np.zeros((9, 9, 3), np.uint8), "color": "yuv"}, "bgr"),
    ],
)
def test_bad_input_says_what_was_expected(frozen, arguments, message):
    with pytest.raises(InputError, match=message):
        frozen.step(**arguments)


def test_only_graphs_with_new_input_run_and_buffers_may_be_reused(demo_bundle, frozen, monkeypatch):
    classifier = Classifier(demo_bundle, "source")
    buffers = {key: np.copy(value) for key, value in frame(0).items()} | {"sample_rate": 16_000}
    classifier.predict(**buffers).features["audio"][:] = 0
    buffers["image"][:] = frame(1)["image"]
    expected = frozen.predict(**buffers).features
    ran, run = [], CpuEngine.run
    monkeypatch.setattr(CpuEngine, "run", lambda *x: ran.append(x[1].name) or run(*x))
    np.testing.assert_equal(classifier.predict(**buffers).features, expected)
    assert ran == ["video_tower", "joint"]
    assert classifier.predict(buffers["image"]).views == ("video",)


@pytest.mark.parametrize("seed", range(10))
def test_the_new_share_of_a_sliding_window(seed):
    rng = np.random.default_rng(seed)
    recording = rng.integers(-3, 4, 30_000) * (np.arange(30_000) % 4000 < 3000)
    start, length, shift = rng.integers(4000), 10_000, rng.integers(8000)
    earlier, later = recording[start:][:length], recording[start + shift :][:length]
    assert new_samples(earlier, later) == shift
    assert new_samples(earlier[:7000], earlier) == 3000
    assert new_samples(earlier, recording[-length:]) == length


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_every_overlap_of_long_windows_is_found(dtype):
    rng, length = np.random.default_rng(0), 300_000
    recording = rng.normal(0, 3000, 2 * length).astype(dtype)
    overlaps = [0, *range(2040, 2080), *range(4080, 4120), *rng.integers(40, length, 30), length]
    for overlap in overlaps:
        later = recording[length - overlap :][:length]
        assert new_samples(recording[:length], later) == length - overlap


@pytest.mark.full
def test_a_recording_teaches_the_same_at_one_and_at_thirty_frames_a_second(demo_bundle):
    moments = [moment for moment, _ in demo_moments()[:140]]
    sound = np.concatenate([np.pad(moment.audio, (0, 400)) for moment in moments])
    rng, accuracies = np.random.default_rng(0), []
    for rate in (1, 30):
        classifier = Classifier(demo_bundle)
        for index in range(len(moments) * rate):
            second = index // rate
            grain = rng.integers(2, size=moments[second].image.shape, dtype=np.uint8)
            classifier.step(
                moments[second].image | grain, sound[: 16_000 * second + 15_600], 16_000
            )
        classifier.cut()
        later = demo_moments()[140:]
        hits = [classifier.predict(x.image, x.audio, 16_000).label == y for x, y in later]
        accuracies.append(100 * np.mean(hits))
    assert accuracies[1] == pytest.approx(accuracies[0], abs=3)


def test_state_resumes_across_precisions(demo_bundle, demo_int8_bundle, tmp_path):
    state = tmp_path / "site.state"
    with Classifier(demo_bundle, state=state) as first:
        for index in range(60, 100):
            first.step(**frame(index))
        expected = first.predict(**frame(100)).logits
    with Classifier(demo_bundle, state=state) as resumed:
        np.testing.assert_array_equal(resumed.predict(**frame(100)).logits, expected)
        with pytest.raises(InputError, match="in use by another run"):
            Classifier(demo_bundle, state=state)
    quantised = Classifier(demo_int8_bundle, state=state)
    np.testing.assert_allclose(quantised.predict(**frame(100)).logits, expected, atol=0.5)


def test_state_of_another_model_or_method_is_refused_and_kept(demo_bundle, copied_bundle, tmp_path):
    state = tmp_path / "site.state"
    Classifier(demo_bundle, state=state).close()
    before = state.read_bytes()
    edit_manifest(copied_bundle, lambda fields: fields.update(labels=list("abcdefghij")))
    with pytest.raises(StateError, match="another model"):
        Classifier(copied_bundle, state=state)
    with pytest.raises(StateError, match="was learned by"):
        Classifier(demo_bundle, "source", state=state)
    assert state.read_bytes() == before


@pytest.mark.parametrize("name", ["manifest", "audio_tower", "head", "probes"])
@pytest.mark.parametrize("harm", ["cut", "removed"])
def test_a_damaged_bundle_is_refused(copied_bundle, name, harm):
    [path] = copied_bundle.glob(f"{name}*")
    path.write_bytes(path.read_bytes()[:-20])
    if harm == "removed":
        path.unlink()
    with pytest.raises(BundleError, match=name):
        Classifier(copied_bundle)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99}, "upgrade"),
        ({"labels": ["a"]}, "for 1 labels"),
        ({"files": {}}, "damaged"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused(copied_bundle, changes, message):
    edit_manifest(copied_bundle, lambda fields: fields.update(changes))
    with pytest.raises(BundleError, match=message):
        Classifier(copied_bundle)


def test_parity_is_checked_once_for_each_processor(demo_bundle, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    checks, verify = [], parity.verify
    monkeypatch.setattr(parity, "verify", lambda *arguments: checks.append(verify(*arguments)))
    Classifier(demo_bundle), Classifier(demo_bundle)
    assert len(checks) == 1
    monkeypatch.setattr(CpuEngine, "identity", "another processor")
    Classifier(demo_bundle)
    assert len(checks) == 2


def test_only_a_quick_graph_gets_one_thread_unasked_and_the_answer_stays(demo_bundle, monkeypatch):
    monkeypatch.setattr(cpu, "usable_cores", lambda: 3)
    moment, logits = demo_moments()[0][0], []
    for quick, threads, expected in [(np.inf, None, 1), (0, None, 3), (np.inf, 2, 2)]:
        monkeypatch.setattr(cpu, "QUICK", quick)
        classifier = Classifier(demo_bundle, threads=threads)
        sessions = classifier.model.engine._sessions.values()
        assert {x.get_session_options().intra_op_num_threads for x in sessions} == {expected}
        logits.append(classifier.predict(moment.image, moment.audio, 16_000).logits)
    np.testing.assert_array_equal(logits[1:], [logits[0]] * 2)


def test_a_graph_that_cannot_be_timed_still_opens(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 18]>
    graph (int64[1, 4] x) => (int64[1, 4] y) { y = Neg(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "graph.onnx")
    engine = cpu.CpuEngine({"graph": tmp_path / "graph.onnx"}, None)
    [found] = engine.run(Graph("graph", ["x"], ["y"]), [np.ones((1, 4), np.int64)])
    assert found.tolist() == [[-1] * 4]
