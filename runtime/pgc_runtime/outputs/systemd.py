"""Tell systemd that the service is ready, and feed its watchdog while the loop turns."""

import os
import socket
from collections.abc import Sequence
from contextlib import suppress

from pgc_runtime.pipeline.feed import Feed, Output


class Systemd(Output):
    """A sensor that is down is no reason for a restart, but a loop that is stuck is."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._notify("READY=1")

    def review(self, feeds: Sequence[Feed]) -> None:
        if self._address and not any(feed.health.stalled for feed in feeds):
            statuses = [(x, feed) for feed in feeds if feed.leads for x in feed.health.sensors]
            statuses.sort(key=lambda pair: pair[0].up)
            status = ". ".join(feed.about(str(x)) for x, feed in statuses)
            self._notify(f"WATCHDOG=1\nSTATUS={' '.join(status.split())[:1000]}")

    def close(self) -> None:
        self._notify("STOPPING=1")

    def _notify(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.sendto(message.encode(errors="replace"), socket.MSG_DONTWAIT, self._address)
