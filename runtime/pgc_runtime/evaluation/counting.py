"""Compare the events of one label in one recording with its true visits."""

from dataclasses import dataclass, field, fields
from operator import iadd

import numpy as np
from numpy.typing import ArrayLike, NDArray

Seconds = NDArray[np.float64]
SECONDS_AN_HOUR = 3600


class Stretches:
    """The time that any of (n, 2) starts and ends covers, as sorted stretches that do not touch."""

    def __init__(self, *parts: ArrayLike) -> None:
        times = np.concatenate([np.reshape(np.asarray(x, float), (-1, 2)) for x in parts])
        starts, ends = np.sort(times, axis=0).T
        is_gap = starts[1:] > ends[:-1]
        self.starts = np.concatenate([starts[:1], starts[1:][is_gap]])
        self.ends = np.concatenate([ends[:-1][is_gap], ends[-1:]])

    @property
    def seconds(self) -> float:
        return float((self.ends - self.starts).sum())

    def touches(self, times: Seconds) -> NDArray[np.bool_]:
        """Say which of (n, 2) starts and ends overlap or touch a stretch."""
        begun = np.searchsorted(self.starts, times[:, 1], "right")
        return begun > np.searchsorted(self.ends, times[:, 0], "left")


@dataclass
class Counts:
    """What adds up over recordings and labels."""

    visits: int = 0
    delays: list[float] = field(default_factory=list)  # one for each visit that was found
    true_events: int = 0  # once for each visit that an event found
    false_events: int = 0
    labelled_seconds: float = 0
    visit_seconds: float = 0
    covered_seconds: float = 0  # of those
    empty_seconds: float = 0
    overrun_seconds: float = 0  # of those, which an event covers

    def add(self, other: "Counts") -> None:
        for name in (x.name for x in fields(self)):
            setattr(self, name, iadd(getattr(self, name), getattr(other, name)))


@dataclass(frozen=True)
class Match:
    counts: Counts
    missed: Seconds  # (n, 2) visits
    false: Seconds  # (n, 2) events


def match(
    events: ArrayLike, visits: ArrayLike, unlabelled: ArrayLike, seconds: float, leeway: float
) -> Match:
    """Take (n, 3) events, each a start, an end and when it was raised, and (n, 2) other times.

    An event within `leeway` of a visit finds it. One that finds none is false, unless it touches
    a stretch that was not labelled.
    """
    rows = np.reshape(np.asarray(events, float), (-1, 3))
    spans, raised = rows[:, :2], rows[:, 2]
    true = np.reshape(np.asarray(visits, float), (-1, 2))
    widened = (true + np.array([-leeway, leeway])).clip(0, seconds)
    finders = [raised[(spans[:, 0] <= end) & (spans[:, 1] >= start)] for start, end in widened]
    first_raised = np.array([x.min(initial=np.inf) for x in finders])
    on, present, excused = spans.clip(0, seconds), Stretches(true), Stretches(widened, unlabelled)
    is_found, is_false = np.isfinite(first_raised), ~excused.touches(spans)
    counts = Counts(
        visits=len(true),
        delays=(first_raised - true[:, 0])[is_found].clip(0).tolist(),
        true_events=sum(map(len, finders)),
        false_events=int(is_false.sum()),
        labelled_seconds=seconds - Stretches(unlabelled).seconds,
        visit_seconds=present.seconds,
        covered_seconds=present.seconds + Stretches(on).seconds - Stretches(on, true).seconds,
        empty_seconds=seconds - excused.seconds,
        overrun_seconds=Stretches(on, widened, unlabelled).seconds - excused.seconds,
    )
    return Match(counts, true[~is_found], spans[is_false])


@dataclass(frozen=True)
class Figures:
    """Shares are in percent, and a figure is None where there is nothing to divide by."""

    label: str | None  # None for all labels together
    threshold: float
    visits: int
    found: int
    time_covered: float | None
    median_delay: float | None
    longest_delay: float | None
    events_per_visit: float | None  # of those found
    false_events: int
    hours: float  # that were labelled
    false_events_per_hour: float | None
    empty_time_covered: float | None

    @classmethod
    def of(cls, label: str | None, threshold: float, counts: Counts, labels: int = 1) -> "Figures":
        """Of several `labels` together, the hours are the mean of theirs."""
        seconds = counts.labelled_seconds / labels
        delays, hours = counts.delays, seconds / SECONDS_AN_HOUR
        return cls(
            label,
            threshold,
            counts.visits,
            len(delays),
            _ratio(100 * counts.covered_seconds, counts.visit_seconds),
            round(float(np.median(delays)), 4) if delays else None,
            round(max(delays), 4) if delays else None,
            _ratio(counts.true_events, len(delays)),
            counts.false_events,
            round(hours, 9),
            _ratio(counts.false_events * SECONDS_AN_HOUR, seconds),
            _ratio(100 * counts.overrun_seconds, counts.empty_seconds),
        )


def _ratio(part: float, whole: float) -> float | None:
    return abs(round(part / whole, 4)) if round(whole, 6) > 0 else None
