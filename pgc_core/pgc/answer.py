"""One frame of each of many cameras, from features to scores, as one batch."""

from collections.abc import Sequence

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
    frames, size = (
        heads.frames(rows, [x.taught.lookalikes for x in cameras]),
        rows.shape[1] // len(cameras),
    )
    lessons, votes = (xp.zeros_like(frames.logits[0, ...]) for _ in range(2))
    for row, camera in enumerate(cameras):
        own = frames if camera.taught.is_empty else frames.rows(row, row + size)
        lessons[row : row + size, :] = camera.lessons(heads, own)
        if not camera.taught.is_empty:
            votes[row : row + size, :] = camera.taught.votes(heads, own, camera.fit, options)
    found = posterior(heads, fits, frames, lessons)
    variety, power, misfits = (
        gathered(heads, fits, x) + 0 * found.none for x in ("variety", "power", "misfits")
    )
    of_none = probabilities(found.head + variety * gathered(heads, fits, "log_frequencies"))
    # What was learned of many classes says nothing of a frame from somewhere else.
    strange = gathered(heads, fits, "many") * strangeness(
        heads, fits, frames, found.shares, options
    )
    fallback = strange * probabilities(heads.frozen(frames) + lessons) + votes
    signals = (found.shares * (gathered(heads, fits, "separations") + TINY))[:, :, 0].T
    parts = [found.labels, found.none, of_none, misfits, strange, fallback, variety, power, signals]
    on_host = to_numpy(xp.concat(parts := [*parts, heads.keys(frames)], axis=1)).astype(float)
    ends = np.cumsum([x.shape[1] for x in parts]).tolist()
    labels, none, of_none, misfits, strange, fallback, variety, power, signals, keys = (
        on_host[:, end - x.shape[1] : end] for x, end in zip(parts, ends, strict=True)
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

    none, named = chances[:, -1:], chances[:, :-1] ** power
    named *= (1 - none) / named.sum(axis=1, keepdims=True)
    lost = named * misfits
    named += (lost.sum(axis=1, keepdims=True) - lost) / max(lost.shape[1] - 1, 1) - lost
    scores = (1 - strange) * (named + none * of_none) + fallback
    return scores / scores.sum(axis=1, keepdims=True), signals
