"""One round of expectation-maximisation over the memory, in steps that can run one a frame."""

import numpy as np

from pgc_core.arrays import TINY, Array, identity
from pgc_core.pgc import safeguards
from pgc_core.pgc.frames import Heads
from pgc_core.pgc.likelihood import Parameters, posterior
from pgc_core.pgc.memory import Memory
from pgc_core.pgc.options import PgcOptions
from pgc_core.pgc.taught import Taught, between

RESOLUTION = 1e-6  # a variance that float32 cannot tell from rounding, beside a unit vector
NEGLIGIBLE = 1e-4  # a squared Mahalanobis distance that gives no direction


class Refit:
    def __init__(self, heads: Heads, memory: Memory, fit: Parameters, options: PgcOptions) -> None:
        xp, count = heads.xp, memory.count
        self.heads, self.memory, self.fit, self.options = heads, memory, fit, options
        self.frames, self.labels = memory.frames, memory.labels[:count, :]
        lengths = xp.sum(self.frames.lengths, axis=0) / (xp.sum(self.frames.present, axis=0) + TINY)
        median = xp.sort(lengths[:, 0])[count // 2]
        is_usual = (lengths < median * options.outlier) & (median < lengths * options.outlier)
        self.usual = xp.astype(is_usual, lengths.dtype)  # (n, 1)
        self.counted = self.frames.present * self.usual  # (views, n, 1)
        self.recency = heads.array(np.exp(np.arange(1 - count, 1) / options.window))[:, None]

    @property
    def variety(self) -> float:
        return float(self.fit.variety[0, 0])

    def mean(self, values: Array, weights: Array) -> Array:
        """Average (..., n, columns) values over the frames, by (..., n, 1) weights."""
        xp = self.heads.xp
        return (
            xp.matrix_transpose(weights) @ values / (xp.sum(weights, axis=-2, keepdims=True) + TINY)
        )

    def fit_stream(self, taught: Taught, in_runs: float) -> None:
        """Fit what the views share: the safeguards' verdicts, and the frequencies."""
        heads, fit, options, xp = self.heads, self.fit, self.options, self.heads.xp
        logits = self.frames.logits[:, :, : heads.known]
        means = self.mean(logits, self.counted)
        gaps = logits - means
        gaps *= self.counted
        sensors = heads.array(safeguards.sensor_weights(heads, gaps, options))[:, None, None]
        trusted = sensors + heads.is_fused
        blend, mean = (xp.tensordot(trusted[:, 0, 0], x, axes=1) for x in (gaps, means))
        variety = safeguards.variety(heads, blend, mean[0, :], options)
        fit.variety[0, 0], fit.strictness[0, 0] = variety, 1 - variety
        yielded = (1 - options.fused_weight) * variety * xp.max(sensors)
        fit.view_weights[...] = variety * sensors + heads.is_fused * (1 - yielded)
        fit.centres[...] = self.mean(self.frames.features, self.counted * self.recency)

        weights = (self.usual * self.recency).T
        counts = weights @ self.labels + taught.is_taught + options.unseen_frames
        power = between(options.steady_power, 1 - options.run_discount * in_runs, variety)
        fit.log_frequencies[...] = power * xp.log(counts / xp.mean(counts))
        none = self.memory.none[: self.memory.count, :]
        odds = (weights @ none + options.unseen_frames) / (
            weights @ (1 - none) + options.unseen_frames
        )
        fit.none_odds[...] = options.none_odds + options.none_power * xp.log(odds)

    def fit_view(self, index: int, taught: Taught) -> None:
        self.fit_shift(index)
        self.fit_gaussians(index, self.fit_subspace(index), taught)

    def fit_shift(self, index: int) -> None:
        """Fit the mean of each logit, and its deviation below that, where its class is not at work."""
        heads, fit, options, xp = self.heads, self.fit, self.options, self.heads.xp
        variety, weights = self.variety, self.counted[index, ...] * self.recency
        if not variety or not xp.any(weights > 0):
            fit.shifts[index, ...], fit.scales[index, ...] = 0, 1
            return
        # Importance weights, by which a common class fills its own logit no more than a usual one.
        common, known = self.mean(self.labels, weights), heads.known
        odds = xp.maximum((known - 1) * common / (1 + RESOLUTION - common), heads.zero + 1)
        discounted = self.labels * (odds**-options.balancing - 1)
        discounted += 1
        discounted /= self.mean(discounted, weights) + TINY
        logits = self.frames.logits[index, ...]
        shift = self.mean(discounted * logits, weights)
        below = xp.minimum(logits - shift, heads.zero)
        variance = self.mean(discounted * below * below, weights) + RESOLUTION
        frames = xp.sum(weights) ** 2 / xp.sum(weights * weights)
        fit.shifts[index, ...] = variety * shift * frames / (frames + options.prior_frames)
        scales = variance ** (-options.scaling * variety / 2)
        fit.scales[index, ...] = scales / xp.mean(scales) * between(1, options.head_weight, variety)

    def fit_subspace(self, index: int) -> Array:
        """Return a view's (width, rank) principal subspace, by one more power iteration."""
        xp, basis, counted = self.heads.xp, self.fit.basis[index, ...], self.counted[index, ...]
        rows = self.frames.features[index, ...]
        points = rows @ basis
        points = counted * (points - self.mean(points, counted)) / (xp.sum(counted) + TINY)
        # Where the frames span less, the old basis decides the rest, and rounding does not.
        return xp.linalg.qr(rows.T @ points + RESOLUTION * basis)[0]

    def fit_gaussians(self, index: int, basis: Array, taught: Taught) -> None:
        """Linear discriminant analysis, with every class's mean at one Mahalanobis distance."""
        fit, options, xp, variety = self.fit, self.options, self.heads.xp, self.variety
        rows, counted = self.frames.features[index, ...], self.counted[index, ...]
        frames, centre = xp.sum(counted) + TINY, self.mean(rows, counted)
        points = counted * (rows @ basis - centre @ basis)
        counts, sums = self.labels.T @ counted, self.labels.T @ points  # (classes, 1 and rank)
        total = points.T @ points / frames
        within = total - (sums / (counts + 1)).T @ sums / frames

        examples = taught.counts[index, ...] * between(
            options.steady_frames, options.varied_frames, variety
        )
        sums += examples * ((taught.means[index, ...] - centre) @ basis)
        counts += examples + TINY
        # In a steady stream the scene that lasts longest is not the centre: each class counts alike.
        origin = self.mean(sums / counts, counts * (counts + options.prior_frames) ** (variety - 1))
        spread = xp.sum(xp.linalg.diagonal(total)) + xp.sum(origin * origin)
        ridge = spread * (1 / (frames + 1) + (1 - variety) * options.steady_ridge) + RESOLUTION
        variances, axes = xp.linalg.eigh(within + ridge * identity(within, within.shape[0]))
        means = (sums / counts - origin) @ axes
        lengths = xp.sqrt(xp.sum(means * means / variances, axis=1, keepdims=True) + NEGLIGIBLE)
        # Among many classes, each is as sure as the usual one, or the commonest would take the rest.
        support = counts + variety * (self.mean(counts, counts) - counts)
        gains = support / (support + options.prior_frames) / lengths
        gains *= between(options.steady_weight, options.varied_weight, variety)
        points = (points - origin) @ axes
        usual = xp.sum(self.mean(points * points / variances, counted)) + NEGLIGIBLE

        rank = basis.shape[1]
        fit.basis[index, ...], fit.origins[index, ...] = (
            basis @ axes,
            (centre @ basis + origin) @ axes,
        )
        fit.precisions[index, 0, :] = 1 / (variances * usual)
        fit.directions[index * rank : (index + 1) * rank, :] = (gains * means / variances).T
        fit.leverages[index, :] = (usual * gains / counts)[:, 0]
        fit.separations[index, ...] = self.mean(lengths, counts)
        fit.spreads[index, ...] = xp.abs(xp.sign(xp.sum(counted)) - centre @ centre.T)

    def relabel(self, lessons: Array) -> None:
        """Label every frame anew, without its own vote, so that an early mistake does not last."""
        heads, fit, count, xp = self.heads, self.fit, self.memory.count, self.heads.xp
        power, own = self.options.relabelling_power, self.labels * self.usual
        found = posterior(heads, [fit], self.frames, lessons, power, own)
        mean = self.mean(found.top_logit, self.usual)
        leads = own.T @ (found.top_logit - mean) / (xp.sum(own, axis=0)[:, None] + 1)
        fit.least_logit[...] = mean + xp.max(leads) - self.options.margin
        self.memory.labels[:count, :], self.memory.none[:count, :] = found.labels, found.none
