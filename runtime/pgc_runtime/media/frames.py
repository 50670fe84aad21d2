"""FFmpeg's frames as arrays."""

from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Interpolation
from numpy.typing import NDArray
from PIL import Image

from pgc_runtime.limits import check_pixels
from pgc_runtime.media.colour import from_ycgco, is_wide, tone_mapped
from pgc_runtime.media.fitting import WHOLE, Fit, Orientation, Size
from pgc_runtime.sensors.picture import Picture

YCGCO = 8
# The scaler refuses these matrices of ITU-T H.273, so it is given the nearest that it has.
NEAREST_MATRIX = {3: "DEFAULT", **dict.fromkeys(range(10, 18), "BT2020")}
SHRINKING = Interpolation.AREA | Interpolation.FULL_CHR_H_INT


def upright(frame: av.VideoFrame, pixel_aspect: Fraction | None, fit: Fit = WHOLE) -> Picture:
    """Return the frame in RGB as a player shows it: turned by its tag, with square pixels."""
    cut = fit.cut(square_size(frame, pixel_aspect), orientation_of(frame))
    rgb = _rgb(frame, cut.smallest)
    if cut.is_whole:
        return cut.orientation.upright(rgb)
    return cut(Image.fromarray(rgb), cut.smallest)


def square_size(frame: av.VideoFrame, pixel_aspect: Fraction | None) -> Size:
    width = max(round(frame.width * (pixel_aspect or 1)), 1)
    check_pixels(width, frame.height)
    return width, frame.height


def orientation_of(frame: av.VideoFrame) -> Orientation:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    # It sends a stored (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return Orientation(True, c < 0, b < 0)
    return Orientation(False, a < 0, d < 0)


def _rgb(frame: av.VideoFrame, size: Size) -> Picture:
    options: dict[str, Any] = {"width": size[0], "height": size[1], "threads": 1}
    if size[1] < frame.height:
        options["interpolation"] = SHRINKING
    tags = frame.color_trc, frame.color_primaries
    levels: Any
    if frame.colorspace == YCGCO and not frame.format.is_rgb:
        # With one matrix on both sides, the scaler only brings the planes to one size and depth.
        options |= {"src_colorspace": "DEFAULT", "dst_colorspace": "DEFAULT"}
        planes: Any = frame.to_ndarray(format="yuv444p16le", **options)
        levels = from_ycgco(np.moveaxis(planes, -1, 0), frame.color_range == ColorRange.JPEG)
        return tone_mapped(levels, *tags) if is_wide(*tags) else (levels >> 8).astype(np.uint8)
    if nearest := NEAREST_MATRIX.get(frame.colorspace):
        options |= {"src_colorspace": nearest, "dst_colorspace": nearest}
    if is_wide(*tags):
        levels = frame.to_ndarray(format="rgb48le", **options)
        return tone_mapped(levels, *tags)
    return frame.to_ndarray(format="rgb24", **options).astype(np.uint8, copy=False)


def channels_of(frame: av.AudioFrame) -> NDArray[Any]:
    """Return the frame's (channels, samples)."""
    samples = frame.to_ndarray()
    return samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T
