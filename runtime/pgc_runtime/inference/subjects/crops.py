"""A subject's part of a picture, as the model is shown it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from pgc_runtime.inference.result import Box
from pgc_runtime.inference.subjects.boxes import slices
from pgc_runtime.inference.subjects.motion import Background
from pgc_runtime.inference.subjects.tracks import LONGEST_STEP, Track, follow, held_boxes
from pgc_runtime.sensors.picture import Picture

MARGIN = 0.08  # around a subject, as a share of its longer side


@dataclass(frozen=True, eq=False)
class Crop:
    time: float
    box: Box
    picture: Picture
    background: Picture  # the same part, without the subject


def cut(picture: Picture, box: Box) -> Picture:
    """Return a box and its margin, on a square of their mean colour.

    A square of the picture would show the neighbours, and on grey, any flat patch is a parcel.
    """
    (height, width), (left, top, across, down) = picture.shape[:2], box
    margin = MARGIN * max(across * width, down * height)
    x, y = margin / width, margin / height
    part = picture[slices((left - x, top - y, across + 2 * x, down + 2 * y), picture.shape)]
    rows, columns = part.shape[:2]
    side = max(rows, columns)
    crop = np.full((side, side, 3), part.mean((0, 1)), np.uint8)
    crop[(side - rows) // 2 :, (side - columns) // 2 :][:rows, :columns] = part
    return crop


def moving_crops(moments: Iterable[tuple[float, Picture]]) -> Iterator[Crop]:
    """Yield a crop of all that stands out in each of one camera's pictures, given with seconds."""
    tracks: list[Track] = []
    background, last = None, 0.0
    for time, picture in moments:
        if background is None or background.picture.shape != picture.shape or time < last:
            background, tracks = Background(picture), []
        else:
            seconds = min(time - last, LONGEST_STEP)
            boxes = background.step(picture, seconds, *held_boxes(tracks, seconds))
            tracks = follow(tracks, boxes, seconds)
            for box in (x.box for x in tracks if x.is_seen):
                yield Crop(time, box, cut(picture, box), cut(background.picture, box))
        last = time
