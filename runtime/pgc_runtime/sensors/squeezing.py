"""Show all of a zone to a model that would keep only its middle."""

import numpy as np
from PIL import Image

from pgc_runtime.sensors.picture import Picture, Pixels


def crops(pixels: Pixels | None) -> bool:
    return bool(pixels and (pixels.keeps_shape or pixels.resized != pixels.size))


def squeezed(picture: Picture, pixels: Pixels) -> Picture:
    """Fit all of a picture into what the model keeps, and add the border that it cuts off."""
    resample = Image.Resampling[pixels.resample.upper()]
    kept = Image.fromarray(np.ascontiguousarray(picture)).resize(pixels.size[::-1], resample)
    spans = zip(pixels.spans(*pixels.resized, whole=True), pixels.size, strict=True)
    border = [(x.offset, x.resized - size - x.offset) for x, size in spans]
    return np.pad(np.asarray(kept), [*border, (0, 0)], "edge")
