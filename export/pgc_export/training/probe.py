"""A linear head by ridge regression, with its layer, penalty and temperature cross-validated.

On a few hundred clips it is as accurate as logistic regression, and one decomposition serves every
penalty. Its outputs become probabilities by a temperature, fitted to held-out frames.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pgc_runtime.progress import progress

PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03)  # a frame's squared length is about 1
UNCHECKED_PENALTY = 1.0
SPREAD_FLOOR = 0.1  # of the mean spread, so that a feature which hardly varies is not blown up
TIE = 0.01  # in log loss
GAINS, HALVINGS = (0.1, 1e4), 14  # the range of the inverse temperature, and its search
MOST_SLIPS = 10  # frames
BACKGROUND_ODDS = 5  # against any one class, as a microphone mostly hears none
MOST_COMPARED = 1500  # frames on which layers are compared
NEVER_HELD_OUT = -1


@dataclass(frozen=True)
class Targets:
    """What is wanted of n frames."""

    wanted: Tensor  # (n, classes), one-hot
    groups: Tensor  # (n,) numbers of recordings, or of stretches of one
    folds: Tensor  # (n,), the same for all of a group
    by_teacher: bool = False  # which labels each frame by itself, and may slip
    has_background: bool = False  # as the last class

    def __getitem__(self, rows: Tensor) -> "Targets":
        wanted, groups, folds = self.wanted[rows], self.groups[rows], self.folds[rows]
        return replace(self, wanted=wanted, groups=groups, folds=folds)

    @property
    def weights(self) -> Tensor:
        """(n,), with a mean of 1. Classes count equally, but for a background or a slip."""
        counts = self.wanted.sum(dim=0).clamp(min=MOST_SLIPS if self.by_teacher else 1)
        counts[-1] /= BACKGROUND_ODDS if self.has_background else 1
        weights = self.wanted @ (1 / counts)
        return weights / weights.mean()

    def doubted(self) -> Tensor:
        """Smooth `wanted` by Laplace's rule: n right answers justify odds of only n + 1 to 1."""
        each_counts = self.by_teacher or self.has_background  # whose mixes are trials of their own
        doubt = 1 / (len(self.groups if each_counts else self.groups.unique()) + 2)
        return self.wanted * (1 - doubt) + (1 - self.wanted) * doubt / (self.wanted.shape[1] - 1)

    def losses(self, logits: Tensor) -> Tensor:
        """Return each frame's weighted log loss."""
        return -(self.doubted() * logits.log_softmax(dim=1)).sum(dim=1) * self.weights


@dataclass(frozen=True)
class Choice:
    layer: int | None
    penalty: float
    gain: float
    logits: Tensor  # (held-out frames, classes), each from a head that had not seen its group
    losses: Tensor

    @property
    def loss(self) -> float:
        return float(self.losses.mean())


def dealt(groups: Tensor, strata: Tensor, folds: int, seed: int) -> Tensor:
    """Return each frame's fold. The groups of each stratum are dealt in turn, unless it has one."""
    generator, turn = torch.Generator().manual_seed(seed), 0
    fold_of = torch.full((int(groups.max()) + 1,), NEVER_HELD_OUT)
    for stratum in strata.unique():
        members = groups[strata == stratum].unique()
        if len(members) > 1:
            fold_of[members] = (turn + torch.randperm(len(members), generator=generator)) % folds
            turn += len(members)
    return fold_of[groups]


