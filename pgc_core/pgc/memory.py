"""A bounded number of distinct frames, in the order that they came, with their soft labels."""

import numpy as np

from pgc_core.arrays import Array, Numbers, to_numpy
from pgc_core.pgc.frames import KEY_WIDTH, Frames, Heads

FORGOTTEN = 8  # a full memory forgets one frame in so many at once, as that copies the rest


class Memory:
    def __init__(self, heads: Heads, classes: int, capacity: int) -> None:
        self.count = 0
        self.features, self.lengths, self.logits, self.levels = (
            heads.zeros(heads.views, capacity, columns) for columns in (heads.width, 1, classes, 1)
        )
        self.labels = heads.zeros(capacity, classes)  # given that a frame is of some class
        self.none = heads.zeros(capacity, 1)  # the probability that it is not
        self.keys = np.zeros((capacity, KEY_WIDTH + 1), np.float32)  # with their squared lengths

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

    def distance(self, key: Numbers) -> float:
        """Return the squared distance to the nearest frame."""
        gaps = self.keys[: self.count] @ np.append(-2 * key, 1).astype(np.float32)
        return float(gaps.min(initial=np.inf) + key @ key)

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
