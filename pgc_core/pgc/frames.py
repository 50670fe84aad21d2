"""Frames as pgc keeps them, and the frozen heads that score them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from pgc_core.arrays import TINY, Array
from pgc_core.calibrator import FUSED, Features
from pgc_core.head import Head


@dataclass
class Frames:
    """A view that a frame lacks is all zeros."""

    features: Array  # (n, widths): each view at unit length, side by side
    logits: Array  # (n, views, classes): each view's, less their mean
    lengths: Array  # (n, views): of the features as they came

    def __len__(self) -> int:
        return self.lengths.shape[0]

    def __getitem__(self, rows: slice) -> "Frames":
        return Frames(self.features[rows, :], self.logits[rows, ...], self.lengths[rows, :])

    def __setitem__(self, rows: slice, frames: "Frames") -> None:
        self.features[rows, :] = frames.features
        self.logits[rows, ...] = frames.logits
        self.lengths[rows, :] = frames.lengths

    def take(self, places: Array) -> "Frames":
        xp = array_namespace(self.lengths)
        places = xp.asarray(places, device=device(self.lengths))
        return Frames(*(xp.take(x, places, axis=0) for x in vars(self).values()))


class Heads:
    """Each view's head. Classes past the heads' own, which only examples name, get a logit of 0."""

    def __init__(self, heads: Mapping[str, Head], classes: int) -> None:
        self.views, self.heads, self.classes = tuple(heads), tuple(heads.values()), classes
        self.like = self.heads[0].weight
        self.xp: Any = array_namespace(self.like)
        self.device = device(self.like)
        self.known = self.like.shape[0]
        self.widths = [head.weight.shape[1] for head in self.heads]
        ends = list(accumulate(self.widths))
        self.spans = [slice(end - width, end) for end, width in zip(ends, self.widths, strict=True)]
        self.membership = self.array(np.repeat(np.eye(len(heads)), self.widths, axis=0))
        self.is_fused = self.array([view == FUSED for view in heads])
        self.is_known = self.array(np.arange(classes) < self.known)
        self.zero, self.one = self.array(0), self.array(1)

    def array(self, values: Any) -> Array:
        return self.xp.asarray(np.asarray(values, float), dtype=self.like.dtype, device=self.device)

    def rank(self, wanted: int) -> int:
        return min(wanted, max(self.widths))

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.like.dtype, device=self.device)

    def ramp(self, value: Array, full: float) -> Array:
        """Rise from 0 to 1 as `value` goes from half of `full` to `full`."""
        return self.xp.minimum(self.xp.maximum(value * (2 / full) - 1, self.zero), self.one)

    def blank(self, count: int) -> Frames:
        views = len(self.views)
        return Frames(
            self.zeros(count, self.spans[-1].stop),
            self.zeros(count, views, self.classes),
            self.zeros(count, views),
        )

    def frames(self, features: Features) -> Frames:
        """Take (n, width) features for any of the views."""
        xp, frames = self.xp, self.blank(next(iter(features.values())).shape[0])
        logits = frames.logits[:, :, : self.known]
        for index, (view, head) in enumerate(zip(self.views, self.heads, strict=True)):
            if view in features:
                frames.features[:, self.spans[index]] = features[view]
                logits[:, index, :] = head(features[view])
        logits -= xp.sum(logits, axis=2, keepdims=True) / self.known
        frames.lengths = xp.sqrt((frames.features * frames.features) @ self.membership)
        frames.features *= (self.present(frames) / (frames.lengths + TINY)) @ self.membership.T
        return frames

    def rescored(self, frames: Frames) -> Frames:
        """Return frames that other heads scored, as these heads see them."""
        raw = frames.features * (frames.lengths @ self.membership.T)
        again = self.frames(
            {view: raw[:, x] for view, x in zip(self.views, self.spans, strict=True)}
        )
        again.logits *= self.present(frames)[:, :, None]
        return again

    def present(self, frames: Frames) -> Array:
        """Return (n, views): 1 where a frame has the view, and 0 where not."""
        return self.xp.sign(frames.lengths)

    def leading(self, present: Array) -> Array:
        """Return the (n, views) shares of the frozen answer: the fused view, or else those left."""
        shares = present * (self.is_fused + (1 - present @ self.is_fused)[:, None])
        return self.normalised(shares)

    def normalised(self, weights: Array, axis: int = -1) -> Array:
        return weights / (self.xp.sum(weights, axis=axis, keepdims=True) + TINY)

    def answers(self, logits: Array) -> Array:
        """Return (n, classes): 1 for the highest of each row of logits, and 0 for the rest."""
        return self.xp.astype(logits == self.xp.max(logits, axis=1, keepdims=True), logits.dtype)

    def frozen(self, frames: Frames) -> Array:
        """Return the frozen model's (n, classes) logits."""
        return self.blend(frames, self.leading(self.present(frames)))

    def blend(self, frames: Frames, shares: Array) -> Array:
        """Return (n, classes): the views' logits, added by (n, views) shares."""
        if len(self.views) == 1:  # for which a batch of products is several times slower
            return shares * frames.logits[:, 0, :]
        return (shares[:, None, :] @ frames.logits)[:, 0, :]
