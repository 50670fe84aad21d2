"""A camera's background, and the boxes of what stands out from it."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgc_runtime.extras import require
from pgc_runtime.inference.result import Box
from pgc_runtime.inference.subjects.boxes import area, padded, slices
from pgc_runtime.sensors.picture import Picture

PIXELS = 90_000  # of the small picture in which motion is sought; kernels are sized for it
SMALLEST = 0.0004  # the share of the picture that a subject covers at least
MOST_BOXES = 32
CONTRAST = 0.1  # the least change that counts, as a share of the picture's brightness
DEVIATIONS = 4.0  # and as a multiple of a pixel's usual change
FAINTEST = 6.0  # and in levels, of 255
MEMORY = 5.0  # seconds in which the background takes in a change
UPHEAVAL = 0.5  # the share of the picture whose change starts the background again
OWN_OUTLINE = 0.35  # the least share of an outline that is in the picture, and not the background
SAME_TEXTURE = 0.6

Levels = NDArray[np.float32]  # (height, width, 3), or (height, width)
Mask = NDArray[np.uint8]  # (height, width), of 0 and 1


@cache
def opencv() -> Any:
    cv2 = require("cv2")
    cv2.setNumThreads(1)  # the pictures are small, and its idle threads spin on the engine's cores
    return cv2


class Background:
    """A running mean and deviation of each pixel. `picture` is the empty scene at full size."""

    def __init__(self, picture: Picture) -> None:
        self.picture = picture.copy()
        self.restarts = 0
        self._mean = _small(picture)
        self._deviation = np.zeros(self._mean.shape[:2], np.float32)
        self._age = np.zeros_like(self._deviation)  # seconds for which a pixel has stood out
        self._since_copy = 0.0

    def step(self, picture: Picture, seconds: float, held: Sequence[Box] = ()) -> list[Box]:
        """Return what stands out, largest first, and learn from the rest.

        `seconds` have passed since the last picture. What lies in a `held` box never fades.
        """
        cv2, small = opencv(), _small(picture)
        free = _outside(held, self._age.shape)
        least = max(CONTRAST * float(small[::4, ::4].mean()), FAINTEST)
        change = _distance(small, self._mean)
        if change[::4, ::4].mean() > least / 8:
            is_upheaval = _share(change > least, free) > UPHEAVAL
            self._steady(small, picture, change)
            self._relight(small, free)
            change = _distance(small, self._mean)
            if is_upheaval and _share(change > least, free) > UPHEAVAL / 2:
                self._take(small, picture, free)
                self.restarts += 1
                change *= 1 - free
        limit = np.maximum(DEVIATIONS * self._deviation, max(least, DEVIATIONS * _noise(change)))
        mask = self._foreground(small, change, limit)
        boxes, ghosts = self._boxes(small, mask)

        self._age = (self._age + seconds * (1 + 4 * ghosts)) * (mask & free)
        if (stale := self._age > MEMORY).any():
            self._take(small, picture, cv2.dilate(stale.view(np.uint8), None, iterations=3) & free)
        rate, calm = -math.expm1(-seconds / MEMORY), free & _outside(boxes, free.shape)
        cv2.accumulateWeighted(small, self._mean, rate, calm)
        cv2.accumulateWeighted(np.minimum(change, limit), self._deviation, rate, free)
        self._since_copy += seconds
        if self._since_copy >= MEMORY / 5:
            self._since_copy = 0
            self._copy(picture, calm & (change < limit))
        return boxes

    def _steady(self, small: Levels, picture: Picture, change: Levels) -> None:
        """Move the background with a camera that shakes."""
        cv2 = opencv()
        if min(change.shape) < 16:
            return
        greys = [cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in (self._mean, small)]
        window = cv2.createHanningWindow(change.shape[::-1], cv2.CV_32F)
        shift = np.round(cv2.phaseCorrelate(*greys, window)[0])
        if not (np.isfinite(shift).all() and shift.any()):
            return
        moved = _shifted(self._mean, shift, small)
        after = _distance(small, moved)
        if (after < change)[::4, ::4].sum() < 1.5 * (after > change)[::4, ::4].sum():
            return  # it is a subject that moved
        self._mean, self._deviation = moved, _shifted(self._deviation, shift, self._deviation)
        self.picture = _shifted(self.picture, shift * len(picture) / len(small), picture)

    def _relight(self, small: Levels, free: Mask) -> None:
        """Give the background the picture's exposure and colour, by least absolute deviations."""
        is_free = free[::8, ::8] > 0
        old, new = (x[::8, ::8][is_free].astype(float) for x in (self._mean, small))
        if len(old) < free.size / 8**2 / 4:
            return
        terms, gaps = np.c_[old, np.full(len(old), 16.0)], new - old
        errors = before = np.abs(gaps).max(1)
        for _ in range(5):
            weighted = terms.T / (errors + 1)
            fit = np.linalg.solve(weighted @ terms + len(old) * np.eye(4), weighted @ gaps)
            errors = np.abs(gaps - terms @ fit).max(1)
        if np.median(errors) < np.median(before) - 1:
            matrix = np.eye(3, 4) + fit.T * [1, 1, 1, 16]
            self._mean = opencv().transform(self._mean, matrix).clip(0, 255)
            self.picture = opencv().transform(self.picture, matrix)

    def _foreground(self, small: Levels, change: Levels, limit: Levels) -> Mask:
        """Keep the changes near a new edge. Light alone scales its surroundings smoothly."""
        cv2 = opencv()
        mask: Mask = cv2.morphologyEx((change > limit).view(np.uint8), cv2.MORPH_OPEN, None)
        if not mask.any():
            return mask
        now, before = (cv2.blur(x, (15, 15)) for x in (small, self._mean))
        scaled = _distance(small, self._mean * (now + FAINTEST) / (before + FAINTEST))
        shifted = _distance(small - now, self._mean - before)
        edges = (np.minimum(scaled, shifted) > limit / 2).view(np.uint8) & mask
        return mask & cv2.dilate(edges, None, iterations=3)

    def _boxes(self, small: Levels, mask: Mask) -> tuple[list[Box], Mask]:
        """Return the subjects' boxes, and the mask of ghosts: places that something has left."""
        cv2, (height, width) = opencv(), mask.shape
        closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, None, iterations=3)
        contours = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        boxes, ghosts = [], np.zeros_like(mask)
        for contour in (x for x in contours if cv2.contourArea(x) >= SMALLEST * mask.size):
            now, before = (_gradients(x, contour[:, 0]) for x in (small, self._mean))
            x, y, across, down = cv2.boundingRect(contour)
            inside = np.argwhere(closed[y : y + down, x : x + across])[::3, ::-1] + [x, y]
            a, b = (_gradients(x, inside) for x in (small, self._mean))
            is_same = (a * b).sum() > SAME_TEXTURE * np.sqrt((a * a).sum() * (b * b).sum())
            if (
                not is_same
                and (now * (now - before)).sum() > OWN_OUTLINE * np.square(now - before).sum()
            ):
                boxes.append((x / width, y / height, across / width, down / height))
            else:
                cv2.drawContours(ghosts, [contour], 0, 1, cv2.FILLED)
        self.debug = mask, ghosts
        return sorted(boxes, key=area, reverse=True)[:MOST_BOXES], ghosts

    def _take(self, small: Levels, picture: Picture, where: Mask) -> None:
        opencv().copyTo(small, where, self._mean)
        self._copy(picture, where)

    def _copy(self, picture: Picture, where: Mask) -> None:
        cv2 = opencv()
        large = cv2.resize(where, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        cv2.copyTo(picture, large, self.picture)


def _small(picture: Picture) -> Levels:
    cv2, (height, width) = opencv(), picture.shape[:2]
    scale = min(math.sqrt(PIXELS / (height * width)), 1)
    size = math.ceil(width * scale), math.ceil(height * scale)
    while picture.shape[1] >= 2 * size[0] and picture.shape[0] >= 2 * size[1]:
        half = picture.shape[1] // 2, picture.shape[0] // 2  # far quicker than any other factor
        picture = cv2.resize(picture, half, interpolation=cv2.INTER_LINEAR)
    small = cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR)
    return cv2.GaussianBlur(small.astype(np.float32), (3, 3), 0)


