"""Tell systemd that the service is ready, and feed its watchdog while the loop turns."""

import os
import socket
from contextlib import suppress

from pgc_runtime.live.health import Health
from pgc_runtime.live.service import Feed, Output


class Systemd(Output):
    """A sensor that is down is no reason for a restart, but a loop that is stuck is."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._healths: dict[Feed, Health] = {}
        self._notify("READY=1")

    def health(self, feed: Feed, health: Health) -> None:
        self._healths[feed] = health
        healths = self._healths.values()
        if not any(x.stalled for x in healths):
            status = ". ".join(str(sensor) for x in healths for sensor in x.sensors)
            self._notify(f"WATCHDOG=1\nSTATUS={' '.join(status.split())[:1000]}")

    def close(self) -> None:
        self._notify("STOPPING=1")

    def _notify(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.sendto(message.encode(errors="replace"), socket.MSG_DONTWAIT, self._address)
