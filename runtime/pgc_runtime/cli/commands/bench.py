from pathlib import Path
from typing import Any

import click

from pgc_runtime.cli.commands import bundle_argument, classifier_options, format_option
from pgc_runtime.cli.terminal import aligned, plain_errors


@click.command(context_settings={"show_default": True})
@bundle_argument
@classifier_options
@click.option(
    "--seconds", type=click.FloatRange(min=0), default=10.0, help="About how long to run."
)
@click.option("--frames", type=click.IntRange(min=1), default=1000, help="The most to time.")
@click.option(
    "--streams", type=click.IntRange(1, 1024), default=1, help="Cameras that share the model."
)
@click.option(
    "--batch",
    type=click.IntRange(1, 256),
    help="Frames that a GPU runs at once.  [default: up to 4]",
)
@format_option
@plain_errors
def bench(
    bundle: Path,
    seconds: float,
    frames: int,
    streams: int,
    batch: int | None,
    device: str | None,
    threads: int | None,
    form: str,
    **options: Any,
) -> None:
    """Time BUNDLE on this device, for one camera or several."""
    import json
    from dataclasses import asdict

    from pgc_runtime.cli import bench
    from pgc_runtime.inference.classifier import Classifier
    from pgc_runtime.inference.model import Model

    model = Model(bundle, device=device, threads=threads, batch=batch or min(streams, bench.BATCH))
    classifier, *others = (Classifier(model, **options) for _ in range(streams))
    figures = bench.bench(classifier, seconds, frames, others)
    if form == "jsonl":
        click.echo(json.dumps(asdict(figures)))
        return
    setting = f"{classifier.bundle.manifest.precision} on {classifier.device}"
    given = "720p" if model.network.sees else "48 kHz stereo"
    each = f" from each of {streams} streams; whole frames are timed for all" if others else ""
    click.echo(
        f"{setting}, {classifier.calibrator.method}, {figures.rounds} frames of {given}{each}\n"
    )
    rows = [[name, f"{x.median_ms:.2f}", f"{x.p99_ms:.2f}"] for name, x in figures.stages.items()]
    click.echo(aligned([["stage", "median ms", "99th percentile"], *rows]))
    click.echo(
        f"\n{figures.frames_a_second:.1f} frames a second; peak memory "
        f"{figures.peak_megabytes:.0f} MB, the calibrator {figures.calibrator_megabytes:.1f} MB"
    )
