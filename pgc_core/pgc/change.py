"""Notice that conditions have changed, as against the classes in view."""

from pgc_core.arrays import Array
from pgc_core.pgc.centring import diversity
from pgc_core.pgc.fit import Fit
from pgc_core.pgc.frames import Heads
from pgc_core.pgc.memory import Memory
from pgc_core.pgc.options import PgcOptions

PARTS = 3  # of the window: the first and the last are compared, and a test is due after each
EARLIER_WINDOWS = 4  # whose mean is sure enough to compare with


def has_changed(heads: Heads, fit: Fit, memory: Memory, options: PgcOptions) -> bool:
    """Tell whether the last `window` frames, of many classes, have all moved the same way.

    One class in view moves the mean too, so without diversity nothing is a change.
    """
    xp, window, end = heads.xp, options.window, memory.end
    start = max(memory.examples, end - (EARLIER_WINDOWS + 1) * window)
    recent, earlier = memory.frames[end - window : end], memory.frames[start : end - window]
    throughout = heads.membership @ xp.min(heads.present(memory.frames[start:end]), axis=0)
    centre, part = xp.mean(earlier.features, axis=0), window // PARTS
    spread = (
        xp.sum(xp.min(heads.present(memory.frames[start:end]), axis=0)) - centre**2 @ throughout
    )
    gaps = (recent.features - centre) * throughout
    shift = xp.mean(gaps[:part, :], axis=0) @ xp.mean(gaps[window - part :, :], axis=0)
    chance = (options.change + 1 / len(earlier)) * spread + 2 * _autocovariance(heads, gaps)
    # Features that vary in few directions make that product noisy.
    before = (earlier.features[-window:, :] - centre) * throughout
    products = before[: window // 2, :] @ before[window // 2 :, :].T
    chance += options.outlier * xp.sqrt(xp.mean(products * products)) / part
    if not bool(shift > chance):
        return False
    logits = heads.blend(recent, fit.shares(heads, heads.present(recent)))
    # A few frames of a second class make a window skewed, but not both of its halves.
    half = window // 2
    whole, first, last = (
        diversity(heads, x, heads.zeros(x.shape[0]) + 1 / x.shape[0], options)
        for x in (logits, logits[:half, :], logits[half:, :])
    )
    return bool((whole >= 1) & (first * last > 0))


def _autocovariance(heads: Heads, rows: Array) -> Array:
    """Runs of one class make neighbours alike, and so the mean of a window less sure."""
    gaps = rows - heads.xp.mean(rows, axis=0)
    return heads.xp.maximum(heads.xp.sum(gaps[1:, :] * gaps[:-1, :]) / rows.shape[0], heads.zero)
