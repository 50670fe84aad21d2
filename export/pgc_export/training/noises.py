"""Everyday noises made from random numbers, and the room and microphone that a sound passes."""

import numpy as np
from numpy.random import Generator

from pgc_runtime.evaluation.corruptions import SOUND_CORRUPTIONS, Values, coloured_noise


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def steady(samples: int, rate: int, rng: Generator) -> Values:
    """A hiss, a rumble, rain, wind, an engine or a hum."""
    kind = rng.choice(["coloured", "weather", "hum"], p=[0.5, 0.3, 0.2])
    if kind == "weather":
        return SOUND_CORRUPTIONS[rng.choice(list(SOUND_CORRUPTIONS))](samples, rate, rng)
    noise = coloured_noise(rng, [samples], rng.uniform(-1.3, 0))
    noise *= np.exp(rng.uniform(0, 0.6) * _wander(samples, rng.integers(2, 12), rng))
    if kind == "hum":
        drift = log_uniform(rng, 0.002, 0.15) * _wander(samples, rng.integers(2, 6), rng)
        hum = _harmonics(log_uniform(rng, 30, 300) * np.exp(drift), 40, rate, rng)
        noise += log_uniform(rng, 0.5, 10) * hum / hum.std()
    return noise


def tones(samples: int, rate: int, rng: Generator) -> Values:
    """Beeps, chirps, a siren or a tune."""
    length = round(rate * log_uniform(rng, 0.05, 1.5))
    hertz, bend = log_uniform(rng, 120, 5000), rng.choice([0, 0, 0.05, 0.3])
    notes = []
    for semitones in rng.integers(-6, 7, 3) * rng.integers(2):
        pitch = hertz * 2 ** (semitones / 12) * np.exp(bend * _wander(length, 3, rng))
        notes.append(_harmonics(pitch, rng.choice([1, 3, 10]), rate, rng) * _fade(length, rng))
    return _repeated(notes, samples, length * log_uniform(rng, 0.5, 4), rng)


def knocks(samples: int, rate: int, rng: Generator) -> Values:
    """Clicks, steps, bangs, clinking or rustling."""
    length, ringing = round(rate * log_uniform(rng, 0.02, 0.8)), rng.choice([0, 0.3, 3])
    phases = np.outer([log_uniform(rng, 80, 7000) for _ in range(5)], np.arange(length) / rate)
    strokes = [
        coloured_noise(rng, [length], rng.uniform(-1, 0.3))
        + ringing * rng.random(len(phases)) @ np.sin(2 * np.pi * phases)
        for _ in range(3)
    ]
    strokes = [x * _fade(length, rng) ** 2 for x in strokes]
    return _repeated(strokes, samples, rate * log_uniform(rng, 0.06, 2), rng)


def sped(sound: Values, factor: float) -> Values:
    """Play it faster and higher, or slower and lower."""
    length = max(round(len(sound) / factor), 1)
    return np.fft.irfft(np.fft.rfft(sound), length) / factor


def through_room(sound: Values, rate: int, rng: Generator) -> Values:
    """Colour it as a microphone does, and half of the time give it an echo. It keeps its power."""
    size = 2 ** (len(sound) + rate // 2).bit_length()
    spectrum = np.fft.rfft(sound, size)
    pitches = np.linspace(0, 1, len(spectrum)) ** 0.5
    spectrum *= np.exp(np.interp(pitches, np.linspace(0, 1, 8), rng.normal(0, 0.6, 8)))
    if rng.random() < 0.5:
        seconds = np.arange(rate // 2) / rate
        echo = rng.standard_normal(len(seconds)) * np.exp(-seconds / rng.uniform(0.01, 0.12))
        spectrum *= 1 + rng.uniform(0.1, 1.2) * np.fft.rfft(echo / np.linalg.norm(echo), size)
    heard = np.fft.irfft(spectrum)[: len(sound)]
    return heard * (np.linalg.norm(sound) / (np.linalg.norm(heard) or 1))


def _wander(samples: int, turns: int | np.integer, rng: Generator) -> Values:
    return np.interp(np.linspace(0, turns - 1, samples), np.arange(turns), rng.normal(size=turns))


def _harmonics(hertz: Values, most: int, rate: int, rng: Generator) -> Values:
    orders = np.arange(1, max(min(most, int(rate / 2 / hertz.max())), 1) + 1)
    turns = np.outer(orders, np.cumsum(hertz / rate)) + rng.random((len(orders), 1))
    weights = rng.random(len(orders)) / orders ** rng.uniform(0.3, 2)
    return weights @ np.sin(2 * np.pi * (turns % 1).astype(np.float32))


def _fade(samples: int, rng: Generator) -> Values:
    """Rise, die away at some speed, and end at zero."""
    time = np.linspace(0, 1, samples)
    rise = np.minimum(time / log_uniform(rng, 0.002, 0.3), 1)
    return rise * np.exp(-rng.uniform(0, 4) * time) * np.minimum(20 * (1 - time), 1)


def _repeated(pieces: list[Values], samples: int, gap: float, rng: Generator) -> Values:
    """Play them at random about every `gap` samples, in time or not."""
    sound, jitter = np.zeros(samples + len(pieces[0])), rng.choice([0, 0.6])
    start = rng.uniform(0, min(gap, samples / 2))
    while start < samples:
        piece = pieces[rng.integers(len(pieces))] * np.exp(jitter * rng.normal())
        sound[int(start) : int(start) + len(piece)] += piece
        start += gap * np.exp(jitter * rng.normal())
    return sound[:samples]
