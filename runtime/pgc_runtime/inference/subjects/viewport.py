"""The region of a frame that is watched, and boxes on their way into it and out of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL.Image import Image

from pgc_core import InputError
from pgc_runtime.config.region import Region
from pgc_runtime.inference.frame import NoViewError
from pgc_runtime.inference.result import Box
from pgc_runtime.inference.subjects.boxes import WHOLE, area, intersection
from pgc_runtime.sensors.picture import Color, Picture, as_picture, check_color

Boxes = Iterable[Sequence[float]]  # each left, top, width and height, in fractions or in pixels

LARGEST_FRACTION = 1.5  # a detector's box may reach past the edge, and none is so few pixels


@dataclass(frozen=True, eq=False)
class Viewport:
    picture: Picture  # the region alone, in RGB
    part: Box  # where that lies in the whole picture
    size: tuple[int, int]  # the width and the height of the whole picture

    @classmethod
    def of(cls, image: ArrayLike | Image | None, color: Color, region: Region) -> "Viewport":
        if image is None:
            raise NoViewError("subjects are found in pictures; give a picture")
        check_color(color)
        whole = as_picture(image)
        height, width = whole.shape[:2]
        rows, columns = region.slices(height, width)
        picture = np.ascontiguousarray(whole[rows, columns, :: 1 if color == "rgb" else -1])
        down, across = picture.shape[:2]
        part = columns.start / width, rows.start / height, across / width, down / height
        return cls(picture, part, (width, height))

    def outward(self, box: Box) -> Box:
        """Turn fractions of the region into fractions of the whole picture."""
        (left, top, width, height), (x, y, across, down) = box, self.part
        return x + left * across, y + top * down, width * across, height * down

    def inward(self, boxes: Boxes) -> list[Box]:
        """Check a user's boxes, and return what of them is in the region, as fractions of it."""
        if not isinstance(boxes, Iterable):
            raise InputError(f"boxes is {boxes!r}; give a list of (left, top, width, height)")
        x, y, across, down = self.part
        inside = [
            intersection(((left - x) / across, (top - y) / down, w / across, h / down), WHOLE)
            for left, top, w, h in map(self._fractions, boxes)
        ]
        return [box for box in inside if area(box) > 1e-9]

    def _fractions(self, given: Sequence[float]) -> Box:
        try:
            numbers = np.array(given, float)
            if numbers.shape != (4,) or not np.isfinite(numbers).all():
                raise ValueError
            scale = 1 if numbers.max() <= LARGEST_FRACTION else np.tile(self.size, 2)
            left, top, width, height = (numbers / scale).tolist()
            if area(box := intersection((left, top, width, height), WHOLE)) <= 1e-9:
                raise ValueError
        except (TypeError, ValueError) as error:
            raise InputError(
                f"a box is {given!r}; give each as left, top, width and height, in fractions or in "
                f"pixels of this picture of {self.size[0]} x {self.size[1]}"
            ) from error
        return box
