"""What examples add to the head: a row for each new label, a contrast, and their own votes."""

from typing import NamedTuple

import numpy as np

from pgc_core.arrays import TINY, WIDEST_GAP, Array, probabilities, to_numpy
from pgc_core.examples import Catalogue
from pgc_core.pgc.frames import Frames, Heads
from pgc_core.pgc.likelihood import Parameters, between
from pgc_core.pgc.options import PgcOptions


class Contrast(NamedTuple):
    """A logit that rises by `height` on the way from the examples' centre to a class's mean."""

    slopes: Array  # (views, width, classes)
    origins: Array  # (views, 1, classes)
    height: Array  # (1, classes)
    floor: Array  # (1, 1): how far back the way goes
    bias: Array  # (views, 1, classes)
    is_taught: Array  # (views, 1, classes)

    def __call__(self, heads: Heads, frames: Frames) -> Array:
        """Return (n, classes), averaged over the views that the frame and the class share."""
        xp, shared = heads.xp, frames.present * self.is_taught
        way = xp.minimum(frames.features @ self.slopes - self.origins, heads.zero + 1)
        way = xp.maximum(way, self.floor)
        total = xp.sum(shared * (self.height * way + self.bias), axis=0)
        return total / (xp.sum(shared, axis=0) + TINY)


class Taught:
    """The rows of the catalogue's examples, and what follows from them alone."""

    def __init__(self, heads: Heads, catalogue: Catalogue, features: Array, lengths: Array) -> None:
        """Take (views, rows, width) features at unit length, and their (views, rows, 1) lengths."""
        xp, classes = heads.xp, len(catalogue.labels)
        self.features, self.lengths = features, lengths
        indices = np.array([x.index for x in catalogue.examples], float)
        self.is_empty = bool(np.isnan(indices).all())
        self.labels = heads.array(indices[:, None] == np.arange(classes))  # (rows, classes)
        sizes = np.diff([*catalogue.first_rows, len(indices)]).astype(int)
        shares = self.labels.T / heads.array(np.repeat(sizes, sizes))
        self.counts = shares @ xp.sign(lengths)  # (views, classes, 1), in examples
        self.means = (shares @ features) / (self.counts + TINY)  # (views, classes, width)

        self.spacings = _spacings(heads, features, catalogue.first_rows, sizes.tolist())

        shares /= xp.sum(shares, axis=1, keepdims=True) + TINY
        frozen = heads.frozen(heads.frames(features * lengths))
        # (known, new): the logit of a new label is that of the labels which the head takes it for.
        self.lookalikes = (shares[heads.known :, :] @ probabilities(frozen)).T
        self.is_new = heads.array(np.arange(classes) >= heads.known)
        self.is_taught = xp.sign(xp.sum(shares, axis=1))  # (classes,)
        centre = self.is_taught @ shares @ frozen / (xp.sum(self.is_taught) + TINY)
        centre = xp.concat([centre, centre @ self.lookalikes])
        self.handicaps = xp.max(centre) - centre  # (classes,): by the head, at the examples' centre

    def contrast(self, heads: Heads, fit: Parameters, options: PgcOptions) -> Contrast:
        """A lone taught class is set against the mean of the recent frames.

        Several are set against their own centre, so that a change of light since then cancels.
        """
        stream, variety = fit.centres, float(fit.variety[0, 0])
        xp, taught = heads.xp, heads.xp.sign(self.counts)
        classes = xp.sum(taught, axis=1, keepdims=True)
        is_lone = xp.astype(classes == 1, taught.dtype)
        has_stream = xp.sign(xp.sum(stream * stream, axis=2, keepdims=True))
        centre = xp.sum(self.means, axis=1, keepdims=True) / (classes + TINY)
        centre += is_lone * has_stream * (stream - centre)
        gaps = taught * (self.means - centre)
        sizes = xp.sum(gaps * gaps, axis=2, keepdims=True)
        usual = xp.sum(sizes, axis=1, keepdims=True) / (classes + TINY) + options.noise
        # All are as steep, or a class whose examples stand out would take frames from the rest.
        slopes = xp.matrix_transpose(gaps / xp.sqrt(usual * (sizes + options.noise)))
        origin = centre + has_stream * variety * (stream - centre)

        # Among many classes, the line between a few says little, and takes frames from the rest.
        varied = options.varied_contrast * fit.taught_share**2
        height = between(options.steady_contrast, varied, variety * (1 - self.is_new))
        # To be unlike the examples counts against a class only beside many that were taught too.
        floor = -variety * fit.taught_share**2
        presence = fit.taught_share * (options.presence + options.equalising * self.handicaps)
        # A lone new label would tie with its lookalike in every frame.
        bias = (1 - variety) * ((1 - is_lone) * presence - is_lone * self.is_new * height / 2)
        return Contrast(slopes, origin @ slopes, height, floor, bias, xp.matrix_transpose(taught))

    def votes(self, heads: Heads, frames: Frames, fit: Parameters, options: PgcOptions) -> Array:
        """Return (n, classes): the odds that a frame is one of a class's examples over again."""
        xp = heads.xp
        shared = frames.present @ xp.matrix_transpose(xp.sign(self.lengths))
        distances = 2 * (shared - frames.features @ xp.matrix_transpose(self.features))
        views = xp.sum(shared, axis=0)
        radii = options.radius * fit.spreads + options.noise + self.spacings
        far = xp.sum(distances / radii, axis=0)
        odds = xp.maximum(options.copy_odds * (1 - far / (views + TINY)), heads.zero - WIDEST_GAP)
        return (xp.sign(views) * xp.exp(odds)) @ self.labels


def _spacings(heads: Heads, features: Array, firsts: list[int], sizes: list[int]) -> Array:
    """Return (views, 1, rows): the usual distance from one of an example's rows to the next."""
    spacings = np.zeros((heads.views, 1, features.shape[1]))
    for first, size in zip(firsts, sizes, strict=True):
        if size > 2:
            steps = np.diff(to_numpy(features[:, first : first + size, :]), axis=1)
            spacings[:, :, first : first + size] = np.median(np.sum(steps**2, 2), 1)[:, None, None]
    return heads.array(spacings)
