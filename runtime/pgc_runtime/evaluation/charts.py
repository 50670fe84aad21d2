"""The report's line charts, each drawn for a desk and for a phone."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pgc_core import METHODS
from pgc_runtime.evaluation import summary
from pgc_runtime.evaluation.evaluate import FROZEN, STATE, Evaluation
from pgc_runtime.evaluation.events import EventEvaluation
from pgc_runtime.evaluation.plotting import plot_style

WIDE, NARROW = (9, 3.6), (3.9, 3.4)  # inches
# Each method has one colour in every chart, and the featured ones are drawn on top.
STYLES: dict[str, Any] = {
    name: {"color": f"C{index}", "zorder": 2.5 if index == 0 else 2}
    for index, name in enumerate(METHODS)
} | {
    FROZEN: {"color": "black", "linestyle": "--", "zorder": 3},
    STATE: {"color": "C4", "zorder": 4},
}


@dataclass(frozen=True)
class Chart:
    """Two drawings as data URLs."""

    description: str
    wide: str
    narrow: str


def accuracy(evaluation: Evaluation) -> Chart:
    curves = {x: evaluation.methods[x].recent_accuracy for x in summary.active_methods(evaluation)}
    return _chart(curves, "frames seen", "accuracy over recent frames, %")


def reliability(evaluation: Evaluation) -> Chart | None:
    """A view's line breaks where it is absent. One view alone has all the trust, and no chart."""
    curves = {
        name: x.recent_reliability for name, x in evaluation.views.items() if x.recent_reliability
    }
    return _chart(curves, "frames seen", "reliability, %") if len(curves) > 1 else None


def alarms(evaluation: Evaluation) -> Chart | None:
    if not evaluation.methods[FROZEN].alarms:
        return None
    methods = {name: evaluation.methods[name] for name in summary.active_methods(evaluation)}
    allowed = evaluation.settings.false_alarms

    def finish(axes: Axes) -> None:
        # Logarithmic down to one frame, and then straight on to zero.
        least = 10 ** np.floor(np.log10(100 / evaluation.background_frames))
        ticks = [0, *least * 10 ** np.arange(round(np.log10(100 / least)) + 1)]
        axes.set_xscale("symlog", linthresh=least, linscale=0.4)
        axes.set_xticks(ticks, [f"{x:g}" for x in ticks])
        axes.set(xlim=(-0.15 * least, 110), ylim=(-3, 103))
        for line in axes.lines:  # no threshold reaches the points between two
            line.set_drawstyle("steps-pre")
        axes.axvline(allowed, color="grey", linestyle=":", label=f"{allowed:g}% limit")
        for name in methods:
            if alarm := evaluation.methods[name].suggested_alarm:
                axes.scatter(
                    alarm.false_alarms, alarm.recall, color=STYLES[name]["color"], zorder=5
                )

    curves = {
        name: [(x.false_alarms, x.recall) for x in figures.alarms]
        for name, figures in methods.items()
    }
    return _chart(curves, "false alarms, % of background frames", "recall, %", finish)


def event_rates(evaluation: EventEvaluation) -> list[Chart]:
    """What a threshold finds, and what that costs, for all labels together."""
    rows = [x for x in evaluation.figures if x.label is None]
    shares = {
        "visits found": [(x.threshold, 100 * x.found / max(x.visits, 1)) for x in rows],
        "their time covered": [(x.threshold, x.time_covered or 0) for x in rows],
    }
    false = {"false events": [(x.threshold, x.false_events_per_hour or 0) for x in rows]}

    def finish(axes: Axes, top: float) -> None:
        axes.set_ylim(-0.03 * top, 1.03 * top)
        axes.axvline(evaluation.threshold, color="grey", linestyle=":", label="threshold in use")

    most = max(1, *(rate for _, rate in false["false events"]))
    found = [_chart(shares, "threshold", "%", partial(finish, top=100))] if rows[0].visits else []
    return [*found, _chart(false, "threshold", "false events an hour", partial(finish, top=most))]


def _chart(
    curves: Mapping[str, Sequence[tuple[float, float | None]]],
    across: str,
    up: str,
    finish: Callable[[Axes], None] | None = None,
) -> Chart:
    def drawn(size: tuple[float, float], **legend: Any) -> str:
        figure = Figure(size)
        axes = figure.subplots()
        for name, points in curves.items():
            marker = "o" * (sum(y is not None for _, y in points) == 1)
            axes.plot(*np.array(points, float).T, label=name, marker=marker, **STYLES.get(name, {}))
        axes.set(xlabel=across, ylabel=up)
        axes.grid(alpha=0.3)
        if finish:
            finish(axes)
        figure.legend(frameon=False, **legend)
        figure.savefig(drawing := io.BytesIO(), format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()

    with plot_style():
        wide = drawn(WIDE, loc="outside right upper")
        narrow = drawn(NARROW, loc="outside upper center", ncols=3, columnspacing=1)
    return Chart(f"{up} against {across}", wide, narrow)
