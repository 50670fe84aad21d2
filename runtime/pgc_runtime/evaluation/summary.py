"""An evaluation in words and tables, the same for the terminal and the report."""

from pgc_core import DEFAULT_METHOD
from pgc_runtime.cli.terminal import aligned
from pgc_runtime.evaluation.evaluate import FROZEN, Evaluation

Table = list[list[str]]  # the first row is the header


def featured_method(evaluation: Evaluation) -> str:
    """The default, not the best in hindsight; or else the last that was asked for."""
    return DEFAULT_METHOD if DEFAULT_METHOD in evaluation.methods else list(evaluation.methods)[-1]


def conditions(evaluation: Evaluation) -> str:
    settings, damage = evaluation.settings, evaluation.settings.corruption
    parts = [f"{evaluation.clips} clips", f"{evaluation.frames} frames"]
    parts += [f"order {settings.order}", f"seed {settings.seed}"]
    for sensor, name in (("picture", damage.picture), ("sound", damage.sound)):
        parts += [f"{sensor} {name} at severity {damage.severity}"] if name else []
    if evaluation.background_frames:
        parts.append(f"{evaluation.background_frames} background frames")
    return ", ".join([*parts, f"{len(evaluation.unreadable)} unreadable"])


def verdict(evaluation: Evaluation) -> str:
    name = featured_method(evaluation)
    ours, frozen = evaluation.methods[name], evaluation.methods[FROZEN]
    if name == FROZEN:
        return f"The frozen model is right on {frozen.accuracy:.1f}% of these clips."
    effect = "helps" if ours.gain > 0 else "hurts"
    if abs(ours.gain) <= ours.gain_margin:
        effect = "makes no clear difference"
    return (
        f"{name} {effect} on these clips: {ours.accuracy:.1f}% against the frozen model's "
        f"{frozen.accuracy:.1f}%."
    )


def tables(evaluation: Evaluation) -> list[Table]:
    methods = [["method", "accuracy", "gain (95%)", "calibration error", "ms a frame", "MB"]]
    limit = f"threshold for {evaluation.settings.false_alarms:g}% false alarms"
    alarms = [["method", limit, "recall", "false alarms"]]
    for name, x in evaluation.methods.items():
        gain = "" if name == FROZEN else f"{x.gain:+.1f} ± {x.gain_margin:.1f}"
        cost = [f"{x.milliseconds:.2f}", f"{x.megabytes:.2f}"]
        methods.append([name, f"{x.accuracy:.1f}%", gain, f"{x.calibration_error:.1f}%", *cost])
        if alarm := x.suggested_alarm:
            shares = [f"{alarm.recall:.1f}%", f"{alarm.false_alarms:.1f}%"]
            alarms.append([name, f"{alarm.threshold:.4f}", *shares])
        else:
            alarms.append([name, "none is high enough", "", ""])
    views = [["view", "clips", "accuracy alone", "reliability"]]
    for name, view in evaluation.views.items():
        reliability = "" if view.reliability is None else f"{view.reliability:.0f}%"
        views.append([name, str(view.clips), f"{view.accuracy:.1f}%", reliability])
    return [methods, views, alarms] if evaluation.background_frames else [methods, views]


def as_text(evaluation: Evaluation) -> str:
    blocks = [conditions(evaluation), *map(aligned, tables(evaluation)), verdict(evaluation)]
    return "\n\n".join(blocks)
