"""Have a file's reader do a classifier's cutting and resizing, which lets it decode small."""

from collections.abc import Iterator
from contextlib import contextmanager

from pgc_runtime.config.region import Region
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.media import Fit


def fit_for(classifier: Classifier) -> Fit | None:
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
