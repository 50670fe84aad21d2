"""A camera's background, and the boxes of what stands out from it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgc_runtime.extras import require
from pgc_runtime.inference.result import Box
from pgc_runtime.inference.subjects.boxes import area, padded, slices
from pgc_runtime.sensors.picture import Picture

PIXELS = 90_000  # of the small picture in which motion is sought
SMALLEST = 0.0004  # the share of the picture that a subject covers at least
MOST_BOXES = 32
CONTRAST = 0.12  # the least change that counts, as a share of the picture's brightness
DEVIATIONS = 4.0  # and as a multiple of a pixel's usual change
MEMORY = 5.0  # seconds in which the background follows a change
UPHEAVAL = 0.5  # the share of the picture whose change starts the background again

Levels = NDArray[np.float32]
Mask = NDArray[np.uint8]


class Background:
    """`picture` is the scene without its subjects, at full size."""

    def __init__(self, picture: Picture) -> None:
        self._cv2 = require("cv2")
        self._cv2.setNumThreads(1)
        self.picture = picture.copy()
        self._mean = self._small(picture)
        self._deviation = np.zeros(self._mean.shape[:2], np.float32)
        self._age = np.zeros_like(self._deviation)

    def find(self, picture: Picture) -> list[Box] | None:
        """Return what stands out, largest first, or None for another scene. Nothing is learned."""
        if picture.shape != self.picture.shape:
            return None
        mask = self._compare(self._small(picture))[1]
        return None if mask.mean() > UPHEAVAL else self._boxes(mask)

    def step(self, picture: Picture, seconds: float, held: Sequence[Box]) -> list[Box]:
        """Find what stands out, and learn from the rest. What lies in `held` never fades."""
        cv2, small = self._cv2, self._small(picture)
        change, mask = self._compare(small)
        free = np.ones_like(mask)
        for box in held:
            free[slices(padded(box, 0.1), free.shape)] = 0
        self._age = (self._age + seconds) * (mask & free)
        stale = (self._age > MEMORY).astype(np.uint8) if mask.mean() < UPHEAVAL else free
        cv2.copyTo(small, stale, self._mean)
        mask &= 1 - stale
        rate, calm = (
            1 - math.exp(-seconds / MEMORY),
            free & (1 - cv2.dilate(mask, None, iterations=3)),
        )
        cv2.accumulateWeighted(small, self._mean, rate, calm)
        cv2.accumulateWeighted(
            np.minimum(change, self._deviation * 2 + 5), self._deviation, rate, free
        )
        cv2.copyTo(picture, cv2.resize(calm, picture.shape[1::-1], interpolation=0), self.picture)
        return self._boxes(mask)

    def _small(self, picture: Picture) -> Levels:
        cv2, (height, width) = self._cv2, picture.shape[:2]
        scale = min(math.sqrt(PIXELS / (height * width)), 1)
        size = math.ceil(width * scale), math.ceil(height * scale)
        small = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(small.astype(np.float32), (3, 3), 0)

    def _compare(self, small: Levels) -> tuple[Levels, Mask]:
        cv2 = self._cv2
        red, green, blue = cv2.split(cv2.absdiff(small, self._mean))
        change = cv2.max(cv2.max(red, green), blue)
        least = max(CONTRAST * float(small[::4, ::4].mean()), 5)
        mask = (change > np.maximum(DEVIATIONS * self._deviation, least)).astype(np.uint8)
        return change, cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))

    def _boxes(self, mask: Mask) -> list[Box]:
        cv2, (height, width) = self._cv2, mask.shape
        closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
        contours: Any = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        large = [
            cv2.boundingRect(x) for x in contours if cv2.contourArea(x) >= SMALLEST * mask.size
        ]
        boxes = [(x / width, y / height, w / width, h / height) for x, y, w, h in large]
        return sorted(boxes, key=area, reverse=True)[:MOST_BOXES]
