"""Serve one page that shows what the model sees, hears and answers. It costs nothing unwatched."""

import base64
import hmac
import io
import ipaddress
import json
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from secrets import token_hex
from typing import Any
from urllib.parse import parse_qs, urlsplit

import numpy as np
from PIL import Image

from pgc_core import InputError
from pgc_runtime.live.secrets import redacted
from pgc_runtime.live.service import Feed
from pgc_runtime.sensors.sound import Resampler, log_mel

PAGE = Path(__file__).with_name("preview.html")
PICTURE_SIDE, LABELS_SHOWN = 640, 5
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; connect-src 'self'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Preview(ThreadingHTTPServer):
    """Listens on `address`, a PORT on loopback or a HOST:PORT, and answers once it is started.

    Every request needs the token. It is never a cookie, which a browser would send to every other
    port of the machine, and with other sites' requests.
    """

    def __init__(self, address: str, token: str | None = None) -> None:
        host, _, port = address.rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, int(port)), _Handler)
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(
                f"cannot serve the preview on {address} ({error}); give a free PORT or HOST:PORT"
            ) from error
        self.token = token or token_hex(24)
        place = f"{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"
        self.url = f"http://{place}/?token={'...' if token else self.token}"
        self.is_private = ipaddress.ip_address(str(self.server_address[0])).is_loopback
        self.routes: dict[str, Callable[[], tuple[str, str]]] = {
            "/": lambda: ("text/html; charset=utf-8", PAGE.read_text("utf-8")),
            "/now": lambda: ("application/json", json.dumps({"feeds": self._snapshots()})),
        }
        self._feeds: Sequence[Feed] = ()

    def start(self, feeds: Sequence[Feed]) -> None:
        self._feeds = feeds
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        if self._feeds:
            self.shutdown()
        self.server_close()

    def _snapshots(self) -> list[dict[str, Any]]:
        return [snapshot(feed) for feed in self._feeds]


def snapshot(feed: Feed) -> dict[str, Any]:
    live, result = feed.live, feed.live.latest
    shown: dict[str, Any] = {"input": live.name, "health": live.health().to_dict()}
    if result is None:
        return shown
    shown |= result.to_dict()
    shown |= {"calibrated": result.top(LABELS_SHOWN), "frozen": result.source_top(LABELS_SHOWN)}
    if result.picture is not None:
        image = Image.fromarray(result.picture)
        shown["crop"] = live.classifier.field_of_view(image.height, image.width)
        image.thumbnail((PICTURE_SIDE, PICTURE_SIDE), Image.Resampling.BILINEAR, 1.0)
        shown |= {"picture": _data_url(image), "aspect": image.width / image.height}
    if result.sound is not None and (rate := live.classifier.network.sample_rate):
        energies = log_mel(Resampler(rate)(result.sound, last=True))
        levels = np.interp(energies.T[::-1], (-14, 6), (0, 255))
        shown["spectrogram"] = _data_url(Image.fromarray(levels.astype(np.uint8)))
    return shown


def _data_url(image: Image.Image) -> str:
    image.save(stored := io.BytesIO(), "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(stored.getvalue()).decode()


class _Handler(BaseHTTPRequestHandler):
    server: Preview
    timeout = 10

    def parse_request(self) -> bool:
        """Turn away a request of any method that lacks the token."""
        if not super().parse_request():
            return False
        server, (self.path, _, query) = self.server, self.path.partition("?")
        offered = [self.headers.get("Authorization", "").partition(" ")[2]]
        offered += parse_qs(query).get("token", [])
        # Any web page can point its own name at loopback.
        host = self.headers.get("Host", "")
        own_names = ("localhost", "::1", "127.0.0.1", server.server_address[0])
        if not any(hmac.compare_digest(x.encode(), server.token.encode()) for x in offered):
            self.send_error(403, explain="Open the address that pgc run printed, with its token")
        elif server.is_private and urlsplit(f"//{host}").hostname not in own_names:
            self.send_error(403, explain="Open the preview as localhost")
        else:
            return True
        return False

    def do_GET(self) -> None:
        if self.path not in self.server.routes:
            return self.send_error(404)
        kind, text = self.server.routes[self.path]()
        body = redacted(text).encode()
        self.send_response(200)
        for name, value in (HEADERS | {"Content-Type": kind, "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with suppress(ConnectionError):  # the tab was closed
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass
