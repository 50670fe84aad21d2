"""The square around a subject, as the model is shown it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pgc_runtime.inference.result import Box
from pgc_runtime.inference.subjects.boxes import centre
from pgc_runtime.inference.subjects.motion import Background
from pgc_runtime.sensors.picture import Picture

CONTEXT = 1.25  # a crop's side, as a multiple of its subject's longer one


@dataclass(frozen=True, eq=False)
class Crop:
    time: float
    box: Box
    picture: Picture
    background: Picture  # the same part, without the subject


def cut(picture: Picture, box: Box) -> Picture:
    """Return a view of the square around a box, as far as the picture has room for it."""
    (height, width), (x, y) = picture.shape[:2], centre(box)
    side = max(round(CONTEXT * max(box[2] * width, box[3] * height)), 1)
    down, across = min(side, height), min(side, width)
    top = min(max(round(y * height - down / 2), 0), height - down)
    left = min(max(round(x * width - across / 2), 0), width - across)
    return picture[top : top + down, left : left + across]


def moving_crops(moments: Iterable[tuple[float, Picture]]) -> Iterator[Crop]:
    """Yield a crop of all that moves in each of one camera's pictures, given with their seconds."""
    background, last = None, 0.0
    for time, picture in moments:
        if background is None or background.picture.shape != picture.shape or time < last:
            background = Background(picture)
        else:
            for box in background.step(picture, time - last, ()):
                yield Crop(time, box, cut(picture, box).copy(), cut(background.picture, box).copy())
        last = time
