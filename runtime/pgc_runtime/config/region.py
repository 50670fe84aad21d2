"""The part of a picture that a model looks at."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pgc_core import InputError

FURTHEST = 1.001  # that a region in fractions may reach, as its numbers are rounded


@dataclass(frozen=True)
class Region:
    """A part of a picture: in fractions of it if no number is above 1, and otherwise in pixels."""

    left: float = 0
    top: float = 0
    width: float = 1
    height: float = 1

    @classmethod
    def of(cls, numbers: Sequence[float | str]) -> "Region":
        try:
            left, top, width, height = map(float, numbers)
            if not (left >= 0 and top >= 0 and 0 < width < math.inf and 0 < height < math.inf):
                raise ValueError
        except (ValueError, TypeError) as error:
            raise InputError(
                f"the region is {numbers}; give left, top, width and height, such as 0.5,0,0.5,1"
            ) from error
        return cls(left, top, width, height)

    @property
    def numbers(self) -> tuple[float, float, float, float]:
        return self.left, self.top, self.width, self.height

    def in_fractions(self, height: int, width: int) -> "Region":
        """Return the same part of this picture, in a form that holds at any other size."""
        rows, columns = self.slices(height, width)
        if max(self.numbers) <= 1:
            return self
        across, down = columns.stop - columns.start, rows.stop - rows.start
        return Region(columns.start / width, rows.start / height, across / width, down / height)

    def contains(self, across: float, down: float) -> bool:
        """Tell whether a point lies in it, or on its edge. Both are in fractions."""
        across, down = (round(x, 6) for x in (across - self.left, down - self.top))
        return 0 <= across <= round(self.width, 6) and 0 <= down <= round(self.height, 6)

    def overlap(self, other: "Region") -> float:
        """Return the area that two have in common, over the area of their union."""
        across = min(x.left + x.width for x in (self, other)) - max(self.left, other.left)
        down = min(x.top + x.height for x in (self, other)) - max(self.top, other.top)
        common = max(across, 0) * max(down, 0)
        return common / (self.width * self.height + other.width * other.height - common)

    @property
    def reaches_past(self) -> bool:
        """Whether it is in fractions, and fits no picture."""
        reach = max(self.left + self.width, self.top + self.height)
        return max(self.numbers) <= 1 and reach > FURTHEST

    def slices(self, height: int, width: int) -> tuple[slice, slice]:
        """Fractions give at least one pixel of a picture of any size."""

        def span(start: float, length: float, side: int) -> slice:
            if max(self.numbers) > 1:
                return slice(round(start), round(start + length))
            first = min(round(start * side), side - 1)
            return slice(first, max(min(round((start + length) * side), side), first + 1))

        rows, columns = span(self.top, self.height, height), span(self.left, self.width, width)
        fits = rows.start < rows.stop <= height and columns.start < columns.stop <= width
        if self.reaches_past or not fits:
            raise InputError(
                f"the region {self.numbers} does not fit a picture of {width} x {height}; "
                "give left, top, width and height within it, or as fractions, which fit any size"
            )
        return rows, columns
