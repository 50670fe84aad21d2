import re
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pgc_runtime.cli.commands import (
    bundle_argument,
    classifier_options,
    format_option,
    picture_options,
)
from pgc_runtime.cli.streams import wait_for_reader
from pgc_runtime.cli.terminal import note, on_stop_signals, plain_errors
from pgc_runtime.progress import progress

SECONDS = click.FloatRange(0.001, 86_400)
SHARE = click.FloatRange(0, 1)


def picture_size(
    _context: click.Context, _parameter: click.Parameter, text: str
) -> tuple[int, int]:
    if not (size := re.fullmatch(r"\s*([1-9]\d{0,4})\s*[xX×*,]\s*([1-9]\d{0,4})\s*", text)):
        raise click.BadParameter("give a width and a height, such as 1920x1080")
    return int(size[1]), int(size[2])


@click.command(context_settings={"show_default": True})
@bundle_argument
@click.argument("inputs", nargs=-1)
@classifier_options
@picture_options
@click.option(
    "--hop", type=SECONDS, help="Seconds between results.  [default: 1; live, as fast as it can]"
)
@click.option(
    "--state",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Resume what was learned from this file, and save it there.",
)
@format_option
@click.option(
    "--camera",
    envvar="PGC_CAMERA",
    show_envvar=True,
    help="Live: a number, a device, a GStreamer pipeline, a URL or a file to replay.",
)
@click.option(
    "--microphone",
    envvar="PGC_MICROPHONE",
    show_envvar=True,
    help="Live: default, a number, part of a name, a URL or a file.",
)
@click.option(
    "--resolution",
    default="1280x720",
    callback=picture_size,
    metavar="WxH",
    help="Live: the size to ask of a local camera.",
)
@click.option(
    "--audio-hop",
    type=SECONDS,
    help="Live: seconds between windows of sound.  [default: 0.25 to 1, by the model's window]",
)
@click.option("--events", is_flag=True, help="Live: print only when a label starts or ends.")
@click.option(
    "--threshold", type=SHARE, default=0.8, help="Live: the score at which a label starts."
)
@click.option("--hysteresis", type=SHARE, default=0.3, help="Live: how far below that it ends.")
@click.option(
    "--hold",
    type=click.FloatRange(min=0),
    default=0.5,
    help="Live: seconds that a change must last.",
)
@click.option(
    "--only", multiple=True, metavar="LABEL", help="Live: events for this label only; repeat it."
)
@click.option(
    "--mqtt",
    envvar="PGC_MQTT",
    show_envvar=True,
    metavar="URL",
    help="Live: send events to mqtt[s]://USER:PASSWORD@HOST/TOPIC.",
)
@click.option(
    "--preview",
    is_flag=False,
    flag_value="8080",
    metavar="[[HOST:]PORT]",
    help="Live: serve a page, by default on loopback at port 8080.",
)
@click.option(
    "--save-every",
    type=SECONDS,
    help="Live: seconds between saves.  [default: by the state's size]",
)
@plain_errors
def run(
    bundle: Path, inputs: tuple[str, ...], hop: float | None, form: str, **options: Any
) -> None:
    """Classify videos, sound files, pictures and folders, or live sensors, and calibrate."""
    from dataclasses import fields

    from pgc_core import InputError
    from pgc_runtime.cli.serving import LiveSettings, serve
    from pgc_runtime.live.addresses import is_url

    live = {field.name: options.pop(field.name) for field in fields(LiveSettings)}
    source_of = click.get_current_context().get_parameter_source
    typed = [name for name in live if source_of(name) == ParameterSource.COMMANDLINE]
    if inputs:  # they take the place of sensors that only the environment names
        live |= {sensor: None for sensor in ("camera", "microphone") if sensor not in typed}
    if len(inputs) == 1 and is_url(inputs[0]) and live["camera"] is None:
        live["camera"], inputs = inputs[0], ()
    is_live = live["camera"] is not None or live["microphone"] is not None
    if is_live == bool(inputs) or any(map(is_url, inputs)):
        raise InputError("give files to classify, or else one URL, a --camera or a --microphone")
    if is_live:
        return serve(bundle, LiveSettings(**live), hop or 0.0, form == "jsonl", **options)
    if typed:
        raise InputError(
            f"--{typed[0].replace('_', '-')} is for live runs; replay a file with --camera FILE"
        )
    _run_files(bundle, [Path(name) for name in inputs], hop or 1.0, form, options)


def _run_files(
    bundle: Path, inputs: list[Path], hop: float, form: str, options: dict[str, Any]
) -> None:
    from pgc_core import InputError
    from pgc_runtime.cli.printing import JsonLines, Table
    from pgc_runtime.inference.classifier import Classifier
    from pgc_runtime.inference.files import classify_files
    from pgc_runtime.media import find_media

    files = [file for path in inputs for file in find_media(path)]
    signals: list[int] = []
    failed = False
    classifier = Classifier(bundle, **options)
    with on_stop_signals(signals.append), classifier:
        show = JsonLines() if form == "jsonl" else Table(classifier.labels)
        listed = progress(files, "Classifying", beside_results=True)
        for outcome in classify_files(classifier, listed, hop):
            if isinstance(outcome, InputError):
                note(f"Error: {outcome}")
                failed = True
            elif wait_for_reader(lambda: bool(signals)):
                show(*outcome)
            if signals:
                raise SystemExit(128 + signals[0])
    raise SystemExit(int(failed))
