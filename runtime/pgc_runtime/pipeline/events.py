"""Turn a flickering score into the start and the end of a label."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pgc_core import InputError
from pgc_core.arrays import softmax
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.result import Result

ROUNDING = 1e-6  # seconds


@dataclass(frozen=True)
class Event:
    event: str  # "start" or "end"
    label: str
    score: float  # at the start; at the end, the highest that it reached
    time: float
    since: float  # when the change began, before it had lasted the hold


class EventDetector:
    """A label starts once its score has stayed at `threshold` or more for `hold` seconds.

    It ends once the score has stayed below `threshold - hysteresis` as long. With `only`, other
    labels raise no events.

    A picture is an instant, but a window of sound speaks for a `span`: the seconds in it that are
    new. Those count toward the hold, and one doubtful window between two sure ones is passed over.
    Where pictures are over twice the hold apart, as in overload, one is enough for a start: the
    next may come too late for a passing car.
    """

    def __init__(
        self,
        labels: Sequence[str],
        threshold: float = 0.8,
        hysteresis: float = 0.3,
        hold: float = 0.5,
        only: Collection[str] = (),
    ) -> None:
        if not (0 <= hysteresis < threshold <= 1 and hold >= 0):
            raise InputError(
                f"the threshold is {threshold} and the hysteresis {hysteresis}; "
                "give a threshold up to 1, and a hysteresis below it"
            )
        keys, wanted = [label_key(label) for label in labels], set(map(label_key, only))
        if unknown := wanted - set(keys):
            raise InputError(f"there is no label {min(unknown)!r}; pgc inspect lists the labels")
        self._labels, self._threshold, self._hold = labels, threshold, hold
        self._release = threshold - hysteresis
        self._watched = {index for index, key in enumerate(keys) if key in wanted or not wanted}
        self._watched_labels = [labels[index] for index in sorted(self._watched)]
        self._peaks: dict[int, float] = {}  # of the labels that have started
        self._lasted: dict[int, float] = {}  # how long each has qualified for a change
        self._doubted: dict[int, float] = {}  # the same, of those that the last window let slip
        self._since: dict[int, float] = {}
        self._time: float | None = None  # of the last result

    @property
    def active(self) -> list[str]:
        return [self._labels[index] for index in self._peaks]

    @property
    def watched(self) -> Sequence[str]:
        """The labels that raise events. Safe in another thread."""
        return self._watched_labels

    def relabel(self, labels: Sequence[str], watched: Collection[str], time: float) -> list[Event]:
        """Go on with other labels, as after teaching. Those that are no longer watched end."""
        peaks = {self._labels[index]: peak for index, peak in self._peaks.items()}
        places = {label: index for index, label in enumerate(labels) if label in watched}
        self._labels, self._watched = labels, set(places.values())
        self._watched_labels = list(places)
        self._peaks = {places[label]: peak for label, peak in peaks.items() if label in places}
        self._lasted, self._doubted, self._since = {}, {}, {}
        return [Event("end", x, peak, time, time) for x, peak in peaks.items() if x not in places]

    def update(self, result: Result, time: float, span: float | None = None) -> list[Event]:
        """`span` defaults to that of a result from `Live`, and otherwise to none."""
        span = getattr(result, "span", 0.0) if span is None else span
        scores = softmax(result.logits)
        high = self._watched.intersection((scores >= self._threshold).nonzero()[0].tolist())
        for index in self._peaks:
            self._peaks[index] = max(self._peaks[index], float(scores[index]))
        ending = [index for index in self._peaks if scores[index] < self._release]
        changing = ending + sorted(high - self._peaks.keys())
        gap = 0.0 if self._time is None else time - self._time
        before, step = self._doubted | self._lasted, span or gap
        if step > 2 * self._hold:
            before |= dict.fromkeys(high - self._peaks.keys(), 0.0)
        self._doubted = {
            index: lasted
            for index, lasted in self._lasted.items()
            if span and index not in {*changing, *self._peaks} and scores[index] >= self._release
        }
        self._lasted = {x: before[x] + step if x in before else span for x in changing}
        self._since = {x: self._since.get(x, time) for x in (*changing, *self._doubted)}
        self._time, events = time, []
        for index in (x for x in changing if self._lasted[x] >= self._hold - ROUNDING):
            del self._lasted[index]
            label, since = self._labels[index], self._since.pop(index)
            if index in self._peaks:
                events.append(Event("end", label, self._peaks.pop(index), time, since))
            else:
                self._peaks[index] = float(scores[index])
                events.append(Event("start", label, self._peaks[index], time, since))
        return events

    def end_all(self, time: float) -> list[Event]:
        """End what has started, as when the sensors are down or the run is over."""
        events = [
            Event("end", self._labels[index], peak, time, self._since.get(index, time))
            for index, peak in self._peaks.items()
        ]
        self._peaks, self._lasted, self._doubted, self._since = {}, {}, {}, {}
        self._time = None
        return events
