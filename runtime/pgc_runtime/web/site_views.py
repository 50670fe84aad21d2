"""What the page shows of cameras, zones and examples, as plain values."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pgc_core import Example
from pgc_runtime.outputs.stills import LABELS_KEPT, as_jpeg
from pgc_runtime.pipeline.observation import Answer, LiveResult, Observation, Report
from pgc_runtime.sensors.sound import Resampler, log_mel
from pgc_runtime.web.corrections import NO_STATE, Corrections, still_id_of

LIVE_SIDE = 640
Values = dict[str, Any]


class SiteViews:
    """A feed is a camera's whole picture, or one of its zones."""

    def __init__(self, corrections: Corrections) -> None:
        self._corrections, self._site, self._archive = (
            corrections,
            corrections.site,
            corrections.archive,
        )
        self._pictures = WeakKeyDictionary[Observation, Values]()

    def now(self, shown: Mapping[str, str]) -> Values:
        """`shown` has the feeds whose pictures are on a screen, each with the time of that."""
        feeds = []
        for camera in self._site.cameras.values():
            latest, report = camera.pipeline.latest, camera.report()
            feeds += [self._feed(latest, answer, report, shown) for answer in latest.answers]
        return {
            "feeds": feeds,
            "waiting": self._site.waiting,
            "read_only": "" if self._site.config.storage else NO_STATE,
            "revision": f"{self._archive.revision} {self._corrections.revision}",
            "doubts": len(self._corrections.doubts.all()),
        }

    def examples(self, feed: str, label: str, count: int) -> Values:
        found = self._examples(feed)
        labels = sorted({x.label for _, x in found})
        found = [(key, x) for key, x in found if label in ("", x.label)]
        items = []
        for key, example in found[:count]:
            caption = self._archive.caption(still_id_of(example))
            items.append(asdict(example) | {"feed": key, "caption": caption and asdict(caption)})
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
        """Those that a camera's zones share are listed once."""
        lists: dict[int, tuple[str, Sequence[Example]]] = {}
        for key, answer in self.answers(feed).items():
            lists.setdefault(id(answer.examples), (key, answer.examples))
        return [(key, x) for key, examples in lists.values() for x in reversed(examples)]

    def _feed(
        self, observation: Observation, answer: Answer, report: Report, on_screen: Mapping[str, str]
    ) -> Values:
        zone, result = answer.zone, observation.live_result(answer)
        shown: Values = observation.names(zone.name) | {
            "key": (key := observation.key(zone.name)),
            "camera_key": observation.key(),
            "is_drawn": zone.is_drawn,
            "watch": "ignore" if zone.ignore else zone.watch,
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
