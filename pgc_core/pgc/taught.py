"""What examples add to the head: a row for each new label, a contrast, and their own votes."""

from collections import Counter

import numpy as np

from pgc_core.arrays import TINY, WIDEST_GAP, Array, probabilities
from pgc_core.examples import Catalogue
from pgc_core.pgc.frames import Frames, Heads
from pgc_core.pgc.options import PgcOptions


class Taught:
    """The rows of the catalogue's examples, and what follows from them alone."""

    def __init__(self, heads: Heads, catalogue: Catalogue, features: Array, lengths: Array) -> None:
        """Take (views, rows, width) features at unit length, and their (views, rows, 1) lengths."""
        xp, classes = heads.xp, len(catalogue.labels)
        self.features, self.lengths = features, lengths
        indices = np.array([x.index for x in catalogue.examples], float)
        self.is_empty = bool(np.isnan(indices).all())
        self.labels = heads.array(indices[:, None] == np.arange(classes))  # (rows, classes)
        sizes = Counter(x.number for x in catalogue.examples)
        shares = self.labels.T / heads.array([sizes[x.number] for x in catalogue.examples])
        self.counts = shares @ xp.sign(lengths)  # (views, classes, 1), in examples
        self.means = (shares @ features) / (self.counts + TINY)  # (views, classes, width)

        shares /= xp.sum(shares, axis=1, keepdims=True) + TINY
        frozen = heads.frozen(heads.frames(features * lengths))
        # (known, new): the logit of a new label is that of the labels which the head takes it for.
        self.lookalikes = (shares[heads.known :, :] @ probabilities(frozen)).T
        self.is_taught = xp.sign(xp.sum(shares, axis=1))  # (classes,)
        centre = self.is_taught @ shares @ frozen / (xp.sum(self.is_taught) + TINY)
        centre = xp.concat([centre, centre @ self.lookalikes])
        self.handicaps = xp.max(centre) - centre  # (classes,): by the head, at the examples' centre

    def contrast(
        self, heads: Heads, stream: Array, variety: float, options: PgcOptions
    ) -> tuple[Array, Array]:
        """Return each view's (width, classes) weight and (1, classes) bias, toward the class means.

        `stream` is the (views, 1, width) mean of the recent frames, or zeros. A lone taught class
        is set against that, and several against their own centre, so that a change of light cancels.
        """
        xp, taught = heads.xp, heads.xp.sign(self.counts)
        classes = xp.sum(taught, axis=1, keepdims=True)
        is_lone = xp.astype(classes == 1, taught.dtype)
        has_stream = xp.sign(xp.sum(stream * stream, axis=2, keepdims=True))
        centre = xp.sum(self.means, axis=1, keepdims=True) + is_lone * stream
        centre /= classes + is_lone * has_stream + TINY
        gaps = taught * (self.means - centre)
        size = xp.sum(gaps * gaps, axis=(1, 2), keepdims=True) / (classes + TINY) + options.noise
        contrast = between(options.steady_contrast, options.varied_contrast, variety)
        weight = xp.matrix_transpose(gaps * (contrast / size))
        origin = centre + has_stream * xp.maximum(is_lone, heads.zero + variety) * (stream - centre)

        is_new = heads.array(np.arange(self.means.shape[1]) >= heads.known)
        presence = (1 - variety) * (options.presence + options.equalising * self.handicaps)
        bias = (1 - is_lone) * presence - is_lone * is_new * contrast
        return weight, bias * xp.matrix_transpose(taught) - origin @ weight

    def logits(self, heads: Heads, frames: Frames, weight: Array, bias: Array) -> Array:
        """Return the (n, classes) contrast, averaged over the views that a class's examples have."""
        xp, present = heads.xp, frames.present
        shared = xp.sum(present * xp.matrix_transpose(xp.sign(self.counts)), axis=0)
        return xp.sum(frames.features @ weight + present * bias, axis=0) / (shared + TINY)

    def votes(self, heads: Heads, frames: Frames, spreads: Array, options: PgcOptions) -> Array:
        """Return (n, classes): the odds that a frame is one of a class's examples over again."""
        xp = heads.xp
        shared = frames.present @ xp.matrix_transpose(xp.sign(self.lengths))
        distances = 2 * (shared - frames.features @ xp.matrix_transpose(self.features))
        views = xp.sum(shared, axis=0)
        far = xp.sum(distances / (options.radius * spreads + options.noise), axis=0)
        odds = xp.maximum(options.copy_odds * (1 - far / (views + TINY)), heads.zero - WIDEST_GAP)
        return (xp.sign(views) * xp.exp(odds)) @ self.labels


def between(steady: float, varied: float, variety: float) -> float:
    return steady + variety * (varied - steady)
