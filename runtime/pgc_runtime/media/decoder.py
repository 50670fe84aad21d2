"""Decode a video without the frames that no wanted picture depends on."""

from bisect import bisect_right, insort
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import av
from av.video.frame import PictureType

from pgc_runtime.media.clock import REORDERED
from pgc_runtime.media.timeline import Heard, Seen, Timeline

MOST_WAITING = 300  # packets
Wants = Callable[[float, float], bool]  # whether a picture is wanted from one time until another


class FalseKeyError(Exception):
    """A stream that refreshes gradually marks frames as key that need those before them."""


class SparingDecoder:
    """Yields the first frame and those on show at the wanted times, but few others.

    After a `FalseKeyError`, start again without `may_jump`.
    """

    def __init__(self, timeline: Timeline, wants: Wants, may_jump: bool = True) -> None:
        self._timeline, self._wants, self._may_jump = timeline, wants, may_jump
        stream = timeline.streams["video"]
        assert stream.codec_context  # a timeline leaves out the tracks that have no decoder
        self._codec, self._tick = stream.codec_context, float(stream.time_base or 1)
        self._has_begun = False
        self._has_jumped = False  # and no frame has come since

    def frames(self) -> Iterator[Seen]:
        waiting: deque[av.Packet[Any]] = deque()
        has_dropped = False
        for packet, is_wanted, is_entry in self._judged():
            if is_entry and waiting and self._may_jump:
                waiting.clear()
                if not has_dropped:
                    yield from self._drain()
                has_dropped = True
            waiting.append(packet)
            is_wanted |= not self._has_begun
            while len(waiting) > (0 if is_wanted else MOST_WAITING):
                self._has_jumped, has_dropped = self._has_jumped or has_dropped, False
                self._codec.skip_frame = "NONREF" if len(waiting) > 1 else "DEFAULT"
                yield from self._checked(self._timeline.decode(waiting.popleft()))
        yield from self._drain()

    def _judged(self) -> Iterator[tuple["av.Packet[Any]", bool, bool]]:
        """Yield each packet, whether it is wanted, and whether what precedes it can be dropped."""
        upcoming: deque[av.Packet[Any]] = deque()
        stamps: list[int] = []  # of the packets around the next, in order

        def is_wanted(pts: int | None) -> bool:
            if pts is None or (later := bisect_right(stamps, pts)) == len(stamps):
                return True
            return self._wants(pts * self._tick, stamps[later] * self._tick)

        for arrived in chain(self._timeline.packets(), [None] * REORDERED):
            if arrived is not None:
                upcoming.append(arrived)
                if arrived.pts is not None:
                    insort(stamps, arrived.pts)
                    del stamps[: -4 * REORDERED]
            if len(upcoming) > (0 if arrived is None else REORDERED):
                packet = upcoming.popleft()
                pts = packet.pts
                # Frames that follow a key frame but are shown before it need earlier ones.
                is_entry = (
                    packet.is_keyframe
                    and pts is not None
                    and not any(is_wanted(x.pts) for x in upcoming if (x.pts or 0) < pts)
                )
                yield packet, is_wanted(pts), is_entry

    def _drain(self) -> Iterator[Seen]:
        yield from self._checked(self._timeline.flush())
        self._codec.flush_buffers()
        if self._has_jumped:
            raise FalseKeyError

    def _checked(self, decoded: list[Seen | Heard]) -> Iterator[Seen]:
        for seen in decoded:
            assert isinstance(seen, Seen)
            if self._has_jumped and seen.frame.pict_type != PictureType.I:
                raise FalseKeyError
            self._has_begun, self._has_jumped = True, False
            yield seen
