"""Wire the loop to its outputs and its state file, for `pgc run`."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pgc_runtime.cli.terminal import note, on_stop_signals
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.state import StateFile
from pgc_runtime.live.events import EventDetector
from pgc_runtime.live.loop import Live
from pgc_runtime.live.mqtt import Mqtt
from pgc_runtime.live.outputs import Outputs
from pgc_runtime.live.preview import Preview
from pgc_runtime.live.saver import Saver


@dataclass(frozen=True)
class LiveSettings:
    camera: str | None
    microphone: str | None
    audio_hop: float
    events: bool
    threshold: float
    hysteresis: float
    hold: float
    only: Sequence[str]
    mqtt: str | None
    preview: str | None
    save_every: float | None


def serve(
    bundle: Path,
    settings: LiveSettings,
    hop: float,
    as_json: bool,
    state: Path | None,
    **options: Any,
) -> None:
    """Run until SIGTERM, Ctrl-C or the end of a replayed file."""
    with ExitStack() as stack:
        file = StateFile(state, self_healing=True) if state else None
        classifier = stack.enter_context(Classifier(bundle, state=file, **options))
        detector = EventDetector(
            classifier.labels, settings.threshold, settings.hysteresis, settings.hold, settings.only
        )
        saver = preview = mqtt = None
        if file:
            saver = Saver(file, classifier.calibrator, settings.save_every)
            stack.enter_context(closing(saver))
        if settings.preview:
            preview = stack.enter_context(closing(Preview(settings.preview, classifier)))
            note(f"The preview is at {preview.url}")
        if settings.mqtt:
            mqtt = stack.enter_context(closing(Mqtt(settings.mqtt)))
        outputs = Outputs(detector, as_json, settings.events, mqtt, preview)
        live: Live = Live(
            classifier,
            settings.camera,
            settings.microphone,
            audio_hop=settings.audio_hop,
            hop=hop,
            on_status=lambda status: outputs.status(live, status),
        )
        stack.callback(outputs.finish, live)
        with live, on_stop_signals(lambda _: live.stop()):
            for result in live:
                outputs.result(live, result)
                if saver:
                    saver.tick()
