"""The page's requests. Each takes its arguments as a struct, from the query or a JSON body."""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

import msgspec
from msgspec import Struct
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from pgc_core import InputError, PgcError
from pgc_runtime.config.choices import DrawnZone
from pgc_runtime.config.secrets import redacted
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.views import Views

LARGEST_BODY = 2**16
MOST_LISTED = 2000


class Now(Struct):
    shown: str = "{}"  # JSON: the feeds whose pictures are wanted, with the `utc` of the last


class Listing(Struct):
    feed: str = ""
    label: str = ""
    count: Annotated[int, msgspec.Meta(ge=1, le=MOST_LISTED)] = 24


class OfFeed(Struct):
    feed: str


class OfStill(Struct):
    id: str


class Teaching(OfStill):
    label: str
    events: bool = True


class Forgetting(OfFeed):
    number: int
    source: str


class Watching(OfFeed):
    label: str
    events: bool


class Drawing(DrawnZone, kw_only=True):
    feed: str
    name: str
    is_new: bool = True


def routes(site: Corrections) -> list[Route]:
    """Only a POST changes anything."""
    views = Views(site)

    def media(kind: str, content: bytes | None) -> Response:
        if content is None:
            raise InputError("that frame has none")
        return Response(content, media_type=kind)

    def hold_live(asked: OfFeed) -> dict[str, Any]:
        whole, *subjects = (asdict(still.caption) for still in site.hold_live(asked.feed))
        return (subjects[0] if subjects else whole) | {"subjects": subjects}

    def teach(asked: Teaching) -> dict[str, Any]:
        example, result = site.teach(asked.id, asked.label, asked.events)
        now = {"label": result.label, "score": result.score} if result else {}
        return {"example": asdict(example)} | now

    def draw(x: Drawing) -> None:
        site.draw(x.feed, x.name, DrawnZone(x.region, x.watch, x.ignore), x.is_new)

    def now(asked: Now) -> dict[str, Any]:
        return views.now(msgspec.json.decode(asked.shown, type=dict[str, str]))

    return [
        _route("GET /now", Now, now),
        _route("GET /events", Listing, lambda x: views.events(x.feed, x.label, x.count)),
        _route("GET /doubts", Listing, lambda x: views.doubts(x.feed, x.count)),
        _route("GET /examples", Listing, lambda x: views.examples(x.feed, x.label, x.count)),
        _route("GET /labels", OfFeed, lambda x: views.labels(x.feed)),
        _route("GET /picture", OfStill, lambda x: media("image/jpeg", site.still(x.id).picture)),
        _route("GET /sound", OfStill, lambda x: media("audio/wav", site.still(x.id).sound)),
        _route("POST /hold", OfStill, lambda x: asdict(site.hold(site.still(x.id)).caption)),
        _route("POST /hold-live", OfFeed, hold_live),
        _route("POST /teach", Teaching, teach),
        _route("POST /forget", Forgetting, lambda x: site.forget(x.feed, x.number, x.source)),
        _route("POST /watch", Watching, lambda x: site.choose_events(x.feed, x.label, x.events)),
        _route("POST /draw", Drawing, draw),
        _route("POST /erase", OfFeed, lambda x: site.erase(x.feed)),
    ]


def _route(request_line: str, shape: type[Struct], answer: Callable[[Any], object]) -> Route:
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
