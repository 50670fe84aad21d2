"""Photos and animations, read by Pillow whatever their names."""

import warnings
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import accumulate
from pathlib import Path

import av
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from pgc_core import InputError
from pgc_runtime.limits import check_pixels, too_many_pixels
from pgc_runtime.media.colour import is_wide, tone_mapped
from pgc_runtime.media.fitting import Fit, Orientation
from pgc_runtime.media.timeline import open_container
from pgc_runtime.sensors.picture import Picture, as_picture

USUAL_FORMATS = ("JPEG", "PNG")
OTHER_FORMATS = ("WEBP", "AVIF", "HEIF", "TIFF", "BMP", "PPM", "JPEG2000")
ANIMATED_FORMATS = ("PNG", "WEBP", "AVIF")  # the others' further frames are pages or previews
FASTEST_FRAME, USUAL_FRAME = 10, 100  # milliseconds; browsers show the first as the second
EXIF_ORIENTATIONS = {
    2: Orientation(flip_across=True),
    3: Orientation(flip_across=True, flip_down=True),
    4: Orientation(flip_down=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, flip_across=True),
    7: Orientation(transpose=True, flip_across=True, flip_down=True),
    8: Orientation(transpose=True, flip_down=True),
}


class PictureFile:
    """`duration` is in seconds, and 0 unless it is an animation."""

    def __init__(self, path: Path, image: Image.Image) -> None:
        check_pixels(*image.size)
        self._image, self._first, self._ends = image, 0, [0.0]
        self._colour_tags = _colour_tags(path) if image.format in ("AVIF", "HEIF") else (0, 0)
        if image.format in ANIMATED_FORMATS and (count := getattr(image, "n_frames", 1)) > 1:
            self._first = int(image.info.get("default_image", 0))  # for viewers that cannot play
            self._ends = list(accumulate(map(self._seconds, range(self._first, count))))
        self.duration = self._ends[-1]

    def at(self, time: float, fit: Fit) -> Picture:
        image = self._image
        if self.duration:
            image.seek(self._first + min(bisect_right(self._ends, time), len(self._ends) - 1))
        if image.format not in ("JPEG", "MPO"):  # some turn the picture themselves as they load
            image.load()
        tag = image.getexif().get(ExifTags.Base.Orientation, 1)
        cut = fit.cut(image.size, EXIF_ORIENTATIONS.get(tag, Orientation()))
        extent: tuple[float, float] = image.size
        if drafted := image.draft(None, cut.smallest):  # a JPEG is decoded small
            extent = drafted[1][2:]
        factor = int(extent[0] / cut.smallest[0])
        if factor > 1 and image.mode in ("L", "RGB", "CMYK") and not image.has_transparency_data:
            image = image.reduce(factor)
        elif factor > 1:
            image = _reduced_in_strips(image, factor)
        if cut.is_whole:
            return self._in_ordinary_colours(cut.orientation.upright(as_picture(image)))
        if image.mode != "RGB" or image.has_transparency_data:
            image = Image.fromarray(as_picture(image))
        factor = max(factor, 1)
        return self._in_ordinary_colours(cut(image, (extent[0] / factor, extent[1] / factor)))

    def _in_ordinary_colours(self, picture: Picture) -> Picture:
        if not is_wide(*self._colour_tags):
            return picture
        return tone_mapped(picture.astype(np.uint16) * np.uint16(257), *self._colour_tags)

    def _seconds(self, index: int) -> float:
        self._image.seek(index)
        self._image.load()
        stated = self._image.info.get("duration", 0)
        return (stated if stated > FASTEST_FRAME else USUAL_FRAME) / 1000


@contextmanager
def picture_file(path: Path) -> Iterator[PictureFile | None]:
    """Open a picture, or give None if the file is of another kind."""
    try:
        image = identified(path)
        if image is None:
            yield None
        else:
            with image:
                yield PictureFile(path, image)
    except Image.DecompressionBombError as error:
        raise too_many_pixels() from error
    except InputError:
        raise
    except (ValueError, SyntaxError, EOFError, RuntimeError) as error:  # by the format's plugin
        raise OSError(str(error).strip()) from error


def identified(path: Path) -> Image.Image | None:
    # Our own limit takes the place of Pillow's warning.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    try:
        return Image.open(path, formats=USUAL_FORMATS)
    except UnidentifiedImageError:
        _load_heif_plugin()
    try:
        return Image.open(path, formats=OTHER_FORMATS)
    except UnidentifiedImageError:
        return None


@cache
def _load_heif_plugin() -> None:
    import pi_heif  # type: ignore[import-untyped]

    pi_heif.register_heif_opener(thumbnails=False)


def _colour_tags(path: Path) -> tuple[int, int]:
    """Pillow does not pass on the transfer and the primaries, so FFmpeg is asked for them."""
    with suppress(av.FFmpegError, IndexError, AttributeError), open_container(path) as container:
        codec = container.streams.video[0].codec_context
        return codec.color_trc, codec.color_primaries
    return 0, 0


def _reduced_in_strips(image: Image.Image, factor: int) -> Image.Image:
    """Converting all of a large picture to RGB at once would take several copies of it."""
    strips = []
    for top in range(0, image.height, 64 * factor):
        strip = image.crop((0, top, image.width, min(top + 64 * factor, image.height)))
        strip.format = image.format
        strips.append(np.asarray(Image.fromarray(as_picture(strip)).reduce(factor)))
    return Image.fromarray(np.concatenate(strips))
