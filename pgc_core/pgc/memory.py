"""A bounded number of distinct frames, in the order that they came, with their soft labels."""

import numpy as np

from pgc_core.arrays import Array, Numbers, to_numpy
from pgc_core.pgc.frames import KEY_WIDTH, Frames, Heads
from pgc_core.pgc.options import PgcOptions

FORGOTTEN = 8  # a full memory forgets one frame in so many at once, as that copies the rest
SAMPLED, UPPER_QUARTILE = 32, 0.75  # for the spacing, which a crowd of one scene must not set


class Memory:
    def __init__(self, heads: Heads, classes: int, capacity: int) -> None:
        self.count = 0
        self.features, self.lengths, self.logits, self.levels = (
            heads.zeros(heads.views, capacity, columns) for columns in (heads.width, 1, classes, 1)
        )
        self.labels = heads.zeros(capacity, classes)  # given that a frame is of some class
        self.none = heads.zeros(capacity, 1)  # the probability that it is not
        self.keys = np.zeros((capacity, KEY_WIDTH + 1), np.float32)  # with their squared lengths
        self.spacing = np.zeros(())  # as last measured, by the variety of the stream

    @property
    def frames(self) -> Frames:
        return Frames(self.features, self.lengths, self.logits, self.levels).rows(0, self.count)

    def add(self, frames: Frames, labels: Array, none: Array, keys: Numbers) -> None:
        rows = slice(self.count, self.count + len(keys))
        self.features[:, rows, :], self.lengths[:, rows, :] = frames.features, frames.lengths
        self.logits[:, rows, :], self.levels[:, rows, :] = frames.logits, frames.levels
        self.labels[rows, :], self.none[rows, :] = labels, none
        self.keys[rows, :-1], self.keys[rows, -1] = keys, np.square(keys).sum(axis=1)
        self.count = rows.stop

    def admits(self, heads: Heads, frame: Frames, key: Numbers, options: PgcOptions) -> bool:
        """Refuse a frame whose like is here, so that one noisy scene cannot crowd out the rest.

        One that is nearer to the last than neighbours are to each other is that scene again.
        """
        if not self.count:
            return True
        gaps = self.keys[: self.count] @ np.append(-2 * key, 1).astype(np.float32) + key @ key
        if (is_new := bool(gaps.min() >= options.repeat)) and self.spacing:
            steps = heads.take(self.features, np.array([gaps.argmin(), self.count - 1]))
            nearest, last = to_numpy(heads.xp.sum((steps - frame.features) ** 2, axis=(0, 2)))
            return bool(min(nearest / options.crowding, last) >= self.spacing)
        return is_new

    def measure_spacing(self, heads: Heads) -> float:
        """Return the squared distance from one of the sparser frames to its nearest neighbour."""
        xp, frames, rows = (
            heads.xp,
            self.frames,
            np.arange(0, self.count, 1 + self.count // SAMPLED),
        )
        sample = xp.matrix_transpose(heads.take(frames.features, rows))
        gaps = to_numpy(xp.sum(frames.present - 2 * (frames.features @ sample), axis=0))
        gaps = gaps - gaps[rows, np.arange(len(rows))]
        gaps[rows, np.arange(len(rows))] = gaps.max()
        return float(np.quantile(gaps.min(axis=0), UPPER_QUARTILE))

    def make_room(self, heads: Heads) -> None:
        """Forget the oldest frames of the commonest labels, so that rare ones stay for months."""
        labels = to_numpy(heads.xp.argmax(self.labels, axis=1))
        order = np.argsort(labels, kind="stable")
        newer = np.searchsorted(labels[order], labels[order], side="right") - np.arange(self.count)
        dropped = -(-self.count // FORGOTTEN)
        kept = np.sort(order[np.lexsort((order, -newer))[dropped:]])
        frames = Frames(*(heads.take(x, kept) for x in self.frames))
        rest = heads.take(self.labels, kept), heads.take(self.none, kept), self.keys[kept, :-1]
        self.count = 0
        self.add(frames, *rest)
