"""What every plot shares."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib

from pgc_runtime.cli.terminal import printable

LONGEST_LABEL = 24


@contextmanager
def plot_style() -> Iterator[None]:
    """Labels stay text: a dollar sign starts no formula, and a browser draws any script."""
    style: Any = {
        "text.parse_math": False,
        "svg.fonttype": "none",
        "figure.constrained_layout.use": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def short(label: str) -> str:
    return printable(label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…")
