"""Wire the loop to its outputs, its state file and the signals, for a live `pgc run`."""

import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pgc_runtime.cli.live_printing import LiveJson, LiveText
from pgc_runtime.cli.streams import Outlet, outlets
from pgc_runtime.cli.terminal import note, on_stop_signals
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.state import StateFile
from pgc_runtime.live.events import EventDetector
from pgc_runtime.live.health import Health
from pgc_runtime.live.loop import Live
from pgc_runtime.live.mqtt import Broker, Mqtt
from pgc_runtime.live.preview import Preview
from pgc_runtime.live.saver import Saver
from pgc_runtime.live.service import Feed, Output, Service
from pgc_runtime.live.systemd import Systemd


@dataclass(frozen=True)
class LiveSettings:
    camera: str | None = field(repr=False)
    microphone: str | None = field(repr=False)
    resolution: tuple[int, int]
    audio_hop: float | None
    events: bool
    threshold: float
    hysteresis: float
    hold: float
    only: Sequence[str]
    mqtt: str | None = field(repr=False)
    preview: str | None
    save_every: float | None


class EndWithReader(Output):
    """End when a reader such as head has had enough."""

    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet

    def health(self, feed: Feed, health: Health) -> None:
        if self._outlet.is_abandoned:
            feed.live.stop()


def serve(
    bundle: Path,
    settings: LiveSettings,
    hop: float,
    as_json: bool,
    state: Path | None,
    **options: Any,
) -> None:
    """Run until a signal to stop, or the end of a recording."""
    broker = Broker.at(settings.mqtt) if settings.mqtt else None
    # Signals are let go last, so that a second one cannot cut the last save short.
    with ExitStack() as signals, ExitStack() as stack:
        outlet, preview, news = stack.enter_context(outlets()), None, threading.Event()
        if settings.preview:
            token = os.environ.get("PGC_PREVIEW_TOKEN")
            preview = stack.enter_context(closing(Preview(settings.preview, token)))
        file = StateFile(state, self_healing=True) if state else None
        if file:
            stack.callback(file.close)
        feed = _open_feed(stack, Classifier(bundle, state=file, **options), settings, hop, news)

        outputs: list[Output] = []
        service = Service([feed], outputs, news)
        signals.enter_context(on_stop_signals(lambda _: service.stop()))

        def add(output: Output) -> None:
            outputs.append(stack.enter_context(closing(output)))

        add((LiveJson if as_json else LiveText)(outlet, settings.events))
        if file:
            add(Saver(feed, file, settings.save_every))
        if broker:
            add(Mqtt(broker, f"{bundle.resolve()} {feed.live.name} {options['region']}"))
        if preview:
            preview.start([feed])
            note(f"The preview is at {preview.url}")
        if not (broker or preview):
            add(EndWithReader(outlet))
        add(Systemd())
        service.run()


def _open_feed(
    stack: ExitStack,
    classifier: Classifier,
    settings: LiveSettings,
    hop: float,
    news: threading.Event,
) -> Feed:
    """A run that fails before it is under way leaves the state as it found it."""
    stack.callback(classifier.close, save=False)
    detector = EventDetector(
        classifier.labels, settings.threshold, settings.hysteresis, settings.hold, settings.only
    )
    live = Live(
        classifier,
        settings.camera,
        settings.microphone,
        audio_hop=settings.audio_hop,
        hop=hop,
        resolution=settings.resolution,
        on_status=lambda _: None,  # the service reports it
        news=news,
    )

    def save(failure: type[BaseException] | None, *_: object) -> None:
        classifier.close(save=live.is_under_way or (live.has_answered and not failure))

    stack.enter_context(live)
    stack.push(save)
    return Feed(live, detector)
