"""The requests for events and unsure frames, and for their pictures and sound."""

from dataclasses import asdict
from typing import Any

from starlette.responses import Response
from starlette.routing import Route

from pgc_core import InputError
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.routes import route
from pgc_runtime.web.site_routes import Listing, OfStill
from pgc_runtime.web.site_views import SiteViews


def history_routes(site: Corrections, views: SiteViews) -> list[Route]:
    def events(x: Listing) -> dict[str, Any]:
        found = site.archive.events(views.answers(x.feed), x.label or None, x.count + 1)
        taught = views.taught()
        items = [asdict(y) | {"taught": taught.get(y.caption.id)} for y in found[: x.count]]
        return {"items": items, "more": len(found) > x.count, "labels": site.archive.labels()}

    def doubts(x: Listing) -> dict[str, Any]:
        keys = views.answers(x.feed)
        found = [y.still.caption for y in site.doubts.all() if y.still.caption.feed in keys]
        items = [{"caption": asdict(y)} for y in found[: x.count]]
        return {"items": items, "more": len(found) > x.count}

    return [
        route("GET /events", Listing, events),
        route("GET /doubts", Listing, doubts),
        route("GET /picture", OfStill, lambda x: _media("image/jpeg", site.still(x.id).picture)),
        route("GET /sound", OfStill, lambda x: _media("audio/wav", site.still(x.id).sound)),
    ]


def _media(kind: str, content: bytes | None) -> Response:
    if content is None:
        raise InputError("that frame has none")
    return Response(content, media_type=kind)
