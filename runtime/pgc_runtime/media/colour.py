"""The colour conversions that FFmpeg's scaler lacks. Numbers for tags are those of ITU-T H.273."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from pgc_runtime.sensors.picture import Picture

PQ, HLG = 16, 18  # transfer characteristics
BT2020, DISPLAY_P3 = 9, 12  # primaries
TO_BT709 = {
    BT2020: [[1.6605, -0.5876, -0.0729], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1005, 1.1187]],
    DISPLAY_P3: [[1.2249, -0.2249, 0], [-0.0420, 1.0420, 0], [-0.0196, -0.0786, 1.0982]],
}
WHITE = 203  # nits: the white of paper in HDR, by ITU-R BT.2408
HLG_PEAK = 1000  # nits
GAMMA = 2.4  # of an ordinary display, by ITU-R BT.1886
KNEE = 0.8  # of white; brighter light is squeezed into what remains
LEVELS = 2**16


def is_wide(transfer: int, primaries: int) -> bool:
    """Whether RGB with these tags looks washed out on an ordinary display."""
    return transfer in (PQ, HLG) or primaries == BT2020


def tone_mapped(levels: NDArray[np.uint16], transfer: int, primaries: int) -> Picture:
    """Map (height, width, 3) 16-bit RGB in HDR or a wide gamut to ordinary bytes."""
    light = _light(transfer)[levels]
    if matrix := TO_BT709.get(primaries):
        light = np.maximum(light @ np.array(matrix, np.float32).T, 0)
    if transfer in (PQ, HLG):
        peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2])[..., None]
        over = np.maximum(peak - KNEE, 0)  # scaling all three colours alike keeps the hue
        light *= (KNEE + (1 - KNEE) * over / (over + 1 - KNEE)) / (KNEE + over)
    return (255 * np.minimum(light, 1) ** np.float32(1 / GAMMA) + 0.5).astype(np.uint8)


@cache
def _light(transfer: int) -> NDArray[np.float32]:
    """Return the light of each level, with white at 1. The curves are those of ITU-R BT.2100."""
    signal = np.linspace(0, 1, LEVELS)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        light = ratio ** (16384 / 2610) * 10_000 / WHITE
    elif transfer == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        # The display's gamma goes on each colour, as in FFmpeg's zscale.
        light = np.where(signal < 0.5, signal**2 / 3, bright) ** 1.2 * HLG_PEAK / WHITE
    else:
        light = signal**GAMMA
    return light.astype(np.float32)


def from_ycgco(planes: NDArray[np.uint16], is_full_range: bool) -> NDArray[np.uint16]:
    """Map (3, height, width) 16-bit Y, Cg and Co to (height, width, 3) 16-bit RGB."""
    black, luma_span, chroma_span = (0, 255, 255) if is_full_range else (16, 219, 224)
    levels = planes.astype(np.float32) / 256
    luma, (green, orange) = (levels[0] - black) / luma_span, (levels[1:] - 128) / chroma_span
    rgb = np.stack([luma - green + orange, luma + green, luma - green - orange], axis=-1)
    return (rgb.clip(0, 1) * (LEVELS - 1)).astype(np.uint16)
