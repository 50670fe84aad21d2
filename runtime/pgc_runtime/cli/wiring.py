"""A site's outputs and its page, which follow its settings."""

import os
import shlex
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from urllib.parse import quote

from pgc_core import InputError
from pgc_runtime.cli.terminal import note
from pgc_runtime.config.addresses import Broker
from pgc_runtime.config.receiver import Receiver
from pgc_runtime.config.schema import SiteConfig
from pgc_runtime.inference.state import HISTORY
from pgc_runtime.limits import MEGABYTE
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.connection import Connection, trust_for
from pgc_runtime.outputs.doubts import Doubts
from pgc_runtime.outputs.history import History
from pgc_runtime.outputs.home_assistant import HomeAssistant
from pgc_runtime.outputs.mqtt import Mqtt
from pgc_runtime.outputs.onsets import Onsets
from pgc_runtime.outputs.queued import Output, Queued
from pgc_runtime.outputs.webhook import Webhook
from pgc_runtime.pipeline.site import Site
from pgc_runtime.web.access import keep_address, lasting_token
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.server import Preview


class Wiring:
    """Each output has a queue, by name. One whose settings stay the same is left running."""

    def __init__(self, site: Site) -> None:
        self._site, self._config = site, SiteConfig()
        self._queues: dict[str, tuple[Queued, Onsets]] = {}
        self._lock, self._is_closed = threading.RLock(), False
        self._preview: Preview | None = None
        self._corrections: Corrections | None = None
        self._assistant: HomeAssistant | None = None
        self._webhook: Webhook | None = None

    @contextmanager
    def changing_to(self, config: SiteConfig) -> Iterator[None]:
        """Refuse what cannot work. The outputs change only once the block has changed the site."""
        preview = webhook = None
        with ExitStack() as undo:
            if config.preview and self._differs(config, "preview"):
                _check_port(self._config.preview, config.preview)
                preview = undo.enter_context(closing(Preview(config.preview)))
            if config.webhook and self._differs(config, "webhook", "webhook_certificate"):
                receiver = Receiver.at(config.webhook)
                webhook = Webhook(receiver, config.webhook_pause, config.webhook_certificate)
                undo.callback(webhook.close)
            if config.mqtt:
                trust_for(Broker.at(config.mqtt), config.mqtt_certificate)
            yield
            with self._lock:
                if not self._is_closed:
                    undo.pop_all()
                    config = self._site.config  # which has each camera's key
                    self._change_webhook(config, webhook)
                    self._change_page(config, preview)
                    self._change_broker(config)
                    self._config = config

    def put(self, name: str, *outputs: Output) -> None:
        """Replace a queue's outputs. Each observation goes to either the old or the new."""
        earlier, _ = self._queues.pop(name, (None, None))
        if outputs:
            queue = Queued(*outputs, after=earlier)
            self._queues[name] = queue, Onsets(queue)
            for latest in (x.pipeline.latest for x in self._site.cameras.values()):
                answers = [replace(x, events=()) for x in latest.answers]
                queue.observe(replace(latest, answers=answers, is_new=False))
        self._site.scheduler.outputs = [onsets for _, onsets in self._queues.values()]
        if earlier:
            earlier.close()

    def close(self) -> None:
        with self._lock, ExitStack() as closing:
            self._is_closed = True
            if corrections := self._corrections:
                closing.callback(corrections.archive.close)
            for queue, _ in self._queues.values():
                closing.callback(queue.close)
            if corrections and self._preview:
                closing.callback(corrections.close)
                closing.callback(self._preview.close)

    def _differs(self, config: SiteConfig, *keys: str) -> bool:
        return any(getattr(config, key) != getattr(self._config, key) for key in keys)

    def _change_webhook(self, config: SiteConfig, new: Webhook | None) -> None:
        if new or not config.webhook:
            self._webhook = new
            self.put("webhook", *filter(None, [new]))
        elif self._webhook:
            self._webhook.pause = config.webhook_pause

    def _change_page(self, config: SiteConfig, new: Preview | None) -> None:
        earlier, corrections, budget = (
            self._preview,
            self._corrections,
            config.history_mb * MEGABYTE,
        )
        if earlier and (new or not config.preview):
            self._preview = None
            earlier.close()
        if corrections and not config.preview:
            self._corrections = None
            corrections.close()
            self.put("doubts")
            self.put("counts")
            self.put("history")
            corrections.archive.close()
        elif corrections:
            _drop_stale_doubts(corrections)
            corrections.revision += 1
            if self._differs(config, "history_mb"):
                corrections.archive.resize(budget)
        if new:
            if not corrections:
                archive = Archive(config.storage and config.storage / HISTORY, budget)
                self._corrections = corrections = Corrections(self._site, archive, Doubts())
                self.put("history", History(archive))
                self.put("doubts", corrections.doubts)
            self._preview = new
            self.put("counts", new.counts)
            _start(new, corrections)

    def _change_broker(self, config: SiteConfig) -> None:
        archive = self._corrections.archive if self._corrections else None
        if self._differs(config, "mqtt", "mqtt_certificate", "discovery"):
            if self._assistant and _place(config) != _place(self._config):
                self._assistant.is_leaving = True
            if not config.mqtt:
                self._assistant = None
                return self.put("broker")
            storage = self._site.storage
            connection = Connection(Broker.at(config.mqtt), storage.id, config.mqtt_certificate)
            self._assistant = HomeAssistant(connection, config, storage, archive)
            # In one queue, so that a snapshot precedes its event.
            self.put("broker", self._assistant, Mqtt(connection))
        elif self._assistant:
            self._assistant.follow(config, archive)


def _place(config: SiteConfig) -> object:
    """Return where the entities are, which a new password or TLS leaves as it is."""
    broker = Broker.at(config.mqtt) if config.mqtt else None
    return broker and (broker.host, broker.topic)


def _check_port(earlier: str | None, address: str) -> None:
    if earlier and earlier.rpartition(":")[2] == address.rpartition(":")[2] != "0":
        raise InputError(
            "preview cannot move to another host on the same port while pgc runs; "
            "restart pgc, or change the port too"
        )


def _drop_stale_doubts(corrections: Corrections) -> None:
    """Drop those of a feed that has gone, or that another network saw."""
    cameras, doubts = corrections.site.cameras.values(), corrections.doubts.of
    answers = {x.zone.key: x for camera in cameras for x in camera.pipeline.latest.answers}
    for key, kept in doubts.copy().items():
        if key not in answers or not all(x.still.suits(answers[key]) for x in kept):
            doubts.pop(key, None)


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
