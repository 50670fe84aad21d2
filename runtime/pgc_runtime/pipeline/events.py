"""Turn a flickering score into the start and the end of a label, or of a subject's visit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pgc_core import InputError
from pgc_runtime.config.schema import Rules, check_rules
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.result import NOTHING, Result, Subject
from pgc_runtime.inference.subjects.tracks import ROUNDING

USUAL = Rules()

Key = tuple[str, int | None]  # a label, and the id of a subject that has it


@dataclass(frozen=True)
class Event:
    event: str  # "start" or "end"
    label: str
    score: float  # at the start; at the end, the highest that it reached
    time: float
    since: float  # when the change began, before it had lasted the hold
    start: float  # the `since` of its start
    subject: Subject | None = None  # as it was at that score

    def located(self) -> dict[str, Any]:
        """Return its subject's id and box as plain values, or nothing for a scene."""
        known = self.subject.to_dict() if self.subject else {}
        return {key: known[key] for key in ("id", "box") if known}


class EventDetector:
    """A label starts once its score has stayed at `threshold` or more for `hold` seconds.

    It ends once the score has stayed below `threshold - hysteresis` as long, or when another label
    takes its place in a scene that has only one. With `only`, other labels raise no events, and
    "nothing" never does. Each subject has events of its own.

    A picture is an instant, but a window of sound speaks for a `span`: the seconds in it that are
    new. Those count toward the hold, and one doubtful window between two sure ones is passed over.
    Where pictures are over twice the hold apart, as in overload, one is enough for a start: the
    next may come too late for a passing car.
    """

    def __init__(
        self,
        labels: Sequence[str],
        threshold: float = USUAL.threshold,
        hysteresis: float = USUAL.hysteresis,
        hold: float = USUAL.hold,
        only: Collection[str] = (),
    ) -> None:
        self.set_rules(threshold, hysteresis, hold)
        wanted = set(map(label_key, only))
        if unknown := wanted and wanted - set(map(label_key, labels)):
            raise InputError(f"there is no label {min(unknown)!r}; pgc inspect lists the labels")
        self._watched = {x for x in labels if not wanted or label_key(x) in wanted}
        self._open: dict[Key, Event] = {}  # each as it would end now
        self._lasted: dict[Key, float] = {}  # how long each has qualified for a change
        self._doubted: dict[Key, float] = {}  # the same, of those that the last window let slip
        self._since: dict[Key, float] = {}
        self._time: float | None = None  # of the last result

    @property
    def active(self) -> list[str]:
        """The label of each event that has started."""
        return [label for label, _ in self._open]

    def set_rules(self, threshold: float, hysteresis: float, hold: float) -> None:
        """An event that has started goes on for as long as it meets the new rules."""
        check_rules(threshold, hysteresis, hold)
        self._threshold, self._release, self._hold = threshold, threshold - hysteresis, hold

    def watch(self, labels: Collection[str], time: float) -> list[Event]:
        """Go on with these labels alone, as after teaching. The events of the others end."""
        self._watched = set(labels)
        return [self._end(key, time) for key in list(self._open) if key[0] not in self._watched]

    def update(self, result: Result, time: float, span: float | None = None) -> list[Event]:
        """`span` defaults to that of a result from `Live`, and otherwise to none."""
        span = getattr(result, "span", 0.0) if span is None else span
        held = self._held(result)
        for key in held.keys() & self._open.keys():
            if (score := held[key][0]) > self._open[key].score:
                self._open[key] = replace(self._open[key], score=score, subject=held[key][1])
        rising = [x for x in held if x not in self._open and held[x][0] >= self._threshold]
        changing = [key for key in self._open if key not in held] + rising
        gap = 0.0 if self._time is None else time - self._time
        before, step = self._doubted | self._lasted, span or gap
        if step > 2 * self._hold:
            before |= dict.fromkeys(rising, 0.0)
        self._doubted = {
            key: lasted
            for key, lasted in self._lasted.items()
            if span and key in held and key not in {*changing, *self._open}
        }
        self._lasted = {x: before[x] + step if x in before else span for x in changing}
        self._since = {x: self._since.get(x, time) for x in (*changing, *self._doubted)}
        self._time, events = time, []
        due = [x for x in changing if self._lasted[x] >= self._hold - ROUNDING]
        if result.watch == "scene" and not result.multi_label and set(due) & set(rising):
            due = [x for x in changing if x in due or x in self._open]
        for key in due:
            if key in self._open:
                events.append(self._end(key, time))
            else:
                (score, subject), since = held[key], self._since.pop(key)
                self._open[key] = Event("start", key[0], score, time, since, since, subject)
                events.append(self._open[key])
                del self._lasted[key]
        return events

    def end_all(self, time: float) -> list[Event]:
        """End what has started, as when the sensors are down or the run is over."""
        events = [self._end(key, time) for key in list(self._open)]
        self._lasted, self._doubted, self._since, self._time = {}, {}, {}, None
        return events

    def _held(self, result: Result) -> dict[Key, tuple[float, Subject | None]]:
        """Return whatever is watched, and scores enough for its event to go on."""
        found: dict[Key, tuple[float, Subject | None]]
        found = {(x.label, x.id): (x.score, x) for x in result.subjects if x.score >= self._release}
        if result.watch == "scene":
            scores = result.scores
            for index in (scores >= self._release).nonzero()[0].tolist():
                found[result.labels[index], None] = float(scores[index]), None
        watched = (x for x in found if x[0] in self._watched and label_key(x[0]) != NOTHING)
        return {key: found[key] for key in watched}

    def _end(self, key: Key, time: float) -> Event:
        self._lasted.pop(key, None)
        return replace(
            self._open.pop(key), event="end", time=time, since=self._since.pop(key, time)
        )
