"""A fixed camera's features are reused while, and only while, nothing changes."""

import av
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

import pgc_core
from clips import demo_moments, write_clip
from pgc_runtime import Classifier, Frame, Model, step_all
from pgc_runtime.cli.bench import made_up_frame
from pgc_runtime.evaluation.corruptions import Corruption
from pgc_runtime.evaluation.features import Extractor
from pgc_runtime.inference.reuse import LONGEST_REUSE
from pgc_runtime.pipeline.recordings import classify_file
from pgc_runtime.sensors.picture import Pixels
from pgc_runtime.sensors.stillness import Silence, Thumbnail
from shared_data import shared_path

SQUEEZED = Pixels((224, 224), (224, 224), False, (0.5,) * 3, (0.5,) * 3)
WINDOW = 15_600


@pytest.fixture(scope="module")
def model(demo_bundle):
    return Model(demo_bundle, threads=1)


@pytest.fixture(scope="module")
def scene():
    return np.float32(Image.fromarray(load_sample_images().images[0]).resize((640, 360)))


def filmed(scene, seed, noise=2.0):
    grain = np.random.default_rng(seed).standard_normal(scene.shape, np.float32)
    return (scene + noise * grain).round().clip(0, 255).astype(np.uint8)


def hiss(seed, level=0.003, samples=WINDOW):
    return np.random.default_rng(seed).normal(0, level, samples).astype(np.float32)


def alike(first, second, lead=np.inf):
    earlier, later = (Thumbnail.of(x, SQUEEZED, "rgb") for x in (first, second))
    return earlier.is_like(later, lambda: lead)


def computed(results, view):
    """Return the numbers of the frames whose features are not those of the frame before."""
    rows = [x.features[view] for x in results]
    return [n for n, x in enumerate(rows) if not (n and np.array_equal(x, rows[n - 1]))]


def test_an_empty_scene_is_reused_up_to_an_age_and_teaches_nothing(model, scene, monkeypatch):
    novelties, step = [], pgc_core.step_all
    monkeypatch.setattr(pgc_core, "step_all", lambda *x: novelties.extend(x[2]) or step(*x))
    classifier, pictures = Classifier(model), [filmed(scene, seed) for seed in range(7)]
    results = [classifier.step(pictures[n % 7], hiss(n), 16_000) for n in range(LONGEST_REUSE + 5)]
    fresh = [0, LONGEST_REUSE + 1]
    assert [computed(results, view) for view in results[0].views] == [fresh] * 3
    assert [n for n, shares in enumerate(novelties) if any(shares.values())] == fresh


def test_only_step_reuses_and_a_cut_or_a_keyword_ends_it(model, scene):
    pictures = [filmed(scene, seed) for seed in range(4)]
    classifier, never = Classifier(model), Classifier(model, reuse=False)
    own = [never.step(x) for x in pictures]
    assert computed(own, "video") == [0, 1, 2, 3]

    def shown(features):
        return [np.array_equal(x.features["video"], features["video"].ravel()) for x in own].index(
            1
        )

    assert shown(classifier.step(pictures[0]).features) == 0
    assert shown(classifier.predict(pictures[1]).features) == 1
    assert shown(classifier.features(pictures[2])) == 2
    assert shown(classifier.step(pictures[3][..., ::-1], color="bgr").features) == 0
    together = step_all([classifier, never], [Frame(pictures[1])] * 2)
    assert [shown(x.features) for x in together] == [0, 1]
    for index, end in enumerate([classifier.cut, classifier.reset], 2):
        end()
        assert shown(classifier.step(pictures[index]).features) == index


def test_only_what_the_model_sees_counts_and_a_buffer_may_be_reused(model, scene):
    classifier, buffer = Classifier(model, region=(0, 0, 0.5, 1)), filmed(scene, 0)
    results = [classifier.step(buffer)]
    for columns in (slice(400, 500), slice(100, 200)):
        buffer[:] = filmed(scene, columns.start)
        buffer[100:200, columns] = 0
        results.append(classifier.step(buffer))
    assert computed(results, "video") == [0, 2]


@pytest.mark.parametrize(("light", "noise"), [(1, 0), (1, 2), (1, 8), (0.05, 1), (0.1, 4)])
def test_noise_is_no_change(scene, light, noise):
    first, *later = (filmed(light * scene, seed, noise) for seed in range(6))
    assert all(alike(first, x, lead=0.1) for x in later)


def test_a_slight_stir_counts_only_when_two_labels_are_close(scene):
    stirred = scene.copy()
    stirred[100:300, 200:300] = (2 * scene[100:300, 200:300] + scene[100:300, 201:301]) / 3
    before, after = filmed(scene, 0), filmed(stirred, 1)
    assert alike(before, after, lead=1)
    assert not alike(before, after, lead=0.01)


@pytest.mark.parametrize(
    ("light", "fog", "noise", "side", "contrast"),
    [
        pytest.param(1, 0, 2, 12, 90, id="small"),
        pytest.param(0.05, 0, 1, 24, 6, id="dark"),
        pytest.param(0.02, 0, 2, 80, 3, id="darker"),
        pytest.param(0.1, 180, 2, 80, 10, id="fog"),
    ],
)
def test_a_subject_is_seen_anywhere(scene, light, fog, noise, side, contrast):
    rng, empty = np.random.default_rng(0), light * scene + fog
    before, after = filmed(empty, 0, noise), filmed(empty, 1, noise)
    corners = [
        (0, 0),
        (360 - side, 640 - side),
        *rng.integers((360 - side, 640 - side), size=(60, 2)),
    ]
    for top, left in corners:
        visited, place = after.copy(), np.s_[top : top + side, left : left + side]
        visited[place] = empty[place].mean() + contrast * (-1 if empty[place].mean() > 128 else 1)
        assert not alike(before, visited), (top, left)


