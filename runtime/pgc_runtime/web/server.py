"""Serve the page and the API, to those who have the token. It costs nothing unwatched."""

import asyncio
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
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from pgc_core import InputError
from pgc_runtime.web import guard
from pgc_runtime.web.access import new_token
from pgc_runtime.web.api import operations_of
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.metrics import MEDIA_TYPE, Counts, Metrics
from pgc_runtime.web.routes import JSON, PREFIX, Arguments, Operation, failure

log = logging.getLogger(__name__)

FOLDER = Path(__file__).parent / "page"
BASICS = ("page.html", "page.css", "common.js", "dialogs.js", "lists.js")  # others build on these
PATIENCE = 10.0  # seconds for a new connection to show the token
MOST_CONNECTIONS, MOST_WAITING = 64, 32  # so that files remain for the cameras and the saves
MOST_UPLOADS = 2  # in memory at once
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
    policy = "default-src 'none'; img-src 'self' data: blob:; media-src 'self' blob:; "
    policy += "connect-src 'self'; base-uri 'none'; form-action 'none'"
    for tag, suffix in parts.items():
        text = joined(suffix)
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        checksum = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        policy += f"; {tag}-src 'sha256-{checksum}'"
    return page.encode(), policy


class Preview:
    """Listens on `address`, a PORT on loopback or a HOST:PORT, and answers once it is started.

    Every request but /healthz needs the token. It is never a cookie, which a browser would send to
    every other port of the machine, and with other sites' requests. `counts` is an output.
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
        self.counts = Counts()
        self._thread: threading.Thread | None = None

    def start(self, site: Corrections) -> None:
        self._corrections, (self._page, self._policy) = site, whole_page()
        self._uploads, metrics = asyncio.Semaphore(MOST_UPLOADS), Metrics(site, self.counts)
        scrape = Operation("GET /metrics", "", Arguments, MEDIA_TYPE, lambda _: metrics.text())
        self._operations = {"/metrics": {"GET": scrape}}  # by path and method
        for operation in operations_of(site):
            self._operations.setdefault(PREFIX + operation.path, {})[operation.method] = operation
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            http=_Connection,
            backlog=MOST_WAITING,
            ws="none",
            lifespan="off",
            headers=list(HEADERS.items()),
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

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except Exception:
            log.exception("A request failed")
            response = failure(500, "pgc has met a fault of its own; its log says more")
        ancestors = guard.frame_ancestors(self._corrections.site.config)
        response.headers["Content-Security-Policy"] = f"{self._policy}; frame-ancestors {ancestors}"
        # For a phone's link, at little cost. Media is compressed already, and is sent in ranges.
        is_text = response.media_type in (JSON, "text/html") and response.status_code == 200
        app = GZipMiddleware(response, compresslevel=1) if is_text else response
        await app(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        site, path = self._corrections.site, request.scope["path"]
        config, method = site.config, "GET" if request.method == "HEAD" else request.method
        if path not in (*self._operations, "/healthz"):  # a proxy may have left its sub-path on
            path = path.removeprefix(guard.base_path(config))
        if (method, path) == ("GET", "/healthz"):
            is_stuck = any(x.report().health.stalled for x in site.cameras.values())
            status = {"status": "stuck" if is_stuck else "ok"}
            return JSONResponse(status, 503 if is_stuck else 200, {"Connection": "close"})
        if refusal := guard.refusal(request, path in ("", "/"), self.token, self._bound, config):
            return failure(403, refusal, {"Connection": "close"})
        request.scope["state"]["connection"].has_token = True
        if (method, path) == ("GET", "/"):
            return HTMLResponse(self._page)
        if (method, path) == ("GET", ""):  # the page's requests are relative to a last slash
            query = request.scope["query_string"].decode("latin-1")
            return RedirectResponse(f"{guard.base_path(config)}/?{query}")
        if not (operations := self._operations.get(path)):
            return failure(404, f"there is no such path; {PREFIX}/openapi.json lists them")
        if method not in operations:
            allowed = ", ".join(operations)
            return failure(405, f"that path takes no {method}; use {allowed}", {"Allow": allowed})
        return await operations[method].respond(request, self._uploads)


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
