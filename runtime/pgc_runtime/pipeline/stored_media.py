"""Find an example's picture and sound: among its kept media, or else in a site's history."""

import io
import sqlite3
import wave
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from pgc_core import Example, InputError
from pgc_runtime.config.choices import Choices, Feed, read_choices, stored_path
from pgc_runtime.config.region import Region
from pgc_runtime.inference.example_media import ExampleMedia, Files, Kind, MediaStore
from pgc_runtime.inference.examples import still_id_of
from pgc_runtime.inference.result import Box
from pgc_runtime.inference.state import HISTORY
from pgc_runtime.inference.subjects.crops import cut


class _Caption(msgspec.Struct):
    feed: str
    crop: Box | None
    box: Box | None = None


class StoredMedia:
    """It only reads, so it works beside a running site."""

    def __init__(self, storage: Path | None, states: Iterable[Path] = ()) -> None:
        self._storage, self._choices = storage, Choices()
        with suppress(InputError):  # the media beside the states can be found without it
            self._choices = read_choices(storage)
        feeds = self._choices.feeds.values()
        self.states = [*states, *(stored_path(storage, x) for x in feeds if storage and x.state)]
        self._store = MediaStore(storage, *(x.parent for x in self.states))

    def files(self, example: Example) -> Files | None:
        return self._store.read(example.media) or self._from_history(still_id_of(example))

    def _from_history(self, still_id: str) -> Files | None:
        """Earlier versions kept the frames that were taught on the page there alone."""
        if not (self._storage and still_id):
            return None
        address = f"{(self._storage / HISTORY).absolute().as_uri()}?mode=ro"
        query = "SELECT caption, picture, sound FROM stills JOIN media ON still = id WHERE id = ?"
        with (
            suppress(sqlite3.Error, msgspec.DecodeError, OSError, wave.Error, InputError),
            closing(sqlite3.connect(address, uri=True)) as history,
        ):
            for text, jpeg, wav in history.execute(query, [still_id]):
                caption = msgspec.json.decode(text, type=_Caption)
                feed = self._choices.feeds.get(caption.feed, Feed(""))
                region = Region(*feed.place.region or ()) if feed.place else None
                is_zone = bool(feed.camera) and not feed.is_cropped
                media = still_media(jpeg, wav, caption.box, caption.crop, region, is_zone)
                return media.reduced(None).files()
        return None


def still_media(
    jpeg: bytes | None,
    wav: bytes | None,
    box: Box | None,
    crop: Box | None,
    region: Region | None,
    is_zone: bool,
) -> ExampleMedia:
    """Cut a subject's `box` from a whole frame, or else the `region` that is watched.

    The `crop` that the model saw stands in for a region in pixels, as the JPEG may be smaller.
    """
    picture = np.asarray(Image.open(io.BytesIO(jpeg))) if jpeg else None
    if picture is not None:
        if box:
            return ExampleMedia("subject", cut(picture, box))
        if is_zone or not region or max(region.numbers) > 1:
            region = Region(*crop or ())
        picture = picture[region.slices(*picture.shape[:2])]
    kind: Kind = "zone" if is_zone else "scene"
    if not wav:
        return ExampleMedia(kind, picture)
    with wave.open(io.BytesIO(wav)) as file:
        sound = (np.frombuffer(file.readframes(-1), np.int16) / 2**15).astype(np.float32)
        return ExampleMedia(kind, picture, sound, file.getframerate())
