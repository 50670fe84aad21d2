"""Crops of what moves in the recordings, each with the same part of its background."""

import heapq
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from pgc_export.training.recordings import Recording
from pgc_export.training.settings import Settings
from pgc_runtime.inference.subjects import Crop
from pgc_runtime.inference.teaching import crops_in
from pgc_runtime.progress import progress
from pgc_runtime.sensors.picture import Picture

MOST_CROPS = 2000

Crops = list[tuple[int, Crop]]  # each with the index of its recording, in order of time


def gather_crops(
    recordings: Sequence[Recording], hop: float, side: int, settings: Settings
) -> Crops:
    """Take what moves every `hop` seconds, at most `side` pixels wide.

    Of too many it keeps a random sample, which a visit that is rare in hours of video can be in.
    """
    rng, crops = random.Random(settings.seed), _crops(recordings, hop, side, settings)
    kept = heapq.nsmallest(MOST_CROPS, crops, key=lambda _: rng.random())
    return sorted(kept, key=lambda x: (x[0], x[1].time, x[1].box))


def _crops(
    recordings: Sequence[Recording], hop: float, side: int, settings: Settings
) -> Iterator[tuple[int, Crop]]:
    for index, recording in enumerate(progress(recordings, "Finding what moves")):
        for crop in crops_in(recording.clip.paths, settings.region, hop):
            picture, background = (_shrunk(x, side) for x in (crop.picture, crop.background))
            yield index, replace(crop, picture=picture, background=background)


def _shrunk(picture: Picture, side: int) -> Picture:
    image = Image.fromarray(picture)
    image.thumbnail((side, side), reducing_gap=None)
    return np.asarray(image)
