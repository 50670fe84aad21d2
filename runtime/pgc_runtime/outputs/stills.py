"""One frame, kept small so that it can be shown and taught later."""

import io
import time
import uuid
import wave
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
from PIL import Image

from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.pipeline.feed import Feed
from pgc_runtime.pipeline.loop import LiveResult
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import Floats

PICTURE_SIDE, QUALITY, LABELS_KEPT = 960, 75, 5
SAME_NETWORK = 1e-4  # as for a state file


@dataclass(frozen=True)
class Caption:
    id: str
    feed: str  # its key
    time: float  # seconds since 1970
    answers: list[tuple[str, float]]  # the likeliest labels, with their scores
    crop: tuple[float, float, float, float] | None  # what the model saw, if there is a picture
    aspect: float
    has_sound: bool


@dataclass(frozen=True, eq=False)
class Still:
    caption: Caption
    picture: bytes | None = field(repr=False)  # JPEG
    sound: bytes | None = field(repr=False)  # WAV
    features: dict[str, Floats] = field(repr=False)  # (1, width) for each view
    signature: Floats = field(repr=False)  # of the network that gave them

    def suits(self, classifier: Classifier) -> bool:
        ours, theirs = self.signature, np.array(classifier.calibrator.signature, np.float32)
        if ours.shape != theirs.shape:
            return False
        return bool(np.linalg.norm(ours - theirs) <= SAME_NETWORK * np.linalg.norm(ours))


_stills = WeakKeyDictionary[LiveResult, Still]()


def still_of(feed: Feed, result: LiveResult) -> Still:
    """Encode a result once, for all that keep it."""
    if result not in _stills:
        classifier, picture, sound = feed.live.classifier, result.picture, result.sound
        height, width = (1, 1) if picture is None else picture.shape[:2]
        caption = Caption(
            uuid.uuid4().hex,
            feed.key,
            time.time() - (feed.live.elapsed - result.time),
            result.top(LABELS_KEPT),
            None if picture is None else classifier.field_of_view(height, width),
            width / height,
            sound is not None,
        )
        _stills[result] = Still(
            caption,
            None if picture is None else as_jpeg(picture),
            None if sound is None else as_wav(sound, classifier.network.sample_rate),
            {view: row[None].astype(np.float32) for view, row in result.features.items()},
            np.array(classifier.calibrator.signature, np.float32),
        )
    return _stills[result]


def as_jpeg(picture: Picture, side: int = PICTURE_SIDE) -> bytes:
    image = Image.fromarray(picture)
    image.thumbnail((side, side), Image.Resampling.BILINEAR, 1.0)
    image.save(stored := io.BytesIO(), "JPEG", quality=QUALITY)
    return stored.getvalue()


def as_wav(sound: Floats, sample_rate: int) -> bytes:
    with wave.open(stored := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, sample_rate, 0, "NONE", ""))
        file.writeframes((sound.clip(-1, 1) * 32_767).astype(np.int16).tobytes())
    return stored.getvalue()
