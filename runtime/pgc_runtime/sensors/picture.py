"""Pictures as users bring them, turned into a model's pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from pgc_core import InputError
from pgc_core.arrays import Array
from pgc_runtime.sensors.arrays import library_of

Picture = NDArray[np.uint8]
Color = Literal["rgb", "bgr"]
Side = Annotated[int, Meta(ge=1, le=2048)]

WIDEST_FILTER = 3  # in output pixels either side: Lanczos
LONGEST_EXACT_SHAPE = 16  # past it, nearly all of the resized picture would be thrown away


def as_picture(image: ArrayLike | Image.Image) -> Picture:
    """Return (height, width, 3) bytes from a Pillow image or a grey or colour array."""
    if isinstance(image, Image.Image):
        return np.asarray(_as_rgb(image))
    picture = np.asarray(image)
    shape = picture.shape
    if picture.dtype != np.uint8 or shape[2:] not in ((), (1,), (3,), (4,)) or len(shape) < 2:
        raise InputError(
            f"the picture is {picture.dtype} {shape}; expected uint8 (height, width, 3)"
        )
    if picture.size == 0:
        raise InputError(f"the picture is empty, {shape}; pass image=None when there is none")
    if shape[2:] == (3,):
        return picture
    return as_picture(Image.fromarray(picture[..., 0] if shape[2:] == (1,) else picture))


def check_color(color: Color) -> None:
    if color not in ("rgb", "bgr"):
        raise InputError(f"color is {color!r}; expected 'rgb' or 'bgr'")


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or (image.mode, image.format) == ("I", "TIFF"):
        raise InputError("the picture has 32-bit levels, whose white is unknown; use 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits instead of scaling
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:  # on white, as viewers show it
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@dataclass(frozen=True)
class Pixels:
    """Resize with Pillow, crop the centre square of side `size` and normalise each colour."""

    size: Side
    mean: Annotated[Sequence[float], Meta(min_length=3, max_length=3)]
    deviation: Annotated[Sequence[Annotated[float, Meta(gt=0)]], Meta(min_length=3, max_length=3)]
    shorter_side: Side | None  # after resizing; None squeezes the whole picture into the square
    resample: Annotated[str, Meta(pattern="^(nearest|box|bilinear|hamming|bicubic|lanczos)$")] = (
        "bicubic"
    )
    round_offset_down: bool = False  # of the crop, rather than to the nearest even

    def crop(self, picture: Picture, color: Color = "rgb", exact: bool = True) -> Picture:
        """Return the (size, size, 3) RGB square that the model sees.

        Resizing only the part that is kept takes 40% less time on a wide frame, but moves a rare
        pixel by one level. That can shift a feature by 5e-4, so `exact` resizes all of it.
        """
        check_color(color)
        shorter, longer = sorted(picture.shape[:2])
        whole = exact and longer <= LONGEST_EXACT_SHAPE * shorter
        down, across = (self.span(length, shorter, whole) for length in picture.shape[:2])
        image = Image.fromarray(np.ascontiguousarray(picture[down.source, across.source]))
        image = image.resize(
            (across.resized, down.resized),
            Image.Resampling[self.resample.upper()],
            (across.start, down.start, across.stop, down.stop),
        )
        square = np.asarray(image)[down.offset :, across.offset :][: self.size, : self.size]
        return square if color == "rgb" else square[..., ::-1]

    def __call__(self, square: Array) -> Array:
        """Map (..., size, size, 3) bytes to (..., 3, size, size) in float32."""
        planes = square.swapaxes(-1, -3).swapaxes(-1, -2).astype(np.float32, order="C")
        planes -= _levels(library_of(square), *self.mean)
        planes /= _levels(library_of(square), *self.deviation)
        return planes

    def kept(self, length: int, shorter: int) -> tuple[float, float]:
        """Return where the crop starts and stops along one side of a picture, in its pixels."""
        span = self.span(length, shorter, whole=False)
        return span.source.start + span.start, span.source.start + span.stop

    def span(self, length: int, shorter: int, whole: bool) -> "Span":
        resized = self.shorter_side * length // shorter if self.shorter_side else self.size
        excess = resized - self.size
        offset = excess // 2 if self.round_offset_down else round(excess / 2)
        if whole:
            return Span(slice(None), 0, length, resized, offset)
        start, stop = offset * length / resized, (offset + self.size) * length / resized
        reach = WIDEST_FILTER * max(length / resized, 1)
        first = max(math.floor(start - reach), 0)
        source = slice(first, math.ceil(stop + reach))
        return Span(source, start - first, stop - first, self.size, 0)


class Span(NamedTuple):
    """One axis: `start` to `stop` of `source` becomes `resized` pixels, cropped at `offset`."""

    source: slice
    start: float
    stop: float
    resized: int
    offset: int


@cache
def _levels(xp: Any, *shares: float) -> Array:
    return xp.asarray(255 * np.array(shares, np.float32)[:, None, None])
