"""A request of the page takes its arguments as a struct, from the query or a JSON body."""

import json
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from pgc_core import InputError, PgcError
from pgc_runtime.config.secrets import redacted

LARGEST_BODY = 2**16


def route(request_line: str, shape: type[Struct], answer: Callable[[Any], object]) -> Route:
    """Only a POST may change anything."""
    method, path = request_line.split()

    async def endpoint(request: Request) -> Response:
        try:
            given, status = await run_in_threadpool(answer, await _asked(request, shape)), 200
        except (
            InputError,
            msgspec.MsgspecError,
            UnicodeError,
            RecursionError,
            ClientDisconnect,
        ) as error:
            given, status = {"error": str(error)}, 400
        except (PgcError, OSError) as error:
            given, status = {"error": str(error)}, 503
        if isinstance(given, Response):
            return given
        return Response(redacted(json.dumps(given or {})), status, media_type="application/json")

    return Route(path, endpoint, methods=[method])


async def _asked(request: Request, shape: type[Struct]) -> Struct:
    if request.method != "POST":
        return msgspec.convert(dict(request.query_params), shape, strict=False)
    length = request.headers.get("Content-Length")
    if "Transfer-Encoding" in request.headers or not length or int(length) > LARGEST_BODY:
        raise InputError(f"the request is too long; send up to {LARGEST_BODY:,} bytes")
    return msgspec.json.decode(await request.body(), type=shape)
