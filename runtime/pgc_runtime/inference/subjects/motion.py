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
SAME_TEXTURE = 0.6  # the correlation with the background above which only the light has changed
LARGEST_JOLT = 0.1  # of the camera, as a share of the picture's width
NEIGHBOURHOOD = (11, 11)  # in pixels of the small picture
LARGEST_GAIN = 3.0  # of a neighbourhood's contrast, by light alone
GHOST_HASTE = 4  # how many times over a ghost fades sooner

Levels = NDArray[np.float32]  # (height, width, 3), or (height, width)
Mask = NDArray[np.uint8]  # (height, width), of 0 and 1
Points = NDArray[np.intp]  # (n, 2), of columns and rows


@cache
def opencv() -> Any:
    cv2 = require("cv2")
    cv2.setNumThreads(1)  # the pictures are small, and its idle threads spin on the engine's cores
    return cv2


class Background:
    """A running mean and deviation of each pixel. `picture` is the empty scene at full size."""

    def __init__(self, picture: Picture) -> None:
        self.picture = picture.copy()
        self._mean = _small(picture)
        self._deviation = np.zeros(self._mean.shape[:2], np.float32)
        self._age = np.zeros_like(self._deviation)  # seconds for which a pixel has stood out
        self._since_copy = 0.0
        self.seconds = 0.0  # since the first picture

    def erase(self, box: Box) -> None:
        """Paint a subject out of `picture`, from what surrounds its box."""
        cv2, hole = opencv(), np.zeros(self.picture.shape[:2], np.uint8)
        hole[slices(box, hole.shape)] = 1
        around = slices(padded(box, 0.1), hole.shape)
        part, hole = self.picture[around], hole[around]
        small = (cv2.resize(x, (32, 32), interpolation=cv2.INTER_AREA) for x in (part, hole))
        filled = cv2.resize(cv2.inpaint(*small, 3, cv2.INPAINT_TELEA), hole.shape[::-1])
        part[hole > 0] = filled[hole > 0]

    def step(
        self,
        picture: Picture,
        seconds: float,
        passing: Sequence[Box] = (),
        resting: Sequence[Box] = (),
    ) -> list[Box]:
        """Return what stands out, largest first, and learn from the rest.

        `seconds` have passed since the last picture. What is in a `passing` or a `resting` box
        does not fade, and what rests is still found under a lamp or a shadow.
        """
        cv2, small, free = (
            opencv(),
            _small(picture),
            _outside([*passing, *resting], self._age.shape),
        )
        least = max(CONTRAST * float(small[::4, ::4].mean()), FAINTEST)
        change = _distance(small, self._mean)
        if is_stirred := change[::4, ::4].mean() > least / 8:
            self._explain(small, picture, free, least)
            change = _distance(small, self._mean)
        noise = float(np.quantile(change[::8, ::8], 0.25))
        usual = np.maximum(cv2.dilate(self._deviation, None), noise)
        limit = np.maximum(DEVIATIONS * usual, least)
        mask, change = self._foreground(small, change, limit)
        boxes, ghosts = self._boxes(small, mask, 1 - _outside(resting, free.shape))

        calm = free & _outside(boxes, free.shape)
        if is_stirred:
            self._shade(small, calm & (1 - mask))
        self._age = (self._age + np.float32(seconds) * (1 + GHOST_HASTE * ghosts)) * (mask & free)
        if (is_stale := self._age > MEMORY).any():
            stale = cv2.dilate(is_stale.view(np.uint8), None, iterations=3) & free
            cv2.copyTo(small, stale, self._mean)
            self._copy(picture, stale)
        rate = -math.expm1(-seconds / MEMORY)
        cv2.accumulateWeighted(small, self._mean, rate, calm)
        cv2.accumulateWeighted(np.minimum(change, limit), self._deviation, rate, free)
        self._since_copy += seconds
        self.seconds += seconds
        if self._since_copy >= MEMORY / 5:
            self._since_copy = 0
            self._copy(picture, calm & (change < limit))
        return boxes

    def _explain(self, small: Levels, picture: Picture, free: Mask, least: float) -> None:
        """Put a change down to the camera or the light, and start again if much is left over."""

        def changed() -> float:
            return float(((_distance(small, self._mean) > least) & free).mean())

        is_upheaval = changed() > UPHEAVAL
        self._steady(small, picture)
        self._relight(small, free)
        if is_upheaval:
            self._shade(small, free & (_distance(small, self._mean) < 4 * least))
            if changed() > UPHEAVAL / 2:
                self._restart(small, picture, free)

    def _steady(self, small: Levels, picture: Picture) -> None:
        """Move the background with a camera that shakes."""
        cv2, shape = opencv(), self._age.shape
        if min(shape) < 16:
            return
        greys = (cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in (self._mean, small))
        before, now = (x - cv2.blur(x, (9, 9)) for x in greys)
        window = cv2.createHanningWindow(shape[::-1], cv2.CV_32F)
        shift = np.round(cv2.phaseCorrelate(before * window, now * window)[0])
        if not 0 < np.hypot(*shift) < LARGEST_JOLT * small.shape[1]:
            return
        gains = np.abs(now - before) - np.abs(now - _shifted(before, shift, before))
        if np.count_nonzero(gains > 1) > 2 * np.count_nonzero(gains < -1):  # or a subject moved
            self._mean = _shifted(self._mean, shift, small)
            self._deviation = _shifted(self._deviation, shift, self._deviation)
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

    def _shade(self, small: Levels, where: Mask) -> None:
        """Give the background the picture's broad light and shade, as seen `where`."""
        cv2, weights = opencv(), where[::4, ::4, None]
        now, before = (
            cv2.GaussianBlur(x[::4, ::4] * weights, (0, 0), 6) + 1 for x in (small, self._mean)
        )
        self._mean *= cv2.resize(now / before, where.shape[::-1])

    def _restart(self, small: Levels, picture: Picture, free: Mask) -> None:
        """Take the picture as the background, with no seam around what is held."""
        cv2 = opencv()
        shares = cv2.blur(cv2.erode(free, None, iterations=7).astype(np.float32), (15, 15))
        self._mean += shares[..., None] * (small - self._mean)
        self._copy(picture, free)

    def _foreground(self, small: Levels, change: Levels, limit: Levels) -> tuple[Mask, Levels]:
        """Return the changed pixels near a new edge, and the change that light does not explain.

        Light gives each small neighbourhood one gain and one offset, which a regression finds.
        """
        cv2 = opencv()
        mask = cv2.morphologyEx((change > limit).view(np.uint8), cv2.MORPH_OPEN, None)
        if not mask.any():
            return mask, change
        now, before = (x - cv2.blur(x, NEIGHBOURHOOD) for x in (small, self._mean))
        y, x = (cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in (now, before))
        covariance, variance = (cv2.blur(x * z, NEIGHBOURHOOD) + FAINTEST for z in (y, x))
        gain = (covariance / variance).clip(1 / LARGEST_GAIN, LARGEST_GAIN)
        unexplained = 2 * _distance(now, before * cv2.merge([gain] * 3))  # an edge's two sides
        edges = (unexplained > limit).view(np.uint8) & mask
        return mask & cv2.dilate(edges, None, iterations=3), np.minimum(change, unexplained)

    def _boxes(self, small: Levels, mask: Mask, resting: Mask) -> tuple[list[Box], Mask]:
        """Return the subjects' boxes, and the mask of ghosts: changes that are no new thing."""
        closed = opencv().morphologyEx(mask, opencv().MORPH_CLOSE, None, iterations=3)
        boxes, ghosts = self._sift(small, closed, 1)
        held, _ = self._sift(small, ghosts & resting, 2)  # which get the benefit of the doubt
        return sorted(boxes + held, key=area, reverse=True)[:MOST_BOXES], ghosts

    def _sift(self, small: Levels, mask: Mask, leniency: float) -> tuple[list[Box], Mask]:
        cv2, (height, width) = opencv(), mask.shape
        contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        boxes, ghosts = [], np.zeros_like(mask)
        for contour in (x for x in contours if cv2.contourArea(x) >= SMALLEST * mask.size):
            x, y, across, down = cv2.boundingRect(contour)
            inside = np.argwhere(mask[y : y + down, x : x + across])[::3, ::-1] + [x, y]
            if (
                leniency * self._own_outline(small, contour[:, 0]) > OWN_OUTLINE
                and leniency * (1 - self._likeness(small, inside)) > 1 - SAME_TEXTURE
            ):
                boxes.append((x / width, y / height, across / width, down / height))
            else:
                cv2.drawContours(ghosts, [contour], 0, 1, cv2.FILLED)
        return boxes, ghosts & mask

    def _own_outline(self, small: Levels, points: Points) -> float:
        """Return 1 where an outline is only in the picture, and 0 where something has left it."""
        now, before = (_gradients(x, points) for x in (small, self._mean))
        return float((now * (now - before)).sum() / (np.square(now - before).sum() + 1))

    def _likeness(self, small: Levels, points: Points) -> float:
        """Return the correlation of two textures, which is near 1 under a shadow or a lamp."""
        now, before = (_gradients(x, points) for x in (small, self._mean))
        return float((now * before).sum() / (np.linalg.norm(now) * np.linalg.norm(before) + 1))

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


def _outside(boxes: Sequence[Box], shape: tuple[int, ...]) -> Mask:
    mask = np.ones(shape, np.uint8)
    for box in boxes:
        mask[slices(padded(box, 0.1), shape)] = 0
    return mask


def _shifted(array: NDArray[Any], shift: NDArray[Any], border: NDArray[Any]) -> NDArray[Any]:
    cv2, matrix = opencv(), np.c_[np.eye(2), shift]
    size, keep = array.shape[1::-1], cv2.BORDER_TRANSPARENT
    return cv2.warpAffine(array, matrix, size, border.copy(), cv2.INTER_NEAREST, keep)


def _gradients(levels: Levels, points: Points) -> Levels:
    """Return the (2, n, 3) differences across and down, at n points."""
    (x, y), (height, width) = points.T, levels.shape[:2]
    across = levels[y, np.minimum(x + 2, width - 1)] - levels[y, np.maximum(x - 2, 0)]
    down = levels[np.minimum(y + 2, height - 1), x] - levels[np.maximum(y - 2, 0), x]
    return np.stack([across, down])
