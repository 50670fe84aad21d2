"""Put each event in the archive."""

from contextlib import suppress
from dataclasses import replace

from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.queued import Output
from pgc_runtime.outputs.stills import Still, still_of
from pgc_runtime.pipeline.events import Event
from pgc_runtime.pipeline.observation import Answer, Observation


class History(Output):
    takes_results = False

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._starts: dict[object, tuple[str, float]] = {}  # each open event's still, and its time

    def observe(self, observation: Observation) -> None:
        for answer, event in observation.events:
            with suppress(OSError):  # which the archive has reported
                self._write(observation, answer, event)

    def _write(self, observation: Observation, answer: Answer, event: Event) -> None:
        key = observation.key(answer.zone.name), event.label, event.subject and event.subject.id
        score = round(event.score, 4)
        if event.event == "start":
            still = _still_of_start(observation, answer, event)
            self._archive.start_event(still, event.label, score)
            self._starts[key] = still.caption.id, event.time
        elif start := self._starts.pop(key, None):
            self._archive.end_event(start[0], event.label, score, event.time - start[1])


def _still_of_start(observation: Observation, answer: Answer, event: Event) -> Still:
    """Its time is the one that the other outputs give the event."""
    if not (onset := answer.onset):
        return still_of(observation, answer, event.subject)
    [then] = (x for x in onset.answers if x.zone.name == answer.zone.name)
    still = still_of(onset, then)
    return replace(still, caption=replace(still.caption, time=observation.timestamp))
