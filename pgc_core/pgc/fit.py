"""What the refits have learned from the memory, and the evidence that it gives of a frame."""

from dataclasses import dataclass

from array_api_compat import array_namespace

from pgc_core.arrays import TINY, Array
from pgc_core.pgc.frames import Frames, Heads
from pgc_core.pgc.options import PgcOptions


@dataclass
class Fit:
    centres: Array  # (widths, views): each view's mean feature, in its own column
    spreads: Array  # (views,): the mean squared distance from it
    deviations: Array  # (views,): of that squared distance
    offsets: Array  # (views, classes)
    view_weights: Array  # (views,)
    # The fused logits less their regression on the sensors', over their deviation:
    mixture: Array  # (views,)
    mixture_mean: Array  # (classes,)
    intercept: Array  # (classes,): what each sensor's logits lack to add up to the fused ones
    discounts: Array  # (classes,): on the weight of a frame with that frozen answer
    signals: Array  # (views,): the share of each view's variance that lies between classes
    surest: Array  # (classes,): the most that the frozen model has let each class lead by
    scales: Array  # (classes,)
    bias: Array  # (classes,), which evens out the classes' shares
    # The Gaussians score a view linearly: (features @ basis) @ directions + intercepts.
    basis: Array  # (widths, rank): orthonormal within each view, or zeros for want of frames
    head_directions: Array  # (views, rank, classes): the head's weights in that subspace
    directions: Array  # (views, rank, classes)
    intercepts: Array  # (views, classes)
    contrasts: Array  # (widths, classes) with examples, and otherwise (widths, 0)
    contrast_intercepts: Array  # (views, classes)
    contrast_floor: Array  # 0-d
    taught_views: Array  # (views,): 1 for a view that examples have
    gaussian_weight: Array  # 0-d; the head's is 2 less that
    # Each of these is from 0 to 1, and stays on the device as a 0-d array.
    diversity: Array  # the evidence that many classes come
    balance: Array  # that they come equally often, and that the head has something to gain
    conflict: Array  # that a sensor reports something else
    correction: Array  # that the corrected logits are better than the frozen ones
    trust: Array  # that there is more than one class

    def __setattr__(self, name: str, value: Array) -> None:
        """Keep each dtype. In NumPy 1, a 0-d float32 and a Python number make a float64."""
        earlier = vars(self).get(name, value)
        if value.dtype != earlier.dtype:
            value = array_namespace(earlier).asarray(value, dtype=earlier.dtype)
        vars(self)[name] = value

    @classmethod
    def empty(cls, heads: Heads, rank: int, is_taught: bool) -> "Fit":
        zeros, views, classes = heads.zeros, len(heads.views), heads.classes
        widths, rank = heads.spans[-1].stop, heads.rank(rank)
        return cls(
            centres=zeros(widths, views),
            spreads=zeros(views),
            deviations=zeros(views),
            offsets=zeros(views, classes),
            view_weights=zeros(views) + 1,
            mixture=zeros(views),
            mixture_mean=zeros(classes),
            intercept=zeros(classes),
            discounts=zeros(classes) + 1,
            conflict=zeros(),
            correction=zeros(),
            signals=zeros(views),
            surest=zeros(classes),
            scales=zeros(classes),
            bias=zeros(classes),
            basis=zeros(widths, rank),
            head_directions=zeros(views, rank, classes),
            directions=zeros(views, rank, classes),
            intercepts=zeros(views, classes),
            contrasts=zeros(widths, classes * is_taught),
            contrast_intercepts=zeros(views, classes),
            contrast_floor=zeros(),
            taught_views=zeros(views),
            diversity=zeros(),
            balance=zeros(),
            gaussian_weight=zeros(),
            trust=zeros(),
        )

    def shares(self, heads: Heads, present: Array) -> Array:
        """Return (n, views): each view's part in the corrected answer."""
        return heads.normalised(present * self.view_weights)

    def head_logits(self, heads: Heads, frames: Frames, shares: Array) -> Array:
        """Return (n, classes): the views' logits, centred, weighed and standardised."""
        logits = (heads.blend(frames, shares) - shares @ self.offsets) * self.scales
        if heads.classes > heads.known:  # a frame of such a class still excites its lookalikes
            logits += (1 - heads.is_known) * heads.xp.max(logits, axis=1, keepdims=True) / 4
        return logits * (2 - self.gaussian_weight)

    def points(self, heads: Heads, frames: Frames) -> Array:
        """Return (n, views, rank): the features in each view's principal subspace."""
        return heads.xp.stack(
            [frames.features[:, x] @ self.basis[x, :] for x in heads.spans], axis=1
        )

    def gaussian_logits(
        self, heads: Heads, points: Array, shares: Array, options: PgcOptions
    ) -> Array:
        """Return (n, classes). Views count as independent, so the sum grows as their root."""
        xp = heads.xp
        scores = xp.permute_dims(points, (1, 0, 2)) @ self.directions
        scores += self.intercepts[:, None, :]
        scores -= xp.max(scores, axis=2, keepdims=True) - options.outlier
        scores = xp.maximum(scores, heads.zero)
        size = xp.sqrt(xp.sum(shares * shares, axis=1) + TINY)
        scores *= (shares.T * (self.gaussian_weight / size))[:, :, None]
        return xp.sum(scores, axis=0)

    def squares(self, frames: Frames) -> Array:
        """Return (n, views) squared distances from the centres, whose own square is 1 − spread."""
        return (2 - self.spreads) - 2 * (frames.features @ self.centres)

    def trust_in(self, heads: Heads, frames: Frames, shares: Array, options: PgcOptions) -> Array:
        """Return (n, 1): the trust, less for a far frame, or one whose views disagree."""
        xp = heads.xp
        excess = (self.squares(frames) - self.spreads) / (self.deviations + TINY)
        strangeness = xp.max(xp.sign(shares) * excess, axis=1) / options.outlier
        strangeness += 1 - xp.sum(shares, axis=1)
        if len(heads.views) > 1:
            residue = self.mixture @ frames.logits - self.mixture_mean
            missed = xp.sum(residue * residue, axis=1) * xp.min(heads.present(frames), axis=1)
            strangeness = xp.maximum(strangeness, missed)
        return (self.trust * (1 - heads.ramp(strangeness, 1)))[:, None]
