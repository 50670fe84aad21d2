"""Tell systemd that the service is ready, and feed its watchdog while the loop turns."""

import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pgc_runtime.outputs.queued import Output
from pgc_runtime.pipeline.observation import Report

PATIENCE = 2.0  # seconds for room in a busy systemd's queue


class Systemd(Output):
    """A sensor that is down is no reason for a restart, but a loop that is stuck is."""

    takes_results = False

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._notify("READY=1")

    @contextmanager
    def reloading(self) -> Iterator[None]:
        """For any thread. systemd tells by the time that this reload is the one it asked for."""
        self._notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}", is_awaited=True)
        try:
            yield
        finally:
            self._notify("READY=1", is_awaited=True)

    def review(self, reports: Sequence[Report]) -> None:
        if self._address and not any(report.health.stalled for report in reports):
            statuses = [(x, report) for report in reports for x in report.health.sensors]
            statuses.sort(key=lambda pair: pair[0].up)
            status = ". ".join(report.about(str(x)) for x, report in statuses)
            self._notify(f"WATCHDOG=1\nSTATUS={' '.join(status.split())[:1000]}")

    def close(self) -> None:
        self._notify("STOPPING=1")
        self._address = ""

    def _notify(self, message: str, is_awaited: bool = False) -> None:
        if address := self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.settimeout(PATIENCE * is_awaited)
                link.sendto(message.encode(errors="replace"), address)
