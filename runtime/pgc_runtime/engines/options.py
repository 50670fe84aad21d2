"""What an engine is opened with, besides its bundle."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pgc_runtime.bundle.files import Bundle


@dataclass(frozen=True)
class Options:
    address: str = ""  # what follows the engine's name and a colon in the device
    threads: int | None = None  # for one run of a graph; by default every core
    batch: int = 1  # frames to take at once, for an engine that gains from it
    callers: int = 1  # threads that will run graphs side by side
    # Checks parity, for an engine that has a precision to try, or whose model can change under it.
    verify: Callable[[Bundle, Any], object] | None = None
