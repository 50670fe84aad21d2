"""Let a stream's packets through at the speed at which they were recorded, however they arrive."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

Item = TypeVar("Item")

PAUSE = 0.25  # seconds without a packet, from which a link counts as bursty
PAUSES_HELD = 3  # the longest that a packet waits, in such pauses
FADING = 0.9  # of the longest pause, at each shorter one
CATCHING_UP = 1.02  # a live stream's speed, so that delay drains away and no clock's drift adds any
MOST_PACKETS, MOST_BYTES = 4000, 32e6  # read ahead
FILE_PACKETS = 32  # of each track of a local file, which has no pauses to bridge
LAG = 0.5  # seconds that a consumer may fall behind before it is sent on to a key frame
POLL = 0.05  # seconds between looks for room to read ahead
IDLE = 0.25  # seconds between looks at whether a silent stream is still wanted


class Timed(NamedTuple):
    track: int
    time: float
    size: int
    is_key_frame: bool = False  # so the earlier packets of its track can be passed over


class _Held(NamedTuple):
    timed: Timed
    arrival: float
    number: int


class Schedule:
    """When each packet is due. It reads no clock.

    Nothing waits on a steady link. On a bursty one, as HLS is, packets are spread over the pauses.
    A recording, which comes as fast as it is read, keeps to its own times. `file_tracks` counts a
    local file's, one of which may be stored far behind another.
    """

    def __init__(
        self, is_recorded: bool, expected_pause: float = PAUSE, file_tracks: int = 0
    ) -> None:
        self.is_recorded, self.pause, self._file_tracks = is_recorded, expected_pause, file_tracks
        self._tracks: dict[int, deque[_Held]] = {}
        self._count = self._held = self._bytes = 0
        self._newest = self._bursty_until = self._origin = self._reached = -math.inf
        self._was_steady = False

    @property
    def is_full(self) -> bool:
        stocked = sum(len(track) >= FILE_PACKETS for track in self._tracks.values())
        has_enough = 0 < self._file_tracks <= stocked
        return has_enough or self._held >= MOST_PACKETS or self._bytes >= MOST_BYTES

    def add(self, timed: Timed, now: float) -> int:
        """Return the number by which `take` will name this packet."""
        pause = now - self._newest if self._count else self.pause
        if pause >= PAUSE:
            self.pause = max(FADING * self.pause, pause)
            self._bursty_until = max(self._bursty_until, now + PAUSES_HELD * pause)
        elif now > self._bursty_until:
            self.pause, self._was_steady = 0.0, True
        self._newest, self._count = now, self._count + 1
        self._held, self._bytes = self._held + 1, self._bytes + timed.size
        self._tracks.setdefault(timed.track, deque()).append(_Held(timed, now, self._count))
        self.is_recorded |= self.is_full and not self._was_steady
        return self._count

    def take(self, now: float) -> tuple[int | None, float]:
        """Return the packet that is due, or None, and the seconds until then: 0 or less if due."""
        heads = [track[0] for track in self._tracks.values() if track]
        if not heads:
            return None, math.inf
        # In order of time, as a segment may hold all its pictures before any of its sound.
        first = min(heads, key=lambda x: (not self._is_overdue(x), x.timed.time))
        place = first.timed.time / (1 if self.is_recorded else CATCHING_UP)
        if place > self._reached:  # a track that only trails the other holds nothing up
            self._origin = max(self._origin, first.arrival - place)
        if self._is_overdue(first):
            self._origin = min(self._origin, now - place)
            due = min(first.arrival + PAUSES_HELD * self.pause, now)
        elif (due := self._origin + place) > now:
            return None, due - now
        self._tracks[first.timed.track].popleft()
        self._held, self._bytes = self._held - 1, self._bytes - first.timed.size
        self._reached = max(self._reached, place)
        return first.number, due - now

    def _is_overdue(self, held: _Held) -> bool:
        return not self.is_recorded and self._newest - held.arrival >= PAUSES_HELD * self.pause


class Pacer(Generic[Item]):
    """Reads `packets` ahead on a thread, and yields each when it is due. Close it after use.

    Each comes with its delay. A consumer that cannot keep up skips to the newest key frame, so it
    is never behind by much more than the time between two of those. `on_due` still gets each
    packet, with the time at which it was due, and `on_skip` gets the number that are passed over.
    """

    def __init__(
        self,
        packets: Iterable[tuple[Timed, Item]],
        schedule: Schedule,
        is_wanted: Callable[[], bool],
        on_due: Callable[[Item, float], None] | None = None,
        on_skip: Callable[[int], None] | None = None,
    ) -> None:
        self._schedule, self._is_wanted = schedule, is_wanted
        self._on_due, self._on_skip = on_due, on_skip
        self._packets: dict[int, tuple[Timed, Item]] = {}
        self._due: deque[tuple[float, Timed, Item]] = deque()  # and since when
        self._changed = threading.Condition()
        self._has_ended = self._is_closed = False
        self._error: Exception | None = None
        self._reader = threading.Thread(target=self._read, args=[packets], daemon=True)
        self._reader.start()

    def __iter__(self) -> Iterator[tuple[Item, float]]:
        while self._is_wanted():
            with self._changed:
                now = time.monotonic()
                wait = self._gather(now)
                if not self._due:
                    if self._has_ended and not self._packets:
                        break
                    self._changed.wait(min(wait, IDLE))
                    continue
            due, _, packet = self._due.popleft()
            yield packet, now - due
        if self._error:
            raise self._error

    def _gather(self, now: float) -> float:
        """Take all that is due, and return the seconds until more is."""
        while len(self._due) < MOST_PACKETS:
            number, wait = self._schedule.take(now)
            if number is None:
                return wait
            timed, packet = self._packets.pop(number)
            if self._on_due:
                self._on_due(packet, now + wait)
            if timed.is_key_frame and self._due and now - self._due[0][0] > LAG:
                kept = deque(x for x in self._due if x[1].track != timed.track)
                if self._on_skip:
                    self._on_skip(len(self._due) - len(kept))
                self._due = kept
            self._due.append((now + wait, timed, packet))
        return 0.0

    def close(self) -> None:
        """Wait for the read in hand, under which its container must not be closed."""
        self._is_closed = True
        self._reader.join()

    def _read(self, packets: Iterable[tuple[Timed, Item]]) -> None:
        try:
            for timed, packet in packets:
                with self._changed:
                    self._packets[self._schedule.add(timed, time.monotonic())] = timed, packet
                    self._changed.notify()
                while self._schedule.is_full and not self._is_closed:
                    time.sleep(POLL)
                if self._is_closed:
                    return
        except Exception as error:  # raised to the consumer, after what came before it
            self._error = error
        finally:
            with self._changed:
                self._has_ended = True
                self._changed.notify()