def _distance(a: Levels, b: Levels) -> Levels:
    """Return each pixel's largest difference in any colour."""
    cv2 = opencv()
    red, green, blue = cv2.split(cv2.absdiff(a, b))
    return cv2.max(cv2.max(red, green), blue)


def _noise(change: Levels) -> float:
    return float(np.quantile(change[::8, ::8], 0.25))


def _share(is_set: NDArray[np.bool_], where: Mask) -> float:
    return np.count_nonzero(is_set & where) / where.size


def _outside(boxes: Sequence[Box], shape: tuple[int, ...]) -> Mask:
    mask = np.ones(shape, np.uint8)
    for box in boxes:
        mask[slices(padded(box, 0.1), shape)] = 0
    return mask


def _shifted(array: NDArray[Any], shift: NDArray[Any], border: NDArray[Any]) -> NDArray[Any]:
    cv2, matrix = opencv(), np.c_[np.eye(2), shift]
    size, keep = array.shape[1::-1], cv2.BORDER_TRANSPARENT
    return cv2.warpAffine(array, matrix, size, border.copy(), cv2.INTER_NEAREST, keep)


def _gradients(levels: Levels, points: NDArray[Any]) -> Levels:
    """Map (n, 2) columns and rows to (2, n, 3) differences across and down."""
    (x, y), (height, width) = points.T, levels.shape[:2]
    across = levels[y, np.minimum(x + 2, width - 1)] - levels[y, np.maximum(x - 2, 0)]
    down = levels[np.minimum(y + 2, height - 1), x] - levels[np.maximum(y - 2, 0), x]
    return np.stack([across, down])
