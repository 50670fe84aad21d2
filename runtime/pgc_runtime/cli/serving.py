"""Wire a site to its outputs and the signals, for `pgc serve` and a live `pgc run`."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing

from pgc_runtime.cli.live_printing import live_printer
from pgc_runtime.cli.streams import Outlet, outlets
from pgc_runtime.cli.terminal import note, on_stop_signals
from pgc_runtime.config.plan import SitePlan
from pgc_runtime.limits import MEGABYTE
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.doubts import Doubts
from pgc_runtime.outputs.history import History
from pgc_runtime.outputs.home_assistant import HomeAssistant
from pgc_runtime.outputs.mqtt import Broker, Mqtt
from pgc_runtime.outputs.systemd import Systemd
from pgc_runtime.pipeline.cameras import Cameras
from pgc_runtime.pipeline.feed import Feed, Output
from pgc_runtime.pipeline.service import Service
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.server import Preview, lasting_token


class EndWithReader(Output):
    """End when a reader such as head has had enough."""

    def __init__(self, outlet: Outlet, service: Service) -> None:
        self._outlet, self._service = outlet, service

    def review(self, feeds: Sequence[Feed]) -> None:
        if self._outlet.is_abandoned:
            self._service.stop()


def serve(plan: SitePlan, form: str, events_only: bool) -> None:
    """Run until a signal to stop, or the end of the recordings."""
    broker, service = Broker.at(plan.mqtt) if plan.mqtt else None, Service()
    # Signals are let go last, so that a second one cannot cut the last save short.
    with ExitStack() as signals, ExitStack() as stack:

        def add(output: Output) -> None:
            service.outputs.append(stack.enter_context(closing(output)))

        outlet, archive = stack.enter_context(outlets()), None
        preview = stack.enter_context(closing(Preview(plan.preview))) if plan.preview else None
        cameras = stack.enter_context(Cameras(plan, service))
        signals.enter_context(on_stop_signals(lambda _: service.stop()))
        add(live_printer(form, outlet, events_only))
        if preview:
            path = plan.storage and plan.storage / "history.sqlite"
            archive = stack.enter_context(closing(Archive(path, plan.history_mb * MEGABYTE)))
            add(History(archive))
            add(doubts := Doubts())
            _start(preview, stack.enter_context(closing(Corrections(cameras, archive, doubts))))
            stack.callback(preview.close)
        if broker:
            add(Mqtt(broker, plan.identity))
        if broker and plan.discovery:
            names = [camera.name for camera in plan.cameras]
            add(HomeAssistant(broker, plan.discovery, plan.identity, names, archive))
        if not (broker or preview):
            add(EndWithReader(outlet, service))
        add(Systemd())
        service.run()


def _start(preview: Preview, site: Corrections) -> None:
    plan, given = site.cameras.plan, os.environ.get("PGC_PREVIEW_TOKEN")
    if given:
        preview.token = given
    elif plan.keeps_token and plan.storage:
        preview.token = lasting_token(plan.storage / "token")
    preview.start(site)
    note(f"The preview is at {preview.root}?token={'...' if given else preview.token}")
