from dataclasses import replace

import numpy as np
import pytest
import transformers

from pgc_core import InputError
from pgc_export.backbones.cav_mae import preprocessing
from pgc_export.pretrained.hf_processors import hf_preprocessor
from pgc_export.pretrained.timm_model import timm_preprocessor
from pgc_models import preprocess
from pgc_models.cav_mae import CavMaeSize
from pgc_runtime.sensors.resampling import Resampler, has_matrix, resample
from pgc_runtime.sensors.resizing import resize, seen_part


@pytest.mark.parametrize("seed", range(24))
def test_filterbank(seed):
    rng = np.random.default_rng(seed)
    filterbank, _ = preprocessing(CavMaeSize(2, audio_rows=int(rng.choice([16, 96, 1024]))))
    time = np.arange(rng.choice([400, rng.integers(400, filterbank.samples), filterbank.samples]))
    noise = rng.choice([0, 1e-4, 0.3]) * rng.standard_normal(len(time))
    tone = rng.choice([0, 0.9]) * np.sin(rng.uniform(0.02, 3) * time)
    sound = (noise + tone + rng.choice([0, 0.2])).clip(-1, 1).astype(np.float32)
    expected = preprocess.filterbank(sound, filterbank.rows)
    np.testing.assert_allclose(filterbank(sound), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("seed", range(24))
def test_pixels(seed):
    rng = np.random.default_rng(seed)
    _, pixels = preprocessing(CavMaeSize(2, image_size=int(rng.choice([32, 64, 224]))))
    picture = rng.integers(256, size=(*rng.integers(45, 700, 2), 3), dtype=np.uint8)
    square = pixels.crop(picture)
    expected = preprocess.pixels(picture, pixels.size[0])
    np.testing.assert_allclose(pixels(square), expected, rtol=0, atol=1e-6)
    np.testing.assert_array_equal(pixels.crop(picture[..., ::-1], "bgr"), square)
    picture = picture[: picture.shape[1] * 3 // 2]  # Pillow swaps its passes on a very tall one
    square = pixels.crop(picture)
    moved = np.abs(pixels.crop(picture, exact=False).astype(int) - square)
    assert moved.max() <= 2  # a level in each of the two passes
    assert (moved > 0).mean() < 0.01


@pytest.mark.parametrize("seed", range(24))
def test_resizing_by_matrices_is_pillows(seed):
    rng = np.random.default_rng(seed)
    _, pixels = preprocessing(CavMaeSize(2, image_size=int(rng.choice([32, 64, 224]))))
    resample = ["bicubic", "bilinear", "lanczos", "hamming", "box", "nearest"][seed % 6]
    resized = [pixels.size, pixels.size, (256, 256)][seed // 8]
    pixels = replace(pixels, resample=resample, resized=resized, keeps_shape=seed // 8 != 1)
    height, width = sorted(map(int, rng.integers(256, 900, 2)))
    pictures = rng.integers(256, size=(2, height, width, 3), dtype=np.uint8)
    expected = np.array([pixels.crop(picture) for picture in pictures])
    parts = pictures[(slice(None), *seen_part(pixels, height, width))]
    np.testing.assert_array_equal(resize(pixels, parts, height, width, exact=True), expected)
    moved = np.abs(resize(pixels, parts, height, width, exact=False).astype(int) - expected)
    assert moved.max() <= 2
    assert (moved > 0).mean() < 0.01


@pytest.mark.parametrize(
    "rate", [1000, 8000, 11_025, 22_050, 32_000, 44_100, 48_000, 88_200, 192_000, 768_000]
)
@pytest.mark.parametrize("target", [16_000, 48_000])
def test_resampling_by_a_matrix_is_ffmpegs(rate, target):
    rng = np.random.default_rng(rate)
    assert has_matrix(rate, target)
    for length in [rate // 40 + 1, *map(int, rng.integers(rate // 20, rate // 4, 20))]:
        sounds = rng.uniform(-1, 1, (2, length)).astype(np.float32)
        expected = np.array([Resampler(rate, target)(sound, last=True) for sound in sounds])
        np.testing.assert_allclose(resample(sounds, rate, target), expected, rtol=0, atol=2e-6)


def assert_repeats_the_pictures(preprocessor, count=8):
    rng, recipe = np.random.default_rng(0), preprocessor.recipe
    for _ in range(count):
        picture = rng.integers(256, size=(*rng.integers(30, 500, 2), 3), dtype=np.uint8)
        expected = preprocessor.reference(picture)
        np.testing.assert_allclose(recipe(recipe.crop(picture)), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("size", [(3, 64, 64), (3, 48, 80), (3, 90, 40), (1, 33, 33)])
@pytest.mark.parametrize(("mode", "share"), [("center", 0.875), ("center", 1), ("squash", 0.9)])
def test_timms_transforms(size, mode, share):
    settings = {
        "input_size": size,
        "crop_mode": mode,
        "crop_pct": share,
        "interpolation": "bicubic",
    }
    preprocessor = timm_preprocessor(settings | {"mean": (0.4, 0.5, 0.6), "std": (0.2,)})
    assert_repeats_the_pictures(preprocessor)
    if not (pixels := preprocessor.recipe).is_grey:
        picture = np.random.default_rng(0).integers(256, size=(200, 333, 3), dtype=np.uint8)
        part = picture[seen_part(pixels, 200, 333)][None]
        np.testing.assert_array_equal(resize(pixels, part, 200, 333, True)[0], pixels.crop(picture))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((x, {}) for x in ["Beit", "Bit", "ConvNext", "DeiT", "Levit", "MobileNetV2"]),
        *((x, {}) for x in ["EfficientNet", "PoolFormer", "Pvt", "Segformer"]),
        ("MobileViT", {"size": {"shortest_edge": 288}}),  # as published
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("ViT", {"do_rescale": False, "do_normalize": False, "size": {"height": 30, "width": 50}}),
    ],
)
def test_transformers_image_processors(name, settings):
    processor = getattr(transformers, f"{name}ImageProcessorPil")(**settings)
    assert_repeats_the_pictures(hf_preprocessor(processor), 3)


def test_a_processor_that_does_something_else_is_refused():
    with pytest.raises(InputError, match="does more than resize"):
        hf_preprocessor(transformers.ViTImageProcessorPil(size={"shortest_edge": 64}))


@pytest.mark.filterwarnings("ignore:At least one mel filter")
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("AST", {"max_length": 100}),
        ("Wav2Vec2", {}),
        ("Wav2Vec2", {"do_normalize": False, "sampling_rate": 8000}),
        ("Whisper", {"chunk_length": 1, "feature_size": 128}),
        ("Clap", {"max_length_s": 1}),
        ("Clap", {"max_length_s": 1, "truncation": "rand_trunc", "padding": "repeat"}),
    ],
)
def test_transformers_feature_extractors(name, settings):
    preprocessor = hf_preprocessor(getattr(transformers, f"{name}FeatureExtractor")(**settings))
    rng, recipe = np.random.default_rng(0), preprocessor.recipe
    for length in (recipe.samples, 1200, *rng.integers(1200, recipe.samples, 4)):
        tone = rng.choice([0, 0.5]) * np.sin(rng.uniform(0.02, 3) * np.arange(length))
        sounds = np.float32([tone + rng.normal(0, 0.01, length), np.zeros(length)])
        expected = [preprocessor.reference(sound) for sound in sounds]
        np.testing.assert_allclose(recipe(sounds), expected, rtol=0, atol=1e-3)
