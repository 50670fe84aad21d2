import os
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pgc_runtime.cli.commands import (
    WATCH,
    bundle_argument,
    classifier_options,
    picture_options,
    results_format_option,
)
from pgc_runtime.cli.streams import wait_for_reader
from pgc_runtime.cli.terminal import note, on_stop_signals, plain_errors
from pgc_runtime.progress import progress

SECONDS = click.FloatRange(0.001, 86_400)
FOR_EVENTS = ("threshold", "hysteresis", "hold", "only")
FOR_LIVE = (
    *("resolution", "rotate", "certificate", "decoder", "audio_hop", "clip_seconds"),
    *("webhook", "webhook_certificate", "webhook_pause"),
    *("mqtt", "mqtt_certificate", "discovery", "preview", "save_every"),
)


class Address(click.types.StringParamType):
    def split_envvar_value(self, rv: str) -> list[str]:
        return [rv]  # a pipeline or a password may hold spaces


class TakingLabels(click.Command):
    """`--among` takes the words after it, up to the next flag, file or URL."""

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        spread: list[str] = []
        for word in arguments:
            is_label = not (word.startswith("-") or "://" in word or os.path.exists(word))  # noqa: PTH110 (never raises)
            spread += ["--among", word] if is_label and spread[-2:-1] == ["--among"] else [word]
        return super().parse_args(context, spread)


@click.command(cls=TakingLabels, context_settings={"show_default": True})
@bundle_argument
@click.argument("inputs", nargs=-1)
@classifier_options
@picture_options
@click.option(
    "--watch",
    type=WATCH,
    help="One label for the whole picture, or whatever comes into view.  "
    "[default: subjects for the events of a CLIP or SigLIP bundle, and otherwise scene]",
)
@click.option(
    "--among",
    multiple=True,
    metavar="LABEL ...",
    help="Choose among these labels alone, which may be taught ones.",
)
@click.option(
    "--hop",
    type=SECONDS,
    help="Seconds between results.  [default: 1; live, as fast as it can; for subjects, 0.2]",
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
    metavar="WxH",
    help="Live: the size to ask of a local camera.  [default: 1280x720]",
)
@click.option(
    "--rotate", type=int, help="Live: degrees to turn the picture clockwise: 90, 180 or 270."
)
@click.option(
    "--certificate",
    help="Live: trust this certificate of the camera: its sha256:FINGERPRINT, or a PEM file.",
)
@click.option("--decoder", help="Live: a hardware decoder of FFmpeg, such as cuda.  [default: cpu]")
@click.option(
    "--audio-hop",
    type=SECONDS,
    help="Live: seconds between windows of sound.  [default: 0.25 to 1, by the model's window]",
)
@click.option("--events", is_flag=True, help="Print only events: when each label starts and ends.")
@click.option(
    "--threshold", type=float, help="Events: the score at which a label starts.  [default: 0.8]"
)
@click.option(
    "--hysteresis", type=float, help="Events: how far below that it ends.  [default: 0.3]"
)
@click.option("--hold", type=float, help="Events: seconds that a change must last.  [default: 0.5]")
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
@click.option("--mqtt-certificate", help="Live: as --certificate, for the broker.")
@click.option(
    "--discovery/--no-discovery",
    default=True,
    help="Live: with --mqtt, send Home Assistant the cameras, and a snapshot of each event.",
)
@click.option(
    "--webhook",
    envvar="PGC_WEBHOOK",
    show_envvar=True,
    metavar="URL",
    help="Live: post each event, with a snapshot, to http[s]://HOST/PATH.",
)
@click.option("--webhook-certificate", help="Live: as --certificate, for the webhook.")
@click.option(
    "--webhook-pause",
    type=float,
    help="Live: the least seconds between posted starts of one label.  [default: 30]",
)
@click.option(
    "--preview",
    is_flag=False,
    flag_value="8080",
    metavar="[[HOST:]PORT]",
    help="Live: serve a page, by default on loopback at port 8080.",
)
@click.option(
    "--clip-seconds",
    type=float,
    help="Live: with --preview, the length of each event's clip, or 0 for none.  [default: 10]",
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
    from pgc_runtime.config.flags import flag_of, site_of

    source_of = click.get_current_context().get_parameter_source
    typed = [name for name in flags if source_of(name) == ParameterSource.COMMANDLINE]
    # Inputs take the place of sensors that only the environment names.
    cameras, microphones = (
        flags.pop(sensor) * (sensor in typed or not inputs) for sensor in ("camera", "microphone")
    )
    if not cameras and all(map(is_url, inputs)):
        cameras, inputs = inputs, ()
    if bool(cameras or microphones) == bool(inputs) or any(map(is_url, inputs)):
        raise InputError("give files to classify, or else URLs, a --camera or a --microphone")
    if not inputs:
        from pgc_runtime.cli.serving import serve

        return serve(site_of(bundle, cameras, microphones, flags), form, flags["events"])
    for name in typed:
        if name in FOR_LIVE:
            raise InputError(f"{flag_of(name)} is for live runs; replay a file with --camera FILE")
        if name in FOR_EVENTS and not flags["events"]:
            raise InputError(f"{flag_of(name)} is for events; add --events")
    _run_files(bundle, [Path(name) for name in inputs], form, flags)


def _run_files(bundle: Path, inputs: list[Path], form: str, flags: dict[str, Any]) -> None:
    from pgc_core import InputError
    from pgc_runtime.cli.printing import file_printer
    from pgc_runtime.config.flags import camera_of
    from pgc_runtime.media import find_media
    from pgc_runtime.pipeline.recordings import Player

    if not flags["events"] and flags["watch"] != "subjects":
        flags["hop"] = flags["hop"] or 1.0
    flags |= {"mqtt": None, "webhook": None}  # which the environment may hold
    config = camera_of(bundle, flags)
    files = [file for path in inputs for file in find_media(path)]
    signals: list[int] = []
    player, failed = Player(config, flags["threads"]), False
    pipeline = player.pipeline

    def stop(number: int) -> None:
        signals.append(number)
        player.model.patience = 0  # for a lost server

    with on_stop_signals(stop), player:
        labels, events_only = pipeline.classifier.labels, flags["events"]
        show = file_printer(form, labels, files, events_only, pipeline.has_subjects)
        for observed in player.play(progress(files, "Classifying", beside_results=not events_only)):
            if isinstance(observed, InputError):
                note(f"Error: {observed}")
                failed = True
            elif (observed.events or not events_only) and wait_for_reader(lambda: bool(signals)):
                show(observed)
            if signals:
                break
        if (moment := pipeline.latest.moment) and wait_for_reader(lambda: True):
            show(pipeline.pause(moment.time))  # the events that a signal cut short
    raise SystemExit(128 + signals[0] if signals else int(failed))
