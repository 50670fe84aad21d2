"""Pictures as users bring them, turned into a model's pixels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from pgc_core import InputError
from pgc_core.arrays import Array
from pgc_runtime.sensors.arrays import library_of
from pgc_runtime.sensors.filters import WIDEST_FILTER, Axis, Resizer
from pgc_runtime.sensors.inputs import PICTURE, Frame, Input, Sensed
from pgc_runtime.sensors.inputs import Color as Color

Picture = NDArray[np.uint8]
Size = tuple[int, int]  # height and width

SIZES_KEPT = 32  # of pictures, whose resizing is set up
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
class Pixels(Input):
    """Resize with Pillow, crop the centre to `size` and normalise each colour."""

    sensor, least = PICTURE, "a picture"

    size: Size
    resized: Size
    keeps_shape: bool  # and covers `resized`, rather than being squeezed into it
    mean: Sequence[float]  # for each of the model's colours; one, if it sees in grey
    deviation: Sequence[float]
    resample: str = "bicubic"
    round_offset_down: bool = False  # of the crop, rather than to the nearest even
    bgr: bool = False  # the order of the model's colours

    def __post_init__(self) -> None:
        if len(self.mean) not in (1, 3) or len(self.deviation) != len(self.mean):
            raise ValueError("a picture needs a mean and a deviation for one or three colours")
        if self.resized[0] < self.size[0] or self.resized[1] < self.size[1]:
            raise ValueError("the picture is resized to less than its crop")

    @property
    def is_grey(self) -> bool:
        return len(self.mean) == 1

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.mean), *self.size

    @property
    def summary(self) -> str:
        fit = "cropped" if self.keeps_shape else "squeezed"
        return f"{self.size[1]} x {self.size[0]}, {fit}" + ", grey" * self.is_grey

    def given(self, frame: Frame) -> Picture | None:
        if frame.image is None:
            return None
        check_color(frame.color)
        return as_picture(frame.image)

    def read(self, given: Picture, frame: Frame, exact: bool) -> Sensed:
        cropped = self.crop(given, frame.color, exact)
        return Sensed(cropped, cropped)

    def crop(self, picture: Picture, color: Color = "rgb", exact: bool = True) -> Picture:
        """Return the (*size, 3) RGB bytes that the model sees.

        Where matrices do not suit, resizing only the part that is kept is quicker, but moves
        a rare pixel by one level. That can shift a feature by 5e-4, so `exact` gives the bytes of
        resizing all of it. Other pictures always get those.
        """
        check_color(color)
        height, width = picture.shape[:2]
        suits = self.matrices_suit(height, width, exact=True)
        resizer = self._resizer(height, width) if suits else None
        cropped = (
            resizer(picture) if resizer else self._crop_by_pillow(picture, color, exact or suits)
        )
        return cropped if color == "rgb" else cropped[..., ::-1]

    def matrices_suit(self, height: int, width: int, exact: bool) -> bool:
        """Whether Pillow starts with the height of an upright or a tiny picture is by version."""
        is_extreme = max(height, width) > LONGEST_EXACT_SHAPE * min(height, width)
        is_uncertain = exact and not max(self.resized) <= height <= width
        return not (is_extreme or is_uncertain or self.is_grey)

    def axes(self, height: int, width: int) -> tuple[Axis, ...]:
        """Describe the crop of the whole resized picture, down and across."""
        spans = self.spans(height, width, whole=False), self.spans(height, width, whole=True)
        return tuple(
            Axis(
                length,
                whole.resized,
                (part.source.start, part.source.stop),
                (whole.offset, whole.offset + size),
            )
            for length, size, part, whole in zip((height, width), self.size, *spans, strict=True)
        )

    def __call__(self, shown: Array) -> Array:
        """Map (..., *size, 3) RGB bytes to (..., colours, *size) in float32."""
        colours = (shown[..., ::-1] if self.bgr else shown)[..., : len(self.mean)]
        planes = colours.swapaxes(-1, -3).swapaxes(-1, -2).astype(np.float32, order="C")
        planes -= _levels(library_of(shown), *self.mean)
        planes /= _levels(library_of(shown), *self.deviation)
        return planes

    def kept(self, height: int, width: int) -> list[tuple[float, float]]:
        """Return where the crop starts and stops down and across a picture, in its pixels."""
        spans = self.spans(height, width, whole=False)
        return [(x.source.start + x.start, x.source.start + x.stop) for x in spans]

    def spans(self, height: int, width: int, whole: bool) -> list["Span"]:
        sides = zip((height, width), self._resized(height, width), self.size, strict=True)
        return [self._span(*side, whole) for side in sides]

    def _resizer(self, height: int, width: int) -> Resizer | None:
        """A camera's size comes again and again, and only then is it worth setting one up."""
        if height <= self._resized(height, width)[0]:
            return None
        key = *self.axes(height, width), self.resample
        return _resizer(*key) if next(_sightings(key)) >= 2 else None

    def _crop_by_pillow(self, picture: Picture, color: Color, exact: bool) -> Picture:
        shorter, longer = sorted(picture.shape[:2])
        is_resized = picture.shape[:2] == self._resized(picture.shape[0], picture.shape[1])
        whole = is_resized or (exact and longer <= LONGEST_EXACT_SHAPE * shorter)
        down, across = self.spans(picture.shape[0], picture.shape[1], whole)
        resized = picture
        if self.is_grey or not is_resized:
            resized = self._through_pillow(picture[down.source, across.source], color, down, across)
        cropped = resized[down.offset :, across.offset :][: self.size[0], : self.size[1]]
        return cropped.copy() if is_resized else cropped  # the caller may reuse its buffer

    def _through_pillow(self, part: Picture, color: Color, down: "Span", across: "Span") -> Picture:
        if self.is_grey:
            image = Image.fromarray(part if color == "rgb" else part[..., ::-1]).convert("L")
        else:
            image = Image.fromarray(np.ascontiguousarray(part))
        image = image.resize(
            (across.resized, down.resized),
            Image.Resampling[self.resample.upper()],
            (across.start, down.start, across.stop, down.stop),
        )
        return np.asarray(_as_rgb(image))

    def _resized(self, height: int, width: int) -> Size:
        if not self.keeps_shape:
            return self.resized
        down, across = self.resized
        if down == across:  # rounded as torchvision and transformers do
            return down * height // min(height, width), down * width // min(height, width)
        ratio = min(height / down, width / across)
        return round(height / ratio), round(width / ratio)  # as timm does

    def _span(self, length: int, resized: int, size: int, whole: bool) -> "Span":
        excess = resized - size
        offset = excess // 2 if self.round_offset_down else round(excess / 2)
        if whole:
            return Span(slice(None), 0, length, resized, offset)
        start, stop = offset * length / resized, (offset + size) * length / resized
        reach = WIDEST_FILTER * max(length / resized, 1)
        first = max(math.floor(start - reach), 0)
        source = slice(first, math.ceil(stop + reach))
        return Span(source, start - first, stop - first, size, 0)


class Span(NamedTuple):
    """One axis: `start` to `stop` of `source` becomes `resized` pixels, cropped at `offset`."""

    source: slice
    start: float
    stop: float
    resized: int
    offset: int


_resizer = lru_cache(SIZES_KEPT)(Resizer)


@lru_cache(SIZES_KEPT)
def _sightings(_key: object) -> Iterator[int]:
    return count()


@cache
def _levels(xp: Any, *shares: float) -> Array:
    return xp.asarray(255 * np.array(shares, np.float32)[:, None, None])
