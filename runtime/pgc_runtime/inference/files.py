"""Run a classifier over files, reading ahead of it on other threads."""

import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain, islice
from os import PathLike
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.config.region import Region
from pgc_runtime.inference.classifier import Classifier, NoViewError
from pgc_runtime.inference.result import Result
from pgc_runtime.media import Fit, Moment, read_moments
from pgc_runtime.media.ahead import Ahead, reader_count
from pgc_runtime.media.folders import PICTURE_SUFFIXES

AHEAD = 4  # moments of a file, or pictures for each reader

Outcome = tuple[Path, float, Result]  # a file, the seconds into it, and their result


def classify_file(
    classifier: Classifier, path: str | PathLike[str], hop: float = 1.0
) -> Iterator[tuple[float, Result]]:
    """Yield (seconds into the file, result) for every `hop` seconds, learning on the way."""
    if re.search(r"\w\w:/+[^/]*@|://", str(path)) and not Path(path).exists():
        # It is not repeated, as it may hold a password.
        raise InputError("classify_file takes a file, not a URL; read a stream with pgc run")
    for outcome in classify_files(classifier, [Path(path)], hop):
        if isinstance(outcome, InputError):
            raise outcome
        yield outcome[1:]


def classify_files(
    classifier: Classifier, paths: Iterable[Path], hop: float
) -> Iterator[Outcome | InputError]:
    """A file that fails yields its error, and does not cost the others their results."""
    network, fit, readers = classifier.network, fit_for(classifier), reader_count()
    upcoming: deque[_File] = deque()
    with ThreadPoolExecutor(readers, "pgc-read") as pool:
        try:
            for path in paths:
                upcoming.append(_File(path, _moments(path, network, hop, fit), pool))
                # An open video holds its decoders' memory.
                is_picture = path.suffix.lower() in PICTURE_SUFFIXES
                while len(upcoming) > (AHEAD * readers if is_picture else 1):
                    yield from _outcomes(classifier, upcoming.popleft())
            while upcoming:
                yield from _outcomes(classifier, upcoming.popleft())
        finally:
            for file in upcoming:
                file.close()


class _File:
    """A pool reads its first moments. If there are more, they get a thread of their own."""

    def __init__(
        self,
        path: Path,
        moments: Generator[Moment | InputError, None, None],
        pool: ThreadPoolExecutor,
    ) -> None:
        self.path, self._moments = path, moments
        self._first = pool.submit(lambda: list(islice(moments, 2)))
        self._rest: Ahead[Moment | InputError] | None = None

    def moments(self) -> Iterator[Moment | InputError]:
        first = self._first.result()
        if len(first) > 1:
            self._rest = Ahead(self._moments, AHEAD)
        return chain(first, self._rest or ())

    def close(self) -> None:
        if not self._first.cancel():
            self._first.exception()  # which waits
        (self._rest or self._moments).close()


def _outcomes(classifier: Classifier, file: _File) -> Iterator[Outcome | InputError]:
    with closing(file):
        try:
            for time, result in _classify(classifier, file.path, file.moments()):
                yield file.path, time, result
        except InputError as error:
            yield error


def _classify(
    classifier: Classifier, path: Path, moments: Iterable[Moment | InputError]
) -> Iterator[tuple[float, Result]]:
    classifier.cut()
    refusal, answered = None, False
    for moment in moments:
        if isinstance(moment, InputError):
            raise moment
        try:
            with fitted(classifier):
                result = classifier.step(moment.image, moment.audio, classifier.network.sample_rate)
        except NoViewError as error:  # the sensor that the chosen views need may start later
            refusal = error
            continue
        answered = True
        yield moment.time, result
    if not answered:
        raise NoViewError(f"{path}: {refusal}")


def _moments(
    path: Path, network: Network, hop: float, fit: Fit | None
) -> Generator[Moment | InputError, None, None]:
    """An error comes in its turn, after the moments that were read before it."""
    try:
        yield from read_moments(path, network.window_samples, hop, network.sample_rate, fit)
    except InputError as error:
        yield error


def fit_for(classifier: Classifier) -> Fit | None:
    """Have the reader cut out the region and resize it, which lets it decode small."""
    network = classifier.network
    return Fit(network.picture, classifier.region) if network.sees else None


@contextmanager
def fitted(classifier: Classifier) -> Iterator[None]:
    """Within it, the classifier takes pictures whose region is already cut out."""
    region, classifier.region = classifier.region, Region()
    try:
        yield
    finally:
        classifier.region = region
