"""Follow boxes from one frame to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from pgc_runtime.inference.result import Box
from pgc_runtime.inference.subjects.boxes import iou, padded
from pgc_runtime.sensors.sound import Floats

COAST = 1.0  # seconds for which a track outlasts its box

_ids = count(1)


@dataclass(eq=False)
class Track:
    box: Box
    born: float
    seen: float
    id: int = field(default_factory=_ids.__next__)
    looked: float = 0.0
    looks: list[tuple[Floats, Floats]] = field(default_factory=list)
    probabilities: Floats | None = None

    @property
    def is_named(self) -> bool:
        return self.probabilities is not None and self.probabilities[:-1].max() >= 0.5


def follow(tracks: Sequence[Track], boxes: Sequence[Box], now: float) -> list[Track]:
    pairs = [(iou(padded(x.box, 0.3), padded(box, 0.3)), x, box) for x in tracks for box in boxes]
    left, matched = list(boxes), set()
    for overlap, track, box in sorted(pairs, key=lambda x: -x[0]):
        if overlap > 0.1 and track not in matched and box in left:
            track.box, track.seen = box, now
            matched.add(track)
            left.remove(box)
    return [x for x in tracks if now - x.seen <= COAST] + [Track(box, now, now) for box in left]
