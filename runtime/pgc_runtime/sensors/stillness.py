"""Whether a fixed camera's picture, or a microphone's silence, differs by more than noise."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from pgc_runtime.sensors.arrays import windows
from pgc_runtime.sensors.picture import Color, Picture, Pixels
from pgc_runtime.sensors.sound import Floats

CELL = 4  # of the model's pixels, each way
BLOCK = 4  # cells, each way
EXPOSURE = 0.05  # the share by which a camera's own gain may drift, in each colour
# Compression moves a cell by a level and a share of its brightness, up to a limit.
LEAST_LEVELS, BRIGHTNESS_SHARE, MOST_LEVELS = 1, 0.1, 10
EDGE_SHARE = 0.2  # of the contrast around a cell: an edge that shakes by under a model's pixel
BLOCK_SHARE = 0.6  # of all that, for a whole block
NEGLIGIBLE = 0.1  # of these tolerances
SWAY = 32  # logits, if every cell moved by its tolerance; fitted to SigLIP and standing people
DEVIATIONS, USUAL_DEVIATIONS = 5, 2  # of noise: what none of it passes, and what little does
MEDIAN_STEP = 0.954  # between two values of Gaussian noise, in deviations
MOST_NOISE = 3  # levels in a cell; pictures that differ by more all over are not the same

LOUDEST_SILENCE = 0.1  # a sample's size
SPECTRUM_SECONDS = 0.032
BINS, SPECTRA = 8, 4  # pooled, when looking for a sound
LOUDER = 4  # times the window's own mean power there, which noise does not reach
LEVEL_DRIFT = 0.2  # in the logarithm of power: about 1 dB
QUIETEST = 2.0**-15  # one step of 16 bits


class Thumbnail:
    """What the model sees of a picture, as (3, rows, columns) means of small cells."""

    def __init__(self, cells: Floats) -> None:
        self.cells = cells
        self.colours = cells.mean(axis=(1, 2), keepdims=True) + 1

    @classmethod
    def of(cls, picture: Picture, pixels: Pixels, color: Color) -> "Thumbnail":
        """Read only one row for each of the model's, in a tenth of the time of resizing."""
        rows, columns, weights = _sampling(pixels.size, *pixels.kept(*picture.shape[:2]))
        bands = picture[rows, columns].sum(axis=0, dtype=np.uint16)
        planes = bands.transpose(2, 0, 1).astype(np.float32, order="C")
        cells = planes @ weights
        return cls(cells if color == "rgb" else cells[::-1])

    def is_like(self, later: "Thumbnail", lead: Callable[[], float]) -> bool:
        """Cells show a small subject, and blocks a faint one.

        `lead` gives the logits by which this picture's label won, and is called only if that
        matters: the closer it was, the less stirring it takes to change it.
        """
        gain = later.colours / self.colours
        if np.abs(gain - 1).max() > EXPOSURE:
            return False
        change = later.cells - gain * self.cells
        # Noise differs from one cell to the next, while most of a real change does not.
        steps = np.abs(change[..., ::BLOCK] - change[..., 1::BLOCK])
        noise = float(np.median(steps)) / MEDIAN_STEP
        if noise > MOST_NOISE:
            return False
        of_cells, of_blocks = self._tolerances
        sizes = np.abs(change)
        worst = max(
            ((sizes - DEVIATIONS * noise) / of_cells).max(),
            ((np.abs(_block_means(change)) - DEVIATIONS * noise / BLOCK) / of_blocks).max(),
        )
        if not NEGLIGIBLE < worst <= 1:
            return bool(worst <= NEGLIGIBLE)
        stirring = (np.maximum(sizes - USUAL_DEVIATIONS * noise, 0) / of_cells).mean()
        return bool(SWAY * stirring <= lead())

    @cached_property
    def _tolerances(self) -> tuple[Floats, Floats]:
        cells, padded = self.cells, np.pad(self.cells, ((0, 0), (1, 1), (1, 1)), "edge")
        across, down = padded[:, 1:-1], padded[..., 1:-1]
        around = np.array([cells, across[..., :-2], across[..., 2:], down[:, :-2], down[:, 2:]])
        flat = np.minimum(LEAST_LEVELS + BRIGHTNESS_SHARE * cells.max(axis=0), MOST_LEVELS)
        levels = flat + EDGE_SHARE * np.ptp(around, axis=0)
        return levels, BLOCK_SHARE * _block_means(levels)


@lru_cache(16)
def _sampling(
    size: tuple[int, int], down: tuple[float, float], across: tuple[float, float]
) -> tuple[np.ndarray, slice, Floats]:
    """Return (CELL, cells down) rows, the columns, and their (columns, cells across) weights."""
    high, wide = (BLOCK * math.ceil(side / (CELL * BLOCK)) for side in size)
    rows = np.linspace(*down, 2 * CELL * high + 1)[1::2].astype(np.intp).reshape(high, CELL).T
    first, last = math.floor(across[0] + 1e-6), math.ceil(across[1] - 1e-6)
    edges = np.linspace(*across, wide + 1)
    overlaps = np.diff(np.clip(edges - np.arange(first, last)[:, None], 0, 1))
    return rows, slice(first, last), (overlaps / (CELL * overlaps.sum(axis=0))).astype(np.float32)


def _block_means(cells: Floats) -> Floats:
    rows = cells.reshape(3, -1, BLOCK, cells.shape[2]).sum(axis=2)
    return rows.reshape(3, rows.shape[1], -1, BLOCK) @ np.full(BLOCK, BLOCK**-2, np.float32)


class Silence:
    """A quiet window in which nothing starts or stops, as the log of its mean (bins,) power."""

    def __init__(self, levels: Floats, spectra: int) -> None:
        self.levels, self.spectra = levels, spectra

    @classmethod
    def of(cls, window: Floats, sample_rate: int) -> "Silence | None":
        """A sound is judged against the window's own noise, so a quiet microphone misses none."""
        step = round(SPECTRUM_SECONDS * sample_rate / 2)
        if len(window) < 4 * SPECTRA * step or np.abs(window).max() > LOUDEST_SILENCE:
            return None
        # The ends are mirrored, as the taper would hide a click in the newest samples.
        padded = np.pad(window - window.mean(), (step, step + -len(window) % step), "reflect")
        tapered = windows(padded, 2 * step, step) * np.hanning(2 * step).astype(np.float32)
        spectra = np.fft.rfft(tapered)[:, 1 : 1 + step // BINS * BINS]
        power = spectra.real**2 + spectra.imag**2 + step * QUIETEST**2
        mean = power.mean(axis=0)
        bands = (power / mean).reshape(len(power), -1, BINS).mean(axis=2)
        if windows(bands.T, SPECTRA, 1).mean(axis=2).max() > LOUDER:
            return None
        return cls(np.log(mean), len(power))

    def is_like(self, other: "Silence | None") -> bool:
        """A hum that starts shows in a few bins, and a hiss in all of them."""
        if other is None or self.spectra != other.spectra:
            return False
        change, noise = other.levels - self.levels, math.sqrt(2 / self.spectra)
        each = np.abs(change).max() <= DEVIATIONS * noise
        return bool(each and abs(change.mean()) <= LEVEL_DRIFT)
