"""A camera's latest packets, from which the clip of an event is cut."""

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import av
from av.stream import Stream

from pgc_runtime.limits import MEGABYTE
from pgc_runtime.media.remuxing import Coded, Remuxer

SLACK = 5.0  # seconds by which a clip may be cut late
LONGEST_KEY_INTERVAL = 120.0  # seconds
BYTES_A_SECOND = 3 * MEGABYTE  # of all that is kept
OVERHEAD = 250  # bytes that Python needs for a packet


@dataclass
class _Group:
    """A key frame and the packets up to the next, each with its time on time.monotonic()."""

    remuxer: Remuxer  # of its connection
    start: float
    packets: list[tuple[float, Coded]] = field(default_factory=list)
    size: int = 0


class PacketBuffer:
    """Keeps enough for a clip of `seconds`, from a key frame on. Any thread may cut one."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.size = seconds, 0
        self._groups, self._lock = deque[_Group](), threading.Lock()

    def begin(
        self, streams: Mapping[str, Stream], quarter_turns: int = 0
    ) -> Callable[["av.Packet[Any]", float], None] | None:
        """Return what takes a new connection's packets and their times, if phones can play them."""
        if not Remuxer.takes(streams):
            return None
        return partial(self._add, Remuxer(streams, quarter_turns))

    def clip(self, time: float) -> bytes | None:
        """Return an MP4 file of the `seconds` around a time, as far as one connection has them."""
        start, end = time - self.seconds / 2, time + self.seconds / 2
        with self._lock:
            groups = [replace(x, packets=x.packets[:]) for x in self._groups if x.start <= end]
        if not (groups := _run_at(time, groups, [x.remuxer for x in groups])):
            return None
        remuxer, begun = groups[0].remuxer, sum(x.start <= start for x in groups)
        groups = groups[max(begun - 1, 0) :]
        groups = _run_at(time, groups, remuxer.codings([x.packets[0][1].data for x in groups]))
        packets = [x for group in groups for x in group.packets if x[0] <= end]
        return remuxer.mp4([x for _, x in packets]) if packets and packets[-1][0] >= start else None

    def _add(self, remuxer: Remuxer, packet: "av.Packet[Any]", now: float) -> None:
        is_video, groups = isinstance(packet.stream, av.VideoStream), self._groups
        if not (is_video or remuxer.has_sound):
            return
        stamp = packet.dts if packet.pts is None else packet.pts
        time = float((stamp or 0) * (packet.time_base or 0))
        coded = Coded(is_video, packet.is_keyframe or not is_video, time, bytes(packet))
        with self._lock:
            last = groups[-1] if groups and groups[-1].remuxer is remuxer else None
            if is_video and coded.is_key:
                groups.append(last := _Group(remuxer, now))
            if last:
                last.packets.append((now, coded))
                last.size += OVERHEAD + len(coded.data)
                self.size += OVERHEAD + len(coded.data)
            while groups and self._has_too_much(now):
                self.size -= groups.popleft().size

    def _has_too_much(self, now: float) -> bool:
        span, oldest = self.seconds + SLACK, self._groups[0]
        is_stale = oldest.packets[-1][0] < now - span
        is_endless = oldest.start < now - span - LONGEST_KEY_INTERVAL
        return is_stale or is_endless or self.size > BYTES_A_SECOND * span


def _run_at(time: float, groups: Sequence[_Group], kinds: Sequence[object]) -> list[_Group]:
    """Return the group that holds a time, with its neighbours of the same kind."""
    pairs = zip(groups, kinds, strict=True)
    runs = [[group for group, _ in run] for _, run in groupby(pairs, itemgetter(1))]
    return next((run for run in reversed(runs) if run[0].start <= time), [])
