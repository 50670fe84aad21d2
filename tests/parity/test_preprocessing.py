from dataclasses import replace

import numpy as np
import pytest

from pgc_export.backbones.cav_mae import preprocessing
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
def test_resampling_by_a_matrix_is_ffmpegs(rate):
    rng = np.random.default_rng(rate)
    assert has_matrix(rate)
    for length in [rate // 40 + 1, *map(int, rng.integers(rate // 20, rate // 4, 20))]:
        sounds = rng.uniform(-1, 1, (2, length)).astype(np.float32)
        expected = np.array([Resampler(rate)(sound, last=True) for sound in sounds])
        np.testing.assert_allclose(resample(sounds, rate), expected, rtol=0, atol=2e-6)
