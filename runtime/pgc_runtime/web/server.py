"""Serve the page, to those who have its token. It costs nothing unwatched."""

import base64
import hashlib
import ipaddress
import logging
import socket
import threading
import time
from pathlib import Path
from typing import Any, cast

import uvicorn
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from pgc_core import InputError
from pgc_runtime.web.access import is_token, new_token
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.history_routes import history_routes
from pgc_runtime.web.site_routes import site_routes
from pgc_runtime.web.site_views import SiteViews

log = logging.getLogger(__name__)

FOLDER = Path(__file__).parent / "page"
BASICS = ("page.html", "page.css", "common.js", "dialogs.js", "lists.js")  # others build on these
PATIENCE = 10.0  # seconds for a new connection to show the token
MOST_CONNECTIONS, MOST_WAITING = 64, 32  # so that files remain for the cameras and the saves
FAREWELL = 1.0  # seconds for the requests in hand
HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def whole_page() -> tuple[bytes, str]:
    """Return it as one document, as a linked file would come without the token, and its policy."""
    files = dict.fromkeys([*(FOLDER / name for name in BASICS), *sorted(FOLDER.iterdir())])

    def joined(suffix: str) -> str:
        return "".join(x.read_text("utf-8") for x in files if x.suffix == suffix)

    page, parts = joined(".html") + "<script></script>", {"style": ".css", "script": ".js"}
    policy = "default-src 'none'; img-src data: blob:; media-src blob:; connect-src 'self'; "
    policy += "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    for tag, suffix in parts.items():
        text = joined(suffix)
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        checksum = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        policy += f"; {tag}-src 'sha256-{checksum}'"
    return page.encode(), policy


class Preview:
    """Listens on `address`, a PORT on loopback or a HOST:PORT, and answers once it is started.

    Every request needs the token. It is never a cookie, which a browser would send to every other
    port of the machine, and with other sites' requests.
    """

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server(
                (host, int(port)), family=family, dualstack_ipv6=host == "::"
            )
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(
                f"cannot serve the preview on {address} ({error}); give a free PORT or HOST:PORT"
            ) from error
        self.token, (bound, port, *_) = new_token(), self._socket.getsockname()
        self._bound = ipaddress.ip_address(bound)
        host = socket.gethostname() if self._bound.is_unspecified else host
        self.root = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        self._thread: threading.Thread | None = None

    def start(self, site: Corrections) -> None:
        page, policy = whole_page()
        views = SiteViews(site)
        routes = [*site_routes(site, views), *history_routes(site, views)]
        router = Router([Route("/", lambda _: HTMLResponse(page), methods=["GET"]), *routes], False)
        self._router = GZipMiddleware(router, compresslevel=1)  # for a phone's link, at little cost
        config = uvicorn.Config(
            self._guarded,
            interface="asgi3",
            http=_Connection,
            backlog=MOST_WAITING,
            ws="none",
            lifespan="off",
            headers=[*HEADERS.items(), ("Content-Security-Policy", policy)],
            server_header=False,
            proxy_headers=False,
            log_config=None,
            log_level="error",
            access_log=False,  # which would hold the token
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[self._socket]], daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread:
            self._server.should_exit = True
            self._thread.join(FAREWELL)
        else:
            self._socket.close()

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := self._refusal(Request(scope)):
            await PlainTextResponse(refusal, 403, {"Connection": "close"})(scope, receive, send)
        else:
            scope["state"]["connection"].has_token = True
            await self._router(scope, receive, send)

    def _refusal(self, request: Request) -> str:
        """Say why a request is turned away: it lacks the token, or another site made it."""
        headers = request.headers
        # A form or a link of another site can hold a query, but can set no header.
        offered = [headers.get("Authorization", "").partition(" ")[2]]
        if request.method == "GET":
            query = request.scope["query_string"].decode("latin-1")
            offered.append(f"&{query}".partition("&token=")[2])
        if not any(is_token(x.encode("latin-1"), self.token) for x in offered):
            return "Open the address with its token, which pgc printed or pgc address shows"
        # Any web page can point its own name at loopback.
        host, own_names = headers.get("Host", ""), ("localhost", "::1", "127.0.0.1")
        name = host.rpartition(":")[0] if host.rpartition(":")[2].isdigit() else host
        if self._bound.is_loopback and name.strip("[]") not in (*own_names, str(self._bound)):
            return "Open the page as localhost"
        # Browsers send Sec-Fetch-Site only to loopback and over HTTPS.
        site, origin = headers.get("Sec-Fetch-Site"), headers.get("Origin", f"//{host}")
        is_own = site in ("same-origin", "none") if site else origin.partition("//")[2] == host
        is_link = request.scope["path"] == "/" and headers.get("Sec-Fetch-Dest") == "document"
        return "" if is_own or is_link else "Another site's page may not ask"


class _Connection(H11Protocol):
    """Uvicorn would take any number, and wait for ever for each one's request.

    A new one displaces the oldest that has shown no token, so strangers cannot keep a user out.
    """

    def connection_made(self, transport: Any) -> None:
        self.has_token, self.opened = False, time.monotonic()
        self.app_state = {"connection": self}
        others = [x for x in cast("set[_Connection]", self.connections) if x.is_open]
        if len(others) >= MOST_CONNECTIONS:
            min(others, key=lambda x: (x.has_token, x.opened)).transport.abort()
        super().connection_made(transport)
        self._deadline = self.loop.call_later(PATIENCE, lambda: self.has_token or transport.abort())

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    @property
    def is_open(self) -> bool:
        """One that is closing holds its file until its client has read what is left."""
        return not self.transport.is_closing() or bool(self.transport.get_write_buffer_size())
