"""An evaluation in words and tables, the same for the terminal and the report."""

import shlex

from pgc_core import DEFAULT_METHOD
from pgc_core.calibrator import FUSED
from pgc_runtime.evaluation import metrics
from pgc_runtime.evaluation.evaluate import FROZEN, STATE, Evaluation

Table = list[list[str]]  # the first row is the header


def active_methods(evaluation: Evaluation) -> list[str]:
    """The frozen model, and the methods that differed from it."""
    return [name for name, x in evaluation.methods.items() if x.active_frames or name == FROZEN]


def featured_method(evaluation: Evaluation) -> str:
    """The user's state or the default, not the best in hindsight; or else the last asked for."""
    asked = list(evaluation.methods)
    others = [*active_methods(evaluation)[:0:-1], asked[-1]]
    return next(name for name in (STATE, DEFAULT_METHOD, *others) if name in asked)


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
    subject = "Your state" if name == STATE else name
    if not ours.active_frames:
        return (
            f"{subject} was inactive on these clips; the frozen model is right on "
            f"{frozen.accuracy:.1f}%."
        )
    effect = "helps" if ours.gain > 0 else "hurts"
    if abs(ours.gain) <= ours.gain_margin:
        effect = "makes no clear difference"
    return (
        f"{subject} {effect} on these clips: {ours.accuracy:.1f}% against the frozen model's "
        f"{frozen.accuracy:.1f}%."
    )


def method_table(evaluation: Evaluation) -> Table:
    table = [["method", "accuracy", "gain (95%)", "calibration error", "ms a frame", "MB"]]
    for name, x in evaluation.methods.items():
        gain = "" if name == FROZEN else f"{x.gain:+.1f} ± {x.gain_margin:.1f}"
        cost = [f"{x.milliseconds:.2f}", f"{x.megabytes:.2f}"]
        row = [f"{x.accuracy:.1f}%", gain, f"{x.calibration_error:.1f}%", *cost]
        table.append(
            [name, *(row if name in active_methods(evaluation) else ["", "inactive", "", "", ""])]
        )
    return table


def method_notes(evaluation: Evaluation) -> list[str]:
    notes = []
    if evaluation.state_method:
        notes.append(
            f"{STATE} is {evaluation.state_method}, going on from {evaluation.settings.state}. "
            "Clips that it was taught flatter it."
        )
    if inactive := [x for x in evaluation.methods if x not in active_methods(evaluation)]:
        notes.append(f"Inactive, and so the frozen model on every frame: {', '.join(inactive)}.")
    fused = evaluation.views[FUSED].clips if FUSED in evaluation.views else 0
    if fused < evaluation.clips and evaluation.methods.keys() - {FROZEN, DEFAULT_METHOD, STATE}:
        notes.append(
            f"The papers' methods act only on the fused view, which {fused} of the "
            f"{evaluation.clips} clips have."
        )
    return notes


def view_table(evaluation: Evaluation) -> Table:
    table = [["view", "clips", "accuracy alone", "reliability"]]
    for name, view in evaluation.views.items():
        reliability = "" if view.reliability is None else f"{view.reliability:.0f}%"
        table.append([name, str(view.clips), f"{view.accuracy:.1f}%", reliability])
    return table + [[name, "0", "absent", ""] for name in evaluation.absent_views]


def alarm_table(evaluation: Evaluation) -> Table:
    """It is empty where there is too little background."""
    if not evaluation.methods[FROZEN].alarms:
        return []
    limit = f"threshold for {evaluation.settings.false_alarms:g}% false alarms"
    table = [["method", limit, "recall", "false alarms", "at most (95%)"]]
    for name in active_methods(evaluation):
        if alarm := evaluation.methods[name].suggested_alarm:
            most = metrics.upper_bound(alarm.false_alarms, evaluation.background_frames)
            shares = [f"{alarm.recall:.1f}%", f"{alarm.false_alarms:.2f}%", f"{most:.2f}%"]
            table.append([name, f"{alarm.threshold:.4f}", *shares])
        else:
            table.append([name, "none finds anything", "", "", ""])
    return table


def alarm_note(evaluation: Evaluation) -> str:
    """Say why there is no threshold to offer, if there is none."""
    frames, allowed = evaluation.background_frames, evaluation.settings.false_alarms
    if not frames:
        return (
            "No threshold for events was chosen. For one, add --background with a folder of clips "
            "that fit no label, such as the empty scene."
        )
    if frames < (needed := metrics.background_needed(allowed)):
        return (
            f"No threshold: too little background for {allowed:g}% false alarms. That takes "
            f"{needed} frames, a picture or a second each, and there "
            f"{'is' if frames == 1 else 'are'} {frames}."
        )
    if not evaluation.methods[name := featured_method(evaluation)].suggested_alarm:
        return (
            f"No threshold: within {allowed:g}% false alarms {name} finds nothing, as the "
            "background scores as high as the labelled clips. Teach it the background, or allow "
            "more with --false-alarms."
        )
    return ""


def flags(evaluation: Evaluation) -> str:
    """Return what to give `pgc run` for the featured method's threshold, if it has one."""
    name = featured_method(evaluation)
    figures = evaluation.methods[name]
    if not (alarm := figures.suggested_alarm):
        return ""
    words = ["--method", name]
    if name == STATE:
        words = [
            "--method",
            str(evaluation.state_method),
            "--state",
            str(evaluation.settings.state),
        ]
    words += ["--threshold", f"{alarm.threshold:.4f}"]
    return shlex.join([*words, "--hysteresis", f"{figures.suggested_hysteresis:g}"])
