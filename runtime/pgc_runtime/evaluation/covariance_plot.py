"""The mean covariance beside each class's deviation from it, as in the AdaPGC paper."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pgc_core import InputError
from pgc_core.arrays import Array
from pgc_core.atomic import replacing
from pgc_core.learned import Learned
from pgc_runtime.evaluation.plotting import plot_style, short

COLUMNS = 5
SUFFIXES = (".png", ".svg", ".pdf")


def plot_covariances(
    learned: Learned, labels: Sequence[str], classes: Sequence[int], path: Path
) -> None:
    """A method that pools its covariance has none by class; the means are shown instead."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} is no name for a plot; end it in {', '.join(SUFFIXES)}")
    mean = learned.mean_covariance()
    if mean is None or not learned.counts.any():
        raise InputError(
            "this state has learned no covariance yet; run pgc, adapgc or dota on more frames"
        )
    with plot_style():
        rows = math.ceil(len(classes) / COLUMNS)
        figure = Figure((14, max(1.9 * rows + 0.6, 4.4)), dpi=110)
        left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=[1, 2.1]).flat
        _heat_maps(left, left.subplots(squeeze=False), [mean], ["feature against feature"])
        left.suptitle("Mean covariance")
        names = [short(labels[index]) for index in classes]
        if learned.class_covariance:
            deviations = [learned.class_covariance(index) - mean for index in classes]
            _heat_maps(right, right.subplots(rows, COLUMNS, squeeze=False), deviations, names)
            right.suptitle("Each class's covariance minus the mean")
        else:
            centre = learned.counts @ learned.means / learned.counts.sum()
            axes = right.subplots(squeeze=False)
            _heat_maps(
                right, axes, [learned.means[list(classes)] - centre], ["class against feature"]
            )
            axes[0, 0].set(aspect="auto", yticks=range(len(names)), yticklabels=names)
            right.suptitle(
                "Each class's mean minus the overall mean (this method pools the covariance)"
            )
        with replacing(path) as draft:
            figure.savefig(draft)


def _heat_maps(figure: Any, grid: Any, matrices: Sequence[Array], titles: Sequence[str]) -> None:
    """Draw on one scale, red above zero and blue below, which the diagonal does not wash out."""
    reach = float(np.quantile(np.abs(matrices), 0.99)) or 1.0
    for axes, matrix, title in zip(grid.flat, matrices, titles, strict=False):
        image = axes.imshow(matrix, cmap="RdBu_r", vmin=-reach, vmax=reach, interpolation="nearest")
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_title(title, fontsize=10)
    for unused in grid.flat[len(matrices) :]:
        unused.set_visible(False)
    figure.colorbar(image, ax=grid, shrink=0.8, extend="both")
