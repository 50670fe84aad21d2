"""What the page shows, as plain values."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pgc_runtime.outputs.stills import LABELS_KEPT, as_jpeg
from pgc_runtime.pipeline.cameras import Zone
from pgc_runtime.pipeline.loop import LiveResult
from pgc_runtime.sensors.sound import Resampler, log_mel
from pgc_runtime.web.corrections import NO_STATE, Corrections, still_id_of

LIVE_SIDE = 640
Values = dict[str, Any]


class Views:
    def __init__(self, corrections: Corrections) -> None:
        self._site, self._cameras = corrections, corrections.cameras
        self._pictures = WeakKeyDictionary[LiveResult, Values]()

    def now(self, shown: Mapping[str, str]) -> Values:
        """`shown` has the feeds whose pictures are on a screen, each with the time of that."""
        site, doubts = self._site, self._site.doubts.all()
        return {
            "feeds": [self._feed(x, shown.get(key)) for key, x in self._cameras.zones.items()],
            "waiting": self._cameras.waiting,
            "read_only": "" if self._cameras.plan.storage else NO_STATE,
            "revision": f"{site.archive.revision} {site.revision}",
            "doubts": len(doubts),
        }

    def events(self, feed: str, label: str, count: int) -> Values:
        events = self._site.archive.events(self._keys(feed), label or None, count + 1)
        taught = self._taught()
        items = [asdict(x) | {"taught": taught.get(x.caption.id)} for x in events[:count]]
        return {"items": items, "more": len(events) > count, "labels": self._site.archive.labels()}

    def doubts(self, feed: str, count: int) -> Values:
        keys = self._keys(feed)
        found = [x.still.caption for x in self._site.doubts.all() if x.still.caption.feed in keys]
        items = [{"caption": asdict(x)} for x in found[:count]]
        return {"items": items, "more": len(found) > count}

    def examples(self, feed: str, label: str, count: int) -> Values:
        zones = self._cameras.zones
        found = [
            (key, example)
            for key in self._keys(feed)
            for example in reversed(zones[key].feed.live.classifier.examples)
        ]
        labels = sorted({x.label for _, x in found})
        found = [(key, x) for key, x in found if label in ("", x.label)]
        items = []
        for key, example in found[:count]:
            caption = self._site.archive.caption(still_id_of(example))
            items.append(asdict(example) | {"feed": key, "caption": caption and asdict(caption)})
        return {"items": items, "more": len(found) > count, "labels": labels}

    def labels(self, key: str) -> Values:
        feed = self._site.zone(key).feed
        return {"labels": feed.live.classifier.labels, "watched": feed.detector.watched}

    def _keys(self, feed: str) -> Sequence[str]:
        return [key for key in self._cameras.zones if feed in ("", key)]

    def _taught(self) -> dict[str, str]:
        classifiers = [zone.feed.live.classifier for zone in self._cameras.zones.values()]
        return {still_id_of(x): x.label for each in classifiers for x in each.examples}

    def _feed(self, zone: Zone, shown_time: str | None) -> Values:
        feed, live, result = zone.feed, zone.feed.live, zone.feed.live.latest
        shown: Values = feed.origin | {
            "key": feed.key,
            "camera_key": zone.camera.key,
            "is_drawn": zone.is_drawn,
            "active": feed.active,
            "health": live.health().to_dict(),
        }
        if result is None:
            return shown
        shown |= result.to_dict()
        shown |= {"calibrated": result.top(LABELS_KEPT), "frozen": result.source_top(LABELS_KEPT)}
        shown["has_sound"] = result.sound is not None
        if result.picture is not None:
            height, width = result.picture.shape[:2]
            region = live.classifier.region.in_fractions(height, width)
            shown |= {"aspect": width / height, "region": list(vars(region).values())}
            shown["crop"] = live.classifier.field_of_view(height, width)
        if shown_time is not None and shown_time != shown["utc"]:
            if result not in self._pictures:
                self._pictures[result] = _pictures(result, live.classifier.network.sample_rate)
            shown |= self._pictures[result]
        return shown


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
