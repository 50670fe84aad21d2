from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pgc_runtime.cli.commands import bundle_argument, comma_list, device_option, threads_option
from pgc_runtime.cli.terminal import aligned, note, plain_errors, printable

if TYPE_CHECKING:
    from pgc_runtime.evaluation.evaluate import Evaluation

EXISTING = click.Path(exists=True, path_type=Path)
ORDERS = ["shuffled", "listed", "sorted", "bursts", "long-tail", "few"]
MOST_REASONS = 20


@click.command("eval", context_settings={"show_default": True})
@bundle_argument
@click.argument("data", type=EXISTING)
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
def evaluate(
    corrupt_picture: str | None,
    corrupt_sound: str | None,
    severity: int,
    output: Path,
    html: bool,
    **settings: Any,
) -> None:
    """Compare the methods on DATA: class folders, a CSV list or a benchmark's JSON list."""
    import json
    from dataclasses import asdict

    from pgc_core.atomic import replacing
    from pgc_runtime.evaluation import evaluate
    from pgc_runtime.evaluation.corruptions import Corruption

    writers = {"results.json": lambda x: json.dumps(asdict(x), default=str, indent=1)}
    if html:  # imported before the work, so that a missing library costs none of it
        from pgc_runtime.evaluation.report import as_html

        writers["report.html"] = as_html
    corruption = Corruption(corrupt_picture, corrupt_sound, severity)
    evaluation = evaluate.evaluate(evaluate.Settings(corruption=corruption, **settings))
    for reason in [*evaluation.unreadable[:MOST_REASONS], *evaluation.skipped_methods.values()]:
        note(f"Left out: {reason}")
    if more := len(evaluation.unreadable[MOST_REASONS:]):
        note(f"Left out: {more} more, which results.json lists")
    click.echo(_as_text(evaluation))
    texts = {name: write(evaluation) for name, write in writers.items()}
    earlier = output / "report.html"
    if not html and earlier.is_file() and b"<title>pgc eval<" in earlier.read_bytes():
        earlier.unlink()
        note(f"Removed {earlier}, which was an earlier run's")
    for name, text in texts.items():
        with replacing(output / name) as draft:
            draft.write_text(text, encoding="utf-8", errors="replace")
    note(f"Wrote {' and '.join(str(output / name) for name in writers)}")


def _as_text(evaluation: "Evaluation") -> str:
    from pgc_runtime.evaluation import summary

    flags = summary.flags(evaluation)
    blocks = [
        summary.conditions(evaluation),
        aligned(summary.method_table(evaluation)),
        "\n".join(map(printable, summary.method_notes(evaluation))),
        aligned(summary.view_table(evaluation)),
        summary.alarm_note(evaluation) or aligned(summary.alarm_table(evaluation)),
        flags and f"For pgc run: {printable(flags)}",
        summary.verdict(evaluation),
    ]
    return "\n\n".join(filter(None, blocks))