def test_a_lamp_does_not_hide_a_subject_in_the_dark(scene):
    night = 0.04 * scene
    night[:, :200] = 250
    visited = night.copy()
    visited[200:230, 400:430] += 6
    assert not alike(filmed(night, 0, 1), filmed(visited, 1, 1))


@pytest.mark.parametrize("part", [np.s_[:], np.s_[200:300, 250:350]], ids=["dusk", "smoke"])
def test_a_slow_change_adds_up(model, scene, part):
    classifier, results = Classifier(model), []
    for index in range(40):
        changed = scene.copy()
        changed[part] *= 1 - 0.01 * index
        results.append(classifier.step(filmed(changed, index)))
    assert 3 <= np.diff([*computed(results, "video"), 40]).max() <= 15


def test_nothing_is_reused_between_unrelated_frames(model):
    rng, classifier = np.random.default_rng(0), Classifier(model)
    frames = [made_up_frame(rng, 48_000) for _ in range(20)]  # which pgc bench times
    frames += [Frame(x.image, x.audio, 16_000) for x, _ in demo_moments()[:40]]
    static = rng.integers(256, size=(3, 720, 1280, 3), dtype=np.uint8)
    frames += [Frame(x, hiss(n, 0.1), 16_000) for n, x in enumerate(static)]
    results = [classifier.step(*frame) for frame in frames]
    assert computed(results, "video") == computed(results, "audio") == list(range(len(frames)))


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (500, 3), (57, 91), (1080, 1920)])
def test_a_picture_of_any_size_is_compared(model, shape):
    classifier = Classifier(model)
    results = [classifier.step(np.full((*shape, 3), x, np.uint8)) for x in (100, 101, 140)]
    assert computed(results, "video") == [0, 2]


def hears_change(first, second):
    later = Silence.of(second, 16_000)
    return not (later and later.is_like(Silence.of(first, 16_000)))


@pytest.mark.parametrize("samples", [WINDOW, 164_080])
@pytest.mark.parametrize("level", [0, 1e-5, 1e-3, 1e-2])
def test_steady_silence_is_no_change(level, samples):
    first, *later = (hiss(seed, level, samples) for seed in range(11))
    assert sum(hears_change(first, x) for x in later) <= 1


@pytest.mark.parametrize("level", [1e-4, 3e-3])
def test_a_sound_as_faint_as_the_hiss_is_heard(level):
    tone = level * np.sin(np.arange(WINDOW, dtype=np.float32))
    word = demo_moments()[0][0].audio
    sounds = {"hum": tone, "word": word * level / word.std(), "more hiss": hiss(9, level)}
    sounds["beep"] = 2 * tone * (np.arange(WINDOW) > WINDOW - 1600)
    for place in (0, 7777, WINDOW - 1):
        sounds[f"click at {place}"] = 80 * level * (np.arange(WINDOW) == place)
    for name, sound in sounds.items():
        assert hears_change(hiss(0, level), hiss(1, level) + sound), name


def test_eval_replays_what_a_file_gives(model, scene, tmp_path):
    scenes = [scene[:96, :128]] * 3 + [scene[200:296, :128]] * 3
    pictures = [(time, filmed(x, time)) for time, x in enumerate(scenes)]
    write_clip(tmp_path / "a.mkv", pictures, [(0, hiss(0, samples=80_000)[None])])
    results = [result for _, result in classify_file(Classifier(model), tmp_path / "a.mkv")]
    extract = Extractor(model.bundle, model.engine, 1, Corruption(), 0)
    [frames] = extract([(tmp_path / "a.mkv",)], "")
    assert len(computed(results, "fused")) == 2 < len(results)
    for result, frame in zip(results, frames, strict=True):
        np.testing.assert_equal({x: rows[0] for x, rows in frame.features.items()}, result.features)
    assert [n for n, x in enumerate(frames) if x.novelty["fused"]] == computed(results, "fused")


@pytest.mark.parametrize("name", ["room", "road"])
@pytest.mark.full
def test_half_of_a_real_cameras_frames_repeat(name):
    held, changes = None, []
    with av.open(shared_path(f"data/cameras/{name}.mp4")) as file:
        for frame in file.decode(video=0):
            thumbnail = Thumbnail.of(frame.to_ndarray(format="rgb24"), SQUEEZED, "rgb")
            changes.append(not (held and held.is_like(thumbnail, lambda: np.inf)))
            held = thumbnail if changes[-1] else held
    assert 0.2 < np.mean(changes) < 0.5


@pytest.mark.parametrize("resample", ["bilinear", "bicubic", "lanczos", "box", "nearest"])
@pytest.mark.parametrize("seed", range(4))
def test_a_cameras_pictures_are_resized_to_pillows_very_bytes(resample, seed):
    rng = np.random.default_rng(seed)
    height, width = sorted(rng.integers(80, 700, 2).tolist())
    pixels = Pixels((60, 67), (70, 70), bool(seed % 2), (0.5,) * 3, (0.5,) * 3, resample)
    picture = rng.integers(256, size=(height, width + 9, 3), dtype=np.uint8)[:, 9:]
    picture[::2] = 255 * (picture[::2] > 127)  # which overshoots
    by_pillow, *later = (pixels.crop(picture, "bgr") for _ in range(4))
    assert pixels._resizer(height, width)
    np.testing.assert_array_equal(later[-1], by_pillow)
