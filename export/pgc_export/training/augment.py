"""Random changes that keep a clip's class, and blanks that stand for an idle sensor."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pgc_runtime.sensors.sound import Floats

SHORT_SOUND = 0.9  # of a window


def _spread(count: int, *shape: int) -> Tensor:
    """Draw evenly from -1 to 1."""
    return 2 * torch.rand(count, *shape) - 1


def vary_sound(fbank: Tensor, padding: float) -> Tensor:
    """Change the level and tilt of (n, rows, bins), and hide one band and one stretch."""
    count, rows, bins = fbank.shape
    recorded = (fbank - padding).abs().amax(dim=2, keepdim=True) > 1e-2
    level = 0.4 * _spread(count, 1, 1) + 0.2 * _spread(count, 1, 1) * torch.linspace(-1, 1, bins)
    hidden = _stripe(count, rows)[:, :, None] | _stripe(count, bins)[:, None, :]
    varied = torch.where(hidden, fbank.mean(dim=(1, 2), keepdim=True), fbank) + level
    return torch.where(recorded, varied, fbank)


def _stripe(count: int, length: int) -> Tensor:
    distance = (torch.linspace(0, 1, length) - torch.rand(count, 1)).abs()
    return distance < 0.04 * _spread(count, 1)


def vary_picture(pixels: Tensor) -> Tensor:
    """Shift, turn and scale (n, 3, size, size) a little, and change its contrast and colour."""
    count, colours = pixels.shape[:2]
    warp = torch.eye(2, 3) + 0.1 * _spread(count, 2, 3)
    grid = functional.affine_grid(warp, list(pixels.shape), align_corners=False)
    warped = functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)
    return warped * (1 + 0.2 * _spread(count, 1, 1, 1)) + 0.15 * _spread(count, colours, 1, 1)


def vary_waveform(sound: Floats, samples: int, rng: np.random.Generator) -> Floats:
    """Return a whole window as a microphone might give it: moved, louder or softer, over a hiss."""
    window = np.zeros(samples, np.float32)
    start = rng.integers(samples - len(sound) + 1)
    shift = rng.integers(samples) if len(sound) > samples * SHORT_SOUND else 0
    window[start : start + len(sound)] = np.roll(sound, shift)
    hiss = sound.std() * 10 ** rng.uniform(-3, -1) * rng.standard_normal(samples)
    return ((window + hiss) * 10 ** rng.uniform(-0.4, 0.4)).astype(np.float32)


def blank_sound(fbank: Tensor) -> Tensor:
    """Hold each sound's quietest row, with or without a hiss: the room with nothing in it."""
    quietest = fbank[torch.arange(len(fbank)), fbank.mean(dim=2).argmin(dim=1)]
    return quietest[:, None, :] + 0.3 * torch.rand(len(fbank), 1, 1) * torch.randn_like(fbank)


def blank_picture(pixels: Tensor) -> Tensor:
    """Keep only each picture's light, and fill most with clutter: a view of something else."""
    count, shape = len(pixels), pixels.shape[2:]
    light = functional.interpolate(
        functional.adaptive_avg_pool2d(pixels, 2), shape, mode="bilinear"
    )

    def texture(channels: int) -> Tensor:
        total = torch.zeros(count, channels, *shape)
        for octave in range(1, 7):
            cells = [int(2 ** (octave + x)) for x in torch.rand(2) - 0.5]
            grid = torch.randn(count, channels, *cells) * torch.rand(count, 1, 1, 1) ** 2
            total += functional.interpolate(grid, shape, mode="bicubic") / octave**0.5
        return total

    def surface() -> Tensor:
        return (
            0.7 * torch.randn(count, 1, 1, 1) + texture(1) + torch.rand(count, 1, 1, 1) * texture(3)
        )

    edge = torch.sigmoid(20 * texture(1))
    clutter = (edge * surface() + (1 - edge) * surface()).clamp(-2, 2.4)
    return torch.where(torch.rand(count, 1, 1, 1) < 0.8, clutter, light)
