from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from pgc_runtime.cli.commands import (
    WATCH,
    bundle_argument,
    comma_list,
    device_option,
    picture_options,
    threads_option,
)
from pgc_runtime.cli.terminal import aligned, note, plain_errors, printable

if TYPE_CHECKING:
    from pgc_runtime.evaluation.evaluate import Evaluation
    from pgc_runtime.evaluation.events import EventEvaluation

EXISTING = click.Path(exists=True, path_type=Path)
ORDERS = ["shuffled", "listed", "sorted", "bursts", "long-tail", "few"]
MOST_REASONS = 20
AS_RUN = "Events: as for pgc run."
FOR_CLIPS = (
    *("labels", "methods", "order", "seed", "batch", "background", "false_alarms"),
    *("corrupt_picture", "corrupt_sound", "severity"),
)
FOR_RECORDINGS = (
    *("spans", "leeway", "watch", "method", "hop", "views", "region"),
    *("threshold", "hysteresis", "hold", "only"),
)


@click.command("eval", context_settings={"show_default": True})
@bundle_argument
@click.argument("data", nargs=-1, required=True, type=EXISTING)
@click.option(
    "--spans",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Events: the true spans, as a CSV or Audacity's labels.  [default: beside each recording]",
)
@click.option(
    "--leeway",
    type=click.FloatRange(0, 86_400),
    help="Events: seconds by which one may miss a visit.  [default: 1, and half a window of sound]",
)
@click.option("--watch", type=WATCH, help=AS_RUN)
@click.option("--method", help=AS_RUN)
@click.option("--hop", type=click.FloatRange(0.001, 86_400), help=AS_RUN)
@picture_options
@click.option("--threshold", type=float, help=f"{AS_RUN} Others are tried too.")
@click.option("--hysteresis", type=float, help=AS_RUN)
@click.option("--hold", type=float, help=AS_RUN)
@click.option("--only", multiple=True, metavar="LABEL", help=AS_RUN)
@click.option("--labels", type=EXISTING, help="The label CSV whose mids a JSON list uses.")
@click.option(
    "--methods", callback=comma_list, help="Such as pgc,dota.  [default: all that suit the size]"
)
@click.option(
    "--state", type=EXISTING, help="Also judge this state and its examples. It is only read."
)
@click.option("--order", type=click.Choice(ORDERS), default="shuffled")
@click.option("--seed", type=click.IntRange(min=0), default=0)
@click.option(
    "--batch", type=click.IntRange(min=1), default=1, help="Frames a step; AdaPGC's paper takes 16."
)
@click.option("--corrupt-picture", help="noise, blur, fog, rain, dark, jpeg or pixelate.")
@click.option("--corrupt-sound", help="hiss, rain, wind or engine.")
@click.option("--severity", type=click.IntRange(1, 5), default=3)
@click.option("--background", type=EXISTING, help="Clips that fit no label, to count false alarms.")
@click.option(
    "--false-alarms",
    type=click.FloatRange(0, 100),
    default=1.0,
    help="Percent of background frames that the suggested threshold may let through.",
)
@device_option
@threads_option
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="pgc-eval",
    help="The folder for results.json and report.html.",
)
@click.option("--html/--no-html", default=True, help="The report needs matplotlib.")
@plain_errors
def evaluate(bundle: Path, data: tuple[Path, ...], output: Path, html: bool, **flags: Any) -> None:
    """Count the events in recordings against their true spans, or compare the methods on clips.

    DATA is recordings, a folder of them or a list of their spans. Or else it is clips: class
    folders, a CSV list or a benchmark's JSON list.
    """
    import json
    from dataclasses import asdict

    from pgc_core import InputError
    from pgc_core.atomic import replacing
    from pgc_runtime.bundle.files import Bundle
    from pgc_runtime.evaluation.truth import is_recordings

    if html:  # imported before the work, so that a missing library costs none of it
        from pgc_runtime.evaluation import report
    manifest = Bundle(bundle).manifest
    labels = [*manifest.labels, *manifest.label_ids]
    counts_events = bool(flags["spans"]) or any(is_recordings(x, labels) for x in data)
    source_of = click.get_current_context().get_parameter_source
    for name in FOR_CLIPS if counts_events else FOR_RECORDINGS:
        if source_of(name) == ParameterSource.COMMANDLINE:
            raise InputError(_misplaced(name, counts_events))
        del flags[name]
    if len(data) > 1 and not counts_events:
        raise InputError(f"{data[0]} and {data[1]} are both sets of clips; give one")
    evaluation = (
        _count(bundle, data, **flags) if counts_events else _compare(bundle, data[0], **flags)
    )
    texts = {"results.json": json.dumps(asdict(evaluation), default=str, indent=1)}
    earlier = output / "report.html"
    if html:
        texts[earlier.name] = report.as_html(evaluation)
    elif earlier.is_file() and b"<title>pgc eval<" in earlier.read_bytes():
        earlier.unlink()
        note(f"Removed {earlier}, which was an earlier run's")
    for name, text in texts.items():
        with replacing(output / name) as draft:
            draft.write_text(text, encoding="utf-8", errors="replace")
    note(f"Wrote {' and '.join(str(output / name) for name in texts)}")


