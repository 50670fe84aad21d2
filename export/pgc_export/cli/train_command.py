from pathlib import Path
from typing import Any

import click

from pgc_export.cli.options import (
    SETTINGS,
    checkpoint_output,
    device_option,
    seed_option,
    suggest,
    view_norms_option,
)
from pgc_runtime.cli.terminal import aligned, plain_errors


@click.command(context_settings=SETTINGS)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@checkpoint_output
@click.option("--from", "start", help="Start from a file, vggsound or demo, and fit a new head.")
@click.option("--fine-tune", is_flag=True, help="With --from, train the whole network too.")
@click.option(
    "--size",
    type=click.Choice(["tiny", "small", "medium", "full"]),
    help="Without --from, the network to train.  [default: tiny]",
)
@click.option("--audio-seconds", type=click.FloatRange(0.1, 30), help="How much sound it hears.")
@click.option("--image-size", type=click.IntRange(16, 1024), help="A multiple of 16 pixels.")
@view_norms_option
@click.option(
    "--validation",
    type=click.FloatRange(0, 0.9),
    default=0.2,
    help="The share of recordings to hold out.",
)
@click.option(
    "--steps", type=click.IntRange(min=1), help="Batches.  [default: by the amount of data]"
)
@click.option(
    "--learning-rate",
    type=click.FloatRange(0, min_open=True),
    help="[default: 0.002; with --from, 0.0001]",
)
@seed_option
@device_option
@click.option("--bfloat16", is_flag=True, help="Faster, on a processor with bfloat16 instructions.")
@click.option("--half", is_flag=True, help="Store the weights in fp16, in half the space.")
@plain_errors
def train(data: Path, output: Path, **settings: Any) -> None:
    """Train a CAV-MAE on DATA, which holds one folder of clips for each class."""
    from pgc_export.training import fit

    if results := fit.train(data, output, fit.Settings(**settings)):
        click.echo(aligned(results))
    suggest(output, "pgc-export", "--backbone", "cav-mae", "--checkpoint", output)
