from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pgc_runtime.cli.commands import (
    bundle_argument,
    classifier_options,
    picture_options,
    results_format_option,
)
from pgc_runtime.cli.streams import wait_for_reader
from pgc_runtime.cli.terminal import note, on_stop_signals, plain_errors
from pgc_runtime.progress import progress

SECONDS = click.FloatRange(0.001, 86_400)
SHARE = click.FloatRange(0, 1)
FOR_EVENTS = ("threshold", "hysteresis", "hold", "only")
FOR_LIVE = ("resolution", "audio_hop", "mqtt", "discovery", "preview", "save_every")
FOR_CLASSIFIER = ("method", "device", "threads", "arrays", "views", "region", "state", "reuse")


class Address(click.types.StringParamType):
    def split_envvar_value(self, rv: str) -> list[str]:
        return [rv]  # a pipeline or a password may hold spaces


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
@click.option(
    "--reuse/--no-reuse",
    default=True,
    help="Keep a picture's or silence's features while nothing changes.",
)
@results_format_option
@click.option(
    "--camera",
    type=Address(),
    multiple=True,
    envvar="PGC_CAMERA",
    show_envvar=True,
    help="Live: a number, a device, a GStreamer pipeline, a URL or a file; repeat it.",
)
@click.option(
    "--microphone",
    type=Address(),
    multiple=True,
    envvar="PGC_MICROPHONE",
    show_envvar=True,
    help="Live: default, a number, part of a name, a URL or a file; one for each camera.",
)
@click.option(
    "--resolution",
    default="1280x720",
    metavar="WxH",
    help="Live: the size to ask of a local camera.",
)
@click.option(
    "--audio-hop",
    type=SECONDS,
    help="Live: seconds between windows of sound.  [default: 0.25 to 1, by the model's window]",
)
@click.option("--events", is_flag=True, help="Print only events: when each label starts and ends.")
@click.option(
    "--threshold", type=SHARE, default=0.8, help="Events: the score at which a label starts."
)
@click.option("--hysteresis", type=SHARE, default=0.3, help="Events: how far below that it ends.")
@click.option(
    "--hold",
    type=click.FloatRange(min=0),
    default=0.5,
    help="Events: seconds that a change must last.",
)
@click.option(
    "--only", multiple=True, metavar="LABEL", help="Events: for this label only; repeat it."
)
@click.option(
    "--mqtt",
    envvar="PGC_MQTT",
    show_envvar=True,
    metavar="URL",
    help="Live: send events to mqtt[s]://USER:PASSWORD@HOST/TOPIC.",
)
@click.option(
    "--discovery/--no-discovery",
    default=True,
    help="Live: with --mqtt, send Home Assistant the cameras, and a snapshot of each event.",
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
def run(bundle: Path, inputs: tuple[str, ...], form: str, **flags: Any) -> None:
    """Classify videos, sound files, pictures and folders, or live sensors, and calibrate."""
    from pgc_core import InputError
    from pgc_runtime.config.addresses import is_url

    source_of = click.get_current_context().get_parameter_source
    typed = [name for name in flags if source_of(name) == ParameterSource.COMMANDLINE]
    # Inputs take the place of sensors that only the environment names.
    cameras, microphones = (
        flags[sensor] if sensor in typed or not inputs else ()
        for sensor in ("camera", "microphone")
    )
    if not cameras and all(map(is_url, inputs)):
        cameras, inputs = inputs, ()
    if bool(cameras or microphones) == bool(inputs) or any(map(is_url, inputs)):
        raise InputError("give files to classify, or else URLs, a --camera or a --microphone")
    if not inputs:
        from pgc_runtime.cli.live_flags import site_of
        from pgc_runtime.cli.serving import serve

        return serve(site_of(bundle, cameras, microphones, flags), form, flags["events"])
    for name in typed:
        flag = f"--{name.replace('_', '-')}"
        if name in FOR_LIVE:
            raise InputError(f"{flag} is for live runs; replay a file with --camera FILE")
        if name in FOR_EVENTS and not flags["events"]:
            raise InputError(f"{flag} is for events; add --events")
    _run_files(bundle, [Path(name) for name in inputs], form, flags)


def _run_files(bundle: Path, inputs: list[Path], form: str, flags: dict[str, Any]) -> None:
    from pgc_core import InputError
    from pgc_runtime.cli.printing import event_printer, result_printer
    from pgc_runtime.inference.classifier import Classifier
    from pgc_runtime.inference.files import classify_files
    from pgc_runtime.media import find_media
    from pgc_runtime.pipeline.events import EventDetector
    from pgc_runtime.pipeline.spans import SpanFinder, usual_hop

    files = [file for path in inputs for file in find_media(path)]
    signals: list[int] = []
    failed, finder = False, None
    classifier = Classifier(bundle, **{name: flags[name] for name in FOR_CLASSIFIER})
    model = classifier.model
    hop = flags["hop"] or (usual_hop(model.network) if flags["events"] else 1.0)
    if flags["events"]:
        try:
            detector = EventDetector(classifier.labels, *(flags[name] for name in FOR_EVENTS))
        except InputError:
            classifier.close(save=False)
            raise
        finder = SpanFinder(detector, hop)

    def stop(number: int) -> None:
        signals.append(number)
        model.patience = 0  # for a lost server

    with on_stop_signals(stop), classifier:
        printer = (event_printer if finder else result_printer)(form, classifier.labels, files)

        def show(rows: Iterable[Any]) -> None:
            for row in rows:
                if wait_for_reader(lambda: bool(signals)):
                    printer(row)

        listed = progress(files, "Classifying", beside_results=not finder)
        for outcome in classify_files(classifier, listed, hop):
            if isinstance(outcome, InputError):
                note(f"Error: {outcome}")
                failed = True
            else:
                show(finder.add(*outcome) if finder else [outcome])
            if signals:
                break
        show(finder.finish() if finder else ())
    raise SystemExit(128 + signals[0] if signals else int(failed))
