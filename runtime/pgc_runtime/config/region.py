"""The part of a picture that a model looks at."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pgc_core import InputError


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

    def slices(self, height: int, width: int) -> tuple[slice, slice]:
        down, across = (height, width) if max(self.numbers) <= 1 else (1, 1)
        rows = slice(round(self.top * down), round((self.top + self.height) * down))
        columns = slice(round(self.left * across), round((self.left + self.width) * across))
        if not (rows.start < rows.stop <= height and columns.start < columns.stop <= width):
            raise InputError(
                f"the region {self.numbers} does not fit a picture of {width} x {height}; "
                "give left, top, width and height within it, or as fractions, which fit any size"
            )
        return rows, columns
