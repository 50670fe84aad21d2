from pathlib import Path
from typing import Any

import click

from pgc_export.cli.options import (
    EXISTING,
    EXISTING_FILE,
    SETTINGS,
    checkpoint_output,
    device_option,
    seed_option,
    suggest,
    view_norms_option,
)
from pgc_export.cli.signals import stopped_by_signals
from pgc_export.stopping import Stop
from pgc_runtime.cli.commands import WATCH, comma_list
from pgc_runtime.cli.terminal import aligned, plain_errors


@click.command(context_settings=SETTINGS)
@click.argument("data", type=EXISTING)
@checkpoint_output
@click.option(
    "--from",
    "starts",
    multiple=True,
    metavar="NAME|DIR|FILE",
    help="Fit a head on a timm or Hugging Face model, a checkpoint, vggsound or demo. "
    "Give it twice for a model that sees and one that hears.",
)
@click.option(
    "--background",
    type=EXISTING,
    metavar="DIR",
    help="Recordings from the site with none of the classes, which are to raise no event.",
)
@click.option(
    "--without",
    multiple=True,
    type=click.Choice(["speech", "tones", "knocks"]),
    help="Make no such background sound, as it is one of your classes.",
)
@click.option(
    "--teacher", type=EXISTING, metavar="BUNDLE", help="Learn what this says of unlabelled DATA."
)
@click.option("--state", type=EXISTING_FILE, help="The teacher's state, with its examples.")
@click.option(
    "--watch",
    type=WATCH,
    help="With --teacher, learn whole pictures, or crops of what moves.  "
    "[default: by the teacher and the recordings]",
)
@click.option("--fine-tune", is_flag=True, help="With --from, train the whole network too.")
@click.option(
    "--layer", type=click.IntRange(min=1), help="The last block to keep.  [default: by validation]"
)
@click.option(
    "--size",
    type=click.Choice(["tiny", "small", "medium", "full"]),
    help="Without --from, the CAV-MAE to train.  [default: tiny]",
)
@click.option(
    "--audio-seconds",
    type=click.FloatRange(0.1, 30),
    help="How much sound it hears.  [default: by the clips' length; cav-mae: its own]",
)
@click.option(
    "--image-size", type=click.IntRange(16, 1024), help="cav-mae: a multiple of 16 pixels."
)
@view_norms_option
@click.option(
    "--hop",
    type=click.FloatRange(0.01),
    help="Seconds between frames.  [default: by the recordings]",
)
@click.option(
    "--region",
    callback=comma_list,
    metavar="X,Y,W,H",
    help="The part of the picture that pgc run will be given.",
)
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
    help="[default: 0.00002; cav-mae: 0.0001, or 0.002 when new]",
)
@seed_option
@device_option
@click.option("--bfloat16", is_flag=True, help="Faster, on a processor with bfloat16 instructions.")
@click.option("--half", is_flag=True, help="Store the weights in fp16, in half the space.")
@plain_errors
def train(data: Path, output: Path, region: list[str] | None, **options: Any) -> None:
    """Train on DATA: a folder of clips for each class, or with --teacher any recordings."""
    stop = Stop()
    with stopped_by_signals(stop, "Stopped; run the same command again to carry on"):
        from pgc_export.training import fit
        from pgc_export.training.settings import Settings
        from pgc_runtime.config.region import Region

        settings = Settings(region=Region.of(region) if region else Region(), **options)
        if results := fit.train(data, output, settings, stop):
            click.echo(aligned(results))
    suggest(output, "pgc-export", "--checkpoint", output)
