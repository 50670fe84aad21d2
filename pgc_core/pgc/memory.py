"""The examples, and after them a bounded number of distinct frames in the order that they came."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from pgc_core.arrays import TINY, Array, to_numpy
from pgc_core.pgc.frames import Frames, Heads
from pgc_core.pgc.options import PgcOptions

KEY_WIDTH = 32  # enough to find the nearest frame, whose distance is then measured in full


class Projected(NamedTuple):
    """Frames with what the memory keeps beside them."""

    frames: Frames
    keys: Array
    points: Array


@dataclass
class Memory:
    """Each array has a row for every example, and one for every frame that there is room for."""

    frames: Frames
    labels: Array  # (rows, classes), soft; zeros for an example whose label the model has dropped
    keys: Array  # (rows, KEY_WIDTH): a random projection of the features
    points: Array  # (rows, views, rank): the features in the present fit's subspaces
    examples: int = 0
    end: int = 0  # of the rows in use

    @classmethod
    def empty(cls, heads: Heads, examples: int, options: PgcOptions) -> "Memory":
        rows = examples + options.capacity
        labels, keys = heads.zeros(rows, heads.classes), heads.zeros(rows, KEY_WIDTH)
        points = heads.zeros(rows, len(heads.views), heads.rank(options.rank))
        return cls(heads.blank(rows), labels, keys, points, examples, examples)

    @property
    def count(self) -> int:
        return self.end - self.examples

    @property
    def seen(self) -> slice:
        return slice(self.examples, self.end)

    def put(self, start: int, new: Projected, labels: Array) -> None:
        rows = slice(start, start + len(new.frames))
        self.frames[rows], self.keys[rows, :], self.points[rows, ...] = new
        self.labels[rows, :], self.end = labels, max(self.end, rows.stop)

    def keep(self, heads: Heads, places: np.ndarray) -> None:
        """Forget all frames but those at these places, counted from the oldest."""
        xp, rows = heads.xp, heads.xp.asarray(self.examples + places, device=heads.device)
        labels, *rest = (xp.take(x, rows, axis=0) for x in (self.labels, self.keys, self.points))
        self.end = self.examples
        self.put(self.examples, Projected(self.frames.take(rows), *rest), labels)

    def make_room(self, heads: Heads, count: int) -> None:
        """Forget the oldest frames but each label's newest, so that rare ones stay for months."""
        labels = to_numpy(heads.xp.argmax(self.labels[self.seen, :], axis=1))
        order = np.argsort(labels, kind="stable")
        newer = np.searchsorted(labels[order], labels[order], side="right") - np.arange(len(order))
        is_spared = newer <= len(order) / (2 * heads.classes)  # half of the memory at the most
        self.keep(heads, np.sort(order[np.lexsort((order, is_spared))[count:]]))

    def nearest(self, heads: Heads, key: Array) -> Array:
        """Return (1,): the row of the frame whose key is nearest to a (1, KEY_WIDTH) one."""
        if not self.count:
            return heads.xp.asarray([self.examples], device=heads.device)
        return self.examples + heads.xp.argmax(key @ self.keys[self.seen, :].T, axis=1)


class Keys:
    """Projects features to unit vectors, so that one product finds the nearest."""

    def __init__(self, heads: Heads) -> None:
        self.projection = heads.array(_projection(heads.spans[-1].stop))

    def __call__(self, heads: Heads, frames: Frames) -> Array:
        keys = frames.features @ self.projection
        return keys / heads.xp.sqrt(heads.xp.sum(keys * keys, axis=1, keepdims=True) + TINY)


@cache
def _projection(width: int) -> np.ndarray:
    # NumPy never changes what this generator draws, so stored keys stay right.
    return np.random.RandomState(0).standard_normal((width, KEY_WIDTH)).astype(np.float32)


def distances(heads: Heads, frame: Frames, others: Frames) -> tuple[Array, Array]:
    """Compare one frame with n others: return (n, views) distances of features, and (n,) in all.

    The logits count too, since some models' features are nearly all one common mean.
    """
    xp = heads.xp
    gaps, logit_gaps = others.features - frame.features, others.logits - frame.logits
    by_view = (gaps * gaps) @ heads.membership
    of_logits = xp.sum(logit_gaps * logit_gaps, axis=(1, 2))
    relative = of_logits / (xp.sum(frame.logits * frame.logits) + heads.classes)
    return by_view, xp.sum(by_view, axis=1) / len(heads.views) + relative
