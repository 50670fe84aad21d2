"""Tell systemd that the service is ready, and feed its watchdog while the loop turns."""

import os
import socket
from collections.abc import Sequence
from contextlib import suppress

from pgc_runtime.outputs.queued import Output
from pgc_runtime.pipeline.observation import Report


class Systemd(Output):
    """A sensor that is down is no reason for a restart, but a loop that is stuck is."""

    takes_results = False

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._notify("READY=1")

    def review(self, reports: Sequence[Report]) -> None:
        if self._address and not any(report.health.stalled for report in reports):
            statuses = [(x, report) for report in reports for x in report.health.sensors]
            statuses.sort(key=lambda pair: pair[0].up)
            status = ". ".join(report.about(str(x)) for x, report in statuses)
            self._notify(f"WATCHDOG=1\nSTATUS={' '.join(status.split())[:1000]}")

    def close(self) -> None:
        self._notify("STOPPING=1")

    def _notify(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.sendto(message.encode(errors="replace"), socket.MSG_DONTWAIT, self._address)
