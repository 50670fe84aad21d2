"""What the commands share."""

import shlex
from pathlib import Path

import click

from pgc_runtime.cli.terminal import note

SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True}
EXISTING = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

view_norms_option = click.option(
    "--view-norms",
    type=click.Choice(["shared", "separate"]),
    help="cav-mae: whether the single views use their own norms.  [default: as trained, or shared]",
)
checkpoint_output = click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), required=True
)
seed_option = click.option("--seed", type=click.IntRange(min=0), default=0)
device_option = click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu")


def suggest(written: Path, *command: str | Path) -> None:
    note(f"Wrote {written}. Next: {shlex.join(map(str, command))}")
