"""Follow boxes from one frame to the next, through gaps, splits and meetings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from pgc_runtime.inference.result import NOTHING, Box
from pgc_runtime.inference.subjects.boxes import (
    WHOLE,
    area,
    centre,
    iou,
    padded,
    share_within,
    union,
)

STEP = 0.2  # seconds between pictures as a rule, and for a step that comes with no time
COAST = 1.0  # seconds for which a track outlasts its box
SPEED = 3.0  # the most that a subject strays from its course, in its own lengths a second
SAME_PLACE = 0.6  # the least overlap (IoU) of two boxes of something that has not moved
SETTLED = 1.0  # seconds in one place, after which a track is at rest
TRAVEL = 0.25  # the share of its own size by which a track must move to have travelled
EDGE = 0.01  # the share of the picture within which a side is at its edge
LONGEST_STEP = 2.0  # seconds; a longer wait counts as this, so that nothing fades unseen
ROUNDING = 1e-6  # seconds
AXES = (0, 1)  # across and down
MOST_LOST = 32

_ids = count(1)


@dataclass(eq=False)
class Track:
    """Its clocks are in seconds."""

    box: Box
    id: int = field(default_factory=_ids.__next__)
    label: str = NOTHING
    velocity: tuple[float, float] = (0.0, 0.0)  # in pictures a second, across and down
    is_seen: bool = True  # in the last frame
    has_travelled: bool = False  # from where it appeared, which no leaf or lamp does
    age: float = 0.0
    lost: float = 0.0  # since it last had a box
    hidden: float = 0.0  # since it last had a box to itself
    steady: float = 0.0  # since its box last came as a surprise, as raindrops' boxes do
    jumped: float = 0.0  # its age when it may last have passed to something else
    still: float = 0.0  # since it last moved

    def __post_init__(self) -> None:
        self._origin = self._rest = self.box

    @property
    def is_named(self) -> bool:
        return self.label != NOTHING

    @property
    def is_at_edge(self) -> bool:
        """Whether it is, or by its course should be, partly out of the picture."""
        return share_within(padded(self.expected(0), 0.05), WHOLE) < 1 - 1e-6

    def expected(self, seconds: float) -> Box:
        (left, top, width, height), ahead = self.box, self.lost + seconds
        return left + self.velocity[0] * ahead, top + self.velocity[1] * ahead, width, height

    def move(self, box: Box, seconds: float) -> None:
        is_foreseen = iou(self.expected(seconds), box) > SAME_PLACE / 2
        is_foreseen |= self.is_at_edge and share_within(self.box, box) > SAME_PLACE
        self.steady = self.steady + seconds if is_foreseen and not self.lost else 0.0
        has_kept_size = 0.5 < area(box) / area(self.box) < 2
        if not (self.steady and has_kept_size):
            self.jumped = self.age
        if (elapsed := self.lost + seconds) and (has_kept_size or self.is_at_edge):
            share = min(elapsed / min(self.age, COAST / 2), 1)
            x, y = (sum(_moves(self.box, box, axis)) / 2 / elapsed for axis in AXES)
            u, v = self.velocity
            self.velocity = u + share * (x - u), v + share * (y - v)
        for axis in AXES:  # one side alone is a change of shape
            way = abs(sorted([*_moves(self._origin, box, axis), 0.0])[1])
            self.has_travelled |= way > TRAVEL * box[axis + 2] + EDGE
        self.box, self.lost, self.still = box, 0.0, self.still + seconds
        if iou(box, self._rest) < SAME_PLACE:
            self._rest, self.still = box, 0.0


def held_boxes(tracks: Sequence[Track], seconds: float) -> tuple[list[Box], list[Box]]:
    """Return what to keep out of the background, `seconds` on: things that pass, and that rest."""
    passing = [x for x in tracks if x.still < SETTLED and (x.is_named or x.has_travelled)]
    resting = [x.box for x in tracks if x.still >= SETTLED and x.is_named]
    return [union([x.box, x.expected(seconds)]) for x in passing], resting


def follow(
    tracks: Sequence[Track], boxes: Sequence[Box], seconds: float, are_whole: bool = False
) -> list[Track]:
    """Move tracks to a frame's boxes, `seconds` after the last. Return those left, and new ones.

    A detector's boxes `are_whole` subjects. One of motion may be a part of one, or hold several.
    """
    expected = {x: x.expected(seconds) for x in tracks}
    matched: dict[Track, Box] = {}
    spare = dict(enumerate(boxes))
    pairs = [
        (_cost(x, expected[x], box, seconds), x, i) for x in tracks for i, box in spare.items()
    ]
    for cost, track, index in sorted(pairs, key=lambda x: x[0]):
        if cost < math.inf and track not in matched and index in spare:
            matched[track] = spare.pop(index)
    hidden = {}
    if not are_whole:
        _gather_parts(matched, expected, spare)
        hidden = _share_boxes(matched, expected)
    for track in tracks:
        track.age += seconds
        track.hidden = track.hidden + seconds if track in hidden else 0.0
        track.is_seen = track in matched or track in hidden
        if track.is_seen:
            track.move(matched.get(track) or hidden[track], seconds)
        else:
            track.lost += seconds
    seen = [*(x for x in tracks if x.is_seen), *map(Track, spare.values())]
    lost = [x for x in tracks if not x.is_seen and x.lost <= _patience(x, are_whole) + ROUNDING]
    return seen + lost[:MOST_LOST]


def _patience(track: Track, are_whole: bool) -> float:
    """Return the seconds for which a track may be lost."""
    is_cut = share_within(track.box, padded(WHOLE, -EDGE)) < 1 - 1e-6
    if is_cut and share_within(track.expected(COAST), WHOLE) < 0.75 and not are_whole:
        return 0  # it has left, and would only take up with the next thing there
    return COAST if track.is_named else COAST / 2


def _cost(track: Track, expected: Box, box: Box, seconds: float) -> float:
    """Lower is likelier. A named track goes before the stray parts that trail it."""
    overlap = max(iou(expected, box), iou(track.box, box))
    lengths = math.dist(centre(expected), centre(box)) / max(*expected[2:], *box[2:])
    growth = abs(math.log(area(box) / area(expected)))
    is_scrap = area(box) < area(expected) / 8
    is_leaving = track.is_named and track.is_at_edge and track.has_travelled
    is_too_far = lengths > 0.5 + SPEED * seconds or growth > math.log(4)
    if is_scrap or (not overlap and (is_leaving or is_too_far)):
        return math.inf
    return lengths + growth / 2 - overlap - track.is_named / 2


def _gather_parts(
    matched: dict[Track, Box], expected: dict[Track, Box], spare: dict[int, Box]
) -> None:
    """Join each spare box to a track that it lies within, as long as the two are close."""
    for index, part in list(spare.items()):
        for track, box in matched.items():
            is_within = share_within(part, padded(union([expected[track], box]), 0.1)) > SAME_PLACE
            if is_within and iou(padded(part, 0.2), padded(box, 0.2)):
                matched[track] = union([box, spare.pop(index)])
                break


def _share_boxes(matched: dict[Track, Box], expected: dict[Track, Box]) -> dict[Track, Box]:
    """Where a named track meets another in one box, each keeps its size. Return the hidden."""
    hidden, whole = {}, dict(matched)
    for track, box in whole.items():
        is_joined = share_within(track.box, box) > 0.9 and iou(track.box, box) < 0.75
        if track.is_named and track.still >= SETTLED and is_joined:
            matched[track] = track.box  # something passes it, and must not carry it off
    for track in (x for x in expected if x not in matched):
        other = max(whole, key=lambda x: share_within(expected[track], whole[x]), default=None)
        if other is None:
            break
        box, places = (
            whole[other],
            [expected[track], track.box] if track.hidden else [expected[track]],
        )
        if max(share_within(x, box) for x in places) < SAME_PLACE / (2 if track.hidden else 1):
            continue
        is_larger = area(track.box) > area(other.box) and track.has_travelled and track.steady
        if not (track.is_named or (other.is_named and is_larger)):
            continue
        if other.is_named and matched[other] is box and iou(expected[other], box) < SAME_PLACE:
            matched[other] = _placed(expected[other], box, expected[track])
        place = _placed(expected[track], box, matched[other])
        is_twin = other.label == track.label and share_within(place, matched[other]) > SAME_PLACE
        if track.hidden <= 2 * COAST or (track.is_named and not is_twin):  # or else they are one
            hidden[track] = place
    return hidden


def _placed(box: Box, within: Box, other: Box) -> Box:
    """Move a box into one that it shares with another, and up to a side that the other leaves."""

    def along(axis: int) -> tuple[float, float]:
        size = min(box[axis + 2], within[axis + 2])
        low, high = within[axis], within[axis] + within[axis + 2]
        before, after = other[axis] - low, high - other[axis] - other[axis + 2]
        if max(before, after) > size / 4 > min(before, after):
            return low if before > after else high - size, size
        return min(max(box[axis], low), high - size), size

    (left, width), (top, height) = along(0), along(1)
    return left, top, width, height


def _moves(a: Box, b: Box, axis: int) -> tuple[float, float]:
    """Return how far two opposite sides moved. One at the picture's edge goes with the other."""
    sides = (a[axis], b[axis]), (a[axis] + a[axis + 2], b[axis] + b[axis + 2])
    moves = [y - x for x, y in sides if EDGE < x < 1 - EDGE and EDGE < y < 1 - EDGE] or [0.0]
    return moves[0], moves[-1]
