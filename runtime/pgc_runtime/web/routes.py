"""An operation of the HTTP API. One declaration checks its requests and describes it."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from pgc_core import InputError, PgcError
from pgc_runtime.config.secrets import redacted
from pgc_runtime.limits import MEGABYTE, LimitError

PREFIX = "/api/v1"
JSON = "application/json"
LARGEST_BODY, LARGEST_UPLOAD = 2**16, 32 * MEGABYTE
UPLOAD_SECONDS, DISCARD_SECONDS = 120.0, 2.0
BYTE_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")


class NotFoundError(InputError):
    """A request names something that does not exist, or no longer does."""


class Arguments(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


@dataclass(frozen=True)
class Operation:
    """A GET takes `arguments` from the query, and a POST from a JSON body.

    `returns` is the type of the JSON answer, or the media type of an answer in bytes. One that
    `takes_files` also accepts a file as its body, with the other arguments in the query.
    """

    request_line: str  # such as "GET /events"
    summary: str
    arguments: type[Struct]
    returns: Any
    answer: Callable[[Any], Any]
    takes_files: bool = False

    @property
    def method(self) -> str:
        return self.request_line.split()[0]

    @property
    def path(self) -> str:
        return self.request_line.split()[1]

    async def respond(self, request: Request, uploads: asyncio.Semaphore) -> Response:
        """`uploads` bounds the number of large bodies in memory."""
        try:
            async with uploads if self.takes_files else nullcontext():
                given = await run_in_threadpool(self.answer, await self._arguments_of(request))
        except NotFoundError as error:
            return failure(404, str(error))
        except LimitError as error:
            return failure(413, str(error))
        except InputError as error:
            return failure(400, str(error))
        except (PgcError, OSError) as error:
            return failure(503, str(error))
        if isinstance(given, bytes):
            return _in_range(request, given, self.returns)
        return Response(redacted(json.dumps(given or {})), media_type=JSON)

    async def _arguments_of(self, request: Request) -> Struct:
        query: dict[str, Any] = {x: y for x, y in request.query_params.items() if x != "token"}
        try:
            if self.method == "POST":
                reading = _body(request, LARGEST_UPLOAD if self.takes_files else LARGEST_BODY)
                body = await asyncio.wait_for(reading, UPLOAD_SECONDS)
                if not self.takes_files:
                    return msgspec.json.decode(body, type=self.arguments)
                if "multipart/" in request.headers.get("Content-Type", ""):
                    raise InputError("the body is a form; send the file itself (--data-binary)")
                query |= {"box": query["box"].split(",")} if "box" in query else {}
                is_json = body[:64].lstrip().startswith(b"{")
                query |= msgspec.json.decode(body) if is_json else {"picture": body}
            return msgspec.convert(query, self.arguments, strict=False)
        except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            raise InputError(f"{error}; {PREFIX}/openapi.json describes the arguments") from error
        except (ClientDisconnect, asyncio.TimeoutError) as error:
            raise InputError("the body did not arrive whole; send it again") from error


def failure(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return Response(redacted(json.dumps({"error": message})), status, headers, JSON)


async def _body(request: Request, largest: int) -> bytes:
    body, chunks = bytearray(), request.stream()
    if int(request.headers.get("Content-Length", 0)) <= largest:
        async for chunk in chunks:
            body += chunk
            if len(body) > largest:
                break
        else:
            return bytes(body)

    async def discard() -> None:
        async for _ in chunks:
            pass

    if "Expect" not in request.headers:  # a client that is still sending would miss the answer
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(discard(), DISCARD_SECONDS)
    raise LimitError(f"the request is too long; send up to {largest:,} bytes")


def _in_range(request: Request, content: bytes, media_type: str) -> Response:
    """Phones ask for a video in parts. A Range of any other form gets all of it."""
    size, headers = len(content), {"Accept-Ranges": "bytes"}
    asked = BYTE_RANGE.fullmatch(request.headers.get("Range", ""))
    if not (asked and any(asked.groups())):
        return Response(content, 200, headers, media_type)
    start, end = asked.groups()
    first = int(start) if start else max(size - int(end), 0)
    last = min(int(end), size - 1) if start and end else size - 1
    if first > last:
        message = f"the range is outside the file; ask within its {size:,} bytes"
        return failure(416, message, {"Content-Range": f"bytes */{size}"})
    headers["Content-Range"] = f"bytes {first}-{last}/{size}"
    return Response(content[first : last + 1], 206, headers, media_type)
