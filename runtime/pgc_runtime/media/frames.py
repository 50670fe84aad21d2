"""FFmpeg's frames as arrays."""

from fractions import Fraction
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from pgc_runtime.limits import check_pixels
from pgc_runtime.sensors.picture import Picture


def upright(frame: av.VideoFrame, pixel_aspect: Fraction | None) -> Picture:
    """Return the frame in RGB as a player shows it: turned by its tag, with square pixels."""
    width = max(round(frame.width * (pixel_aspect or 1)), 1)
    check_pixels(width, frame.height)
    picture = frame.to_ndarray(format="rgb24", width=width)
    return np.rot90(picture.astype(np.uint8, copy=False), round(frame.rotation / 90))


def channels_of(frame: av.AudioFrame) -> NDArray[Any]:
    """Return the frame's (channels, samples)."""
    samples = frame.to_ndarray()
    return samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T
