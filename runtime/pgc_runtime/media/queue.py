"""Read files ahead of their consumer, on other threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.media.ahead import Ahead, reader_count
from pgc_runtime.media.files import Moment
from pgc_runtime.media.folders import PICTURE_SUFFIXES

AHEAD = 4  # moments of a file, or pictures for each reader


class QueuedFile:
    """A pool reads its first moments. If there are more, they get a thread of their own."""

    def __init__(self, path: Path, moments: Iterator[Moment], pool: ThreadPoolExecutor) -> None:
        self.path, self._moments = path, _or_error(moments)
        self._first = pool.submit(lambda: list(islice(self._moments, 2)))
        self._rest: Ahead[Moment | InputError] | None = None

    @property
    def is_single(self) -> bool:
        """Whether it gives one moment, as a picture or a short clip does."""
        return sum(isinstance(x, Moment) for x in self._first.result()) == 1

    def __iter__(self) -> Iterator[Moment]:
        first = self._first.result()
        if len(first) > 1:
            self._rest = Ahead(self._moments, AHEAD)
        for moment in chain(first, self._rest or ()):
            if isinstance(moment, InputError):
                raise moment
            yield moment

    def close(self) -> None:
        if not self._first.cancel():
            self._first.exception()  # which waits
        (self._rest or self._moments).close()


def queued(
    paths: Iterable[Path], read: Callable[[Path], Iterator[Moment]]
) -> Generator[QueuedFile, None, None]:
    """Each file is closed when the next is asked for."""
    readers, upcoming = reader_count(), deque[QueuedFile]()
    with ThreadPoolExecutor(readers, "pgc-read") as pool:
        try:
            for path in chain(paths, [None]):
                depth = 0
                if path:
                    upcoming.append(QueuedFile(path, read(path), pool))
                    # An open video holds its decoders' memory.
                    depth = AHEAD * readers if path.suffix.lower() in PICTURE_SUFFIXES else 1
                while len(upcoming) > depth:
                    with closing(upcoming.popleft()) as file:
                        yield file
        finally:
            for file in upcoming:
                file.close()


def _or_error(moments: Iterator[Moment]) -> Generator[Moment | InputError, None, None]:
    """An error comes in its turn, after the moments that were read before it."""
    try:
        yield from moments
    except InputError as error:
        yield error
