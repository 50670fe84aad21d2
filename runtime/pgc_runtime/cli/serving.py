"""Wire a site to its outputs and the signals, for `pgc serve` and a live `pgc run`."""

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from urllib.parse import quote

from pgc_runtime.cli.live_printing import live_printer
from pgc_runtime.cli.streams import Outlet, outlets
from pgc_runtime.cli.terminal import note, on_stop_signals
from pgc_runtime.config.addresses import Broker
from pgc_runtime.config.receiver import Receiver
from pgc_runtime.config.schema import SiteConfig
from pgc_runtime.limits import MEGABYTE, allow_open_files
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.connection import Connection
from pgc_runtime.outputs.doubts import Doubts
from pgc_runtime.outputs.history import History
from pgc_runtime.outputs.home_assistant import HomeAssistant
from pgc_runtime.outputs.mqtt import Mqtt
from pgc_runtime.outputs.onsets import Onsets
from pgc_runtime.outputs.queued import Output, Queued
from pgc_runtime.outputs.systemd import Systemd
from pgc_runtime.outputs.webhook import Webhook
from pgc_runtime.pipeline.observation import Report
from pgc_runtime.pipeline.scheduler import Scheduler
from pgc_runtime.pipeline.site import Site
from pgc_runtime.web.access import keep_address, lasting_token
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.server import Preview


class EndWithReader(Output):
    """End when a reader such as head has had enough."""

    takes_results = False

    def __init__(self, outlet: Outlet, scheduler: Scheduler) -> None:
        self._outlet, self._scheduler = outlet, scheduler

    def review(self, reports: Sequence[Report]) -> None:
        if self._outlet.is_abandoned:
            self._scheduler.stop()


def serve(config: SiteConfig, form: str, events_only: bool) -> None:
    """Run until a signal to stop, or the end of the recordings."""
    allow_open_files()
    broker, scheduler = Broker.at(config.mqtt) if config.mqtt else None, Scheduler()
    # Signals are let go last, so that a second one cannot cut the last save short.
    with ExitStack() as signals, ExitStack() as stack:

        def add(*outputs: Output) -> None:
            scheduler.outputs.append(Onsets(stack.enter_context(closing(Queued(*outputs)))))

        outlet, archive = stack.enter_context(outlets()), None
        preview = stack.enter_context(closing(Preview(config.preview))) if config.preview else None
        site = stack.enter_context(Site(config, scheduler))
        signals.enter_context(on_stop_signals(lambda _: scheduler.stop()))
        has_subjects = any(x.pipeline.has_subjects for x in site.cameras.values())
        printer = live_printer(form, outlet, events_only, has_subjects)
        is_only_printed = not (broker or preview or config.webhook)
        add(printer, *[EndWithReader(outlet, scheduler)] * is_only_printed)
        if preview:
            path = config.storage and config.storage / "history.sqlite"
            archive = stack.enter_context(closing(Archive(path, config.history_mb * MEGABYTE)))
            add(History(archive))
            add(doubts := Doubts())
            _start(preview, stack.enter_context(closing(Corrections(site, archive, doubts))))
            stack.callback(preview.close)
        if broker:
            connection = Connection(broker, site.storage.id, config.mqtt_certificate)
            # In one queue, so that a snapshot precedes its event.
            add(HomeAssistant(connection, site.config, site.storage, archive), Mqtt(connection))
        if config.webhook:
            receiver = Receiver.at(config.webhook)
            add(Webhook(receiver, config.webhook_pause, config.webhook_certificate))
        add(Systemd())
        scheduler.run()


def _start(preview: Preview, corrections: Corrections) -> None:
    config, given = corrections.site.config, os.environ.get("PGC_PREVIEW_TOKEN")
    storage = config.storage if config.keeps_token else None
    lasting = lasting_token(storage) if storage and not given else None
    preview.token = given or lasting or preview.token
    preview.start(corrections)
    address = f"{preview.root}?token={'...' if given else quote(preview.token)}"
    if storage and (given or lasting):
        keep_address(storage, address)
    if storage and lasting and not sys.stderr.isatty():
        command = shlex.join(["pgc", "address", str(storage.absolute())])
        address = f"{preview.root} and needs its token. To see that, run: {command}"
    note(f"The preview is at {address}")
