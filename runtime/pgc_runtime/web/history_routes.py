"""The requests for events and unsure frames, and for their pictures and sound."""

from dataclasses import asdict
from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.responses import Response
from starlette.routing import Route

from pgc_core import InputError
from pgc_runtime.outputs.archive import LAST_ROW
from pgc_runtime.outputs.stills import as_thumbnail
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.routes import route
from pgc_runtime.web.site_views import SiteViews

MOST_AT_ONCE = 2000
Number = Annotated[int, Meta(ge=0, le=LAST_ROW)]  # of an event


class OfEvents(Struct):
    feed: str = ""
    label: str = ""
    count: Annotated[int, Meta(ge=1, le=MOST_AT_ONCE)] = 24
    first: Number = 0
    last: Number = LAST_ROW
    until: float | None = None  # seconds since 1970; it takes the place of `last`
    known: str | None = None  # the still of the newest that the page shows


class OfDoubts(Struct):
    feed: str = ""
    count: Annotated[int, Meta(ge=1)] = MOST_AT_ONCE
    shown: str | None = None  # the ids on the screen, with commas between them


class OfMedia(Struct):
    id: str
    small: bool = False


def history_routes(site: Corrections, views: SiteViews) -> list[Route]:
    archive = site.archive

    def events(asked: OfEvents) -> dict[str, Any]:
        """With `known`, it counts the newer ones in place of listing the labels."""
        feeds, label, last = views.answers(asked.feed), asked.label or None, asked.last
        if asked.until is not None:
            last = archive.number_at(feeds, label, asked.until)
        found = archive.events(feeds, label, asked.count + 1, asked.first, last)
        taught = views.taught()
        items = [asdict(x) | {"taught": taught.get(x.caption.id)} for x in found[: asked.count]]
        answer = {"items": items, "more": len(found) > asked.count, "trouble": archive.trouble}
        if asked.known is None:
            return answer | {"labels": archive.labels(feeds)}
        return answer | {"newer": archive.count_after(feeds, label, asked.known)}

    def doubts(asked: OfDoubts) -> dict[str, Any]:
        """With `shown`, it gives only the ids, and the labels that those have been taught."""
        feeds = views.answers(asked.feed)
        found = [x.still for x in site.doubts.all() if x.still.caption.feed in feeds]
        if asked.shown is not None:
            taught = views.taught()
            labels = {x: taught.get(x) for x in asked.shown.split(",")}
            return {"ids": [x.caption.id for x in found], "taught": labels}
        # A less sure frame may replace one that is on the screen. The last held is the last to go.
        for still in reversed(listed := found[: asked.count]):
            site.hold(still)
        items = [{"caption": asdict(x.caption)} for x in listed]
        return {"items": items, "more": len(found) > asked.count}

    def picture(asked: OfMedia) -> Response:
        jpeg = site.still(asked.id).picture
        return _media("image/jpeg", as_thumbnail(jpeg) if jpeg and asked.small else jpeg)

    return [
        route("GET /events", OfEvents, events),
        route("GET /doubts", OfDoubts, doubts),
        route("GET /picture", OfMedia, picture),
        route("GET /sound", OfMedia, lambda x: _media("audio/wav", site.still(x.id).sound)),
    ]


def _media(kind: str, content: bytes | None) -> Response:
    if content is None:
        raise InputError("that frame has none")
    return Response(content, media_type=kind)
