"""What the model was least sure of: a few frames or subjects for each zone, and no two alike."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgc_runtime.inference.result import Result, Subject
from pgc_runtime.outputs.queued import Output
from pgc_runtime.outputs.stills import LABELS_KEPT, Still, still_of
from pgc_runtime.pipeline.observation import Answer, Observation
from pgc_runtime.sensors.sound import Floats

KEPT = 8
SURE = 0.8  # the lead of the best label's score over the next, past which there is no doubt
BETTER = 0.05  # by how much a lead must be smaller to be worth another picture
SAME_MOMENT, LIFETIME = 2.0, 86_400.0  # seconds
ALIKE = 0.97  # the cosine of two frames' features


@dataclass(frozen=True)
class Doubt:
    lead: float
    time: float  # on the camera's clock
    still: Still


def lead_of(found: Result | Subject) -> float:
    scores = [score for _, score in found.top(2)]
    return scores[0] - sum(scores[1:])


class Doubts(Output):
    """They are held in memory. Any thread may read them."""

    def __init__(self) -> None:
        self.of: dict[str, Sequence[Doubt]] = {}  # by the zone's key
        self._changing = threading.Lock()

    def observe(self, observation: Observation) -> None:
        if not (observation.is_new and observation.moment):
            return
        for answer in observation.answers:
            if (result := answer.result) and not result.multi_label:  # which cannot be taught
                is_scene = result.watch == "scene"
                for found in [result] if is_scene else [*result.subjects, *result.unnamed]:
                    self._consider(observation, answer, found, observation.moment.time)

    def reconsider(
        self, key: str, settled: str, predict: Callable[[dict[str, Floats]], Result]
    ) -> None:
        """After teaching, drop the still that was `settled`, and the scenes that now are sure."""
        with self._changing:
            kept = []
            for doubt in (x for x in self.of.get(key, ()) if x.still.caption.id != settled):
                if not doubt.still.caption.box:
                    result = predict(doubt.still.features)
                    caption = replace(doubt.still.caption, answers=result.top(LABELS_KEPT))
                    doubt = Doubt(
                        lead_of(result), doubt.time, replace(doubt.still, caption=caption)
                    )
                kept += [doubt] * (doubt.lead <= SURE)
            self.of[key] = sorted(kept, key=lambda x: x.lead)

    def all(self) -> list[Doubt]:
        return sorted((x for kept in self.of.copy().values() for x in kept), key=lambda x: x.lead)

    def _consider(
        self, observation: Observation, answer: Answer, found: Result | Subject, time: float
    ) -> None:
        if (lead := lead_of(found)) > SURE:
            return
        key, subject = (
            observation.key(answer.zone.name),
            found if isinstance(found, Subject) else None,
        )
        kept = [x for x in self.of.get(key, ()) if time - x.time < LIFETIME]
        rivals = [x for x in kept if _is_alike(x, found, time)] or kept[KEPT - 1 :]
        if all(lead < x.lead - BETTER for x in rivals):
            new = Doubt(lead, time, still_of(observation, answer, subject))
            with self._changing:
                kept = [x for x in self.of.get(key, ()) if x in kept and x not in rivals]
                self.of[key] = sorted([new, *kept], key=lambda x: x.lead)


def _is_alike(doubt: Doubt, found: Result | Subject, time: float) -> bool:
    if time - doubt.time < SAME_MOMENT:
        return True
    earlier = doubt.still.features
    pairs = [(earlier[view][0], row) for view, row in found.features.items() if view in earlier]
    return bool(pairs) and all(
        a @ b > ALIKE * np.linalg.norm(a) * np.linalg.norm(b) for a, b in pairs
    )
