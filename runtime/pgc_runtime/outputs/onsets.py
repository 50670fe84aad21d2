"""Find the frame that shows an event, on a camera that hears.

A window of sound holds a label up after its cause has left the picture. So the frame that ends the
hold, and starts the event, often shows what came next.
"""

from collections.abc import Sequence
from dataclasses import replace

from pgc_runtime.outputs.stills import LABELS_KEPT
from pgc_runtime.pipeline.observation import Answer, Observation, Report
from pgc_runtime.pipeline.scheduler import Listener


class Onsets:
    """Passes observations on, with the `onset` of each answer that needs one.

    It stands before an output's queue, so that only the frames of events have to wait there.
    """

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._reached: dict[str, dict[tuple[str, str], Observation]] = {}  # by camera, zone, label

    def observe(self, observation: Observation) -> None:
        if observation.is_new:
            earlier = self._reached.get(observation.camera, {})
            reached = self._reached[observation.camera] = {
                key: earlier.get(key, observation)
                for answer in observation.answers
                for key in _at_threshold(answer)
            }
            if reached and observation.events:
                answers = [_with_onset(x, reached) for x in observation.answers]
                observation = replace(observation, answers=answers)
        self._listener.observe(observation)

    def review(self, reports: Sequence[Report]) -> None:
        self._listener.review(reports)


def _at_threshold(answer: Answer) -> list[tuple[str, str]]:
    if not (answer.result and answer.hears and answer.crop):
        return []
    best = answer.result.top(LABELS_KEPT)
    return [(answer.zone.name, label) for label, score in best if score >= answer.zone.threshold]


def _with_onset(answer: Answer, reached: dict[tuple[str, str], Observation]) -> Answer:
    for event in (x for x in answer.events if x.event == "start"):
        onset = reached.get((answer.zone.name, event.label))
        if onset and onset.moment and onset.moment.time == event.since:
            return replace(answer, onset=onset)
    return answer
