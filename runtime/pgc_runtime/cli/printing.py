"""Results on standard output, for people and for programs."""

import json
from collections.abc import Sequence
from pathlib import Path

import click
from rich.cells import cell_len

from pgc_runtime.cli.terminal import padded, printable
from pgc_runtime.inference.result import Result

WIDEST_COLUMN = 32


def views_text(result: Result) -> str:
    """List the views in use, each with its reliability if the method has one."""
    shares = {view: f" {share:.0%}" for view, share in result.reliability.items()}
    return ", ".join(view + shares.get(view, "") for view in result.views)


class JsonLines:
    def __call__(self, path: Path, time: float, result: Result) -> None:
        click.echo(json.dumps({"input": str(path), "time": round(time, 4)} | result.to_dict()))


class Table:
    """The frozen and the calibrated answer side by side, starred where they differ."""

    def __init__(self, labels: Sequence[str]) -> None:
        longest = min(max(cell_len(printable(label)) for label in labels), WIDEST_COLUMN)
        self._width = max(longest + len(" (100%)"), len("calibrated"))
        self._started = False

    def __call__(self, path: Path, time: float, result: Result) -> None:
        if not self._started:
            self._row("time", "frozen", " ", "calibrated", "views", "input")
            self._started = True
        self._row(
            f"{time:.2f}",
            f"{result.source_label} ({result.source_score:.0%})",
            " " if result.label == result.source_label else "*",
            f"{result.label} ({result.score:.0%})",
            views_text(result),
            str(path),
        )

    def _row(self, time: str, frozen: str, star: str, ours: str, views: str, name: str) -> None:
        frozen, ours = (padded(printable(x), self._width) for x in (frozen, ours))
        click.echo(f"{time:>8}  {frozen} {star} {ours}  {views:31}  {printable(name)}")
