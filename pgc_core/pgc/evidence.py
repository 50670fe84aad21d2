"""What one frame says of its class, whatever came just before it, read from the device at once."""

from dataclasses import dataclass

import numpy as np

from pgc_core.arrays import Array, Numbers, to_numpy
from pgc_core.pgc import teaching
from pgc_core.pgc.frames import Heads
from pgc_core.pgc.memory import Projected, distances
from pgc_core.pgc.options import PgcOptions
from pgc_core.pgc.state import PgcState

SCALARS = 7


@dataclass(frozen=True)
class Evidence:
    logits: Numbers  # (classes,)
    frozen: Numbers  # (classes,), with the examples' part alone
    surest: Numbers  # (classes,): the highest frozen log odds in the memory
    reliability: Numbers  # (views,), up to scale
    lengths: Numbers  # (views,)
    variety: float  # from 0, if every view is as in the last frame that counted, to 1
    from_scene: float  # the distance from the last frame that counted
    from_memory: float  # and from the nearest one remembered
    trust: float
    taught: float  # how near the frame is to an example, from 0 to 1
    support: float  # 1 or more where many classes, or examples, stand behind the Gaussians
    conflict: float
    correction: float


def weigh(
    heads: Heads, state: PgcState, projected: Projected, leading: Array, options: PgcOptions
) -> tuple[Evidence, Array]:
    """Return a frame's evidence, and its (1, classes) logits as they stay on the device.

    `leading` is (views,): their shares in the frozen answer.
    """
    frame, key, points = projected
    xp, fit, memory, present = heads.xp, state.fit, state.memory, heads.present(frame)
    shares, frozen = fit.shares(heads, present), leading @ frame.logits
    trust = fit.trust_in(heads, frame, shares, options)
    corrected = fit.head_logits(heads, frame, shares) + fit.bias
    corrected += fit.gaussian_logits(heads, points, shares, options)
    if memory.examples:
        # A class that the head lacks leads once the frame is near enough to its examples.
        behind = xp.max(frozen, axis=1, keepdims=True) - options.example_weight
        frozen = frozen + (1 - heads.is_known) * behind
    logits, taught = frozen + trust * fit.correction * (corrected - frozen), 0 * trust
    if memory.examples:
        contrast = teaching.contrast_logits(heads, fit, frame, present)
        near = teaching.likeness(heads, fit, memory, frame, options)
        logits = teaching.lifted(heads, logits + contrast, near, options)
        frozen = teaching.lifted(heads, frozen + contrast, near, options)
        taught = xp.sum(near, axis=1, keepdims=True)

    state.scene[1:2] = memory.frames.take(memory.nearest(heads, key))
    steps, apart = distances(heads, frame, state.scene)
    by_view = [shares, fit.signals[None, :], frame.lengths, steps[:1, :], fit.spreads[None, :]]
    parts = [
        logits,
        frozen,
        fit.surest[None, :],
        leading[None, :],
        *by_view,
        apart[None, :],
        trust,
        taught,
    ]
    parts.append(xp.stack([fit.diversity + memory.examples, fit.conflict, fit.correction])[None, :])
    return _read(to_numpy(xp.concat(parts, axis=1))[0], heads.classes, options), logits


def _read(row: Numbers, classes: int, options: PgcOptions) -> Evidence:
    row = row.astype(np.float64)
    logits, frozen, surest = row[: 3 * classes].reshape(3, classes)
    leading, shares, signals, lengths, steps, spreads = row[3 * classes : -SCALARS].reshape(6, -1)
    from_scene, from_memory, trust, *rest = row[-SCALARS:].tolist()
    signal = shares * (signals + 1e-9)
    reliability = (1 - trust) * leading + trust / (signal.sum() or 1) * signal
    variety = np.minimum(np.maximum(steps / (options.share * spreads + 1e-9) - 1, 0), 1)
    by_view = reliability, lengths, float(np.max(variety * (lengths > 0)))
    return Evidence(logits, frozen, surest, *by_view, from_scene, from_memory, trust, *rest)
