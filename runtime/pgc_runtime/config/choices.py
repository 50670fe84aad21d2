"""What is known of each camera and zone, and was chosen on the page. The site file is left alone.

A feed is a camera's whole picture, or one of its zones. Its key is made from its first name, and
outlasts that.
"""

import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pgc_core import InputError
from pgc_runtime.config.names import feed_key, slug
from pgc_runtime.config.region import Region
from pgc_runtime.config.schema import CameraConfig, Watch, ZoneConfig
from pgc_runtime.config.storage import read_json, write_json

FORMAT_VERSION = 3
FILE = "choices.json"
SAME_PLACE = 0.5  # the share of two regions' union that they must have in common


class DrawnZone(Struct, omit_defaults=True):
    region: tuple[float, float, float, float]
    watch: Watch | None = None  # or else as its camera
    ignore: bool = False
    among: tuple[str, ...] = ()
    group: str = ""


class Place(Struct, frozen=True, omit_defaults=True):
    """Where a feed looks."""

    region: tuple[float, ...] | None = None
    rotate: int = 0

    def is_near(self, other: "Place") -> bool:
        """Tell whether what was learned at one holds at the other."""
        ours, theirs = (Region(*x.region or ()) for x in (self, other))
        return self.rotate == other.rotate and ours.overlap(theirs) >= SAME_PLACE


class Feed(Struct, omit_defaults=True):
    name: str
    camera: str = ""  # a zone's, by its key
    address: str = ""  # a digest of a camera's, by which it is known under another name
    state: str = ""  # its file, from the storage folder, for when the user names none
    place: Place | None = None  # where that was learned
    drawn: DrawnZone | None = None
    events: dict[str, bool] = {}  # by label: whether it raises any
    is_cropped: bool = True  # a zone, for as long as it has examples that show only its middle
    is_removed: bool = False  # on the page
    moved_from: str = ""  # the key of the feed that learned this state at its earlier place


class Choices(Struct):
    format_version: int = FORMAT_VERSION
    feeds: dict[str, Feed] = {}  # by key
    retired: list[str] = []  # labels whose last example was removed, which `only` may still name

    def zones_of(self, camera: str) -> dict[str, Feed]:
        return {key: x for key, x in self.feeds.items() if x.camera == camera and not x.is_removed}

    def laid_over(self, camera: CameraConfig, storage: Path, has_picture: bool) -> CameraConfig:
        """A zone that the site file has takes the place of a drawn one of that name."""
        camera = replace(camera, events=dict(self.feeds[camera.key].events))
        zones, written = dict(camera.zones), set(map(slug, camera.zones))
        for key, feed in self.zones_of(camera.key).items():
            if has_picture and (drawn := feed.drawn) and slug(feed.name) not in written:
                own: dict[str, Any] = (
                    {"among": drawn.among, "among_from": "", "only": ()} if drawn.among else {}
                )
                own |= {"region": drawn.region, "ignore": drawn.ignore, "group": drawn.group}
                own |= {"watch": drawn.watch or camera.watch, "state": stored_path(storage, feed)}
                zones[feed.name] = camera.zone(feed.name, key=key, is_drawn=True, **own)
        return replace(camera, zones={x: self._chosen(y, camera) for x, y in zones.items()})

    def _chosen(self, zone: ZoneConfig, camera: CameraConfig) -> ZoneConfig:
        feed = self.feeds[zone.key]
        events = inherited_events(zone, camera) | feed.events
        return replace(zone, events=events, is_cropped=feed.is_cropped)


def inherited_events(zone: ZoneConfig, camera: CameraConfig) -> dict[str, bool]:
    """A zone follows its camera's choice of events, unless it has a list of labels of its own."""
    is_alike = (zone.only, zone.among) == (camera.only, camera.among)
    return camera.events if is_alike and zone.key != camera.key else {}


def stored_path(storage: Path, feed: Feed) -> Path:
    return Path(os.path.normpath(storage / feed.state))


def read_choices(storage: Path | None) -> Choices:
    if not (storage and (path := storage / FILE).exists()):
        return Choices()
    try:
        fields = read_json(path, FORMAT_VERSION)
        if fields["format_version"] < FORMAT_VERSION:
            return _migrated(msgspec.convert(fields, _ByName))
        return msgspec.convert(fields, Choices)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged ({error}); mend it, or remove it and draw the zones again"
        ) from error


def write_choices(storage: Path, choices: Choices) -> None:
    write_json(storage / FILE, choices)


class _ByName(Struct):
    """Format 2, and format 1, in which a zone was its region alone."""

    zones: dict[str, dict[str, DrawnZone | tuple[float, float, float, float]]] = {}
    events: dict[str, dict[str, bool]] = {}
    retired: list[str] = []


def _migrated(old: _ByName) -> Choices:
    feeds = {camera: Feed(camera) for camera in old.zones}
    for camera, zones in old.zones.items():
        # Zones did not follow their camera's choices, which differ from `only` in each label.
        as_before = {label: not x for label, x in old.events.get(camera, {}).items()}
        for name, zone in zones.items():
            drawn = zone if isinstance(zone, DrawnZone) else DrawnZone(zone)
            feeds[feed_key(camera, name)] = Feed(name, camera, drawn=drawn, events=dict(as_before))
    for key, events in old.events.items():
        camera, _, name = key.partition("/")
        feeds.setdefault(camera, Feed(camera))
        feeds.setdefault(key, Feed(name, camera)).events.update(events)
    return Choices(feeds=feeds, retired=old.retired)
