"""Let a generator run ahead of its consumer, on another thread."""

import os
from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")

MOST_READERS = 4


def reader_count() -> int:
    """Return how many threads should decode at once."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MOST_READERS)


class Ahead(Generic[Item]):
    """Starts at once, and keeps up to `depth` items ready. None may be None. Close it after use."""

    def __init__(self, items: Generator[Item, None, None], depth: int) -> None:
        self._items, self._thread = items, ThreadPoolExecutor(1)
        self._upcoming = deque(self._thread.submit(next, items, None) for _ in range(depth))

    def __iter__(self) -> "Ahead[Item]":
        return self

    def __next__(self) -> Item:
        item = self._upcoming.popleft().result()
        self._upcoming.append(self._thread.submit(next, self._items, None))
        if item is None:
            raise StopIteration
        return item

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._items.close()
