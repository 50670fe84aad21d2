from pathlib import Path
from typing import Any

import click

from pgc_export.cli.options import (
    EXISTING,
    SETTINGS,
    checkpoint_output,
    device_option,
    seed_option,
    suggest,
    view_norms_option,
)
from pgc_export.cli.signals import stopped_by_signals
from pgc_export.stopping import Stop
from pgc_runtime.cli.terminal import plain_errors


@click.command(context_settings=SETTINGS)
@click.argument("data", type=EXISTING)
@click.option("--checkpoint", required=True, help="A file, vggsound or demo.")
@checkpoint_output
@click.option("--steps", type=click.IntRange(min=1), help="Batches of 16.  [default: one pass]")
@click.option(
    "--gaussians/--no-gaussians", default=True, help="Class Gaussians for the three views."
)
@click.option("--fusion/--no-fusion", default=True, help="The losses on the joint attention.")
@click.option("--rectification/--no-rectification", default=True, help="The loss on the norms.")
@click.option("--average/--no-average", default=True, help="Write the weights' moving average.")
@view_norms_option
@seed_option
@device_option
@plain_errors
def adapt(
    data: Path,
    checkpoint: str,
    output: Path,
    gaussians: bool,
    fusion: bool,
    rectification: bool,
    average: bool,
    **settings: Any,
) -> None:
    """Adapt a CAV-MAE to DATA, unlabelled recordings from your site, with all of AdaPGC."""
    from pgc_export.adaptation.adapt import adapt
    from pgc_models.adapgc_gradient import Parts

    parts = Parts(gaussians, fusion, rectification, average)
    with stopped_by_signals(Stop(), "Stopped; nothing was written"):
        adapt(data, checkpoint, output, parts, **settings)
    suggest(output, "pgc-export", "--checkpoint", output)
