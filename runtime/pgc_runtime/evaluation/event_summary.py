"""Counted events in words and tables, the same for the terminal and the report."""

from pgc_runtime.evaluation import metrics
from pgc_runtime.evaluation.counting import SECONDS_AN_HOUR, Figures
from pgc_runtime.evaluation.events import EventEvaluation
from pgc_runtime.evaluation.summary import Table

MOST_SHOWN, MOST_NAMED = 100, 5  # mistakes in the report, and labels in a note
HEADER = ["label", "threshold", "visits found", "covered", "delay", "events a visit"]
HEADER += ["false events", "hours", "false an hour", "on while empty"]


def conditions(evaluation: EventEvaluation) -> str:
    settings = evaluation.settings
    parts = [_counted(len(evaluation.recordings), "recording"), _duration(evaluation.seconds)]
    parts += [f"watch {settings['watch']}", f"method {settings['method']}"]
    parts += [f"hysteresis {settings['hysteresis']:g}"]
    parts += [f"{name} {round(settings[name], 2):g} s" for name in ("hold", "leeway")]
    return ", ".join([*parts, f"{len(evaluation.unreadable)} unreadable"])


def verdict(evaluation: EventEvaluation) -> str:
    x = _overall(evaluation)
    found = f"{x.found} of {_counted(x.visits, 'visit')} found" if x.visits else "no visits listed"
    if x.median_delay is not None:
        found += f", with a median delay of {x.median_delay:.1f} s"
    false = f"{_counted(x.false_events, 'false event')} in {_duration(x.hours * SECONDS_AN_HOUR)}"
    return f"At a threshold of {x.threshold:g}: {found}, and {false}."


def table(evaluation: EventEvaluation, threshold: float | None = None) -> Table:
    """One label needs no total. Among several thresholds, a star marks the one in use."""
    is_alone = len({x.label for x in evaluation.figures}) == 2
    rows = [HEADER]
    for x in evaluation.figures:
        if threshold in (None, x.threshold) and not (is_alone and x.label is None):
            star = "* " * (threshold is None and x.threshold == evaluation.threshold)
            rows.append(["all labels" if x.label is None else x.label, f"{star}{x.threshold:g}"])
            rows[-1] += [
                f"{x.found} of {x.visits}" if x.visits else "-",
                _shown(x.time_covered, ".0f", "%"),
                _shown(x.median_delay, ".1f", " s"),
                _shown(x.events_per_visit, ".1f"),
                str(x.false_events),
                f"{x.hours:.3f}",
                _shown(x.false_events_per_hour, ".1f"),
                _shown(x.empty_time_covered, ".1f", "%"),
            ]
    return rows


def notes(evaluation: EventEvaluation) -> list[str]:
    lines, overall = [], _overall(evaluation)
    if overall.hours:
        most = metrics.most_expected(overall.false_events) / overall.hours
        digits = 2 if most < 10 else 0
        lines.append(
            f"With this much recording, the true rate may be up to {most:,.{digits}f} false "
            "events an hour (95% bound)."
        )
    own = [x for x in evaluation.figures if x.label and x.threshold == evaluation.threshold]
    if unlisted := [repr(x.label) for x in own if x.false_events and not x.visits]:
        more = f" and {len(unlisted) - MOST_NAMED} more" * (len(unlisted) > MOST_NAMED)
        lines.append(
            f"No span names {', '.join(unlisted[:MOST_NAMED])}{more}, so each such event is false. "
            "--only chooses the labels that raise events."
        )
    return lines


def mistake_table(evaluation: EventEvaluation) -> Table:
    rows = [
        [x.kind, x.label, x.input, f"{x.start:.1f} s", f"{x.end:.1f} s"]
        for x in evaluation.mistakes[:MOST_SHOWN]
    ]
    return [["mistake", "label", "recording", "start", "end"], *rows]


def _overall(evaluation: EventEvaluation) -> Figures:
    wanted = None, evaluation.threshold
    return next(x for x in evaluation.figures if (x.label, x.threshold) == wanted)


def _shown(value: float | None, form: str, unit: str = "") -> str:
    return "-" if value is None else f"{value:{form}}{unit}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    hours = seconds / SECONDS_AN_HOUR
    return f"{seconds / 60:.1f} minutes" if hours < 2 else f"{hours:.1f} hours"
