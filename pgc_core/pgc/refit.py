"""Expectation-maximisation over the memory, in steps short enough to run one a frame.

Every remembered frame is labelled anew each time, so an early mistake does not last.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pgc_core.arrays import TINY, Array, probabilities
from pgc_core.pgc import centring, fusion, gaussians, teaching, weighting
from pgc_core.pgc.fit import Fit
from pgc_core.pgc.frames import Frames, Heads
from pgc_core.pgc.memory import Memory
from pgc_core.pgc.options import PgcOptions


@dataclass(frozen=True)
class Refit:
    heads: Heads
    memory: Memory
    fit: Fit
    options: PgcOptions

    def steps(self) -> list[Callable[[], None]]:
        """The first labels lean on the head, so that the Gaussians do not only teach themselves."""
        views = range(len(self.heads.views))
        later_round: list[Callable[[], None]] = [partial(self.relabel, 1.0), self.fit_gaussians]
        return [
            self.fit_spreads,
            self.fit_heads,
            partial(self.relabel, self.options.tempering),
            *(partial(self.fit_subspace, index) for index in views),
            *2 * later_round,
            self.fit_trust,
        ]

    def fit_to_labels(self) -> None:
        """Start the Gaussians from the labels as they are, so that a refit does not lose those."""
        self.fit_spreads()
        self.fit_heads()
        for index in range(len(self.heads.views)):
            self.fit_subspace(index)

    @property
    def frames(self) -> Frames:
        return self.memory.frames[: self.memory.end]

    @property
    def labels(self) -> Array:
        return self.memory.labels[: self.memory.end, :]

    def own_weights(self) -> Array:
        return weighting.plain(self.heads, self.memory, self.options)

    def weights(self) -> Array:
        return weighting.balanced(self.heads, self.memory, self.fit, self.options)

    def by_view(self, weights: Array) -> Array:
        return self.heads.normalised(weights[:, None] * self.heads.present(self.frames), axis=0)

    def fit_spreads(self) -> None:
        heads, fit, frames, xp = self.heads, self.fit, self.frames, self.heads.xp
        own = self.own_weights()
        fit.discounts = weighting.discounts(heads, frames, own, self.options)
        weights = self.weights()
        by_view = self.by_view(weights)
        fit.centres = heads.membership * (frames.features.T @ by_view)
        fit.spreads = xp.abs(xp.sum(by_view, axis=0) - xp.sum(fit.centres**2, axis=0))
        excess = fit.squares(frames) - fit.spreads
        fit.deviations = xp.sqrt(xp.sum(by_view * excess * excess, axis=0))
        fit.deviations += fit.spreads * xp.sqrt(weights @ weights)  # few frames understate it

    def fit_heads(self) -> None:
        """Centre, weigh and scale the views' logits, as far as the stream gives cause."""
        heads, fit, frames, options = self.heads, self.fit, self.frames, self.options
        xp, own, weights = heads.xp, self.own_weights(), self.weights()
        plain, by_view = self.by_view(own), self.by_view(weights)
        explained = fusion.fit_mixture(heads, fit, frames, by_view)
        blended = centring.blended(heads, frames, plain, partial(fit.shares, heads), fit.intercept)
        fit.diversity = centring.diversity(heads, blended, heads.normalised(own), options)
        centred = heads.frozen(frames)
        centred -= fit.diversity * (weights @ centred)
        size = centring.offset_size(heads, blended, weights)
        strength = fit.diversity * centring.doubt(heads, centred, weights, options)
        strength *= centring.significance(heads, size, weights)
        # With no offset, conditions are those that the head was trained for, and it knows best.
        health = fit.diversity * xp.maximum(1 - size / options.separation, heads.zero)
        health *= xp.min(heads.is_known)
        fit.conflict = explained * fusion.conflict(heads, fit, frames, plain, options)
        self.fit_weights(own, health)

        views = ((frames.logits[:, x, :], plain[:, x]) for x in range(len(heads.views)))
        prevalent = xp.stack([centring.prevalence(heads, *view, options) for view in views])
        # By the head's sharpened answers: our own labels are evened out, and would confirm that.
        answers = own @ probabilities(2 * centred) + (1 - heads.is_known) * (own @ self.labels)
        evenness = 1 - imbalance(heads, answers, options)
        fit.balance = strength * evenness * (1 - health) * (1 - xp.max(prevalent))
        centring.fit_offsets(heads, fit, frames, by_view, strength * (1 - prevalent))
        fit.view_weights = fusion.view_weights(heads, fit, frames, by_view, explained, options)
        # Scaling shrinks a prevalent class, but unscaled, taught classes would take in the rest.
        spared = xp.max(prevalent) * float(not self.memory.examples)
        scaling = (strength * (1 - spared) + fit.balance) / 2
        centring.fit_scales(heads, fit, frames, weights, scaling, options)
        if self.memory.examples:
            spread_out = fit.diversity * (1 - imbalance(heads, own @ self.labels, options) ** 2)
            teaching.fit_contrasts(heads, fit, self.memory, centred, spread_out, options)

    def fit_weights(self, own: Array, health: Array) -> None:
        """Weigh the correction against the frozen logits, and the Gaussians against the head."""
        heads, fit, options = self.heads, self.fit, self.options
        frozen = heads.frozen(self.frames)
        dominance = centring.dominance(heads, frozen, heads.normalised(own), options)
        # A few frames of other classes make a stream diverse, though its mean is one class's.
        dominance *= heads.ramp(fit.diversity, 0.5) * float(not self.memory.examples)
        fit.correction = (1 - fit.conflict) * (1 - dominance) * (1 - health * (1 - options.share))
        # In a run, the Gaussians of the classes before it would take in a class that is new.
        runs = heads.ramp(autocorrelation(heads, self.labels), options.separation)
        shuffled = fit.diversity * (1 - runs)
        fit.gaussian_weight = gaussians.weight(heads, own @ self.labels, shuffled, options)

    def relabel(self, gaussian_weight: float) -> None:
        heads, fit, memory, options = self.heads, self.fit, self.memory, self.options
        if not memory.count:
            return
        xp, frames, own = heads.xp, memory.frames[memory.seen], self.own_weights()
        present = heads.present(frames)
        shares = fit.shares(heads, present)
        logits = fit.head_logits(heads, frames, shares)
        if memory.examples:
            logits += teaching.contrast_logits(heads, fit, frames, present)
        logits *= 2 - gaussian_weight
        logits += gaussian_weight * fit.gaussian_logits(
            heads, memory.points[memory.seen, ...], shares, options
        )

        # Equally common classes are evened out, and unequal ones get their frequencies as a prior.
        counts = heads.normalised(self.weights()[memory.seen]) @ probabilities(logits)
        counts = counts * xp.sum(own) + options.prior_frames
        fit.bias = -fit.balance * xp.log(counts / xp.mean(counts))
        logits += fit.bias + (1 - fit.balance) * xp.log(own @ self.labels + 1)
        labels = with_neighbours(heads, probabilities(logits), fit.diversity)
        memory.labels[memory.seen, :] = labels

    def fit_subspace(self, index: int) -> None:
        """The view's Gaussians follow at once, as the next frame needs them in the new basis."""
        given = self.heads, self.fit, self.memory, index, self.by_view(self.weights())[:, index]
        gaussians.fit_subspace(*given)
        gaussians.fit_discriminant(*given, self.options)

    def fit_gaussians(self) -> None:
        heads, by_view = self.heads, self.by_view(self.weights())
        for index in range(len(heads.views)):
            gaussians.fit_discriminant(
                heads, self.fit, self.memory, index, by_view[:, index], self.options
            )

    def fit_trust(self) -> None:
        heads, fit, weights = self.heads, self.fit, self.weights()
        by_view = self.by_view(weights)
        views = range(len(heads.views))
        fit.signals = heads.xp.stack([self.separation(x, by_view[:, x]) for x in views])
        counted = fit.view_weights * heads.xp.sign(fit.spreads)
        explained = fit.signals @ counted / (heads.xp.max(counted) + TINY)  # sensors' evidence adds
        # A head that slices one scene explains a little too, but its slices do not come in runs.
        memory = self.memory
        frozen = heads.frozen(self.frames)
        chances = probabilities(frozen)
        floor = float(heads.xp.finfo(chances.dtype).eps)
        fit.surest = heads.xp.max(heads.xp.log(chances / (1 + floor - chances)), axis=0)
        if memory.count:
            explained *= 1 + heads.ramp(
                autocorrelation(heads, chances[memory.seen, :]),
                self.options.separation,
            )
        fit.trust = heads.xp.maximum(fit.diversity, heads.ramp(explained, self.options.separation))
        # With no offset to undo, a few frames add more noise than they take away.
        maturity = 1 / (1 + self.options.window * (weights @ weights))
        size = centring.offset_size(heads, frozen, weights)
        fit.trust *= heads.xp.maximum(centring.significance(heads, size, weights), maturity)

    def separation(self, index: int, weights: Array) -> Array:
        """Return the share of a view's variance that lies between classes, beyond chance."""
        heads, xp, labels = self.heads, self.heads.xp, self.labels
        points = (
            self.memory.points[: self.memory.end, index, :]
            - self.fit.centres[:, index] @ self.fit.basis
        )
        shared = labels * weights[:, None]
        sums = shared.T @ points
        between = xp.sum(sums * sums, axis=1) - xp.sum(points * points, axis=1) @ (shared * shared)
        between = xp.sum(between / (weights @ labels + weights @ weights + TINY))
        spread = self.fit.spreads[index] + float(xp.finfo(points.dtype).eps) ** 0.5
        return xp.maximum(between / spread, heads.zero)


