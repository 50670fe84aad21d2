"""FFmpeg's frames as arrays."""

import threading
from collections import defaultdict
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.audio.frame import format_dtypes
from av.audio.plane import AudioPlane
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from pgc_runtime.limits import check_pixels
from pgc_runtime.media.colour import from_ycgco, is_wide, tone_mapped
from pgc_runtime.media.fitting import WHOLE, Fit, Orientation, Size
from pgc_runtime.sensors.picture import Picture

YCGCO = 8
# The scaler refuses these matrices of ITU-T H.273, so it is given the nearest that it has.
NEAREST_MATRIX = {3: 2, **dict.fromkeys(range(10, 18), 9)}
FULL_CHROMA = 0x2000  # SWS_FULL_CHR_H_INT, which PyAV 17 does not name
# The scaler has these of Pillow's filters, and like Pillow it widens them when it shrinks.
FILTERS = {Image.Resampling[x]: Interpolation[x] for x in ("BILINEAR", "BICUBIC", "LANCZOS")}

_of_thread = threading.local()


def upright(frame: av.VideoFrame, pixel_aspect: Fraction | None, fit: Fit = WHOLE) -> Picture:
    """Return the frame in RGB as a player shows it: turned by its tag, with square pixels."""
    cut = fit.cut(square_size(frame, pixel_aspect), orientation_of(frame))
    if cut.is_whole:
        return cut.orientation.upright(_rgb(frame, cut.size, Interpolation.BILINEAR))
    if cut.box == (0, 0, *cut.size) and cut.resample in FILTERS:
        return cut.orientation.upright(_rgb(frame, cut.target, FILTERS[cut.resample]))
    return cut(Image.fromarray(_rgb(frame, cut.smallest, Interpolation.AREA)), cut.smallest)


def square_size(frame: av.VideoFrame, pixel_aspect: Fraction | None) -> Size:
    width = max(round(frame.width * (pixel_aspect or 1)), 1)
    check_pixels(width, frame.height)
    return width, frame.height


def orientation_of(frame: av.VideoFrame) -> Orientation:
    # In PyAV 17, `frame.side_data` makes a cycle that keeps the frame in memory.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return Orientation()
    # It sends a stored (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return Orientation(True, c < 0, b < 0)
    return Orientation(False, a < 0, d < 0)


def _rgb(frame: av.VideoFrame, size: Size, shrinking: Interpolation) -> Picture:
    options: dict[str, Any] = {"width": size[0], "height": size[1], "threads": 1}
    if size[1] < frame.height:
        options["interpolation"] = int(shrinking) | FULL_CHROMA
    tags = frame.color_trc, frame.color_primaries
    if frame.colorspace == YCGCO and not frame.format.is_rgb:
        # With one matrix on both sides, the scaler only brings the planes to one size and depth.
        options |= {"src_colorspace": "DEFAULT", "dst_colorspace": "DEFAULT"}
        planes = _scaled(frame, "yuv444p16le", options).to_ndarray()
        frame.colorspace = YCGCO  # PyAV 17 leaves it changed
        levels = from_ycgco(np.moveaxis(planes, -1, 0), frame.color_range == ColorRange.JPEG)
        return tone_mapped(levels, *tags) if is_wide(*tags) else (levels >> 8).astype(np.uint8)
    frame.colorspace = NEAREST_MATRIX.get(frame.colorspace, frame.colorspace)
    if is_wide(*tags):
        return tone_mapped(_scaled(frame, "rgb48le", options).to_ndarray(), *tags)
    if size[1] < frame.height and frame.format.name == "yuv420p":
        # In two steps the scaler has vector code for each, and takes half the time.
        frame = _scaled(frame, "yuv444p", options)
    return _scaled(frame, "rgb24", options).to_ndarray()


def _scaled(frame: av.VideoFrame, form: str, options: dict[str, Any]) -> Any:
    if not hasattr(_of_thread, "scalers"):  # PyAV 17 would set one up for every frame
        _of_thread.scalers = defaultdict(VideoReformatter)
    return _of_thread.scalers[form].reformat(frame, format=form, **options)


def channels_of(frame: av.AudioFrame) -> NDArray[Any]:
    """Return the frame's (channels, samples)."""
    if not frame.format.is_planar:
        return frame.to_ndarray().reshape(frame.samples, -1).T
    # PyAV 17's own list of planes runs past its end from eight channels on, and crashes.
    planes: list[Any] = [AudioPlane(frame, x) for x in range(frame.layout.nb_channels)]
    dtype = format_dtypes[frame.format.name]
    return np.array([np.frombuffer(plane, dtype, frame.samples) for plane in planes])
