"""Windows as a microphone hears them: a recorded sound anywhere over a background, or no sound."""

import heapq
from collections import Counter
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice

import numpy as np

from pgc_export.training import noises
from pgc_export.training.backgrounds import Background, loudest, moved, stretch_of, talk_at
from pgc_export.training.frames import Place
from pgc_export.training.recordings import Recording, count_frames, widened
from pgc_export.training.settings import Settings
from pgc_runtime.inference.result import NOTHING
from pgc_runtime.inference.sound_examples import prominence
from pgc_runtime.media import read_clip
from pgc_runtime.sensors.sound import Floats, Sound

# Numbers of windows.
MIXES, FEWEST_MIXES = 2400, 80  # of all classes together, and of each
ALTERED, BACKGROUNDS = 400, 1600
OWN_SECONDS = 2000  # of the user's background, which are kept in memory
FEW_CLASSES = 3  # up to which there are altered sounds; more show each other where they end
SAMPLED = 12  # recordings of a class, by which it is judged to be steady
STEADY = 60.0  # the most prominence, which is 18 dB, of such a class's median recording
PARTS = 20  # of the background, which are held out as recordings are
OVERLAP = 4  # windows of a recording that hold each of its moments
PAUSE = 0.1  # of the power of a recording's loud windows
SPEEDS, ALTERED_SPEEDS = (0.85, 1.18), (1.8, 2.6)
PLAYS, QUIET_PLAYS = 10, 50  # in a trial: of each class, and of the background alone


class Mixer:
    """The parts of the background are numbered as recordings, after the real ones.

    Only a model that has the class "nothing" is given windows of it.
    """

    def __init__(
        self,
        recipe: Sound,
        recordings: Sequence[Recording],
        has_nothing: bool,
        hop: float,
        settings: Settings,
    ) -> None:
        self.recipe, self._recordings, self._hop = recipe, recordings, hop
        self._seed, self._parts = settings.seed, range(PARTS * has_nothing)
        own, rate = [x for x in recordings if x.clip.label == NOTHING], recipe.sample_rate
        most = OWN_SECONDS * rate // recipe.samples
        own = own[:: len(own) // most + 1]
        step = widened(recipe.samples / rate, own, most)
        pieces = [sound for x in own for sound in self._read(x, step)]
        self.background = Background(rate, talk_at(rate), pieces, settings.without)
        sizes = Counter(x.clip.label for x in recordings if x.clip.label != NOTHING)
        each = max(MIXES / max(len(sizes), FEW_CLASSES), FEWEST_MIXES)
        altered = ALTERED / len(sizes) * (has_nothing and len(sizes) <= FEW_CLASSES)
        self._counts = {  # of each recording's plain, mixed and altered windows
            index: (
                plain := count_frames([x], hop),
                max(plain, round(each / n)),
                round(altered / n),
            )
            for index, x in enumerate(recordings)
            if (n := sizes[x.clip.label])
        }

    def __len__(self) -> int:
        """Estimate how many windows there are."""
        quiet = BACKGROUNDS + len(self.background.own) if self._parts else 0
        return sum(map(sum, self._counts.values())) + quiet

    def windows(self) -> Generator[tuple[Place, Floats], None, None]:
        """A class's sound at a far other speed is background, and shows where the class ends."""
        steady = self._steady_classes()
        weather = [*self.background.own, *chain(*steady.values())]  # a bark in the rain is a bark
        for index, (plain, mixed, altered) in self._counts.items():
            is_steady = self._recordings[index].clip.label in steady
            background = self.background if is_steady else replace(self.background, own=weather)
            rng = np.random.default_rng([self._seed, index])
            sounds = self._excerpts(index, mixed, rng)
            yield from ((Place(index), x) for x in sounds[:plain])
            for sound in islice(cycle(sounds), mixed):
                yield Place(index, is_varied=True), self._mixed(sound, SPEEDS, background, rng)
            for sound in islice(cycle(sounds), 0 if is_steady else altered):  # rain has no speed
                low, high = np.sort(np.array(ALTERED_SPEEDS) ** rng.choice([-1, 1]))
                window = self._mixed(sound[:: rng.choice([-1, 1])], (low, high), background, rng)
                yield Place(index, is_varied=True, is_background=True), window
        for part in self._parts:
            index, background = len(self._recordings) + part, self.background.part(part, PARTS)
            rng = np.random.default_rng([self._seed, index])
            yield from ((Place(index, is_background=True), x) for x in background.own)
            for _ in range(BACKGROUNDS // PARTS):
                window = background.alone(self.recipe.samples, rng)
                yield Place(index, is_varied=True, is_background=True), window

    def trial(self, held: Collection[int]) -> Iterator[tuple[str, Floats]]:
        """Yield labels and stretches of two windows, made of the recordings that are `held` out."""
        rng, samples = np.random.default_rng(self._seed), self.recipe.samples
        first, by_label = len(self._recordings), dict[str, list[int]]()
        parts = [self.background.part(x - first, PARTS) for x in sorted(held) if x >= first]
        for index in sorted(self._counts.keys() & set(held)):
            by_label.setdefault(self._recordings[index].clip.label, []).append(index)
        for label, indices in by_label.items():
            for index, background in islice(zip(cycle(indices), cycle(parts)), PLAYS):
                [sound] = self._excerpts(index, 1, rng)
                before = samples - loudest(sound, self.recipe.sample_rate)[0]
                padded = np.pad(sound, (before, 2 * samples - before - len(sound)))
                yield label, background.behind(padded, rng)
        for background in islice(cycle(parts), QUIET_PLAYS):
            if background.own and rng.random() < 0.5:
                yield NOTHING, stretch_of(background.own, 2 * samples, rng)
            else:
                yield NOTHING, background.alone(2 * samples, rng)

    def _steady_classes(self) -> dict[str, list[Floats]]:
        """Return some windows of each class whose sound mostly goes on unchanged."""
        rng, found = np.random.default_rng(self._seed), dict[str, list[Floats]]()
        for index in rng.permutation(list(self._counts)).tolist():
            if len(sounds := found.setdefault(self._recordings[index].clip.label, [])) < SAMPLED:
                sounds += self._excerpts(index, 1, rng)
        rate = self.recipe.sample_rate
        return {
            label: sounds
            for label, sounds in found.items()
            if np.median([prominence(x, rate) for x in sounds]) < STEADY
        }

    def _mixed(
        self,
        sound: Floats,
        speeds: tuple[float, float],
        background: Background,
        rng: np.random.Generator,
    ) -> Floats:
        played = noises.sped(sound - sound.mean(), noises.log_uniform(rng, *speeds))
        window = moved(played, self.recipe.samples, self.recipe.sample_rate, rng)
        return background.behind(window, rng)

    def _excerpts(self, index: int, count: int, rng: np.random.Generator) -> list[Floats]:
        """Draw up to `count` of a recording's windows by their power, and none of its pauses."""
        sounds = self._read(self._recordings[index], self._hop / OVERLAP)
        drawn = heapq.nlargest(count, sounds, key=lambda x: x.var() / rng.exponential())
        loud = np.quantile([x.var() for x in drawn], 0.9)
        return [x for x in drawn if x.var() >= PAUSE * loud]

    def _read(self, recording: Recording, hop: float) -> Iterator[Floats]:
        recipe = self.recipe
        moments = read_clip(recording.clip.paths, recipe.samples, hop, recipe.sample_rate, None)
        return (x.audio.copy() for x in moments if x.audio is not None)