def autocorrelation(heads: Heads, rows: Array) -> Array:
    """Return how alike (n, classes) rows are to the next, beyond chance."""
    xp = heads.xp
    gaps = rows - xp.mean(rows, axis=0)
    return xp.sum(gaps[1:, :] * gaps[:-1, :]) / (xp.sum(gaps * gaps) + TINY)


def imbalance(heads: Heads, counts: Array, options: PgcOptions) -> Array:
    """Return, from 0 to 1, how much further from equal the counts are than chance explains."""
    xp, shares = heads.xp, heads.normalised(counts)
    divergence = shares @ xp.log(shares * heads.classes + TINY)
    divergence -= heads.classes / (4 * xp.sum(counts) + TINY)  # soft counts vary less than hard
    return xp.minimum(xp.maximum(divergence / options.imbalance, heads.zero), heads.one)


def with_neighbours(heads: Heads, labels: Array, strength: Array) -> Array:
    """Let (n, classes) labels hear the frames on either side, if classes come in runs."""
    xp, count = heads.xp, labels.shape[0]
    if count < 2:
        return labels
    mean = xp.mean(labels, axis=0)
    correlation = autocorrelation(heads, labels)
    # Doubled, as wrong labels hide about half of it; never 1, so that a frame keeps its own say.
    stay = xp.minimum(xp.maximum(2 * strength * correlation, heads.zero), heads.one * 0.95)
    support = labels * (stay / (mean + 0.5 / heads.classes)) + (1 - stay)
    labels[1:, :] *= support[:-1, :]
    labels[:-1, :] *= support[1:, :]
    return heads.normalised(labels)
