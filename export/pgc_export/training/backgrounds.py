"""What a microphone hears when no class sounds, alone or behind a sound."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.random import Generator

from pgc_export.training import noises
from pgc_runtime.evaluation.corruptions import Values
from pgc_runtime.media import read_clip
from pgc_runtime.sensors.sound import Floats

TALK = Path(__file__).with_name("talk.ogg")  # from models/demo_recipe/make_talk.py
TALK_SECONDS = 5  # of each piece that is read
LOUDNESS_SECONDS = 0.2  # over which a sound's loudest part is measured
# How often each is heard over the steady noise, in a background alone.
SHARES = {"": 0.17, "speech": 0.53, "tones": 0.13, "knocks": 0.17}
TALKED_OVER, SHOUTED = 0.35, 0.3  # shares of the sounds, and of the speech
VOICE_SPEEDS, SHOUT_SPEEDS, SHOUT_DRIVES = (0.8, 1.35), (1.3, 2.6), (1.0, 20.0)
# Ranges in decibels.
LEAD = (3.0, 33.0)  # of a sound's loudest part over what is behind it
GAIN = (-24.0, 6.0)  # on a recording, for its distance
LEVEL = (-55.0, -8.0)  # of the loudest part of a background alone, below full scale


@dataclass(frozen=True)
class Background:
    """Makes noises, and draws on pieces of `talk` and of the user's `own` recordings."""

    rate: int
    talk: Sequence[Floats]
    own: Sequence[Floats]
    without: Collection[str]  # keys of SHARES

    def part(self, index: int, parts: int) -> "Background":
        """Return one of several unbroken stretches, so that it can be held out."""
        talk, own = (
            x[len(x) * index // parts : len(x) * (index + 1) // parts]
            for x in (self.talk, self.own)
        )
        return replace(self, talk=talk, own=own)

    def alone(self, samples: int, rng: Generator) -> Floats:
        sound, kind = self._steady(samples, rng), rng.choice(list(SHARES), p=list(SHARES.values()))
        if kind and kind not in self.without:
            make = {"speech": self._voice, "tones": noises.tones, "knocks": noises.knocks}[kind]
            near = noises.through_room(make(samples, self.rate, rng), self.rate, rng)
            sound = self._sum(near, sound, rng)
        return _at_gain(sound / loudest(sound, self.rate)[1], rng.uniform(*LEVEL))

    def behind(self, sound: Values, rng: Generator) -> Floats:
        """Return the sound from another place, with a background that it stands out from."""
        rest = self._steady(len(sound), rng)
        if rng.random() < TALKED_OVER and "speech" not in self.without:
            rest = self._sum(self._talk(len(sound), VOICE_SPEEDS, rng), rest, rng)
        mixed = self._sum(noises.through_room(sound, self.rate, rng), rest, rng)
        return _at_gain(mixed, rng.uniform(*GAIN))

    def _sum(self, near: Values, far: Values, rng: Generator) -> Values:
        ratio = loudest(near, self.rate)[1] / loudest(far, self.rate)[1]
        return near + far * ratio * 10 ** (-rng.uniform(*LEAD) / 20)

    def _steady(self, samples: int, rng: Generator) -> Values:
        if self.own and rng.random() < 0.5:
            return stretch_of(self.own, samples, rng)
        return noises.through_room(noises.steady(samples, self.rate, rng), self.rate, rng)

    def _voice(self, samples: int, rate: int, rng: Generator) -> Values:
        """Speech, or a shrill and strained form of it. Half of the time it starts or stops."""
        if rng.random() < SHOUTED:
            drive = noises.log_uniform(rng, *SHOUT_DRIVES)
            voice = np.tanh(drive * self._talk(samples, SHOUT_SPEEDS, rng))[:: rng.choice([-1, 1])]
        else:
            voice = self._talk(samples, VOICE_SPEEDS, rng)
        if rng.random() < 0.5:
            return voice
        return moved(voice[: rng.integers(samples // 5, samples)], samples, rate, rng)

    def _talk(self, samples: int, speeds: tuple[float, float], rng: Generator) -> Values:
        recorded = round(samples * noises.log_uniform(rng, *speeds))
        return noises.sped(stretch_of(self.talk, recorded, rng), recorded / samples)


@cache
def talk_at(rate: int) -> list[Floats]:
    moments = read_clip([TALK], TALK_SECONDS * rate, TALK_SECONDS, rate, None)
    return [x.audio.copy() for x in moments if x.audio is not None]


def loudest(sound: Values, rate: int) -> tuple[int, float]:
    """Return the middle of a sound's loudest part, and its root mean square, which is never 0."""
    span = min(round(LOUDNESS_SECONDS * rate), len(sound))
    energy = np.cumsum(np.square(np.r_[0, sound], dtype=np.float64))
    powers = (energy[span:] - energy[:-span]) / span
    return int(powers.argmax()) + span // 2, max(float(powers.max()) ** 0.5, 1e-9)


def moved(sound: Values, samples: int, rate: int, rng: Generator) -> Values:
    """Return a window with the sound's loudest part at any place in it, and zeros around."""
    margin = min(round(LOUDNESS_SECONDS * rate), samples // 2)
    start = samples + loudest(sound, rate)[0] - rng.integers(margin, samples - margin + 1)
    return np.pad(sound, samples)[start : start + samples]


def stretch_of(pieces: Sequence[Floats], samples: int, rng: Generator) -> Floats:
    """Play on from a random place, and after the last piece from the first."""
    index = int(rng.integers(len(pieces)))
    parts = [pieces[index][rng.integers(len(pieces[index])) :]]
    while sum(map(len, parts)) < samples:
        parts.append(pieces[(index + len(parts)) % len(pieces)])
    return np.concatenate(parts)[:samples]


def _at_gain(sound: Values, decibels: float) -> Floats:
    return (sound * 10 ** (decibels / 20)).clip(-1, 1).astype(np.float32)
