"""The GPU's path from frames to results, against the CPU's: on each GPU, and in main memory."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from PIL import Image

import pgc_core
from clips import demo_moments, invoke
from devices import GPUS, need
from host_engine import HostEngine
from pgc_core import InputError
from pgc_export.pairing import pair_bundles
from pgc_runtime import Classifier, Frame, Model, engines, step_all
from pgc_runtime.cli.main import main
from shared_data import shared_path

BATCH = 4


@pytest.fixture(scope="module", params=["host", *GPUS])
def device(request):
    if request.param != "host":
        need(request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(engines.ENGINES, "host", HostEngine)
        yield request.param


@pytest.fixture(scope="module")
def model(bundle_of, device):
    return Model(bundle_of("cav-mae", "fp32", "tensorrt"), device=device, threads=3, batch=BATCH)


@pytest.fixture(scope="module")
def on_cpu(bundle_of):
    return Model(bundle_of("cav-mae", "fp32", "tensorrt"), device="cpu")


@pytest.fixture
def novelties(monkeypatch):
    told, step = [], pgc_core.step_all
    monkeypatch.setattr(pgc_core, "step_all", lambda *x: told.extend(x[2]) or step(*x))
    return told


@cache
def recording():
    """Return 8 s of speech, as 48 kHz stereo whose channels differ."""
    speech = np.concatenate([moment.audio for moment, _ in demo_moments()[:9]]).repeat(3)
    hiss = np.random.default_rng(0).normal(0, 0.003, (len(speech), 2))
    return (speech[:, None] * [0.9, 0.5] + hiss).astype(np.float32)


def picture(index, size=(320, 180)):
    return np.asarray(Image.fromarray(demo_moments()[index][0].image).resize(size))


def frame(index):
    return Frame(picture(index), recording()[50_000 * (index % 7) + index :][:48_000], 48_000)


def assert_alike(actual, expected):
    assert actual.views == expected.views
    for view in expected.views:
        np.testing.assert_allclose(actual.features[view], expected.features[view], atol=1e-3)


def test_any_picture_and_any_sound(model, on_cpu):
    ours, theirs, sound = Classifier(model), Classifier(on_cpu), recording()[:47_000]
    pcm = (sound * 32767).astype(np.int16)
    sizes = [(1280, 720), (64, 64), (180, 320), (31, 20), (2000, 70), (4400, 2400)]
    frames = [Frame(picture(index, size)) for index, size in enumerate(sizes)]
    frames += [Frame(picture(1)[..., ::-1], color="bgr"), Frame(Image.fromarray(picture(2)))]
    frames += [Frame(None, sound, rate) for rate in (8000, 16_000, 44_100, 44_101, 96_000)]
    layouts = [pcm, pcm.astype(np.int32) << 16, pcm.astype(">i2"), (pcm // 256 + 128).astype("u1")]
    layouts += [sound.T.copy(), sound[:, 0], sound.astype(float), sound[:1300], sound[:100]]
    layouts += [20 * sound]
    frames += [Frame(picture(3), x, 48_000) for x in layouts]
    for given in frames:
        assert_alike(ours.predict(*given), theirs.predict(*given))


@pytest.mark.parametrize("rate", [16_000, 48_000, 44_101])
def test_a_window_that_grows_slides_and_jumps(model, on_cpu, novelties, rate):
    ours, theirs = Classifier(model), Classifier(on_cpu)
    ends = [5000, 9000, 9000, *range(20_000, 200_000, 19_001), 380_000, 370_000, 370_001]
    for index, end in enumerate(ends):
        given = Frame(picture(index // 2), recording()[:end], rate)
        if index % 5 == 4:
            assert_alike(ours.predict(*given), theirs.predict(*given))
        else:
            assert_alike(ours.step(*given), theirs.step(*given))
            assert novelties[-2] == pytest.approx(novelties[-1])
    assert len({told["audio"] for told in novelties}) > 2


def test_only_new_sound_is_sent_and_only_its_graphs_run(model, monkeypatch):
    ran, sent, copy = [], [], model.engine.gpu.copy
    for key, bound in model.engine.bound.items():
        counted = replace(bound, replay=lambda x=bound, key=key: (ran.append(key), x.replay()))
        monkeypatch.setitem(model.engine.bound, key, counted)
    classifier, image, sound = Classifier(model), picture(0).copy(), recording()[:48_000].copy()
    classifier.step(image, sound, 48_000).features["video"][:] = 0
    monkeypatch.setattr(model.engine.gpu, "copy", lambda *x: (sent.append(x[1]), copy(*x)))
    sound[:] = recording()[4800:52_800]  # a caller may reuse its buffers
    assert classifier.step(image, sound, 48_000).features["video"].any()
    assert ran[3:] == [("audio_tower", 1), ("joint", 1)]
    np.testing.assert_array_equal(sent[1], sound[-4800:].ravel())
    image[90, 160] += 1
    classifier.step(image, sound, 48_000), classifier.step(image, sound, 48_000)
    assert ran[5:] == [("video_tower", 1), ("joint", 1)]
    step_all([Classifier(model) for _ in range(BATCH)], [frame(x) for x in range(BATCH)])
    assert ran[7:] == [("video_tower", BATCH), ("audio_tower", BATCH), ("joint", BATCH)]


def test_cameras_in_batches_get_what_each_would_get_alone(model, on_cpu):
    settings = [{}] * 7 + [{"views": ["audio"]}, {"region": (0.2, 0, 0.5, 1)}]
    together, alone = ([Classifier(x, **each) for each in settings] for x in (model, on_cpu))
    rng, frames = np.random.default_rng(0), [frame(index) for index in range(len(settings))]
    for _ in range(6):
        for camera, new in enumerate(map(frame, rng.integers(100, size=len(frames)))):
            kept = frames[camera]
            images = [new.image, new.image, kept.image, picture(camera, (200, 100)), None]
            sound = new.audio if rng.random() < 0.5 else kept.audio
            frames[camera] = Frame(images[rng.integers(5)], sound, 48_000)
        for actual, classifier, given in zip(
            step_all(together, frames), alone, frames, strict=True
        ):
            assert_alike(actual, classifier.step(*given))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Frame(None, np.full((48_000, 2), np.nan, np.float32), 48_000), "finite"),
        (Frame(None, np.full(48_000, -20_000.0), 48_000), r"\[-1, 1\]"),
        (Frame(None, 33 * np.eye(1, 48_000, 9000, np.float32)[0], 48_000), "reaches 33"),
        (Frame(None, np.zeros(48_000, np.int64), 48_000), "int16"),
        (Frame(np.zeros((9, 9, 3), np.uint8), color="yuv"), "bgr"),
        (Frame(), "give a picture|give at least"),
    ],
)
def test_one_bad_frame_teaches_no_camera_and_spoils_no_later_one(
    model, on_cpu, novelties, bad, message
):
    cameras, frames = [Classifier(model) for _ in range(6)], [frame(x) for x in range(6)]
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            step_all(cameras, [*frames[:5], bad])
        with pytest.raises(InputError, match=message):
            cameras[0].step(*bad._replace(image=bad.image if bad.audio is None else picture(9)))
    assert not novelties
    for actual, given in zip(step_all(cameras, frames), frames, strict=True):
        assert_alike(actual, Classifier(on_cpu).predict(*given))


def test_threads_may_share_a_model_while_another_opens(model, on_cpu, device):
    def camera(first):
        if first == 0:
            Model(model.bundle, device=device)
        classifier = Classifier(model)
        return [classifier.predict(*frame(first + index)) for index in range(10)]

    with ThreadPoolExecutor(3) as pool:
        results = [result for some in pool.map(camera, (0, 10, 20)) for result in some]
    for index, actual in enumerate(results):
        assert_alike(actual, Classifier(on_cpu).predict(*frame(index)))


@pytest.mark.parametrize("kind", ["cav-mae", "siglip"])
def test_fused_fp16_graphs_in_batches(bundle_of, device, kind):
    bundle, frames = bundle_of(kind, "fp16", "cuda"), [frame(x) for x in range(BATCH + 1)]
    model = Model(bundle, device=device, batch=BATCH)
    exact = Classifier(bundle_of(kind, "fp32", "tensorrt"), device="cpu")
    for actual, given in zip(
        step_all([Classifier(model) for _ in frames], frames), frames, strict=True
    ):
        for view, expected in exact.predict(*given).features.items():
            assert np.corrcoef(actual.features[view], expected)[0, 1] > 0.999


@pytest.mark.parametrize("kind", ["hf-wav2vec2", "hf-whisper", "clap"])
def test_sound_alone_in_each_form(bundle_of, device, kind):
    bundle = bundle_of(kind, "fp32", "tensorrt")
    model, alone = Model(bundle, device=device, batch=BATCH), Classifier(bundle, device="cpu")
    cameras = [Classifier(model) for _ in range(BATCH + 1)]
    for rate, end in [
        (48_000, 9000),
        (48_000, 250_000),
        (48_000, 260_000),
        (16_000, 30_000),
        (44_101, 50_000),
    ]:
        frames = [
            Frame(picture(0), recording()[: end + 999 * (x // 2)], rate) for x in range(BATCH + 1)
        ]
        for actual, given in zip(step_all(cameras, frames), frames, strict=True):
            assert_alike(actual, alone.predict(*given))


def test_a_pair_of_a_grey_picture_model_and_a_sound_model(bundle_of, device, tmp_path):
    pair_bundles([bundle_of(x, "fp32", "tensorrt") for x in ("timm-grey", "hf-whisper")], tmp_path)
    model, alone = Model(tmp_path, device=device, batch=BATCH), Classifier(tmp_path, device="cpu")
    frames = [
        frame(0),
        frame(1)._replace(color="bgr"),
        Frame(picture(2)),
        frame(3)._replace(image=None),
    ]
    cameras = [Classifier(model) for _ in frames]
    for actual, given in zip(step_all(cameras, frames), frames, strict=True):
        assert_alike(actual, alone.predict(*given))


def test_a_bundle_for_one_frame_at_a_time_serves_several_cameras(device):
    bundle, frames = shared_path("data/released/8d41ee3/fp16"), [frame(x) for x in range(3)]
    model, alone = Model(bundle, device=device, batch=BATCH), Classifier(bundle, device="cpu")
    for actual, given in zip(
        step_all([Classifier(model) for _ in frames], frames), frames, strict=True
    ):
        expected = alone.predict(*given).features["fused"]
        assert np.corrcoef(actual.features["fused"], expected)[0, 1] > 0.999


def test_bench_times_several_streams(bundle_of, device):
    options = ["--device", device, "--streams", 5, "--frames", 2, "--format", "jsonl"]
    ended = invoke(main, "bench", bundle_of("cav-mae", "fp32", "tensorrt"), *options)
    figures = json.loads(ended.stdout)
    assert figures["streams"] == 5
    whole = figures["stages"]["whole frame"]["median_ms"]
    assert figures["frames_a_second"] == pytest.approx(
        5e3 / whole
    )  # two rounds' median is their mean


def test_misuse_of_a_shared_model_is_named(on_cpu):
    first, other = Classifier(on_cpu), Classifier(on_cpu.bundle.folder, device="cpu")
    for cameras, count, message in [
        ([first], 2, "2 frames for 1"),
        ([first, first], 2, "each classifier once"),
        ([first, other], 2, "one Model"),
    ]:
        with pytest.raises(InputError, match=message):
            step_all(cameras, [frame(0)] * count)
    with pytest.raises(InputError, match="give them to it"):
        Classifier(on_cpu, device="cuda")
    with pytest.raises(InputError, match="batch is 0"):
        Model(on_cpu.bundle, batch=0)
    first.close()
    assert Classifier(on_cpu).step(*frame(0)).views
