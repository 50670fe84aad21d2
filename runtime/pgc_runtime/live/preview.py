"""Serve one page that shows what the model sees, hears and answers. It costs nothing unwatched."""

import base64
import io
import ipaddress
import json
import socket
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from pgc_core import InputError
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.live.loop import LiveResult, SensorStatus
from pgc_runtime.sensors.sound import log_mel

PAGE = Path(__file__).with_name("preview.html")
PICTURE_SIDE = 640
POLICY = (
    "default-src 'none'; img-src data:; connect-src 'self'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'"
)


class FrameRate:
    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=30)

    def tick(self, time: float) -> float:
        self._times.append(time)
        return (len(self._times) - 1) / (time - self._times[0] or 1)


class Preview(ThreadingHTTPServer):
    """Listens on `address`, a PORT on loopback or a HOST:PORT."""

    def __init__(self, address: str, classifier: Classifier) -> None:
        host, _, port = address.rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, int(port)), _Handler)
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(
                f"cannot serve the preview on {address} ({error}); give a free PORT or HOST:PORT"
            ) from error
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}/"
        self.is_private = ipaddress.ip_address(str(self.server_address[0])).is_loopback
        self._classifier = classifier
        self._latest: tuple[LiveResult | None, float] = None, 0.0
        self._status: dict[str, SensorStatus] = {}
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def show(
        self, result: LiveResult | None, rate: float, status: Mapping[str, SensorStatus]
    ) -> None:
        self._latest, self._status = (result, rate), dict(status)

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def snapshot(self) -> dict[str, Any]:
        result, rate = self._latest
        sensors = [{"text": str(x), "up": x.up} for x in self._status.values()]
        shown: dict[str, Any] = {"sensors": sensors, "rate": rate}
        if result is None:
            return shown
        shown |= result.to_dict() | {"calibrated": result.top(5), "frozen": result.source_top(5)}
        if result.picture is not None:
            image = Image.fromarray(result.picture)
            shown["crop"] = self._classifier.field_of_view(image.height, image.width)
            image.thumbnail((PICTURE_SIDE, PICTURE_SIDE), Image.Resampling.BILINEAR, 1.0)
            shown["picture"] = _data_url(image)
        if result.sound is not None:
            levels = np.interp(log_mel(result.sound).T[::-1], (-14, 6), (0, 255))
            shown["spectrogram"] = _data_url(Image.fromarray(levels.astype(np.uint8)))
        return shown


def _data_url(image: Image.Image) -> str:
    image.save(stored := io.BytesIO(), "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(stored.getvalue()).decode()


class _Handler(BaseHTTPRequestHandler):
    server: Preview
    timeout = 10

    def do_GET(self) -> None:
        # Otherwise any web page could point its own name at loopback, and watch the camera.
        host = urlsplit(f"//{self.headers.get('Host', '')}").hostname
        if self.server.is_private and host not in (
            "localhost",
            "::1",
            "127.0.0.1",
            self.server.server_address[0],
        ):
            return self.send_error(403, "Open the preview as localhost")
        if self.path == "/":
            kind, body = "text/html; charset=utf-8", PAGE.read_bytes()
        elif self.path == "/now":
            kind, body = "application/json", json.dumps(self.server.snapshot()).encode()
        else:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", POLICY)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with suppress(ConnectionError):  # the tab was closed
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass
