"""The events in recordings, each with its start and its end."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pgc_runtime.bundle.manifest import Network
from pgc_runtime.inference.result import Result
from pgc_runtime.pipeline.events import Event, EventDetector
from pgc_runtime.pipeline.loop import usual_audio_hop

PICTURE_HOP = 0.25  # seconds, so that a flicker is over within the usual hold


def usual_hop(network: Network) -> float:
    """Look as often as it takes to find what a live run would."""
    return usual_audio_hop(network) if network.window_samples else PICTURE_HOP


@dataclass(frozen=True)
class Span:
    path: Path
    label: str
    start: float  # the time of the first result that was sure of it
    end: float  # and of the first that had lost it, or of the file's last
    score: float  # the highest


class SpanFinder:
    """Takes the results of one file after another, each of which speaks for `hop` seconds."""

    def __init__(self, detector: EventDetector, hop: float) -> None:
        self._detector, self._hop = detector, hop
        self._starts: dict[str, float] = {}
        self._last: tuple[Path, float, Result] | None = None
        self._count = 0  # of the file's results

    def add(self, path: Path, time: float, result: Result) -> list[Span]:
        """Return the events that have ended. A file may be given twice in a row."""
        is_next = self._last and path == self._last[0] and time > self._last[1]
        spans = [] if is_next else self.finish()
        self._last, self._count = (path, time, result), self._count + 1
        return spans + list(self._spans(path, self._detector.update(result, time, self._hop)))

    def finish(self) -> list[Span]:
        """End the events of the file in hand."""
        if not self._last:
            return []
        (path, time, result), events = self._last, []
        if self._count == 1:  # a picture or a short clip is all that there is to wait for
            events = self._detector.update(result, time, float("inf"))
        self._last, self._count = None, 0
        return list(self._spans(path, events + self._detector.end_all(time)))

    def _spans(self, path: Path, events: Iterable[Event]) -> Iterator[Span]:
        for event in events:
            if event.event == "start":
                self._starts[event.label] = event.since
            else:
                start = self._starts.pop(event.label)
                yield Span(path, event.label, start, event.since, event.score)
