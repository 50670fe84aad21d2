"""Serve the page, to those who have its token. It costs nothing unwatched."""

import base64
import hashlib
import hmac
import ipaddress
import json
import logging
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from secrets import token_hex
from socketserver import TCPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from pgc_core import InputError, PgcError
from pgc_core.atomic import replacing
from pgc_runtime.config.secrets import redacted
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.routes import Media, Route, routes

log = logging.getLogger(__name__)

FOLDER = Path(__file__).parent / "page"
SCRIPTS = ("common.js", "dialogs.js", "lists.js", "cameras.js")
LARGEST_BODY = 2**16
TOKEN_BYTES = 24
HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def lasting_token(path: Path) -> str:
    """Return the token in this file, which is made at the first start, so a bookmark lasts."""
    with suppress(OSError, UnicodeError):
        if token := path.read_text().strip():
            return token
    token = token_hex(TOKEN_BYTES)
    try:
        with replacing(path) as draft:
            draft.touch(0o600)
            draft.write_text(f"{token}\n")
    except OSError as error:
        log.warning(f"The page's token cannot be kept ({error}); it holds until the next stop")
    return token


def whole_page() -> tuple[bytes, str]:
    """Return it as one document, as a linked file would come without the token, and its policy."""
    parts = {
        "style": (FOLDER / "page.css").read_text("utf-8"),
        "script": "".join((FOLDER / name).read_text("utf-8") for name in SCRIPTS),
    }
    page = (FOLDER / "page.html").read_text("utf-8")
    policy = "default-src 'none'; img-src data: blob:; media-src blob:; connect-src 'self'; "
    policy += "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    for tag, text in parts.items():
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        checksum = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        policy += f"; {tag}-src 'sha256-{checksum}'"
    return page.encode(), policy


class Preview(ThreadingHTTPServer):
    """Listens on `address`, a PORT on loopback or a HOST:PORT, and answers once it is started.

    Every request needs the token. It is never a cookie, which a browser would send to every other
    port of the machine, and with other sites' requests.
    """

    request_queue_size = 64  # a page asks for many pictures at once

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, int(port)), _Handler)
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(
                f"cannot serve the preview on {address} ({error}); give a free PORT or HOST:PORT"
            ) from error
        self.token = token_hex(TOKEN_BYTES)
        bound = ipaddress.ip_address(str(self.server_address[0]))
        self.is_private = bound.is_loopback
        host = socket.gethostname() if bound.is_unspecified else host
        self.root = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}/"
        self.page, self.policy = whole_page()
        self.routes: dict[tuple[str, str], Route] = {}

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without HTTPServer's look-up of the name, which may hang

    def start(self, site: Corrections) -> None:
        self.routes = routes(site)
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        if self.routes:
            self.routes = {}
            self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Preview
    timeout = 10

    def parse_request(self) -> bool:
        """Turn away a request of any method that lacks the token, or that another site made."""
        if not super().parse_request():
            return False
        self.path, _, query = self.path.partition("?")
        self.query = dict(parse_qsl(query))
        if refusal := self._refusal():
            self.send_error(403, explain=refusal)
        return not refusal

    def _refusal(self) -> str:
        server, headers = self.server, self.headers
        # A form or a link of another site can hold a query, but can set no header.
        offered = [headers.get("Authorization", "").partition(" ")[2]]
        offered += [self.query.get("token", "")] * (self.command == "GET")
        if not any(hmac.compare_digest(x.encode(), server.token.encode()) for x in offered):
            return "Open the address that pgc printed, with its token"
        # Any web page can point its own name at loopback.
        host, own_names = headers.get("Host", ""), ("localhost", "::1", "127.0.0.1")
        name = host.rpartition(":")[0] if host.rpartition(":")[2].isdigit() else host
        if server.is_private and name.strip("[]") not in (*own_names, server.server_address[0]):
            return "Open the page as localhost"
        # Browsers send Sec-Fetch-Site only to loopback and over HTTPS.
        site, origin = headers.get("Sec-Fetch-Site"), headers.get("Origin", f"//{host}")
        is_own = site in ("same-origin", "none") if site else urlsplit(origin).netloc == host
        is_link = self.path == "/" and headers.get("Sec-Fetch-Dest") == "document"
        return "" if is_own or is_link else "Another site's page may not ask"

    def do_GET(self) -> None:
        if (self.command, self.path) == ("GET", "/"):
            return self._send(200, Media("text/html; charset=utf-8", self.server.page))
        if not (route := self.server.routes.get((self.command, self.path))):
            return self.send_error(404)
        try:
            answer, status = route.answer(self._arguments(route)), 200
        except (InputError, msgspec.MsgspecError, UnicodeError) as error:
            answer, status = {"error": str(error)}, 400
        except (PgcError, OSError) as error:
            answer, status = {"error": str(error)}, 503
        if not isinstance(answer, Media):
            answer = Media("application/json", redacted(json.dumps(answer or {})).encode())
        self._send(status, answer)

    do_POST = do_GET

    def _arguments(self, route: Route) -> msgspec.Struct:
        if self.command == "GET":
            return msgspec.convert(self.query, route.shape, strict=False)
        length = self.headers.get("Content-Length", "")
        if not (length.isdecimal() and len(length) < 10 and int(length) <= LARGEST_BODY):
            raise InputError(f"the request is too long; send up to {LARGEST_BODY:,} bytes")
        return msgspec.json.decode(self.rfile.read(int(length)), type=route.shape)

    def _send(self, status: int, media: Media) -> None:
        self.send_response(status)
        own = {"Content-Type": media.kind, "Content-Length": str(len(media.content))}
        for name, value in (
            HEADERS | own | {"Content-Security-Policy": self.server.policy}
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(media.content)

    def handle(self) -> None:
        with suppress(ConnectionError):  # the tab was closed
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass
