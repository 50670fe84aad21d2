"""Run a classifier over files, reading ahead of it on another thread."""

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from os import PathLike
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.inference.classifier import Classifier, NoViewError
from pgc_runtime.inference.result import Result
from pgc_runtime.media import Fit, Moment, read_moments
from pgc_runtime.media.ahead import Ahead
from pgc_runtime.sensors.region import Region

AHEAD = 4  # moments

Reading = tuple[int, Path, Moment | InputError]  # numbered, as a file may be given twice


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
) -> Iterator[tuple[Path, float, Result] | InputError]:
    """A file that fails yields its error, and does not cost the others their results."""
    readings = _readings(paths, classifier.network, hop, fit_for(classifier))
    with closing(Ahead(readings, AHEAD)) as ready:
        for (_, path), of_file in groupby(ready, key=lambda reading: reading[:2]):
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
            with fitted(classifier):
                result = classifier.step(moment.image, moment.audio, classifier.network.sample_rate)
        except NoViewError as error:  # the sensor that the chosen views need may start later
            refusal = error
            continue
        answered = True
        yield moment.time, result
    if not answered:
        raise NoViewError(f"{path}: {refusal}")


def _readings(
    paths: Iterable[Path], network: Network, hop: float, fit: Fit | None
) -> Generator[Reading, None, None]:
    for number, path in enumerate(paths):
        try:
            moments = read_moments(path, network.window_samples, hop, network.sample_rate, fit)
            yield from ((number, path, moment) for moment in moments)
        except InputError as error:
            yield number, path, error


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
