"""Add the prior, and keep a scene from becoming certain of a label that it has taught itself.

Gaussians and class frequencies learn whatever keeps coming, a background that fits no label
included. So a score rises far above the frozen model's only where nearly every frame is
unlike the last, and for a label that comes and goes.
"""

import math

import numpy as np

from pgc_core.arrays import Numbers
from pgc_core.pgc.evidence import Evidence
from pgc_core.pgc.options import PgcOptions
from pgc_core.pgc.prior import Prior

NEWTON_STEPS = 8
CLOSE = 1e-2  # in log odds
SMALLEST_LEAD = 1e-2  # of the chosen label, so that it is never lost in rounding


def answer(
    evidence: Evidence, prior: Prior, belief: Numbers, turnover: float, options: PgcOptions
) -> Numbers:
    """Return (classes,) logits.

    `turnover` is the recent mean of the variety, which stays low as things cross a fixed camera.
    """
    if not evidence.trust or len(evidence.logits) == 1:
        return evidence.logits
    logits = (1 - evidence.trust * (1 - options.tempering)) * evidence.logits
    logits += evidence.trust * prior.logits(belief, evidence.conflict)
    label = int(logits.argmax())
    odds, own = log_odds(logits, label), log_odds(evidence.frozen, label)
    first = int(evidence.frozen.argmax())
    leader = log_odds(evidence.frozen, first)
    if max(evidence.variety, evidence.support) < 1 and is_atypical(evidence, label, first):
        return evidence.frozen
    has_returned = evidence.from_memory < options.repeat <= evidence.from_scene
    standing = max(has_returned, min(1.0, prior.share(label) / options.share - 1))
    freedom = evidence.variety * max(0.0, (turnover - options.sure) / (1 - options.sure))
    if odds <= own:
        # Or an event would be outscored by a background that is held to the frozen model's score.
        is_agreed = not (standing and freedom) and label == first
        return evidence.frozen if is_agreed else logits
    sure = math.log(options.sure / (1 - options.sure))
    static = plausible_odds(own, sure, sure)
    # The head tells a frame that fits no label better than Gaussians that have learned from it.
    moving = min(odds, max(own, own / 10) + 1.5 * sure)
    # Uncorrected evidence may be flat, and then the frame before would make a label certain.
    reach = 1.5 * sure / max(1 - evidence.correction, CLOSE)
    moving = min(moving, log_odds(evidence.logits, label) + reach)
    usual = min(moving, plausible_odds(own, sure, min(0, leader)))
    allowed = static + freedom * (moving + standing * (usual - moving) - static)
    allowed += evidence.taught * (odds - allowed)
    return logits if allowed >= odds else tempered(logits, label, allowed)


def is_atypical(evidence: Evidence, label: int, first: int) -> bool:
    """Tell whether the head is further from its surest about `label` than about its own answer.

    On a fixed camera the subject nearly ties with the empty scene, whose Gaussian may take it in.
    """
    ours, theirs = (log_odds(evidence.frozen, x) - evidence.surest[x] for x in (label, first))
    return bool(ours < theirs)


def plausible_odds(own: float, sure: float, ceiling: float) -> float:
    """Return the most log odds that a label may have, given the frozen model's `own` for it.

    They may rise by as much as lies between unsure and `sure`, and as far as the `ceiling`. So a
    threshold above that is passed only where the frozen model passes it.
    """
    return max(own, min(own + 2 * sure, ceiling))


def log_odds(logits: Numbers, label: int) -> float:
    others = logits.copy()
    others[label] = -np.inf
    top = others.max()
    return float(logits[label] - top - np.log(np.exp(others - top).sum()))


def tempered(logits: Numbers, label: int, odds: float) -> Numbers:
    """Flatten (classes,) logits until their leader, `label`, has at most these log odds."""
    gaps = np.concatenate([logits[:label], logits[label + 1 :]])
    nearest = gaps.max()
    gaps -= nearest
    lead, scale = float(logits[label] - nearest), 1.0
    least = min(1.0, SMALLEST_LEAD / (lead or 1))
    for _ in range(NEWTON_STEPS):
        terms = np.exp(scale * gaps)
        total = float(terms.sum())
        excess = scale * lead - math.log(total) - odds
        if (
            (excess < CLOSE and scale == 1)
            or (excess > 0 and scale == least)
            or -CLOSE < excess <= 0
        ):
            break
        slope = lead - float(terms @ gaps) / total
        scale = max(least, scale - (excess + CLOSE / 2) / (slope or 1))
    return logits * scale
