import numpy as np
import pytest

from pgc_runtime import SoundBuffer
from pgc_runtime.sensors import sound
from pgc_runtime.sensors.sound import Resampler, SlidingLogMel, log_mel


@pytest.mark.parametrize("seed", range(8))
def test_any_chunking_gives_the_newest_window_and_its_filterbank(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    rate = int(rng.choice([8000, 16_000, 44_100, 48_000]))
    recording = rng.uniform(-1, 1, 4 * rate).astype(np.float32)
    whole = Resampler(rate)(recording, last=True)
    buffer, sliding, computed = SoundBuffer(15_600), SlidingLogMel(), []
    monkeypatch.setattr(sound, "log_mel", lambda x, n: computed.append(len(x)) or log_mel(x, n))
    last_end, was_full = 0, False
    for chunk in np.split(recording, np.sort(rng.choice(len(recording), 12))):
        buffer.append(np.stack([chunk] * 2, axis=1), rate)
        end, window = buffer.received // 160 * 160, buffer.window()
        assert buffer.full == (end >= 15_600)
        np.testing.assert_allclose(window, whole[max(end - 15_600, 0) : end], atol=1e-6)
        if buffer.full:
            computed.clear()
            np.testing.assert_allclose(sliding(window), log_mel(window), atol=1e-5)
            assert not was_full or sum(computed) <= end - last_end + 400
        last_end, was_full = end, buffer.full


def test_a_blip_is_spliced_and_a_gap_starts_the_window_again():
    buffer = SoundBuffer(1600)
    buffer.append(np.ones(3200), 16_000)
    buffer.skip(0.01)
    assert (buffer.full, buffer.lost) == (True, 160)
    buffer.skip(1)
    buffer.append(np.zeros(480), 16_000)
    assert (buffer.full, buffer.lost, buffer.window().tolist()) == (False, 16_160, [0] * 480)


def test_a_buffer_keeps_the_rate_of_its_model():
    buffer = SoundBuffer(48_000, 48_000)
    buffer.append(np.sin(2 * np.pi * 15_000 * np.arange(88_200) / 44_100), 44_100)
    assert np.abs(np.fft.rfft(buffer.window())).argmax() == 15_000
