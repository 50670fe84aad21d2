"""What a camera tells its outputs. None of it changes afterwards, so any thread may keep it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from typing import Any

from pgc_core import Example
from pgc_runtime.capture.health import Health
from pgc_runtime.capture.moments import LiveMoment
from pgc_runtime.config.names import feed_key
from pgc_runtime.config.schema import ZoneConfig
from pgc_runtime.inference.result import Box, Result
from pgc_runtime.media import Moment
from pgc_runtime.pipeline.events import Event
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import Floats


@dataclass(frozen=True)
class Answer:
    """The part of an observation that is about one zone, or about the whole picture."""

    zone: ZoneConfig  # with the `watch` that is in force
    labels: Sequence[str]
    watched: Sequence[str]  # the labels that raise events
    examples: Sequence[Example]
    signature: Sequence[float]  # of the network
    result: Result | None = None
    events: Sequence[Event] = ()
    active: Sequence[str] = ()  # the label of each event that has started
    region: Box | None = None  # if there is a picture
    crop: Box | None = None  # the part of that which is looked at
    hears: bool = False  # whether the moment's sound went into the result
    onset: "Observation | None" = None  # an earlier one, which shows the events that start here


@dataclass(frozen=True, eq=False)
class Origin:
    camera: str  # its name; a run's only camera needs none
    input: str  # its file, or its address without any password
    keys: Mapping[str, str] = field(default_factory=dict, kw_only=True)  # by zone

    def key(self, zone: str = "") -> str:
        """Return the id of the camera or of a zone, which outlasts its name."""
        return self.keys.get(zone) or feed_key(self.camera, zone)

    def names(self, zone: str = "") -> dict[str, str]:
        """Return the first keys of a record."""
        names = {"input": self.input, "camera": self.camera, "zone": zone}
        return {key: name for key, name in names.items() if name}

    def about(self, text: str, zone: str = "") -> str:
        title = " / ".join(filter(None, (self.camera, zone)))
        return f"{title}: {text}" if title else text


@dataclass(frozen=True, eq=False)
class Report(Origin):
    """It comes several times a second, even while the camera's loop is stuck."""

    sensors: Sequence[str]  # that it may have
    health: Health


@dataclass(frozen=True, eq=False)
class Observation(Origin):
    """With no `moment`, the camera has no results just now."""

    moment: Moment | None
    answers: Sequence[Answer]
    sample_rate: int
    learned: bool = False
    is_new: bool = True  # or else it repeats the last results, after a change of settings
    gone: Sequence[Answer] = ()  # of the zones that such a change has ended, for their events
    made: float = field(default_factory=time.monotonic)
    timestamp: float = field(default_factory=time.time)

    @property
    def utc(self) -> str:
        when = datetime.fromtimestamp(self.timestamp, timezone.utc)
        return when.isoformat(timespec="milliseconds")

    @property
    def events(self) -> list[tuple[Answer, Event]]:
        return [(answer, x) for answer in (*self.gone, *self.answers) for x in answer.events]

    def without_media(self) -> "Observation":
        """Return it with no picture or sound, to wait in a long queue."""
        moment = self.moment and replace(self.moment, image=None, audio=None)
        return replace(self, moment=moment, answers=[replace(x, onset=None) for x in self.answers])

    def live_result(self, answer: Answer) -> "LiveResult | None":
        if not (isinstance(moment := self.moment, LiveMoment) and answer.result):
            return None
        return LiveResult(
            **vars(answer.result),
            time=moment.time,
            utc=self.utc,
            picture=moment.image,
            sound=moment.audio if answer.hears else None,
            picture_age=moment.seen and self.made - moment.seen,
            sound_age=self.made - moment.heard if answer.hears and moment.heard else None,
            span=moment.span,
            learned=self.learned,
            dropped_frames=moment.dropped_frames,
            lost_samples=moment.lost_samples,
        )

    def event_records(self) -> list[dict[str, Any]]:
        """Return a live camera's events as plain values."""
        return [
            self.names(answer.zone.name)
            | {"event": x.event, "label": x.label, "score": round(x.score, 4)}
            | {"time": round(x.time, 3), "utc": self.utc}
            | x.located()
            for answer, x in self.events
        ]


@dataclass(frozen=True, eq=False, repr=False)
class LiveResult(Result):
    time: float  # seconds since the loop started
    utc: str
    picture: Picture | None
    sound: Floats | None  # mono, at the model's rate
    picture_age: float | None  # seconds from capture to this result
    sound_age: float | None
    span: float  # the seconds of new sound that it speaks for, if it has no picture
    learned: bool
    dropped_frames: int  # so far
    lost_samples: int  # so far, at the model's rate

    def to_dict(self) -> dict[str, Any]:
        ages = {"picture_age": self.picture_age, "sound_age": self.sound_age}
        return (
            {"time": round(self.time, 3), "utc": self.utc}
            | super().to_dict()
            | {name: age and round(age, 3) for name, age in ages.items()}
            | {"dropped_frames": self.dropped_frames, "lost_samples": self.lost_samples}
        )
