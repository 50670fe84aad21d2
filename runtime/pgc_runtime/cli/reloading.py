"""SIGHUP makes `pgc serve` read its site file and its bundles again."""

import logging
import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pgc_core import InputError, PgcError
from pgc_runtime.capture.source import cause_of
from pgc_runtime.cli.wiring import Wiring
from pgc_runtime.config.file import read_site
from pgc_runtime.config.secrets import redacted
from pgc_runtime.outputs.systemd import Systemd
from pgc_runtime.pipeline.site import Site

log = logging.getLogger(__name__)


class Reloader:
    """Reloads on a thread of its own. All the `requests` that are waiting are met by one reload."""

    def __init__(self, path: Path, requests: "queue.SimpleQueue[object]") -> None:
        self._path, self._requests = path, requests

    @contextmanager
    def serving(self, site: Site, wiring: Wiring, systemd: Systemd) -> Iterator[None]:
        """A model that is loading at the end holds up the exit, but not the saves before that."""
        threading.Thread(
            target=self._serve, args=[site, wiring, systemd], name="pgc-reload"
        ).start()
        try:
            yield
        finally:
            site.scheduler.stop()
            self._requests.put(None)

    def _serve(self, site: Site, wiring: Wiring, systemd: Systemd) -> None:
        while True:
            for _ in range(max(self._requests.qsize(), 1)):
                self._requests.get()
            if site.scheduler.is_stopped:
                return
            with systemd.reloading():
                self._reload(site, wiring)

    def _reload(self, site: Site, wiring: Wiring) -> None:
        try:
            config = read_site(self._path)
            if config.storage != site.config.storage:
                raise InputError(
                    f"{self._path}: storage cannot change while pgc runs; "
                    "restart pgc, or put it back"
                )
            with wiring.changing_to(config):
                site.apply(config)
        except Exception as error:  # whatever it is, the site runs on
            if not site.scheduler.is_stopped:
                is_named = isinstance(error, PgcError) or getattr(error, "filename", None)
                cause = redacted(str(error)) if is_named else cause_of(error)
                site.refusal = f"Not reloaded, so the earlier settings hold: {cause}"
                log.error(site.refusal)
        else:
            site.refusal = ""
            log.info(f"Reloaded {self._path}")
