"""A hidden Markov filter over a frame's class and the usual length of a run of one class.

It holds a few numbers for each class, so it runs in NumPy wherever the features are. The last
class is none. Every array of `forward` has a leading axis for the cameras.
"""

import numpy as np

from pgc_core.arrays import Numbers
from pgc_core.pgc.options import PgcOptions

RUN_LENGTHS = np.array([[1], [3], [9], [27]])  # a grid, among which the frames decide
REDRAWN = 1 / RUN_LENGTHS


class Runs:
    def __init__(self, classes: int) -> None:
        start = np.tile(REDRAWN / (REDRAWN.sum() * (classes + 1)), classes + 1)
        # (2, lengths, classes + 1): after the last new frame, and before it, for its repeats.
        self.beliefs = np.stack([start, start])
        self.counts = np.zeros(classes + 1)  # of the recent answers
        self.is_cut = 1

    @property
    def in_runs(self) -> float:
        """The probability that classes come in runs at all."""
        return float(1 - self.beliefs[0, 0].sum())


def forward(
    cameras: list[Runs],
    alone: Numbers,
    powers: Numbers,
    novelty: Numbers,
    is_whole: Numbers,
    has_moved: Numbers,
    options: PgcOptions,
) -> Numbers:
    """Return (n, classes + 1) probabilities, from those that each camera's frame has `alone`.

    A frame is evidence by how far it differs from the usual answer, so a standing one gathers none.
    A frame that `has_moved` moves the filter on. A repeat that `is_whole` only lets time pass.
    """
    beliefs, counts = np.stack([x.beliefs for x in cameras]), np.stack([x.counts for x in cameras])
    usual = (counts + 1 / counts.shape[1]) ** powers
    usual /= usual.sum(axis=1, keepdims=True)
    drawn = beliefs.sum(axis=3, keepdims=True) * usual[:, None, None, :]
    beliefs = np.where(np.reshape([x.is_cut for x in cameras], (-1, 1, 1, 1)), drawn, beliefs)
    expected = beliefs + REDRAWN * (drawn - beliefs)
    moved = has_moved[:, None, None]
    joint = np.where(moved, expected[:, 0], expected[:, 1]) * (alone / usual)[:, None, :]
    joint /= joint.sum(axis=(1, 2), keepdims=True)
    filtered = joint.sum(axis=1)

    joint += options.switch * (filtered[:, None, :] / len(RUN_LENGTHS) - joint)
    aged = beliefs[:, 1] + REDRAWN[1] * (drawn[:, 1] - beliefs[:, 1])
    beliefs = np.stack(
        [np.where(moved, *x) for x in ((joint, beliefs[:, 0]), (beliefs[:, 0], aged))], 1
    )
    counts += has_moved[:, None] * (alone - counts / options.window)
    for index in np.flatnonzero(is_whole):
        runs = cameras[index]
        runs.beliefs[...], runs.counts[...], runs.is_cut = beliefs[index], counts[index], 0
    # A window that overlaps the last ones holds what they heard already.
    answers = alone * (filtered / alone) ** novelty[:, None]
    return answers / answers.sum(axis=1, keepdims=True)
