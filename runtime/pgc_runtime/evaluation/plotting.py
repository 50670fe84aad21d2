"""What every plot shares."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib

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
    """Long labels often differ only at one end, so both ends stay."""
    text, half = label if label.isprintable() else repr(label)[1:-1], LONGEST_LABEL // 2
    return text if len(text) <= LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"
