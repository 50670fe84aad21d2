"""One round of expectation-maximisation over the memory, in steps that can run one a frame."""

import numpy as np

from pgc_core.arrays import TINY, WIDEST_GAP, Array, identity, probabilities, to_numpy
from pgc_core.pgc import safeguards
from pgc_core.pgc.frames import Heads
from pgc_core.pgc.likelihood import Parameters, Posterior, between, posterior, shares_of
from pgc_core.pgc.memory import Memory
from pgc_core.pgc.options import PgcOptions
from pgc_core.pgc.taught import Taught

RESOLUTION = 1e-6  # a variance that float32 cannot tell from rounding, beside a unit vector
NEGLIGIBLE = 1e-4  # a squared Mahalanobis distance that gives no direction


class Refit:
    """`in_runs` is the probability that classes come in runs."""

    def __init__(
        self,
        heads: Heads,
        memory: Memory,
        fit: Parameters,
        taught: Taught,
        in_runs: float,
        options: PgcOptions,
    ) -> None:
        xp, count = heads.xp, memory.count
        self.heads, self.memory, self.fit, self.taught = heads, memory, fit, taught
        self.in_runs, self.options, self.variety = in_runs, options, float(fit.variety[0, 0])
        self.frames, self.labels = memory.frames, memory.labels[:count, :]
        self.usual = safeguards.is_usual(heads, self.frames, options)  # (n, 1)
        self.counted = self.frames.present * self.usual  # (views, n, 1)
        self.recency = xp.exp(heads.array(np.arange(1 - count, 1)[:, None] / options.window))

    def mean(self, values: Array, weights: Array) -> Array:
        """Average (..., n, columns) values by (..., n, 1) weights."""
        xp = self.heads.xp
        total = xp.sum(weights, axis=-2, keepdims=True) + TINY
        return xp.matrix_transpose(weights / total) @ values

    def sureness(self, counts: Array) -> Array:
        """Return how far the mean of a class with so many frames has outgrown its prior."""
        return counts / (counts + self.options.prior_frames)

    def fit_stream(self) -> None:
        """Fit what the views share: the safeguards' verdicts, and the frequencies."""
        heads, fit, options, xp = self.heads, self.fit, self.options, self.heads.xp
        logits, is_complete = self.frames.logits[:, :, : heads.known], xp.min(self.counted, axis=0)
        gaps = logits - self.mean(logits, self.counted)
        squares = xp.vecdot(logits, logits)[:, :, None] / heads.known
        fit.sizes[...] = xp.sqrt(self.mean(squares, self.counted))
        sensors, agreement = safeguards.sensor_weights(
            heads, gaps, is_complete * self.recency, options
        )
        gaps *= shares_of(heads, self.counted, sensors + heads.is_fused)
        answers = to_numpy(xp.argmax(heads.frozen(self.frames)[:, : heads.known], axis=1))
        verdict = safeguards.judge(heads, xp.sum(gaps, axis=0), answers, options)
        many, leader, standing, fit.persistence[...] = verdict
        many *= agreement
        self.variety = variety = many * (1 - standing)
        fit.variety[...], fit.many[...], fit.standing[...] = variety, many, 0
        fit.standing[0, leader] = standing
        self.memory.spacing[...] = variety and variety * self.memory.measure_spacing(heads)
        fit.power[...] = between(
            1, options.tempering, (1 - variety) * self.sureness(self.memory.count)
        )
        yielded = (1 - options.fused_weight) * many * xp.max(sensors)
        fit.view_weights[...] = many * sensors + heads.is_fused * (1 - yielded)
        best, recent = (
            xp.max(self.frames.logits, axis=2, keepdims=True),
            self.counted * self.recency,
        )
        fit.centres[...], fit.best_logits[...] = (
            self.mean(x, recent) for x in (self.frames.features, best)
        )
        fit.best_deviations[...] = xp.sqrt(
            self.mean((best - fit.best_logits) ** 2, recent) + RESOLUTION
        )
        self.fit_frequencies()

    def fit_frequencies(self) -> None:
        """Fit how often each class comes, and how often none does."""
        fit, options, xp, variety = self.fit, self.options, self.heads.xp, self.variety
        weights, unseen = (self.usual * self.recency).T, options.unseen_frames
        counts = weights @ self.labels + self.taught.is_taught + unseen
        fit.taught_share[...] = counts @ self.taught.is_taught / xp.sum(counts)
        # The commonest class is made no likelier than the next, or a background would hide events.
        capped = xp.minimum(counts, xp.sort(counts[0, :])[max(counts.shape[1] - 2, 0)])
        ratios = capped / xp.mean(capped)
        # A new label would confirm its own rarity.
        logs = xp.log(xp.maximum(ratios, self.taught.is_new))
        # As James and Stein do, shrink them by the share of their variance that is mere chance.
        chance = xp.mean(weights**2 @ self.labels**2) / xp.mean(capped) ** 2 + options.bias_variance
        real = max(1 - float(chance / (xp.var(ratios) + TINY)), 0)
        varied = options.varied_power * real * (1 - options.run_discount * self.in_runs) * logs
        varied += (1 - self.in_runs) * xp.log(counts / capped)  # a background comes in runs
        fit.log_frequencies[...] = between(options.steady_power * logs, varied, variety)
        none = self.memory.none[: self.memory.count, :]
        # A steady stream always leaves room for a scene that has not come yet.
        room = (1 - variety) * options.least_none * xp.sum(weights)
        odds = xp.log((weights @ none + unseen + room) / (weights @ (1 - none) + unseen))
        fit.none_odds[...] = odds + between(options.steady_none, -options.varied_none, variety)

    def fit_view(self, index: int) -> None:
        self.fit_shift(index)
        self.fit_gaussians(index, self.fit_subspace(index))

    def fit_shift(self, index: int) -> None:
        """Fit each logit's mean, and its deviation below that, where its class has little part."""
        heads, fit, options, xp = self.heads, self.fit, self.options, self.heads.xp
        weights = self.counted[index, ...] * self.recency * (1 - self.labels @ fit.standing.T)
        if not xp.any(fit.many * weights > RESOLUTION):
            fit.shifts[index, ...], fit.scales[index, ...] = 0, 1
            return
        # Importance weights, by which a common class fills its own logit as a usual one does.
        common, one = self.mean(self.labels, weights), heads.zero + 1
        odds = xp.maximum((heads.known - 1) * common / (1 + RESOLUTION - common), one)
        importance = 1 + self.labels * (odds**-options.balancing - 1)
        total, logits = self.mean(importance, weights) + TINY, self.frames.logits[index, ...]
        shift = self.mean(importance * logits, weights) / total
        below = xp.minimum(logits - shift, heads.zero)
        variance = xp.abs(self.mean(importance * below * below, weights) / total) + RESOLUTION
        frames = xp.sum(weights) ** 2 / xp.sum(weights * weights)
        shift *= fit.many * self.sureness(frames)
        # A class that fills the stream is shifted as its rivals are, so it gains nothing on them.
        scene = self.mean(logits, self.counted[index, ...] * (self.labels @ fit.standing.T))
        rivals = probabilities(scene - WIDEST_GAP * xp.sign(fit.standing))
        fit.shifts[index, ...] = between(shift, rivals @ shift.T, fit.standing)

        counts = self.labels.T @ self.usual
        weight = 1 - options.overlap * self.sureness(self.mean(counts, counts))
        weight *= xp.maximum(options.least_size / (xp.max(fit.sizes) + RESOLUTION), one)
        scales = variance ** (-options.scaling * self.variety / 2)
        scales /= xp.mean(scales)
        fit.scales[index, ...] = scales * between(1, options.head_weight * weight, self.variety)

    def examples(self, index: int) -> Array:
        """Return (classes, 1): the frames that each class's examples are worth in a view."""
        worth = between(self.options.steady_frames, self.options.varied_frames, self.variety)
        return worth * self.taught.counts[index, ...]

    def fit_subspace(self, index: int) -> Array:
        """Return a view's (width, rank) principal subspace, by one more power iteration."""
        xp, basis, counted = self.heads.xp, self.fit.basis[index, ...], self.counted[index, ...]
        sets = [(self.frames.features[index, ...], counted)]
        if not self.taught.is_empty:
            sets.append((self.taught.means[index, ...], self.examples(index)))
        # Where the frames span less, the old basis decides the rest, and rounding does not.
        power, frames = RESOLUTION * basis, xp.sum(counted) + 1
        for rows, weights in sets:
            points = rows @ basis
            power += rows.T @ (weights * (points - self.mean(points, weights)) / frames)
        return xp.linalg.qr(power)[0]

    def fit_gaussians(self, index: int, basis: Array) -> None:
        """Linear discriminant analysis, with every class's mean at one Mahalanobis distance."""
        fit, options, xp, variety = self.fit, self.options, self.heads.xp, self.variety
        rows, counted = self.frames.features[index, ...], self.counted[index, ...]
        frames, centre, rank = xp.sum(counted) + TINY, self.mean(rows, counted), basis.shape[1]
        points = counted * (rows @ basis - centre @ basis)
        counts, sums = self.labels.T @ counted, self.labels.T @ points  # (classes, 1 and rank)
        total = points.T @ points / frames
        within = total - (sums / (counts + 1)).T @ sums / frames

        examples = self.examples(index)
        sums += examples * ((self.taught.means[index, ...] - centre) @ basis)
        counts += examples + TINY
        # In a steady stream, the scene that lasts longest is not the centre: each counts alike.
        origin = self.mean(sums / counts, counts * (counts + options.prior_frames) ** (variety - 1))
        spread = xp.sum(xp.linalg.diagonal(total)) + xp.sum(origin * origin)
        # Within one scene's own variation, no direction is worth following.
        ridge = (1 - variety) * (options.steady_ridge * spread + options.scene_variance)
        ridge += spread / (frames + 1) + RESOLUTION
        variances, axes = xp.linalg.eigh(within + ridge * identity(within, rank))
        means, points = (sums / counts - origin) @ axes, (points - origin) @ axes
        lengths = xp.sqrt(xp.sum(means * means / variances, axis=1, keepdims=True) + NEGLIGIBLE)
        usual = xp.sum(self.mean(points * points / variances, counted)) + NEGLIGIBLE

        # Among many classes each is as sure as the usual one, or the commonest would take the rest.
        varied = options.varied_weight * self.sureness(self.mean(counts, counts))
        varied = varied * (1 - options.run_doubt * self.in_runs)
        varied = varied * (1 + options.stand_in * self.taught.is_new[:, None])
        # Frames that follow each other share the head's errors, which the Gaussians undo.
        steady = between(options.steady_weight, options.persistent_weight, fit.persistence)
        gains = between(steady * self.sureness(counts), varied, variety) / lengths
        fit.basis[index, ...] = basis @ axes
        fit.origins[index, ...] = (centre @ basis + origin) @ axes
        fit.precisions[index, 0, :] = 1 / (variances * usual)
        fit.directions[index * rank : (index + 1) * rank, :] = (gains * means / variances).T
        fit.leverages[index, :] = (1 - variety) * (usual * gains / counts)[:, 0]
        fit.separations[index, ...] = self.mean(lengths, counts)
        fit.spreads[index, ...] = xp.abs(xp.sign(xp.sum(counted)) - centre @ centre.T)

    def relabel(self, lessons: Array) -> None:
        """Label every frame anew, so that an early mistake does not last."""
        heads, fit, count = self.heads, self.fit, self.memory.count
        power, own = self.options.relabelling_power, self.labels * self.usual
        found = posterior(heads, [fit], self.frames, lessons, power, own)
        misfits = self.misfits(found, own) if self.variety < 1 else 0
        fit.misfits[...] = (1 - self.variety) * misfits
        self.memory.labels[:count, :], self.memory.none[:count, :] = found.labels, found.none

    def misfits(self, found: Posterior, labels: Array) -> Array:
        """Find the steady scenes that no label fits, from the frames' (n, classes) labels.

        Their best logit lies far below another scene's, or the head prefers other labels for them.
        The name is then as likely as the head thinks, however distinct the Gaussian is.
        """
        heads, options, xp = self.heads, self.options, self.heads.xp
        head, shares = found.head, found.shares
        best = xp.max(head, axis=1, keepdims=True) + xp.sum(shares**2 * self.frames.levels, axis=0)
        counts = xp.sum(labels, axis=0) + TINY
        leads = (best - self.mean(best, self.usual)).T @ labels / (counts + 1)
        chances = probabilities(head)
        own = xp.sum(labels * chances, axis=0) / counts
        outvoted = 1 - own / (xp.max(chances, axis=1) @ labels / counts + TINY)
        signs = xp.maximum((xp.max(leads) - leads) / options.margin, outvoted / options.outvoted)
        return safeguards.ramps(heads, signs) * (1 - own)
