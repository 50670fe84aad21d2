"""What the page shows of cameras, zones and examples, as plain values."""

import base64
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import asdict
from typing import Annotated, Any
from weakref import WeakKeyDictionary

import numpy as np
from msgspec import Meta

from pgc_core import Example
from pgc_runtime.config.names import feed_key
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.inference.examples import still_id_of
from pgc_runtime.outputs.stills import LABELS_KEPT, as_jpeg
from pgc_runtime.pipeline.live_camera import LiveCamera
from pgc_runtime.pipeline.observation import Answer, LiveResult, Observation, Report
from pgc_runtime.pipeline.sharing import is_borrowed
from pgc_runtime.pipeline.unused import Unused
from pgc_runtime.sensors.sound import Resampler, log_mel
from pgc_runtime.web.corrections import GONE, NO_STATE, Corrections
from pgc_runtime.web.readiness import readiness
from pgc_runtime.web.routes import NotFoundError

LIVE_SIDE = 640
UNUSED_INTERVAL = 3.0  # seconds between looks at the storage folder
Values = dict[str, Any]
FeedName = Annotated[
    str, Meta(description="A key from /feeds, a camera's name, or CAMERA/ZONE by their names")
]


class SiteViews:
    """A feed is a camera's whole picture, or one of its zones."""

    def __init__(self, corrections: Corrections) -> None:
        self._corrections, self._site = corrections, corrections.site
        self._pictures = WeakKeyDictionary[Observation, Values]()
        self._verdicts: dict[str, tuple[object, Future[Values]]] = {}  # by key, with their grounds
        self._unused: tuple[object, list[Values]] = None, []

    def now(self, shown: Mapping[str, str]) -> Values:
        """`shown` has the feeds whose pictures are on a screen, each with the time of that."""
        feeds = []
        for camera in self._site.cameras.values():
            latest, report = camera.pipeline.latest, camera.report()
            is_teachable = not camera.pipeline.classifier.bundle.manifest.multi_label
            hop = max(camera.pipeline.hop, camera.pipeline.config.audio_hop or 0)
            for answer in latest.answers:
                feed = self._feed(latest, answer, report, shown)
                zone = camera.pipeline.zones.get(answer.zone.name)
                feed["teachable"] = is_teachable and not answer.zone.ignore
                feed |= {"hop": hop, "has_a_choice": bool(zone and zone.has_a_choice)}
                feeds.append(feed | {"readiness": self._readiness(camera, answer)})
        keys = {feed["key"] for feed in feeds}
        self._verdicts = {key: x for key, x in self._verdicts.copy().items() if key in keys}
        return {
            "feeds": feeds,
            "waiting": self._site.waiting,
            "read_only": "" if self._site.config.storage else NO_STATE,
            "revision": f"{self._corrections.archive.revision} {self._corrections.revision}",
            "doubts": sum(x.still.caption.feed in keys for x in self._corrections.doubts.all()),
            "notices": self._site.notices,
            "unused": self._listed_unused(),
        }

    def feeds(self, _: object = None) -> Values:
        items = []
        for camera in self._site.cameras.values():
            for answer in (latest := camera.pipeline.latest).answers:
                zone, holders = answer.zone, self._corrections.holders(camera, answer)
                saver = self._site.files.savers.get(holders[0]) if holders else None
                names = {x: y for x, y in latest.names(zone.name).items() if x != "input"}
                # A run's file may be named after a secret part of an address.
                state = (
                    saver.file.path.absolute() if saver and not self._site.config.state else None
                )
                items.append(
                    {"key": zone.key, **names, "watch": "ignore" if zone.ignore else zone.watch}
                    | {"region": answer.region or zone.region, "is_drawn": zone.is_drawn}
                    | {"labels": answer.labels, "watched": answer.watched, "active": answer.active}
                    | {"state_file": state and str(state)}
                )
        return {"items": items}

    def key_of(self, name: str) -> str:
        """Return the key of the feed that a user means. Keys outlast names, and come first."""
        latest = [camera.pipeline.latest for camera in self._site.cameras.values()]
        keys = {feed_key(x.camera, y.zone.name): y.zone.key for x in latest for y in x.answers}
        known = {"", *keys.values(), *(x.key for x in self._site.config.cameras)}
        key = name if name in known else keys.get(feed_key(*name.split("/", 1)))
        if key is None and (key := keys.get(feed_key(name))) is None:
            raise NotFoundError(GONE)
        return key

    def examples(self, feed: str, label: str, count: int) -> Values:
        found = self._examples(feed)
        labels = sorted({x.label for _, x in found})
        found = [(key, x) for key, x in found if label in ("", x.label)]
        items, answers = [], self.answers(feed)
        for key, example in found[:count]:
            caption = self._corrections.archive.caption(still_id_of(example))
            is_shared = (answer := answers.get(key)) and example not in answer.examples
            where = {"feed": key, "group": answer.zone.group if answer and is_shared else ""}
            items.append(asdict(example) | where | {"caption": caption and asdict(caption)})
        return {"items": items, "more": len(found) > count, "labels": labels}

    def taught(self) -> dict[str, str]:
        """Return the label of each still that is an example, by its id."""
        return {still_id_of(x): x.label for _, x in self._examples("")}

    def labels(self, key: str) -> Values:
        _, answer = self._corrections.find(key)
        return {"labels": answer.labels, "watched": answer.watched}

    def answers(self, feed: str) -> dict[str, Answer]:
        latest = [camera.pipeline.latest for camera in self._site.cameras.values()]
        answers = {x.key(answer.zone.name): answer for x in latest for answer in x.answers}
        return {key: answer for key, answer in answers.items() if feed in ("", key)}

    def _examples(self, feed: str) -> list[tuple[str, Example]]:
        """Those that several zones share are listed once."""
        keys: dict[Calibration, str] = {}
        for camera in self._site.cameras.values():
            for answer in (x for x in camera.pipeline.latest.answers if feed in ("", x.zone.key)):
                for holder in self._corrections.holders(camera, answer):
                    keys.setdefault(holder, answer.zone.key)
        found = ((key, x) for holder, key in keys.items() for x in holder.calibrator.examples[::-1])
        return [(key, x) for key, x in found if not is_borrowed(x)]

    def _readiness(self, camera: LiveCamera, answer: Answer) -> Values | None:
        """It is worked out in the background, whenever the examples change."""
        zone, own = answer.zone, camera.pipeline.classifiers.get(answer.zone.key)
        is_taught = any(x.index is not None for x in answer.examples)
        can_learn = own and own.calibrator.learns_examples and zone.watch == "scene"
        if not (own and can_learn and (zone.among or is_taught)):
            return None
        grounds, verdict = self._verdicts.get(zone.key, (None, None))
        if not verdict or grounds != (answer.examples, answer.labels):
            verdict = self._site.examine(camera, own.calibration, lambda x: readiness(x, answer))
            self._verdicts[zone.key] = (answer.examples, answer.labels), verdict
        return verdict.result() if verdict.done() else {"verdict": "pending", "text": "Checking…"}

    def _listed_unused(self) -> list[Values]:
        grounds = self._corrections.revision, time.monotonic() // UNUSED_INTERVAL
        if grounds != self._unused[0]:
            self._unused = grounds, list(map(_described, self._site.unused()))
        return self._unused[1]

    def _feed(
        self, observation: Observation, answer: Answer, report: Report, on_screen: Mapping[str, str]
    ) -> Values:
        zone, result = answer.zone, observation.live_result(answer)
        shown: Values = observation.names(zone.name) | {
            "key": (key := observation.key(zone.name)),
            "camera_key": observation.key(),
            "is_drawn": zone.is_drawn,
            "watch": "ignore" if zone.ignore else zone.watch,
            "among": answer.labels if zone.among else (),
            "own_among": () if zone.among_from else zone.among,
            "group": zone.group,
            # A run's file may be named after a secret part of an address.
            "state": zone.state.name if zone.state and not self._site.config.state else None,
            "is_cropped": zone.is_cropped,
            "active": answer.active,
            "health": report.health.to_dict(),
            "region": zone.region if zone.is_drawn else answer.region,
            "crop": answer.crop,
        }
        if result is None:
            return shown
        shown |= result.to_dict()
        shown |= {"calibrated": result.top(LABELS_KEPT), "frozen": result.source_top(LABELS_KEPT)}
        shown |= {"has_sound": result.sound is not None}
        shown["unnamed"] = [subject.to_dict() for subject in result.unnamed]
        if result.picture is not None:
            shown["aspect"] = result.picture.shape[1] / result.picture.shape[0]
        if on_screen.get(key, result.utc) != result.utc:
            if observation not in self._pictures:
                self._pictures[observation] = _pictures(result, observation.sample_rate)
            shown |= self._pictures[observation]
        return shown


def _described(unused: Unused) -> Values:
    feed = unused.feed
    return {
        "key": unused.key,
        "text": str(unused),
        "labels": sorted({x.label for x in unused.examples or ()})[:LABELS_KEPT],
        "is_deliberate": unused.is_deliberate,
        "can_take_up": bool(feed or unused.examples),
        "needs_camera": bool(feed and (feed.drawn or not (feed.camera or feed.moved_from))),
        "is_zone": bool(feed and feed.drawn),
        "feed": feed and (feed.moved_from or feed.camera),
    }


def _pictures(result: LiveResult, sample_rate: int) -> Values:
    jpegs = {}
    if result.picture is not None:
        jpegs["picture"] = as_jpeg(result.picture, LIVE_SIDE)
    if result.sound is not None:
        energies = log_mel(Resampler(sample_rate)(result.sound, last=True))
        levels = np.interp(energies.T[::-1], (-14, 6), (0, 255)).astype(np.uint8)
        jpegs["spectrogram"] = as_jpeg(levels, LIVE_SIDE)
    prefix = "data:image/jpeg;base64,"
    return {name: prefix + base64.b64encode(jpeg).decode() for name, jpeg in jpegs.items()}