def ridge(features: Tensor, targets: Targets) -> Callable[[float], tuple[Tensor, Tensor]]:
    """Return a map from a penalty to the (classes, width) weight and the bias, in float64."""
    rows, wanted, weights = features.double(), targets.wanted.double(), targets.weights.double()
    centre, usual = weights @ rows / len(rows), weights @ wanted / len(rows)
    rows = (rows - centre).mul_(weights.sqrt()[:, None])
    spread = rows.norm(dim=0) / math.sqrt(len(rows))
    scale = (spread + SPREAD_FLOOR * spread.mean() + 1e-12) * math.sqrt(rows.shape[1])
    rows, wanted = rows.div_(scale), (wanted - usual) * weights.sqrt()[:, None]
    is_wide = rows.shape[1] > len(rows)
    values, vectors = torch.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    projected = vectors.T @ (wanted if is_wide else rows.T @ wanted)

    def solved(penalty: float) -> tuple[Tensor, Tensor]:
        solution = vectors @ (projected / (values[:, None] + penalty))
        weight = (rows.T @ solution if is_wide else solution).T / scale
        return weight, usual - weight @ centre

    return solved


def best_gain(scores: Tensor, targets: Targets) -> float:
    """Return the factor that gives (n, classes) scores the least log loss, which is convex."""
    (low, high), wanted, weights = GAINS, targets.doubted(), targets.weights
    for _ in range(HALVINGS):
        gain = math.sqrt(low * high)
        slope = weights @ (((gain * scores).softmax(dim=1) - wanted) * scores).sum(dim=1)
        low, high = (low, gain) if slope > 0 else (gain, high)
    return math.sqrt(low * high)


def choose(
    features_of: Callable[[int | None], Tensor], layers: Sequence[int | None], targets: Targets
) -> Choice:
    """Keep the first layer unless another is clearly better.

    Lower layers and weak penalties follow the light and the microphone more, and one site's
    recordings seldom show that, so a tie goes the other way.
    """
    held = targets.folds != NEVER_HELD_OUT
    if len(targets.wanted[held].argmax(dim=1).unique()) < 2:
        return _unchecked(features_of(layers[0]), layers[0], targets)
    some = torch.randperm(len(held), generator=torch.Generator().manual_seed(0))[:MOST_COMPARED]
    layer = _best_layer(lambda x: features_of(x)[some], layers, targets[some])
    return _validated(features_of(layer), layer, targets)


def _best_layer(
    features_of: Callable[[int | None], Tensor], layers: Sequence[int | None], targets: Targets
) -> int | None:
    if len(layers) == 1:
        return layers[0]
    choices = [
        _validated(features_of(layer), layer, targets)
        for layer in progress(layers, "Comparing layers")
    ]
    first, best = choices[0], min(choices, key=lambda choice: choice.loss)
    groups = targets.groups[targets.folds != NEVER_HELD_OUT].unique(return_inverse=True)[1]
    gains = torch.bincount(groups, first.losses - best.losses)
    error = gains.std() * math.sqrt(len(gains)) / len(groups)
    return (best if first.loss - best.loss > TIE + error else first).layer


def _validated(features: Tensor, layer: int | None, targets: Targets) -> Choice:
    scores = torch.zeros(len(PENALTIES), *targets.wanted.shape)
    held = targets.folds != NEVER_HELD_OUT
    for fold in targets.folds[held].unique():
        out = targets.folds == fold
        solved, rows = ridge(features[~out], targets[~out]), features[out].double()
        for index, (weight, bias) in enumerate(map(solved, PENALTIES)):
            scores[index, out] = (rows @ weight.T + bias).float()
    checks, choices = targets[held], []
    for penalty, found in zip(PENALTIES, scores[:, held], strict=True):
        gain = best_gain(found, checks)
        choices.append(Choice(layer, penalty, gain, gain * found, checks.losses(gain * found)))
    least = min(choice.loss for choice in choices)
    return next(choice for choice in choices if choice.loss <= least + TIE)


def _unchecked(features: Tensor, layer: int | None, targets: Targets) -> Choice:
    weight, bias = ridge(features, targets)(UNCHECKED_PENALTY)
    gain = best_gain((features.double() @ weight.T + bias).float(), targets)
    return Choice(layer, UNCHECKED_PENALTY, gain, targets.wanted[:0], torch.zeros(0))