def _misplaced(name: str, counts_events: bool) -> str:
    kinds = ["recordings with a list of spans", "labelled clips"]
    given, other = kinds if counts_events else kinds[::-1]
    fix = {"methods": "give one --method", "method": "give --methods"}.get(name, "leave it out")
    return f"--{name.replace('_', '-')} is for {other}, and these are {given}; {fix}"


def _count(
    bundle: Path,
    data: tuple[Path, ...],
    spans: Path | None,
    leeway: float | None,
    threads: int | None,
    **flags: Any,
) -> "EventEvaluation":
    from pgc_runtime.evaluation import event_summary as summary
    from pgc_runtime.evaluation.events import count_events

    evaluation = count_events(bundle, data, spans, leeway, threads, flags)
    _note_unreadable(evaluation.unreadable)
    blocks = [
        summary.conditions(evaluation),
        aligned(summary.table(evaluation)),
        "\n".join(map(printable, summary.notes(evaluation))),
        summary.verdict(evaluation),
    ]
    click.echo("\n\n".join(filter(None, blocks)))
    return evaluation


def _compare(
    bundle: Path,
    data: Path,
    corrupt_picture: str | None,
    corrupt_sound: str | None,
    severity: int,
    **settings: Any,
) -> "Evaluation":
    from pgc_runtime.evaluation import evaluate
    from pgc_runtime.evaluation.corruptions import Corruption

    corruption = Corruption(corrupt_picture, corrupt_sound, severity)
    evaluation = evaluate.evaluate(
        evaluate.Settings(bundle, data, corruption=corruption, **settings)
    )
    _note_unreadable(evaluation.unreadable)
    for reason in evaluation.skipped_methods.values():
        note(f"Left out: {reason}")
    click.echo(_as_text(evaluation))
    return evaluation


def _note_unreadable(reasons: list[str]) -> None:
    for reason in reasons[:MOST_REASONS]:
        note(f"Left out: {reason}")
    if more := len(reasons[MOST_REASONS:]):
        note(f"Left out: {more} more, which results.json lists")


def _as_text(evaluation: "Evaluation") -> str:
    from pgc_runtime.evaluation import summary

    flags = summary.flags(evaluation)
    blocks = [
        summary.conditions(evaluation),
        aligned(summary.method_table(evaluation)),
        "\n".join(map(printable, summary.method_notes(evaluation))),
        aligned(summary.view_table(evaluation)),
        aligned(summary.alarm_table(evaluation)),
        summary.alarm_note(evaluation),
        flags and f"For pgc run: {printable(flags)}",
        summary.verdict(evaluation),
    ]
    return "\n\n".join(filter(None, blocks))
