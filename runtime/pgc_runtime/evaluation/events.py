"""Run a model over recordings once, and count the events that each threshold would raise."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from pgc_core import InputError
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.config.flags import camera_of
from pgc_runtime.config.schema import Rules
from pgc_runtime.evaluation.counting import Counts, Figures, match
from pgc_runtime.evaluation.truth import Labels, Truth, listed_spans, seconds_of, truth_of
from pgc_runtime.pipeline.events import EventDetector
from pgc_runtime.pipeline.observation import Observation
from pgc_runtime.pipeline.recordings import Player
from pgc_runtime.progress import progress

THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
LEEWAY = 1.0  # seconds; about as well as a person places the start of a visit
MOST_MISTAKES = 10_000

Raised = dict[tuple[str, float], "array[float]"]  # by label and threshold: start, end, when raised


@dataclass(frozen=True)
class Mistake:
    kind: str  # "missed visit" or "false event"
    input: str
    label: str
    start: float
    end: float


@dataclass(frozen=True)
class EventEvaluation:
    version: str
    settings: dict[str, Any]
    model_id: str
    precision: str
    recordings: list[str]
    seconds: float
    threshold: float  # the one in use, at which the `mistakes` were made
    figures: list[Figures]
    mistakes: list[Mistake]
    unreadable: list[str]


def count_events(
    bundle: Path,
    data: Sequence[Path],
    spans: Path | None,
    leeway: float | None,
    threads: int | None,
    flags: Mapping[str, Any],
) -> EventEvaluation:
    """`flags` are those of `pgc run`."""
    camera, manifest = camera_of(bundle, {**flags, "events": True}), Bundle(bundle).manifest
    if leeway is None:
        leeway = LEEWAY + (manifest.network.window_samples or 0) / manifest.network.sample_rate / 2
    listed, truths, unreadable = listed_spans(data, spans), [], []
    with Player(camera, threads, saves=False) as player:
        [answer] = player.pipeline.latest.answers
        labels = Labels(answer.labels)
        for path, rows in listed.items():  # a fault in the list should cost no run of the model
            try:
                seconds = seconds_of(path)
            except InputError as error:
                unreadable.append(str(error))
            else:
                truths.append(truth_of(path, rows, labels, seconds))
        tally = Tally(answer.watched, camera, leeway)
        for truth in progress(truths, "Counting events"):
            try:
                tally.add(truth, player.play([truth.path]))
            except InputError as error:
                unreadable.append(str(error))
    if not tally.truths:
        raise InputError(f"none of the {len(listed)} recording(s) can be used: {unreadable[0]}")
    rules = {x: getattr(camera, x) for x in ("method", "threshold", "hysteresis", "hold")}
    given = {
        "bundle": bundle,
        "data": data,
        "spans": spans,
        "leeway": leeway,
        "watch": answer.zone.watch,
    }
    return EventEvaluation(
        version("pgc-edge"),
        {**flags, **rules, **given},
        manifest.model_id,
        manifest.precision,
        [str(x.path) for x in tally.truths],
        sum(x.seconds for x in tally.truths),
        camera.threshold,
        tally.figures(),
        tally.mistakes,
        unreadable,
    )


class Tally:
    """Adds up recordings, for each label that raises events and each threshold."""

    def __init__(self, labels: Sequence[str], rules: Rules, leeway: float) -> None:
        self._labels, self._rules, self._leeway = list(dict.fromkeys(labels)), rules, leeway
        self._detectors = {
            threshold: EventDetector(labels, threshold, rules.hysteresis, rules.hold)
            for threshold in sorted({rules.threshold, *THRESHOLDS})
            if threshold > rules.hysteresis
        }
        self._counts: dict[tuple[str, float], Counts] = defaultdict(Counts)
        self.truths: list[Truth] = []
        self.mistakes: list[Mistake] = []

    def add(self, truth: Truth, observations: Iterable[Observation | InputError]) -> None:
        """A recording that fails part of the way raises its error, and adds nothing."""
        raised = self._replay(observations)
        self.truths.append(truth)
        blank = match([], [], truth.unlabelled.get(None, []), truth.seconds, self._leeway)
        named = {*truth.visits, *truth.unlabelled, *(label for label, _ in raised)}
        for label, threshold in product(self._labels, self._detectors):
            found = blank  # which saves time where a model has thousands of labels
            if label in named:
                known = truth.visits.get(label, []), truth.unlabelled_for(label), truth.seconds
                found = match(raised.get((label, threshold), []), *known, self._leeway)
            self._counts[label, threshold].add(found.counts)
            if label in named and threshold == self._rules.threshold:
                for kind, times in (("missed visit", found.missed), ("false event", found.false)):
                    kept = times[: MOST_MISTAKES - len(self.mistakes)].round(4).tolist()
                    self.mistakes += [Mistake(kind, str(truth.path), label, *x) for x in kept]

    def figures(self) -> list[Figures]:
        """Leave out each label that has no visit and no false event, and end with the totals."""
        shown = {label for (label, _), x in self._counts.items() if x.visits or x.false_events}
        totals = {threshold: Counts() for threshold in self._detectors}
        for (_, threshold), counts in self._counts.items():
            totals[threshold].add(counts)
        rows = [Figures.of(*key, x) for key, x in self._counts.items() if key[0] in shown]
        return rows + [Figures.of(None, *x, len(self._labels)) for x in totals.items()]

    def _replay(self, observations: Iterable[Observation | InputError]) -> Raised:
        """Keep only the events' times, so that no result or picture outlives its moment."""
        raised: Raised = defaultdict(lambda: array("d"))
        told: dict[tuple[float, str, int | None], float] = {}  # of the events that are on
        time, failure = 0.0, None
        for observation in observations:
            if isinstance(observation, InputError):
                failure = observation  # the player has to reach its end
                continue
            moment, result = observation.moment, observation.answers[0].result
            time = moment.time if moment else time
            for threshold, detector in self._detectors.items():
                if moment and result:
                    events = detector.update(result, time, moment.span)
                else:
                    events = detector.end_all(time)
                for x in events:
                    key = threshold, x.label, x.subject.id if x.subject else None
                    if x.event == "start":
                        told[key] = x.time
                    else:
                        raised[x.label, threshold].extend((x.start, x.since, told.pop(key)))
        if failure:
            raise failure
        return raised
