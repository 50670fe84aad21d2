"""The operations that list events and unsure frames, and give their media."""

from dataclasses import asdict
from typing import Annotated, Any

from msgspec import Meta

from pgc_runtime.outputs.archive import LAST_ROW
from pgc_runtime.outputs.stills import as_thumbnail
from pgc_runtime.web import answers
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.routes import Arguments, NotFoundError, Operation
from pgc_runtime.web.site_routes import OfStill
from pgc_runtime.web.site_views import FeedName, SiteViews

MOST_AT_ONCE = 2000
Number = Annotated[int, Meta(ge=0, le=LAST_ROW)]  # of an event


class OfEvents(Arguments):
    feed: FeedName = ""
    label: str = ""
    count: Annotated[int, Meta(ge=1, le=MOST_AT_ONCE)] = 24
    first: Annotated[Number, Meta(description="The lowest number to list")] = 0
    last: Annotated[Number, Meta(description="The highest number to list")] = LAST_ROW
    since: Annotated[float, Meta(description="The earliest start, in seconds since 1970")] = 0
    until: Annotated[float | None, Meta(description="List those that start before this")] = None
    known: Annotated[
        str | None, Meta(description="An event's caption id; `newer` counts those after it")
    ] = None


class OfDoubts(Arguments):
    feed: FeedName = ""
    count: Annotated[int, Meta(ge=1)] = MOST_AT_ONCE
    shown: Annotated[str | None, Meta(description="Caption ids, with commas between")] = None


class OfPicture(OfStill):
    small: bool = False


def history_operations(site: Corrections, views: SiteViews) -> list[Operation]:
    def events(asked: OfEvents) -> dict[str, Any]:
        """With `known`, it counts the newer ones in place of listing the labels."""
        feeds, label, last = views.answers(asked.feed), asked.label or None, asked.last
        archive, first = site.archive, asked.first
        if asked.since:
            first = max(first, archive.number_at(feeds, label, asked.since) + 1)
        if asked.until is not None:
            last = min(last, archive.number_at(feeds, label, asked.until))
        found = archive.events(feeds, label, asked.count + 1, first, last)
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

    def picture(asked: OfPicture) -> bytes:
        jpeg = _kept("picture", site.still(asked.id).picture)
        return as_thumbnail(jpeg) if asked.small else jpeg

    def sound(asked: OfStill) -> bytes:
        return _kept("sound", site.still(asked.id).sound)

    def clip(asked: OfStill) -> bytes:
        return _kept("clip", site.archive.clip(asked.id))

    return [
        Operation("GET /events", "List the events, newest first", OfEvents, answers.Events, events),
        Operation("GET /doubts", "List the least sure frames", OfDoubts, answers.Doubts, doubts),
        Operation("GET /picture", "Get a kept frame's picture", OfPicture, "image/jpeg", picture),
        Operation("GET /sound", "Get a kept frame's sound", OfStill, "audio/wav", sound),
        Operation("GET /clip", "Get an event's video", OfStill, "video/mp4", clip),
    ]


def _kept(kind: str, content: bytes | None) -> bytes:
    if content is None:
        raise NotFoundError(f"no {kind} is kept under that id; choose another")
    return content
