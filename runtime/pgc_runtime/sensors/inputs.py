"""The contract that every kind of model input keeps, and the frame that it is read from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

from numpy.typing import ArrayLike, NDArray
from PIL.Image import Image

from pgc_core.arrays import Array

Color = Literal["rgb", "bgr"]

PICTURE, SOUND = "picture", "sound"  # the sensors


class Frame(NamedTuple):
    """The arguments of `Classifier.step`."""

    image: ArrayLike | Image | None = None
    audio: ArrayLike | None = None
    sample_rate: float | None = None
    color: Color = "rgb"

    @property
    def whole_rate(self) -> int:
        return round(self.sample_rate or 0)


class Sensed(NamedTuple):
    shown: NDArray[Any]  # to the model: a picture's bytes at its size, a window at its rate
    compared: NDArray[Any]  # with the last frame's, to find what is new


class Input(ABC):
    """A recipe that turns one sensor's part of a frame into one tensor. It is plain data."""

    sensor: ClassVar[str]
    least: ClassVar[str]  # that a frame must hold, in words

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one frame's tensor; if it `varies`, of the largest."""

    @property
    def varies(self) -> bool:
        """Whether the tensor's last axis follows the length of what was given."""
        return False

    @property
    @abstractmethod
    def summary(self) -> str: ...

    @abstractmethod
    def given(self, frame: Frame) -> NDArray[Any] | None:
        """Check and view this sensor's part of a frame, without copying it."""

    @abstractmethod
    def read(self, given: NDArray[Any], frame: Frame, exact: bool) -> Sensed:
        """Without `exact`, it may trade the last bit for speed."""

    @abstractmethod
    def __call__(self, shown: Array) -> Array:
        """Map what is shown, with any leading axes, to (..., *shape) float32, in NumPy or CuPy."""

    def for_stream(self) -> Callable[[NDArray[Any]], NDArray[Any]]:
        """Return the same map for one camera's frames in turn, which may reuse earlier work."""
        return self
