"""Find the samples on which two bundles give different answers, before any calibration."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.calibration import FROZEN
from pgc_runtime.inference.classifier import Classifier, NoViewError
from pgc_runtime.inference.files import fit_for
from pgc_runtime.inference.model import Model
from pgc_runtime.media import read_clip
from pgc_runtime.media.files import NOTHING_TAKEN
from pgc_runtime.progress import progress

HOP = 1.0  # seconds between the compared moments of a recording

Paths = tuple[Path, ...]  # one file, or a picture and its sound


@dataclass(frozen=True)
class Answer:
    labels: tuple[str, ...]  # the best, and any other that is more likely than not
    score: float  # of the best


Answers = dict[float, Answer]  # of one sample, by the seconds into it


@dataclass(frozen=True)
class Pair:
    """The answers at one moment. A bundle that lacks the sensor for it has none."""

    path: Path
    time: float
    old: Answer | None
    new: Answer | None

    @property
    def is_changed(self) -> bool:
        """A label in another case or spacing is the same answer."""
        old, new = (x and set(map(label_key, x.labels)) for x in (self.old, self.new))
        return old != new


def answers_of(model: Model, samples: Sequence[Paths]) -> list[Answers]:
    classifier, description = Classifier(model, FROZEN), f"Running {model.bundle.folder}"
    return [dict(_answers(classifier, paths)) for paths in progress(samples, description)]


def pairs_of(paths: Paths, old: Answers, new: Answers) -> list[Pair]:
    """A model whose window holds a whole clip answers once, and that stands for every moment."""
    if len(old) == 1 < len(new):
        old = dict.fromkeys(new, *old.values())
    if len(new) == 1 <= len(old):
        new = dict.fromkeys(old, *new.values())
    return [Pair(paths[0], time, old.get(time), new.get(time)) for time in sorted(old | new)]


def _answers(classifier: Classifier, paths: Paths) -> Iterator[tuple[float, Answer]]:
    window, rate = classifier.network.window_samples, classifier.network.sample_rate
    try:
        for moment in read_clip(paths, window, HOP, rate, fit_for(classifier)):
            with suppress(NoViewError):
                result = classifier.predict(moment.image, moment.audio, rate)
                best = result.top(max(int((result.scores > 0.5).sum()), 1))
                yield round(moment.time, 3), Answer(tuple(x for x, _ in best), result.score)
    except InputError as error:
        if NOTHING_TAKEN not in str(error):
            raise
