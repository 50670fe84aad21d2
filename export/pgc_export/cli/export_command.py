import atexit
import gc
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pgc_export.cli.options import (
    EXISTING,
    EXISTING_FILE,
    SETTINGS,
    suggest,
    view_norms_option,
)
from pgc_export.registry import LOADERS
from pgc_export.targets import TARGETS
from pgc_runtime.cli.terminal import aligned, note, plain_errors

CHOICES = ("--target", "--precision")  # that --fastest makes
OBJECTS_BETWEEN_COLLECTIONS = 100_000


@click.command(context_settings=SETTINGS)
@click.option(
    "--backbone",
    "kind",
    type=click.Choice(list(LOADERS), case_sensitive=False),
    help="The kind of model.  [default: what --checkpoint is]",
)
@click.option(
    "--checkpoint",
    help="A Hugging Face name, a folder or a file. cav-mae also takes vggsound. Without one, "
    "cav-mae is the digits demo, and clip and siglip are their base models.",
)
@click.option("--labels", type=EXISTING_FILE, help="CSV with index,display_name, or a name a line.")
@click.option(
    "--multi-label",
    is_flag=True,
    default=None,
    help="Score each label alone, where the model does not say that it was trained so.",
)
@click.option(
    "--pair",
    nargs=2,
    type=EXISTING,
    metavar="PICTURE_BUNDLE SOUND_BUNDLE",
    help="Make one audio-visual bundle of two with the same labels.",
)
@click.option("-o", "--output", type=click.Path(path_type=Path), default="bundle")
@click.option("--target", type=click.Choice(TARGETS), default="cpu")
@click.option("--precision", type=click.Choice(["fp32", "fp16", "int8"]), default="fp32")
@click.option(
    "--fastest",
    is_flag=True,
    help="Try each target and precision that this machine runs, and keep the quickest that "
    "passes parity on --samples.",
)
@click.option("--samples", type=EXISTING, help="Your own clips, to check parity on.")
@click.option("--probes-only", is_flag=True, help="Accept int8 without --samples.")
@click.option("--preprocess", metavar="imagenet|FILE", help="onnx: how its input is prepared.")
@click.option(
    "--audio-seconds",
    type=click.FloatRange(0.1, 30),
    help="hf, onnx: how much sound it hears at once.  [default: the model's, or 5]",
)
@view_norms_option
@click.option("--templates", type=EXISTING_FILE, help="Labels as text: a prompt a line, with {}.")
@click.option("--descriptions", type=EXISTING_FILE, help="Labels as text: CSV or JSON, by label.")
@plain_errors
def export(pair: tuple[Path, Path] | None, fastest: bool, output: Path, **options: Any) -> None:
    """Export a model as a bundle for `pgc run`, if it gives the model's own answers."""
    from pgc_runtime.inference.parity import describe

    _collect_rarely()
    if pair:
        manifest, example = _paired(pair, output)
    else:
        manifest, example = (_fastest if fastest else _exported)(output, **options)
    note(f"{len(manifest.labels)} labels, from {manifest.labels[0]!r} to {manifest.labels[-1]!r}")
    if manifest.multi_label:
        note("It is multi-label: each label has its own score, which is not calibrated.")
    note(describe(manifest.parity, manifest))
    yours = "YOUR_VIDEO" if manifest.network.sees else "YOUR_RECORDING"
    suggest(output, "pgc", "run", output, example or yours)


def _collect_rarely() -> None:
    """Python would search torch's many lasting objects for garbage often, and again at exit."""
    click.get_current_context().call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def _paired(pair: tuple[Path, Path], output: Path) -> tuple[Any, None]:
    from pgc_core import InputError
    from pgc_export.pairing import pair_bundles

    for flag in _given_flags():
        if flag not in ("--pair", "-o"):
            raise InputError(f"{flag} is not for --pair; give it to each bundle's export")
    return pair_bundles(pair, output), None


def _given_flags() -> list[str]:
    context = click.get_current_context()
    return [
        option.opts[0]
        for option in context.command.params
        if context.get_parameter_source(option.name or "") is not ParameterSource.DEFAULT
    ]


def _fastest(
    output: Path,
    target: str,
    precision: str,
    samples: Path | None,
    probes_only: bool,
    **model: Any,
) -> tuple[Any, Path | None]:
    from pgc_core import InputError

    for flag in _given_flags():
        if flag in CHOICES:
            raise InputError(f"--fastest chooses the {flag[2:]} itself; leave out {flag}")
    if probes_only or not samples:
        raise InputError(
            "--fastest tries precisions that can change a model's answers; give --samples a "
            f"folder of your own clips{', and leave out --probes-only' * probes_only}"
        )
    from pgc_export.fastest import export_fastest, table
    from pgc_export.registry import load_backbone

    backbone = load_backbone(**model)
    manifest, candidates = export_fastest(backbone, output, samples)
    click.echo(aligned(table(candidates), left=4))
    if backbone.remark:
        note(backbone.remark)
    return manifest, backbone.example


def _exported(
    output: Path,
    target: str,
    precision: str,
    samples: Path | None,
    probes_only: bool,
    **model: Any,
) -> tuple[Any, Path | None]:
    from pgc_core import InputError
    from pgc_export.exporter import export_bundle
    from pgc_export.fastest import would_gain_much
    from pgc_export.registry import load_backbone

    backbone = load_backbone(**model)
    if precision == "int8" and not (samples or probes_only):
        samples = backbone.example
        if samples is None:
            raise InputError(
                "int8 can change a model's answers; give --samples a folder of your own clips, "
                "or accept a check on generated probes with --probes-only"
            )
    manifest = export_bundle(backbone, output, precision, samples, target)
    if not set(CHOICES) & set(_given_flags()) and would_gain_much(output, manifest):
        flags = "--fastest" if samples else "--fastest --samples DIR"
        note(
            "A model of this size is usually much faster in a lower precision on this processor. "
            f"To find the quickest that passes parity, add {flags}."
        )
    if backbone.remark:
        note(backbone.remark)
    return manifest, backbone.example
