"""The page's requests. Each takes its arguments as a struct, from the query or a JSON body."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Struct

from pgc_core import InputError
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.views import Views

MOST_LISTED = 2000


class Media(NamedTuple):
    kind: str
    content: bytes


class Route(NamedTuple):
    shape: type[Struct]
    answer: Callable[[Any], Media | dict[str, Any] | None]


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


class Drawing(OfFeed):
    name: str
    region: tuple[float, float, float, float]
    is_new: bool = True


def routes(site: Corrections) -> dict[tuple[str, str], Route]:
    """By method and path. Only a POST changes anything."""
    views = Views(site)

    def media(kind: str, content: bytes | None) -> Media:
        if content is None:
            raise InputError("that frame has none")
        return Media(kind, content)

    def teach(asked: Teaching) -> dict[str, Any]:
        example, result = site.teach(asked.id, asked.label, asked.events)
        return {"example": asdict(example), "label": result.label, "score": result.score}

    def now(asked: Now) -> dict[str, Any]:
        return views.now(msgspec.json.decode(asked.shown, type=dict[str, str]))

    return {
        ("GET", "/now"): Route(Now, now),
        ("GET", "/events"): Route(Listing, lambda x: views.events(x.feed, x.label, x.count)),
        ("GET", "/doubts"): Route(Listing, lambda x: views.doubts(x.feed, x.count)),
        ("GET", "/examples"): Route(Listing, lambda x: views.examples(x.feed, x.label, x.count)),
        ("GET", "/labels"): Route(OfFeed, lambda x: views.labels(x.feed)),
        ("GET", "/picture"): Route(
            OfStill, lambda x: media("image/jpeg", site.still(x.id).picture)
        ),
        ("GET", "/sound"): Route(OfStill, lambda x: media("audio/wav", site.still(x.id).sound)),
        ("POST", "/hold"): Route(OfStill, lambda x: asdict(site.hold(site.still(x.id)).caption)),
        ("POST", "/hold-live"): Route(OfFeed, lambda x: asdict(site.hold_live(x.feed).caption)),
        ("POST", "/teach"): Route(Teaching, teach),
        ("POST", "/forget"): Route(Forgetting, lambda x: site.forget(x.feed, x.number, x.source)),
        ("POST", "/watch"): Route(
            Watching, lambda x: site.choose_events(x.feed, x.label, x.events)
        ),
        ("POST", "/draw"): Route(Drawing, lambda x: site.draw(x.feed, x.name, x.region, x.is_new)),
        ("POST", "/erase"): Route(OfFeed, lambda x: site.erase(x.feed)),
    }
