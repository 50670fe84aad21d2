"""Predict the next frame's class from the order of those before it.

A hidden Markov filter runs over pairs of a class and a kind of stream, so the frames themselves
decide whether classes are equally common, and whether they come in runs. It holds a few numbers
for each class, so it runs in NumPy wherever the features are.
"""

import math
from dataclasses import dataclass

import numpy as np

from pgc_core.arrays import Numbers
from pgc_core.pgc.options import PgcOptions

# Each kind's mean length of a run, and how far a new class follows the learned frequencies
# rather than being any class alike. It is a grid, among which the filter chooses.
RUNS = np.array([[1], [1], [3], [9], [27]])
LEARNED = np.array([[0], [1], [0.5], [0.5], [0.5]])
REDRAWN = 1 / RUNS
UNSEEN = 0.5  # frames that every class is credited with: Jeffreys' prior


@dataclass
class Prior:
    belief: Numbers  # (kinds, classes), for the next frame
    counts: Numbers  # (classes,)
    previous: Numbers  # (kinds, classes): the last frame's belief, which its repeats keep

    @classmethod
    def empty(cls, classes: int) -> "Prior":
        belief = np.tile(REDRAWN / (REDRAWN.sum() * classes), classes)  # long runs must be shown
        return cls(belief, np.zeros(classes), belief.copy())

    def learn(self, evidence: Numbers, options: PgcOptions) -> None:
        """Move on by one frame, which by itself gives these (classes,) logits."""
        likelihood = np.exp(options.tempering * (evidence - evidence.max()))
        likelihood += options.switch * likelihood.sum() / len(likelihood)
        seen = self.belief * likelihood
        posterior = seen.sum(axis=0)
        total = posterior.sum()
        self.counts *= 1 - 1 / options.capacity
        self.counts += posterior / total
        seen *= (1 - options.switch) / total
        seen += posterior * (options.switch / (len(RUNS) * total))
        self.previous, self.belief = self.belief, seen + REDRAWN * (self.drawn(seen) - seen)

    def cut(self) -> None:
        self.belief = self.drawn(self.belief)
        self.previous = self.belief.copy()

    def logits(self, belief: Numbers, conflict: float = 0) -> Numbers:
        """Return a frame's (classes,) log prior. Sensors in `conflict` leave only its runs.

        The commonest class is made no likelier than the next, or a background would hide events.
        Where classes come in runs, it also gives back what it gains by lasting longest.
        """
        frequencies = self._frequencies(belief.sum(axis=1) @ LEARNED)
        prior = np.log(belief.sum(axis=0) / frequencies**conflict)
        commonest = frequencies.argmax()
        most, frequencies[commonest] = frequencies[commonest], 0
        second = frequencies.max() or most
        in_runs = float(belief.sum(axis=1) @ (RUNS[:, 0] > 1))
        prior[commonest] += (
            (1 - conflict) * (1 + in_runs * (most - second)) * math.log(second / most)
        )
        return prior

    def share(self, label: int) -> float:
        """Return how much of the time a class has been in view."""
        return float(self.counts[label] / (self.counts.sum() + 1))

    def drawn(self, belief: Numbers) -> Numbers:
        """Return the (kinds, classes) belief about a frame that follows no other."""
        return belief.sum(axis=1, keepdims=True) * self._frequencies(LEARNED)

    def _frequencies(self, learned: Numbers) -> Numbers:
        counts = self.counts + UNSEEN
        return learned / counts.sum() * counts + (1 - learned) / len(counts)
