"""An evaluation as one HTML page that needs nothing else."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pgc_runtime.evaluation import summary
from pgc_runtime.evaluation.evaluate import FROZEN, Evaluation
from pgc_runtime.evaluation.plotting import plot_style, short

MOST_NAMED_CLASSES = 50
MOST_PLOTTED_CLASSES = 400
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .8rem; border-bottom: 1px solid #ddd; text-align: right }
th:first-child, td:first-child { text-align: left }
img { max-width: 100% } .quiet { color: #666 }
"""


def as_html(evaluation: Evaluation) -> str:
    settings, methods = evaluation.settings, evaluation.methods
    method_table, view_table, *alarm_table = map(_table, summary.tables(evaluation))
    accuracy = {name: x.recent_accuracy for name, x in methods.items()}
    trust = {name: x.recent_reliability for name, x in evaluation.views.items()}
    with plot_style():
        parts = [
            f"<h1>{escape(summary.verdict(evaluation))}</h1>",
            _quiet(f"{settings.bundle} ({evaluation.precision}) on {settings.data}"),
            _quiet(summary.conditions(evaluation)),
            method_table,
            _quiet("source is the frozen model. Time and memory are the calibrator's alone."),
            *map(_quiet, evaluation.skipped_methods.values()),
            "<h2>Accuracy against frames seen</h2>",
            _curves(accuracy, "frames seen", "accuracy over recent frames, %"),
            "<h2>Views</h2>",
            view_table,
            _curves(trust, "frames seen", "reliability, %") if all(trust.values()) else "",
        ]
        if alarm_table:
            alarms = {k: [(x.false_alarms, x.recall) for x in v.alarms] for k, v in methods.items()}
            parts += ["<h2>False alarms against recall</h2>", *alarm_table]
            parts.append(_curves(alarms, "false alarms, % of background frames", "recall, %"))
        parts += ["<h2>Confusion matrix</h2>", _confusion(evaluation), _mistakes(evaluation)]
    if evaluation.unreadable:
        parts.append(f"<h2>{len(evaluation.unreadable)} unreadable, and left out</h2>")
        parts += map(_quiet, evaluation.unreadable)
    head = f'<meta charset="utf-8"><title>pgc eval</title><style>{STYLE}</style>'
    return f'<!doctype html>\n<html lang="en">{head}\n' + "\n".join(parts) + "\n</html>\n"


def _quiet(text: str) -> str:
    return f'<p class="quiet">{escape(text)}</p>'


def _table(table: summary.Table) -> str:
    def row(cells: Iterable[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return "<table>" + row(table[0], "th") + "".join(row(x, "td") for x in table[1:]) + "</table>"


def _image(figure: Figure, description: str) -> str:
    figure.savefig(drawing := io.BytesIO(), format="svg")
    source = "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="{source}">'


def _curves(curves: Mapping[str, Sequence[tuple[float, float]]], across: str, up: str) -> str:
    figure = Figure((9, 3.6))
    axes = figure.subplots()
    for name, points in curves.items():
        style: Any = {"color": "black", "linestyle": "--", "zorder": 3} if name == FROZEN else {}
        axes.plot(*np.transpose(points), label=name, marker="o" * (len(points) == 1), **style)
    axes.set(xlabel=across, ylabel=up)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return _image(figure, f"{up} against {across}")


def _confusion(evaluation: Evaluation) -> str:
    names = list(dict.fromkeys([FROZEN, summary.featured_method(evaluation)]))
    tallies = [np.array(evaluation.methods[name].confusions) for name in names]
    classes = np.unique(np.concatenate([tally[:, :2] for tally in tallies]))
    cells = min(len(classes), MOST_PLOTTED_CLASSES)  # past it, neighbouring classes share a cell
    figure = Figure((10, 4.6) if cells <= 20 or cells > MOST_NAMED_CLASSES else (16, 8))
    panels = figure.subplots(1, len(names), squeeze=False, sharey=True)[0]
    for axes, name, tally in zip(panels, names, tallies, strict=True):
        counts = np.zeros((cells, cells))
        places = np.searchsorted(classes, tally[:, :2]) * cells // len(classes)
        np.add.at(counts, tuple(places.T), tally[:, 2])
        shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
        axes.set(title=name, xlabel="answer", xticks=[], yticks=[])
        if cells <= MOST_NAMED_CLASSES:
            labels = [short(evaluation.labels[index]) for index in classes]
            axes.set_xticks(range(cells), labels, rotation=90 * (max(map(len, labels)) > 2))
            axes.set_yticks(range(cells), labels)
    panels[0].set_ylabel("true class")
    figure.colorbar(image, ax=panels, label="% of the true class", shrink=0.8)
    return _image(figure, "confusion matrix")


def _mistakes(evaluation: Evaluation) -> str:
    name, labels = summary.featured_method(evaluation), evaluation.labels
    wrong = [x for x in evaluation.methods[name].confusions if x[0] != x[1]]
    commonest = sorted(wrong, key=lambda x: -x[2])[:10]
    rows = [[labels[true], labels[given], str(count)] for true, given, count in commonest]
    return _table([["true class", f"mistaken by {name} for", "frames"], *rows]) if rows else ""
