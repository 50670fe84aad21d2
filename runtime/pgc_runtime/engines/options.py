"""What an engine is opened with, besides its bundle."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    address: str = ""  # what follows the engine's name and a colon in the device
    threads: int | None = None  # for one run of a graph; by default every core
    batch: int = 1  # frames to take at once, for an engine that gains from it
    callers: int = 1  # threads that will run graphs side by side
