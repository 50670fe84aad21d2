"""Run a classifier over files, reading one moment ahead of it on another thread."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import groupby
from os import PathLike
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.inference.classifier import Classifier, NoViewError
from pgc_runtime.inference.result import Result
from pgc_runtime.media import Moment, read_moments
from pgc_runtime.sensors.sound import SAMPLE_RATE

Reading = tuple[int, Path, Moment | InputError]  # numbered, as a file may be given twice


def classify_file(
    classifier: Classifier, path: str | PathLike[str], hop: float = 1.0
) -> Iterator[tuple[float, Result]]:
    """Yield (seconds into the file, result) for every `hop` seconds, learning on the way."""
    for outcome in classify_files(classifier, [Path(path)], hop):
        if isinstance(outcome, InputError):
            raise outcome
        yield outcome[1:]


def classify_files(
    classifier: Classifier, paths: Iterable[Path], hop: float
) -> Iterator[tuple[Path, float, Result] | InputError]:
    """A file that fails yields its error, and does not cost the others their results."""
    readings = _ahead(_readings(paths, classifier.network.window_samples, hop))
    for (_, path), of_file in groupby(readings, key=lambda reading: reading[:2]):
        try:
            for time, result in _classify(classifier, path, (x[2] for x in of_file)):
                yield path, time, result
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
            result = classifier.step(moment.image, moment.audio, SAMPLE_RATE)
        except NoViewError as error:  # the sensor that the chosen views need may start later
            refusal = error
            continue
        answered = True
        yield moment.time, result
    if not answered:
        raise NoViewError(f"{path}: {refusal}")


def _readings(
    paths: Iterable[Path], window: int | None, hop: float
) -> Generator[Reading, None, None]:
    for number, path in enumerate(paths):
        try:
            yield from ((number, path, moment) for moment in read_moments(path, window, hop))
        except InputError as error:
            yield number, path, error


def _ahead(readings: Generator[Reading, None, None]) -> Iterator[Reading]:
    with closing(readings), ThreadPoolExecutor(1) as reader:
        upcoming = reader.submit(next, readings, None)
        while reading := upcoming.result():
            upcoming = reader.submit(next, readings, None)
            yield reading
