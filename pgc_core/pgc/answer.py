"""One frame of each of many cameras, from features to scores, as one batch."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from pgc_core.arrays import TINY, Array, Numbers, probabilities, to_numpy
from pgc_core.pgc.frames import Heads
from pgc_core.pgc.likelihood import between, gathered, posterior
from pgc_core.pgc.runs import forward
from pgc_core.pgc.safeguards import strangeness
from pgc_core.pgc.state import State


def answer(
    heads: Heads, cameras: Sequence[State], rows: Array, novelty: Numbers | None
) -> tuple[Numbers, Numbers]:
    """Map (views, n, width) features to (n, classes) scores, and (n, views) signals of the views.

    With an (n,) `novelty`, each row is its own camera's next frame, which that learns from.
    Without, the rows are all one camera's, and each stands alone.
    """
    xp, options, fits = heads.xp, cameras[0].options, [x.fit for x in cameras]
    frames = heads.frames(rows, [x.taught.lookalikes for x in cameras])
    lessons, votes = (xp.zeros_like(frames.logits[0, ...]) for _ in range(2))
    size = rows.shape[1] // len(cameras)
    for row, camera in enumerate(cameras):
        own = frames if camera.taught.is_empty else frames.rows(row, row + size)
        lessons[row : row + size, :] = camera.lessons(heads, own)
        if not camera.taught.is_empty:
            votes[row : row + size, :] = camera.taught.votes(heads, own, camera.fit, options)
    found = posterior(heads, fits, frames, lessons)
    variety, many, power, misfits, frequencies = (
        gathered(heads, fits, x) + xp.zeros_like(found.none)
        for x in ("variety", "many", "power", "misfits", "log_frequencies")
    )
    of_none = probabilities(found.head + variety * frequencies)
    strange = many * strangeness(heads, fits, frames, found.shares, options)
    direct = strange * probabilities(heads.frozen(frames) + lessons) + votes
    signals = (found.shares * (gathered(heads, fits, "separations") + TINY))[:, :, 0].T
    parts = found.labels, found.none, of_none, misfits, strange, direct, variety, power, signals
    labels, none, of_none, misfits, strange, direct, variety, power, signals, keys = _on_host(
        heads, [*parts, heads.keys(frames)]
    )

    chances = np.concatenate([labels * (1 - none), none], axis=1) + TINY
    if novelty is not None:
        news = zip(cameras, novelty.tolist(), keys, strict=True)
        is_whole, has_moved = np.array([x.advance(share, key) for x, share, key in news]).T
        runs, powers = [x.runs for x in cameras], between(options.usual_power, 1, variety)
        chances = forward(runs, chances, powers, novelty, is_whole, has_moved, options)
        for row in np.flatnonzero(is_whole).tolist():
            if has_moved[row]:
                labelled = found.labels[row : row + 1, :], found.none[row : row + 1, :]
                cameras[row].remember(heads, frames.rows(row, row + 1), *labelled)
            cameras[row].learn(heads)
        # Overlapping windows get little of the filter, so there is as little to take back.
        power = between(1, power, np.where(novelty > 0, novelty, 1)[:, None])

    none, named = chances[:, -1:], chances[:, :-1] ** power
    named /= named.sum(axis=1, keepdims=True)
    # A label that does not fit its scene gives the others what it has gained on the head.
    lost = np.minimum(named * misfits, np.maximum(named - of_none, 0))
    odds = lost / (np.maximum(1 - of_none, lost) + TINY)
    named += of_none * (odds.sum(axis=1, keepdims=True) - odds) - lost
    scores = (1 - strange) * ((1 - none) * named + none * of_none) + direct
    return scores / scores.sum(axis=1, keepdims=True), signals


def _on_host(heads: Heads, parts: list[Array]) -> list[Numbers]:
    """Bring (n, columns) arrays from the device in one reading."""
    whole, widths = (
        to_numpy(heads.xp.concat(parts, axis=1)).astype(float),
        [x.shape[1] for x in parts],
    )
    return [whole[:, end - x : end] for x, end in zip(widths, accumulate(widths), strict=True)]
