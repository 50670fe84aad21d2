"""The workstation's commands. Each imports torch only when it runs."""

import inspect
import pkgutil
import shlex
from pathlib import Path
from typing import Any

import click

from pgc_runtime.cli.terminal import aligned, note, plain_errors

LOADERS = {
    "cav-mae": "cav_mae:load",
    "clip": "zero_shot:load_clip",
    "siglip": "zero_shot:load_siglip",
}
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


@click.command(context_settings=SETTINGS)
@click.option("--backbone", "kind", type=click.Choice(list(LOADERS)), required=True)
@click.option(
    "--checkpoint",
    help="cav-mae: a file or vggsound; without one, the digits demo. "
    "clip, siglip: a Hugging Face name or a folder; without one, the base model.",
)
@click.option("--labels", type=EXISTING_FILE, help="CSV with index,display_name, or a name a line.")
@click.option("-o", "--output", type=click.Path(path_type=Path), default="bundle")
@click.option("--target", type=click.Choice(["cpu", "cuda", "tensorrt"]), default="cpu")
@click.option("--precision", type=click.Choice(["fp32", "fp16", "int8"]), default="fp32")
@click.option("--samples", type=EXISTING, help="Your own clips, to check parity on.")
@click.option("--probes-only", is_flag=True, help="Accept int8 without --samples.")
@view_norms_option
@click.option("--templates", type=EXISTING_FILE, help="clip, siglip: a prompt a line, with {}.")
@click.option("--descriptions", type=EXISTING_FILE, help="clip, siglip: CSV or JSON, by label.")
@plain_errors
def export(
    kind: str,
    checkpoint: str | None,
    labels: Path | None,
    output: Path,
    target: str,
    precision: str,
    samples: Path | None,
    probes_only: bool,
    **own_options: object,
) -> None:
    """Export a model as a bundle for `pgc run`, if it matches the PyTorch reference."""
    from pgc_core import InputError
    from pgc_export.exporter import export_bundle
    from pgc_runtime.bundle.parity import describe

    load = pkgutil.resolve_name(f"pgc_export.backbones.{LOADERS[kind]}")
    given = {name: value for name, value in own_options.items() if value is not None}
    if foreign := given.keys() - inspect.signature(load).parameters.keys():
        raise InputError(f"--{min(foreign).replace('_', '-')} is not for {kind}; leave it out")
    backbone = load(checkpoint, labels, **given)
    if precision == "int8" and not (samples or probes_only):
        samples = backbone.example
        if samples is None:
            raise InputError(
                "int8 can change a model's answers; give --samples a folder of your own clips, "
                "or accept a check on generated probes with --probes-only"
            )
    manifest = export_bundle(backbone, output, precision, samples, target)
    if backbone.remark:
        note(backbone.remark)
    note(f"{len(manifest.labels)} labels, from {manifest.labels[0]!r} to {manifest.labels[-1]!r}")
    note(describe(manifest.parity, precision))
    _suggest(output, "pgc", "run", output, backbone.example or "YOUR_VIDEO")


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
    _suggest(output, "pgc-export", "--backbone", "cav-mae", "--checkpoint", output)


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

    adapt(data, checkpoint, output, Parts(gaussians, fusion, rectification, average), **settings)
    _suggest(output, "pgc-export", "--backbone", "cav-mae", "--checkpoint", output)


def _suggest(written: Path, *command: str | Path) -> None:
    note(f"Wrote {written}. Next: {shlex.join(map(str, command))}")
