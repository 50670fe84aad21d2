"""The subcommands of `pgc`, and the parameters that they share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

WATCH = click.Choice(["scene", "subjects"], case_sensitive=False)

bundle_argument = click.argument("bundle", type=click.Path(path_type=Path))
device_option = click.option(
    "--device",
    help="cpu, cuda, tensorrt, openvino, openvino:GPU or triton://HOST:PORT.  "
    "[default: the bundle's target]",
)
threads_option = click.option(
    "--threads", type=click.IntRange(min=1), help="CPU threads.  [default: every core]"
)
method_option = click.option(
    "--method",
    default="pgc",
    show_default=True,
    help="pgc, adapgc, dota, gda, or source for the frozen model.",
)
arrays_option = click.option(
    "--arrays",
    type=click.Choice(["numpy", "cupy"]),
    default="numpy",
    show_default=True,
    help="Where the calibrator keeps its statistics.",
)
format_option = click.option(
    "--format", "form", type=click.Choice(["text", "jsonl"]), default="text", show_default=True
)
results_format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["text", "jsonl", "csv"], case_sensitive=False),
    default="text",
    show_default=True,
)


def classifier_options(command: Callable[..., Any]) -> Callable[..., Any]:
    return method_option(device_option(threads_option(arrays_option(command))))


def comma_list(
    _context: click.Context, _parameter: click.Parameter, text: str | None
) -> list[str] | None:
    return None if text is None else text.lower().replace(",", " ").split()


def picture_options(command: Callable[..., Any]) -> Callable[..., Any]:
    views = click.option(
        "--views", callback=comma_list, help="Use only these, such as audio or fused,video."
    )
    region = click.option(
        "--region",
        callback=comma_list,
        metavar="X,Y,W,H",
        help="The part of the picture to look at, in pixels or fractions.",
    )
    return views(region(command))
