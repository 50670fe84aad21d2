"""From a picture as it is stored to the upright one, no larger than a model needs."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from pgc_runtime.config.region import Region
from pgc_runtime.sensors.picture import LONGEST_EXACT_SHAPE, Picture, Pixels, as_picture

MARGIN = 1.5  # a decoder's own coarse scaling stops this far above the model's size
MOST_PIXELS_KEPT = 36_000_000  # 8K video; a larger picture is reduced even for an unknown model

Size = tuple[int, int]  # width and height
Box = tuple[float, float, float, float]  # left, top, right and bottom


class Orientation(NamedTuple):
    """What makes a stored picture upright, in this order."""

    transpose: bool = False
    flip_across: bool = False
    flip_down: bool = False

    def upright(self, stored: Picture) -> Picture:
        picture = stored.swapaxes(0, 1) if self.transpose else stored
        return picture[:: -1 if self.flip_down else 1, :: -1 if self.flip_across else 1]

    def turned(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transpose else size

    def stored(self, box: Box, upright_size: Size) -> Box:
        (left, top, right, bottom), (width, height) = box, upright_size
        if self.flip_across:
            left, right = width - right, width - left
        if self.flip_down:
            top, bottom = height - bottom, height - top
        return (top, left, bottom, right) if self.transpose else (left, top, right, bottom)


@dataclass(frozen=True)
class Fit:
    """Asks a reader for only the `region` of each picture, already resized as `pixels` would."""

    pixels: Pixels | None = None
    region: Region = field(default_factory=Region)

    def cut(self, size: Size, orientation: Orientation) -> "Cut":
        """Plan the work for a picture that is stored in this size."""
        upright = orientation.turned(size)
        rows, columns = self.region.slices(upright[1], upright[0])
        box = orientation.stored((columns.start, rows.start, columns.stop, rows.stop), upright)
        width, height = columns.stop - columns.start, rows.stop - rows.start
        shorter, longer = sorted((width, height))
        if self.pixels and longer <= LONGEST_EXACT_SHAPE * shorter:
            down, across = (x.resized for x in self.pixels.spans(height, width, True))
            if (excess := min(width / across, height / down)) > 1:
                resample = Image.Resampling[self.pixels.resample.upper()]
                target = orientation.turned((across, down))
                return Cut(size, orientation, box, target, resample, excess / MARGIN)
        factor = math.ceil(math.sqrt(width * height / MOST_PIXELS_KEPT))
        kept = orientation.turned((math.ceil(width / factor), math.ceil(height / factor)))
        return Cut(size, orientation, box, kept, Image.Resampling.BICUBIC, factor)


@dataclass(frozen=True)
class Cut:
    """The `box` of a stored picture of `size` is resized to `target`, and then made upright."""

    size: Size
    orientation: Orientation
    box: Box
    target: Size
    resample: Image.Resampling
    reduction: float  # by which the decoder may scale the picture down first

    @property
    def is_whole(self) -> bool:
        return self.target == self.size

    @property
    def smallest(self) -> Size:
        """The least size in which to decode the whole picture."""
        width, height = (max(int(x / max(self.reduction, 1)), 1) for x in self.size)
        return width, height

    def __call__(self, image: Image.Image, extent: tuple[float, float]) -> Picture:
        """Take an RGB image in which the whole picture is `extent` wide and high."""
        across, down = extent[0] / self.size[0], extent[1] / self.size[1]
        left, top, right, bottom = np.multiply(self.box, (across, down, across, down)).tolist()
        right, bottom = min(right, image.width), min(bottom, image.height)
        outer = math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)
        if outer != (0, 0, *image.size):  # or the filter would reach outside the region
            image = image.crop(outer)
        box = left - outer[0], top - outer[1], right - outer[0], bottom - outer[1]
        return self.orientation.upright(as_picture(image.resize(self.target, self.resample, box)))


WHOLE = Fit()
