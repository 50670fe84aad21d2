"""Channels that oppose each other do not cancel, and all others are simply averaged."""

import wave

import numpy as np
import pytest

from clips import chirps, demo_moments, run_lines, write_clip
from pgc_core import InputError
from pgc_runtime import Classifier
from pgc_runtime.media import read_moments
from pgc_runtime.sensors.channels import Mixer, as_channels, mix, to_mono

SOUND = chirps(16_000, 2)


def speech(first, seconds):
    return np.concatenate([moment.audio for moment, _ in demo_moments()[first:][:seconds]])


def in_chunks(channels, length):
    mixer, starts = Mixer(), range(0, channels.shape[1], length)
    return np.concatenate([mixer(channels[:, x : x + length]) for x in starts])


@pytest.mark.parametrize(
    "gains", [(1, -1), (1, -0.7), (0.2, -1), (1, -1, 0, 1, -1, -1), (0, 1, -1)]
)
def test_inverted_channels_are_put_right(gains):
    channels = np.outer(gains, SOUND).astype(np.float32)
    np.testing.assert_allclose(to_mono(channels), np.abs(gains).mean() * SOUND, atol=1e-6)


@pytest.mark.parametrize(("dtype", "zero"), [("int16", 0), ("int32", 0), ("uint8", 128)])
def test_inverted_integers(dtype, zero):
    scale = 2 ** (8 * np.dtype(dtype).itemsize - 1)
    channels = (np.stack([SOUND, -SOUND]) * scale + zero).round().astype(dtype)
    np.testing.assert_allclose(to_mono(channels), SOUND, atol=0.005)


def test_each_microphone_may_add_its_own_noise_and_offset():
    noise = np.random.default_rng(0).normal([[0.3], [0.3]], 0.7 * SOUND.std(), (2, len(SOUND)))
    assert np.corrcoef(to_mono(np.stack([SOUND, -SOUND]) + noise), SOUND)[0, 1] > 0.85


@pytest.mark.parametrize("length", [160, 1024, 4000, 16_000])
def test_ordinary_stereo_is_averaged_exactly(length):
    left, noise = speech(0, 20), np.random.default_rng(0).normal(0, 0.1, (2, 40_000))
    others = [speech(20, 20), 0.5 * np.roll(left, 2), 0 * left]
    for channels in [noise, *(np.stack([left, right]) for right in others)]:
        np.testing.assert_array_equal(in_chunks(channels, length), mix(channels))


@pytest.mark.parametrize("length", [7, 160, 1024])
def test_chunks_keep_their_sign_through_silence_and_hiss(length):
    sound = speech(0, 4)
    hiss = np.random.default_rng(0).normal(0, 1e-3, (2, len(sound)))
    channels = np.stack([sound, -sound]) + hiss
    wanted = (channels[0] - channels[1]) / 2
    np.testing.assert_allclose(in_chunks(channels, length)[12_000:], wanted[12_000:], atol=1e-6)


def test_a_file_may_be_inverted_for_part_of_its_length(demo_bundle, tmp_path):
    sound = np.concatenate([np.pad(x.audio, 200) for x, _ in demo_moments()[:20]])
    signs = np.repeat([1, -1, -1, 1], len(sound) // 4)
    path = write_clip(tmp_path / "a.wav", [], [(0, [sound, sound * signs])], layout="stereo")
    plain = write_clip(tmp_path / "b.wav", [], [(0, sound)])
    found, wanted = ([x["source_label"] for x in run_lines(demo_bundle, y)] for y in (path, plain))
    assert found == wanted


def test_an_array_with_an_inverted_channel(demo_bundle):
    sound = speech(0, 1)
    with Classifier(demo_bundle) as classifier:
        found, wanted = (
            classifier.predict(audio=x, sample_rate=16_000).logits
            for x in (np.stack([sound, -sound], axis=1), sound)
        )
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("shape", [(0,), (0, 2), (2, 0), (0, 0)])
def test_an_empty_chunk_is_no_sound(shape):
    assert to_mono(as_channels(np.zeros(shape, np.int16))).shape == (0,)


@pytest.mark.parametrize("count", [64, 65])
def test_the_most_channels_in_a_file(tmp_path, count):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((count, 2, 16_000, 0, "NONE", ""))
        file.writeframes(np.full((16_000, count), 8192, np.int16).tobytes())
    if count == 64:
        assert next(read_moments(tmp_path / "a.wav", 8000)).audio.mean() == 0.25
    else:
        with pytest.raises(InputError, match="65 channels"):
            next(read_moments(tmp_path / "a.wav", 8000))
