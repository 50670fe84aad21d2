"""The operations on cameras, zones and examples."""

from dataclasses import asdict
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from pgc_core import InputError
from pgc_runtime.config.choices import DrawnZone
from pgc_runtime.inference.example_media import ExampleMedia, Kind
from pgc_runtime.outputs.stills import Caption, jpeg_of
from pgc_runtime.web import answers
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.routes import Arguments, NotFoundError, Operation
from pgc_runtime.web.site_views import FeedName, SiteViews
from pgc_runtime.web.uploads import Upload, classify
from pgc_runtime.web.zone_changes import ZoneChanges

RaisesEvents = Annotated[bool, Meta(description="Whether the label raises events, if it is new")]


class Now(Arguments):
    shown: Annotated[
        str, Meta(description="A JSON object of the feeds to send pictures of, with the last `utc`")
    ] = "{}"


class Listing(Arguments):
    feed: FeedName = ""
    label: str = ""
    count: Annotated[int, Meta(ge=1)] = 24


class OfFeed(Arguments, kw_only=True):
    feed: FeedName = ""


class OfStill(Arguments):
    id: Annotated[str, Meta(description="The id in a caption")]


class Teaching(OfStill):
    label: str
    events: RaisesEvents = True


class NewExample(Upload, kw_only=True):
    label: str
    events: RaisesEvents = True
    source: Annotated[str, Meta(description="A name for the list of examples")] = ""
    kind: Annotated[
        Kind | None, Meta(description="What the picture shows, if it has been cut out already")
    ] = None


class OfExample(OfFeed, kw_only=True):
    number: int
    source: str


class Watching(OfFeed, kw_only=True):
    label: str
    events: bool


class Drawing(DrawnZone, kw_only=True, forbid_unknown_fields=True):
    """`region` is the left, top, width and height, as fractions of the picture."""

    feed: FeedName = ""
    name: str
    is_new: bool = True


class OfUnused(Arguments):
    unused: Annotated[str, Meta(description="A key from `unused` in /now")]


class TakingUp(OfUnused):
    feed: FeedName


def camera_operations(site: Corrections, views: SiteViews) -> list[Operation]:
    def now(asked: Now) -> dict[str, Any]:
        try:
            return views.now(msgspec.json.decode(asked.shown, type=dict[str, str]))
        except (msgspec.MsgspecError, RecursionError) as error:
            raise InputError(f"shown is wrong ({error}); give a JSON object of texts") from error

    def snapshot(asked: OfFeed) -> bytes:
        if jpeg := jpeg_of(site.find(asked.feed)[0].pipeline.latest):
            return jpeg
        raise NotFoundError("there is no picture just now; try again when the camera is up")

    def classified(upload: Upload) -> dict[str, Any]:
        found, still, _ = classify(site, upload)
        answer = {"feed": still.caption.feed, "label": found.label, "score": found.score}
        return answer | {"top": found.top(), "views": list(found.features)}

    return [
        Operation(
            "GET /feeds", "List the cameras and zones", Arguments, answers.Feeds, views.feeds
        ),
        Operation("GET /now", "Get every feed's health and result", Now, answers.Status, now),
        Operation("GET /snapshot", "Get a camera's latest picture", OfFeed, "image/jpeg", snapshot),
        Operation(
            "POST /classify",
            "Classify a picture, a sound or a video, and learn nothing",
            Upload,
            answers.Classification,
            classified,
            takes_files=True,
        ),
        Operation(
            "GET /labels",
            "List a feed's labels",
            OfFeed,
            answers.Labels,
            lambda x: views.labels(x.feed),
        ),
        Operation(
            "POST /watch",
            "Choose whether a label raises events",
            Watching,
            answers.Done,
            lambda x: site.choose_events(x.feed, x.label, x.events),
        ),
    ]


def example_operations(site: Corrections, views: SiteViews) -> list[Operation]:
    def hold_live(asked: OfFeed) -> dict[str, Any]:
        whole, *subjects = (asdict(still.caption) for still in site.hold_live(asked.feed))
        return (subjects[0] if subjects else whole) | {"subjects": subjects}

    def teach(
        asked: Teaching, source: str = "", media: ExampleMedia | None = None
    ) -> dict[str, Any]:
        example, result = site.teach(asked.id, asked.label, asked.events, source, media)
        now = {"label": result.label, "score": result.score} if result else {}
        return {"example": asdict(example)} | now

    def add(asked: NewExample) -> dict[str, Any]:
        _, still, media = classify(site, asked, asked.kind)
        site.hold(still)
        return teach(Teaching(still.caption.id, asked.label, asked.events), asked.source, media)

    return [
        Operation(
            "GET /examples",
            "List the examples, newest first",
            Listing,
            answers.Examples,
            lambda x: views.examples(x.feed, x.label, x.count),
        ),
        Operation(
            "POST /examples",
            "Teach a posted picture, sound or video as an example of a label",
            NewExample,
            answers.Taught,
            add,
            takes_files=True,
        ),
        Operation("POST /teach", "Teach a kept frame", Teaching, answers.Taught, teach),
        Operation(
            "POST /hold",
            "Keep a frame in memory while its label is chosen",
            OfStill,
            Caption,
            lambda x: asdict(site.hold(site.still(x.id)).caption),
        ),
        Operation(
            "POST /hold-live",
            "Keep a feed's latest frame in memory, to teach it",
            OfFeed,
            answers.HeldFrame,
            hold_live,
        ),
        Operation(
            "POST /forget",
            "Remove an example",
            OfExample,
            answers.Done,
            lambda x: site.forget(x.feed, x.number, x.source),
        ),
        Operation(
            "POST /unteach",
            "Remove an example, and bring back the one that it replaced",
            OfExample,
            answers.Done,
            lambda x: site.forget(x.feed, x.number, x.source, True),
        ),
        Operation(
            "POST /restore",
            "Bring back an example that was just removed",
            OfExample,
            answers.Done,
            lambda x: site.restore(x.feed, x.number, x.source),
        ),
    ]


def zone_operations(zones: ZoneChanges) -> list[Operation]:
    def draw(x: Drawing) -> None:
        zones.draw(
            x.feed, x.name, DrawnZone(x.region, x.watch, x.ignore, x.among, x.group), x.is_new
        )

    return [
        Operation("POST /draw", "Add a zone, or change a drawn one", Drawing, answers.Done, draw),
        Operation(
            "POST /erase",
            "Remove a drawn zone, and keep its examples and events as unused",
            OfFeed,
            answers.Done,
            lambda x: zones.erase(x.feed),
        ),
        Operation(
            "POST /take-up",
            "Give an unused zone or its examples to a feed",
            TakingUp,
            answers.Done,
            lambda x: zones.take_up(x.unused, x.feed),
        ),
        Operation(
            "POST /discard",
            "Delete an unused zone or state for good",
            OfUnused,
            answers.Done,
            lambda x: zones.discard(x.unused),
        ),
    ]
