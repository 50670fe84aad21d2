"""Frames as pgc keeps them, and the frozen heads that score them."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace, device

from pgc_core.arrays import TINY, Array, Numbers
from pgc_core.calibrator import FUSED, Features
from pgc_core.head import Head

KEY_WIDTH = 32  # so many random projections keep a squared distance to within about a quarter


class Frames(NamedTuple):
    """Each array is (views, n, ...). A view that a frame lacks is all zeros."""

    features: Array  # (views, n, width) at unit length, padded to the widest view
    lengths: Array  # (views, n, 1): of the features as they came
    logits: Array  # (views, n, classes), less their mean
    levels: Array  # (views, n, 1): that mean

    def rows(self, start: int, stop: int) -> "Frames":
        return Frames(*(x[:, start:stop, :] for x in self))

    @property
    def present(self) -> Array:
        """(views, n, 1): 1 where a frame has the view."""
        return array_namespace(self.lengths).sign(self.lengths)


class Heads:
    """Each view's head, with the array library that it is in."""

    def __init__(self, heads: Mapping[str, Head]) -> None:
        self.heads, self.views, like = heads, len(heads), next(iter(heads.values())).weight
        self.xp: Any = array_namespace(like)
        self.placed = {"dtype": like.dtype, "device": device(like)}
        self.known, self.width = like.shape[0], max(x.weight.shape[1] for x in heads.values())
        self.is_fused = self.array([[[view == FUSED]] for view in heads])
        self.zero = self.array(0)
        self._projection = self.array(random_matrix(self.views * (self.width + self.known)))

    def array(self, values: Any) -> Array:
        return self.xp.asarray(np.asarray(values, float), **self.placed)

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, **self.placed)

    def take(self, array: Array, rows: Numbers) -> Array:
        """Return some rows of a (..., n, columns) array."""
        places = self.xp.asarray(rows, device=self.placed["device"])
        return self.xp.take(array, places, axis=array.ndim - 2)

    def padded(self, features: Features) -> Array:
        """Map (n, width) features, of any of the views, to (views, n, width)."""
        rows = self.zeros(self.views, next(iter(features.values())).shape[0], self.width)
        for index, view in enumerate(self.heads):
            if view in features:
                rows[index, :, : features[view].shape[1]] = features[view]
        return rows

    def frames(self, rows: Array, lookalikes: Sequence[Array] = ()) -> Frames:
        """Score (views, n, width) features as they came.

        (known, new) `lookalikes`, for all rows or for each, give the logits of labels that are new.
        """
        xp, heads = self.xp, enumerate(self.heads.values())
        lengths = xp.sqrt(xp.sum(rows * rows, axis=2, keepdims=True))
        logits = xp.stack([head(rows[index, :, : head.weight.shape[1]]) for index, head in heads])
        logits *= (present := xp.sign(lengths))
        logits -= (levels := xp.sum(logits, axis=2, keepdims=True) / self.known)
        if lookalikes and lookalikes[0].shape[1]:
            logits = xp.concat([logits, products(logits, lookalikes)], axis=2)
        return Frames(rows * (present / (lengths + TINY)), lengths, logits, levels)

    def frozen(self, frames: Frames) -> Array:
        """Return the (n, classes) logits of the fused view, or the mean of the views left."""
        xp, present = self.xp, frames.present
        shares = present * (self.is_fused + 1 - xp.sum(present * self.is_fused, axis=0))
        return xp.sum(shares / (xp.sum(shares, axis=0) + TINY) * frames.logits, axis=0)

    def keys(self, frames: Frames) -> Array:
        """Return (n, KEY_WIDTH), whose squared distances stand for those between the frames.

        The logits count too, since some models' features are nearly all one common mean.
        """
        xp, logits = self.xp, frames.logits[:, :, : self.known]
        size = xp.sqrt(xp.sum(logits * logits, axis=(0, 2), keepdims=True) + self.known)
        parts = xp.concat([frames.features / self.views**0.5, logits / size], axis=2)
        return side_by_side(parts) @ self._projection


def side_by_side(array: Array) -> Array:
    """Map (views, n, columns) to (n, views × columns)."""
    xp = array_namespace(array)
    return xp.reshape(xp.permute_dims(array, (1, 0, 2)), (array.shape[1], -1))


def products(rows: Array, matrices: Sequence[Array]) -> Array:
    """Multiply (..., n, k) rows by one (..., k, m) matrix, or each of the n by its own."""
    if len(matrices) == 1:
        return rows @ matrices[0]
    each = [rows[..., row : row + 1, :] @ matrix for row, matrix in enumerate(matrices)]
    return array_namespace(rows).concat(each, axis=-2)


@cache
def random_matrix(rows: int, columns: int = KEY_WIDTH) -> Numbers:
    # NumPy never changes what this generator draws, so stored keys stay right.
    return np.random.RandomState(0).standard_normal((rows, columns)) / columns**0.5
