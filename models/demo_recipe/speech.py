"""Words from speech synthesisers, and the rooms and microphones to hear them through."""

import io
import json
import subprocess
import wave
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.random import Generator

from pgc_runtime.evaluation.corruptions import coloured_noise
from pgc_runtime.sensors.sound import SAMPLE_RATE, Resampler

WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
ACCENTS = ["en-us", "en-gb", "en-gb-scotland", "en-gb-x-rp", "en-gb-x-gbclan", "en-029"]
VARIANTS = ["m1", "m2", "m3", "m4", "m5", "m6", "m7", "f1", "f2", "f3", "f4", "f5", "klatt"]


def resample(sound: np.ndarray, rate: int) -> np.ndarray:
    return Resampler(rate)(sound.astype(np.float32), last=True)


def trimmed(sound: np.ndarray) -> np.ndarray:
    loud = np.flatnonzero(np.abs(sound) > 0.01 * np.abs(sound).max())
    return sound[max(loud[0] - 200, 0) : loud[-1] + 400]


def espeak(text: str, rng: Generator) -> np.ndarray:
    """Return the text at 16 kHz, in a random eSpeak NG voice."""
    voice = f"{rng.choice(ACCENTS)}+{rng.choice(VARIANTS)}"
    speed, pitch = str(rng.integers(120, 200)), str(rng.integers(25, 80))
    word = text + rng.choice(["", "?", "!", ","])
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", speed, "-p", pitch, word]
    with wave.open(io.BytesIO(subprocess.check_output(command))) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        return trimmed(resample(samples / 32768, file.getframerate()))


@cache
def _piper_voice(name: str) -> tuple[onnxruntime.InferenceSession, dict]:
    locale, speaker, quality = name.split("-")
    stem = f"en/{locale}/{speaker}/{quality}/{name}.onnx"
    settings = Path(hf_hub_download("rhasspy/piper-voices", stem + ".json")).read_bytes()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    graph = hf_hub_download("rhasspy/piper-voices", stem)
    return onnxruntime.InferenceSession(graph, options), json.loads(settings)


def piper(text: str, rng: Generator, name: str) -> np.ndarray:
    """Return the text at 16 kHz, in a Piper voice such as en_US-john-medium."""
    session, settings = _piper_voice(name)
    command = ["espeak-ng", "-q", "--ipa", "-v", settings["espeak"]["voice"], text]
    phonemes = subprocess.check_output(command, text=True).strip() + rng.choice([".", "!", "?"])
    ids = [settings["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phonemes}$")]
    scales = np.array([0.667, rng.uniform(0.9, 1.3), 0.8], np.float32)
    inputs = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}
    return trimmed(resample(session.run(None, inputs)[0].ravel(), settings["audio"]["sample_rate"]))


def record(word: np.ndarray, rng: Generator, window: int) -> np.ndarray:
    """Return the word from another throat, in a room, at any place in a window or cut tight."""
    word = resample(word, 400 * round(40 * np.exp(rng.normal(0.02, 0.08))))[:window]
    sound = np.zeros(2**15)
    tight = rng.random() < 0.3
    start = 0 if tight else rng.integers(window - len(word) + 1)
    sound[start : start + len(word)] = word / np.abs(word).max()
    spectrum = np.fft.rfft(sound)
    bands = np.linspace(0, 1, len(spectrum)) ** 0.5
    spectrum *= np.exp(np.interp(bands, np.linspace(0, 1, 7), rng.normal(0, 0.4, 7)))
    if rng.random() < 0.35:
        decay = np.exp(-np.arange(4000) / (rng.uniform(0.01, 0.06) * SAMPLE_RATE))
        echo = rng.standard_normal(4000) * decay
        spectrum *= 1 + rng.uniform(0.1, 0.8) * np.fft.rfft(echo / np.linalg.norm(echo), len(sound))
    sound = np.fft.irfft(spectrum)[: max(len(word), 800) if tight else window]
    sound /= np.abs(sound).max()
    if rng.random() < (0.4 if tight else 0.8):
        sound += 10 ** rng.uniform(-3.5, -1.6) * coloured_noise(
            rng, [len(sound)], rng.uniform(-1, 0)
        )
    return (sound * 10 ** rng.uniform(-1.6, -0.1)).astype(np.float32)
