"""One frame, kept small so that it can be shown and taught later."""

import io
import uuid
import wave
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from PIL import Image

from pgc_runtime.inference.result import Box, Subject
from pgc_runtime.pipeline.events import Event
from pgc_runtime.pipeline.observation import Answer, Observation
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import Floats

PICTURE_SIDE, THUMBNAIL_SIDE, QUALITY, LABELS_KEPT = 960, 400, 75, 5
SAME_NETWORK = 1e-4  # as for a state file

EventKey = tuple[str, str, int | None]  # the feed, the label, and the id of a subject


@dataclass(frozen=True)
class Caption:
    id: str
    feed: str  # its key
    time: float  # seconds since 1970
    answers: list[tuple[str, float]]  # the likeliest labels, with their scores
    crop: Box | None  # what the model saw, if there is a picture
    aspect: float
    has_sound: bool
    box: Box | None = None  # of the subject that it is about


@dataclass(frozen=True, eq=False)
class Still:
    caption: Caption
    picture: bytes | None = field(repr=False)  # JPEG
    sound: bytes | None = field(repr=False)  # WAV
    features: dict[str, Floats] = field(repr=False)  # (1, width) for each view
    signature: Floats = field(repr=False)  # of the network that gave them

    def suits(self, answer: Answer) -> bool:
        """Tell whether the network that gives this answer also gave the features."""
        ours, theirs = self.signature, np.array(answer.signature, np.float32)
        if ours.shape != theirs.shape:
            return False
        return bool(np.linalg.norm(ours - theirs) <= SAME_NETWORK * np.linalg.norm(ours))


_jpegs = WeakKeyDictionary[Observation, bytes]()


def jpeg_of(observation: Observation) -> bytes | None:
    """Encode a picture once, for all that keep it."""
    if not observation.moment or (picture := observation.moment.image) is None:
        return None
    return _jpegs.get(observation) or _jpegs.setdefault(observation, as_jpeg(picture))


def event_key(observation: Observation, answer: Answer, event: Event) -> EventKey:
    """Return what an event's start and its end have in common."""
    subject = event.subject.id if event.subject else None
    return observation.key(answer.zone.name), event.label, subject


def event_id(observation: Observation, key: EventKey) -> str:
    """Name an event that starts here, alike in all outputs. It is also the id of its still."""
    return uuid.uuid5(uuid.NAMESPACE_OID, repr((key, observation.timestamp, observation.made))).hex


def still_of(observation: Observation, answer: Answer, subject: Subject | None = None) -> Still:
    """Where subjects are watched, only the still of one has features to teach."""
    assert observation.moment
    picture, sound = observation.moment.image, observation.moment.audio if answer.hears else None
    height, width = (1, 1) if picture is None else picture.shape[:2]
    found = subject or (answer.result if answer.zone.watch == "scene" else None)
    caption = Caption(
        uuid.uuid4().hex,
        observation.key(answer.zone.name),
        observation.timestamp,
        found.top(LABELS_KEPT) if found else [],
        None if picture is None else answer.crop,
        width / height,
        sound is not None,
        subject.box if subject else None,
    )
    features = found.features if found else {}
    return Still(
        caption,
        jpeg_of(observation),
        None if sound is None else as_wav(sound, observation.sample_rate),
        {view: row[None].astype(np.float32) for view, row in features.items()},
        np.array(answer.signature, np.float32),
    )


def as_jpeg(picture: Picture, side: int = PICTURE_SIDE) -> bytes:
    image = Image.fromarray(picture)
    image.thumbnail((side, side), Image.Resampling.BILINEAR, 1.0)
    image.save(stored := io.BytesIO(), "JPEG", quality=QUALITY)
    return stored.getvalue()


def as_thumbnail(jpeg: bytes) -> bytes:
    return as_jpeg(np.asarray(Image.open(io.BytesIO(jpeg))), THUMBNAIL_SIDE)


def as_wav(sound: Floats, sample_rate: int) -> bytes:
    with wave.open(stored := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, sample_rate, 0, "NONE", ""))
        file.writeframes((sound.clip(-1, 1) * 32_767).astype(np.int16).tobytes())
    return stored.getvalue()
