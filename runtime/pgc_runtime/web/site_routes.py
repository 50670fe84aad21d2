"""The requests about cameras, zones and examples."""

from dataclasses import asdict
from typing import Annotated, Any

import msgspec
from msgspec import Struct
from starlette.routing import Route

from pgc_runtime.config.choices import DrawnZone
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.routes import route
from pgc_runtime.web.site_views import SiteViews
from pgc_runtime.web.zone_changes import ZoneChanges


class Now(Struct):
    shown: str = "{}"  # JSON: the feeds whose pictures are wanted, with the `utc` of the last


class Listing(Struct):
    feed: str = ""
    label: str = ""
    count: Annotated[int, msgspec.Meta(ge=1)] = 24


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


class OfUnused(Struct):
    unused: str


class TakingUp(OfUnused):
    feed: str


def site_routes(site: Corrections, views: SiteViews) -> list[Route]:
    zones = ZoneChanges(site)

    def hold_live(asked: OfFeed) -> dict[str, Any]:
        whole, *subjects = (asdict(still.caption) for still in site.hold_live(asked.feed))
        return (subjects[0] if subjects else whole) | {"subjects": subjects}

    def teach(asked: Teaching) -> dict[str, Any]:
        example, result = site.teach(asked.id, asked.label, asked.events)
        now = {"label": result.label, "score": result.score} if result else {}
        return {"example": asdict(example)} | now

    def draw(x: Drawing) -> None:
        zones.draw(
            x.feed, x.name, DrawnZone(x.region, x.watch, x.ignore, x.among, x.group), x.is_new
        )

    def now(asked: Now) -> dict[str, Any]:
        return views.now(msgspec.json.decode(asked.shown, type=dict[str, str]))

    return [
        route("GET /now", Now, now),
        route("GET /examples", Listing, lambda x: views.examples(x.feed, x.label, x.count)),
        route("GET /labels", OfFeed, lambda x: views.labels(x.feed)),
        route("POST /hold", OfStill, lambda x: asdict(site.hold(site.still(x.id)).caption)),
        route("POST /hold-live", OfFeed, hold_live),
        route("POST /teach", Teaching, teach),
        route("POST /forget", Forgetting, lambda x: site.forget(x.feed, x.number, x.source)),
        route("POST /unteach", Forgetting, lambda x: site.forget(x.feed, x.number, x.source, True)),
        route("POST /restore", Forgetting, lambda x: site.restore(x.feed, x.number, x.source)),
        route("POST /watch", Watching, lambda x: site.choose_events(x.feed, x.label, x.events)),
        route("POST /draw", Drawing, draw),
        route("POST /erase", OfFeed, lambda x: zones.erase(x.feed)),
        route("POST /take-up", TakingUp, lambda x: zones.take_up(x.unused, x.feed)),
        route("POST /discard", OfUnused, lambda x: zones.discard(x.unused)),
    ]
