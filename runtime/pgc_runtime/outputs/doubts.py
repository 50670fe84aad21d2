"""The frames that the model was least sure of: a few for each feed, and no two alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgc_runtime.inference.result import Result
from pgc_runtime.outputs.stills import LABELS_KEPT, Still, still_of
from pgc_runtime.pipeline.feed import Feed, Output
from pgc_runtime.pipeline.loop import LiveResult

KEPT = 8
SURE = 0.8  # the lead of the best label's score over the next, past which there is no doubt
BETTER = 0.05  # by how much a lead must be smaller to be worth another picture
SAME_MOMENT, LIFETIME = 2.0, 86_400.0  # seconds
ALIKE = 0.97  # the cosine of two frames' features


@dataclass(frozen=True)
class Doubt:
    lead: float
    time: float  # on the feed's clock
    still: Still


def lead_of(result: Result) -> float:
    scores = [score for _, score in result.top(2)]
    return scores[0] - sum(scores[1:])


class Doubts(Output):
    """They are held in memory. Each feed's list is replaced whole, on its worker."""

    def __init__(self) -> None:
        self.of: dict[str, Sequence[Doubt]] = {}

    def result(self, feed: Feed, result: LiveResult) -> None:
        if (lead := lead_of(result)) > SURE:
            return
        kept = [x for x in self.of.get(feed.key, ()) if result.time - x.time < LIFETIME]
        rivals = [x for x in kept if _is_alike(x, result)] or kept[KEPT - 1 :]
        if all(lead < x.lead - BETTER for x in rivals):
            new = Doubt(lead, result.time, still_of(feed, result))
            kept = [new, *(x for x in kept if x not in rivals)]
        self.of[feed.key] = sorted(kept, key=lambda x: x.lead)

    def reconsider(self, feed: Feed, settled: str) -> None:
        """After teaching, drop the still that was `settled` and those that now are sure."""
        kept = []
        for doubt in self.of.get(feed.key, ()):
            result = feed.live.classifier.calibration.predict(doubt.still.features)
            if doubt.still.caption.id != settled and lead_of(result) <= SURE:
                caption = replace(doubt.still.caption, answers=result.top(LABELS_KEPT))
                kept.append(
                    Doubt(lead_of(result), doubt.time, replace(doubt.still, caption=caption))
                )
        self.of[feed.key] = sorted(kept, key=lambda x: x.lead)

    def all(self) -> list[Doubt]:
        return sorted((x for kept in self.of.copy().values() for x in kept), key=lambda x: x.lead)


def _is_alike(doubt: Doubt, result: LiveResult) -> bool:
    if result.time - doubt.time < SAME_MOMENT:
        return True
    earlier = doubt.still.features
    pairs = [(earlier[view][0], row) for view, row in result.features.items() if view in earlier]
    return bool(pairs) and all(
        a @ b > ALIKE * np.linalg.norm(a) * np.linalg.norm(b) for a, b in pairs
    )
