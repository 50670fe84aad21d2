"""Repair timestamps: cut each track into unbroken runs, and lay the runs on one clock."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import Any

import av
from av.stream import Stream

GAP = 0.25  # seconds by which a timestamp may stray before it is a break
APART = 10.0  # seconds between two tracks that share a clock; FFmpeg's own limit for a gap
LONGEST_STILL = 60.0  # seconds that a video with no sound may rest on one picture
INTERLEAVE = 1.0  # seconds by which one track of a live stream may arrive ahead of the other
NEAR_PACKETS = 25  # apart in a file, for two tracks to break at one place
REORDERED = 16  # frames: the furthest that H.264 and HEVC move one
ADTS_RATES = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000)


@dataclass
class Run:
    """Packets whose timestamps follow each other, from `start` to `end` seconds as stamped."""

    kind: str  # "video" or "audio"
    start: float
    end: float
    follows_unread_bytes: bool = False  # about as many as the missing time would take
    starts_between_keys: bool = False
    first_packet: int = 0  # its number in a file
    offset: float = 0.0  # to the repaired clock
    lost: float = 0.0  # seconds missing before it
    jump: float = 0.0  # of the stamps before it, which `offset` undoes

    def offset_after(self, last: "Run") -> float:
        return last.end + last.offset - self.start


class Stamps:
    """Follows one track's packets. `run` is the newest one's, and `time` its stamp in seconds."""

    def __init__(self, stream: Stream) -> None:
        self.kind, self.tick = stream.type, float(stream.time_base or 1)
        self.run: Run | None = None
        self.time = self.duration = self.stated_end = 0.0
        if isinstance(stream, av.VideoStream):
            self.duration = 1 / float(stream.guessed_rate or 25)
        codec = stream.codec_context
        self._is_adts = codec is not None and codec.name == "aac" and not codec.extradata
        self._counted: int | None = None  # the stamp that FFmpeg would count on to
        self._is_reordered = self._is_recounted = False
        self._newest, self._packets = -math.inf, 0  # of the run
        self._dts: int | None = None
        self._dts_step = 0.0  # seconds between the last two decoding times of one run
        self._steps = math.inf, math.inf  # the last two by which the newest stamp advanced
        self._first_byte, self._byte, self._stride, self._seconds = -1, -1, 0, 0.0
        self._skipped = 0.0  # seconds, since the last packet whose place in the file was new

    def read(self, packet: "av.Packet[Any]") -> Run | None:
        """Return the run that the packet starts, if it starts one."""
        pts, dts, run, step = packet.pts, packet.dts, self.run, min(self._steps)
        stamp = dts if pts is None else pts
        self.time = (run.end if run else 0.0) if stamp is None else stamp * self.tick
        stated = (packet.duration or 0) * self.tick
        if self.kind == "audio" and (packet.duration or 0) >= 2**31:
            stated -= 2**32 * self.tick  # Ogg trims its end so, and FFmpeg drops the sign
        if self._is_adts and stamp is not None:
            stated = self._recount(packet, stamp, stated)
        if 0 < stated <= GAP + 2 * step:  # MP4 stretches a packet over the gap that follows it
            self.duration = stated
        self._is_reordered |= pts != dts
        time, started = self.time, None
        if run is None or self._is_break(packet, run, step):
            self.run = run = started = self._start_run(packet, step)
        if time > self._newest > -math.inf:
            self._steps = self._steps[1], time - self._newest
        if started or time > self._newest:
            self._newest, self.stated_end = time, time + (stated or self.duration)
            self._seconds += time + self.duration - run.end
            run.end = time + self.duration
        if not started and dts is not None and self._dts is not None:
            self._dts_step = (dts - self._dts) * self.tick
        self._dts, self._packets = dts, self._packets + 1
        if (packet.pos or 0) > self._byte:
            self._move_to(packet.pos or 0, run)
        return started

    def precedes(self, other: "Stamps") -> bool:
        """Whether all of this track lies earlier in the file than the other."""
        return self._byte < other._first_byte

    def _start_run(self, packet: "av.Packet[Any]", step: float) -> Run:
        start, last, count = self.time, self.run, self._packets
        if last and count > 1:  # pictures may come more slowly than their durations say
            usual = min((self._newest - last.start) / (count - 1), step)
            last.end = max(last.end, self._newest + usual)
        if last and not packet.is_keyframe and packet.dts is not None and self._dts is not None:
            # Among frames that are out of order, decoding times measure the break better. Their
            # durations do not: in MP4, FFmpeg 9 stretches one over frames that follow the break.
            skipped = (packet.dts - self._dts) * self.tick - (self._dts_step or self.duration)
            by_dts = last.end + skipped
            start = by_dts if abs(by_dts - start) < REORDERED * self.duration else start
        self._skipped, self._packets = start - last.end if last else 0.0, 0
        return Run(self.kind, start, start, starts_between_keys=not packet.is_keyframe)

    def _move_to(self, byte: int, run: Run) -> None:
        if self._first_byte < 0:
            self._first_byte = self._byte = byte
        # Ogg's stamps break a packet later than its bytes do, so the last two strides count.
        stride, self._stride = max(self._stride, byte - self._byte), byte - self._byte
        if self._skipped > 0 and self._seconds > 0:
            rate = (byte - stride - self._first_byte) / self._seconds
            run.follows_unread_bytes = stride > rate * self._skipped / 2 > 0
        self._byte, self._skipped = byte, 0.0

    def _recount(self, packet: "av.Packet[Any]", stamp: int, stated: float) -> float:
        """FFmpeg counts AAC on from a stamp at the rate that it began with. Return the duration."""
        is_counted, self._counted = stamp == self._counted, stamp + (packet.duration or 0)
        true = _adts_seconds(packet) or stated
        self._is_recounted |= not math.isclose(true, stated, rel_tol=0.01)
        if self.run and is_counted and self._is_recounted:
            self.time = self.run.end
        return true

    def _is_break(self, packet: "av.Packet[Any]", run: Run, step: float) -> bool:
        reach = max(REORDERED * self.duration, 2 * step) if self._is_reordered else 0.0
        if self.time < self._newest:  # no frame is shown after a key frame that follows it
            return self._newest - self.time > GAP + (0 if packet.is_keyframe else reach)
        if packet.dts is not None:
            reach = min(reach, self.time - packet.dts * self.tick)
        return self.time - run.end > GAP + step + reach


def _adts_seconds(packet: "av.Packet[Any]") -> float | None:
    """Return the length of a packet of AAC by its own header, if it has one."""
    header = bytes(memoryview(packet)[:7])
    if len(header) < 7 or header[0] != 0xFF or (index := header[2] >> 2 & 15) >= len(ADTS_RATES):
        return None
    return 1024 * (1 + (header[6] & 3)) / ADTS_RATES[index]


class Clock:
    """Gives each run its offset. Time that is missing stays; a jump of the stamps is undone.

    A live stream's runs are placed as they begin. A file's are placed once they are all known,
    which also tells where each ends and which comes next.
    """

    def __init__(self, may_rest: bool, is_live: bool) -> None:
        self._longest_still = LONGEST_STILL if may_rest else 0.0
        self._is_live = is_live
        self._last: dict[str, Run] = {}

    def place_all(self, runs: Sequence[Run]) -> None:
        runs = sorted(runs, key=lambda run: run.first_packet)
        for index, (run, later) in enumerate(pairwise(list(runs))):
            # Where a part starts with both tracks, its video is the surer guide to its place.
            is_near = later.first_packet - run.first_packet < NEAR_PACKETS
            if (run.kind, later.kind) == ("audio", "video") and is_near:
                runs[index : index + 2] = later, run
        for run, upcoming in zip_longest(runs, runs[1:]):
            if self._last.get(run.kind) is not run:
                self.place(run, upcoming)

    def place(self, run: Run, upcoming: Run | None = None) -> None:
        last = self._last.get(run.kind)
        other = next((x for x in self._last.values() if x.kind != run.kind), None)
        if last is None:
            self._last[run.kind] = run
            if other:
                run.offset = self._first_offset(run, other)
                run.jump = other.offset - run.offset
        elif other and (offset := self._offset_beside(run, last, other)) is not None:
            # A picture stays on show until the next, unless the sound was lost here too.
            is_shared = (
                bool(other.lost) and abs(other.start + other.offset - run.start - offset) < APART
            )
            self._settle(run, offset, is_missing=run.kind == "audio" or is_shared)
        elif upcoming and (bases := self._shared_bases(run, upcoming)):
            self._place_together(bases, run, upcoming)
        elif self._is_loss(run):
            self._settle(run, last.offset, is_missing=True)
        elif run.kind == "video" and not other and 0 < run.start - last.end < self._longest_still:
            self._settle(run, last.offset, is_missing=False)
        else:
            self._settle(run, run.offset_after(last), is_missing=False)

    def _first_offset(self, run: Run, other: Run) -> float:
        """A track may start late, but not after the other has ended, nor end as much later."""
        late, ends_late = run.start - other.start, run.end - other.end
        if self._is_live:
            return other.offset if abs(ends_late) < APART else run.offset_after(other)
        is_apart = run.start > other.end or run.end < other.start
        is_shifted = abs(late - ends_late) < 2 * GAP
        return other.offset - (late if abs(late) > APART and (is_apart or is_shifted) else 0)

    def _offset_beside(self, run: Run, last: Run, other: Run) -> float | None:
        """Return the offset with which the run resumes while the other track goes on."""
        joined, other_end = run.offset_after(last), other.end + other.offset
        if not self._is_live and abs(last.start + last.offset - other.start - other.offset) < GAP:
            misfit = abs(run.end + joined - other_end)
            if misfit < GAP < abs(run.end + last.offset - other_end) - misfit:
                return joined  # it is as long as the other track, so nothing is missing
        latest = other_end + (INTERLEAVE if self._is_live else GAP)
        fitting = (x for x in (other.offset, last.offset) if joined - GAP < x < latest - run.start)
        return next(fitting, None)

    def _place_together(self, bases: dict[str, float], *runs: Run) -> None:
        """Both tracks break at one place. They move as one, and so stay in step."""
        shifts = {x.kind: x.offset_after(self._last[x.kind]) - bases[x.kind] for x in runs}
        shift = max(shifts.values())
        if is_loss := self._is_loss(*runs):
            bases, shift = {kind: x.offset for kind, x in self._last.items()}, 0.0
        elif shift - shifts["video"] < GAP:  # encoders pad sound, which would add up over joins
            shift = shifts["video"]
        for run in runs:
            self._settle(run, bases[run.kind] + shift, is_missing=is_loss or run.kind == "audio")

    def _shared_bases(self, run: Run, upcoming: Run | None) -> dict[str, float] | None:
        """Return the offsets that bring two runs together: none, or those of the runs before."""
        if upcoming is None or upcoming.kind == run.kind or upcoming.kind not in self._last:
            return None

        def distance(bases: dict[str, float]) -> float:
            return abs(upcoming.start + bases[upcoming.kind] - run.start - bases[run.kind])

        earlier = {kind: x.offset for kind, x in self._last.items()}
        nearest = min(dict.fromkeys(earlier, 0.0), earlier, key=distance)
        return nearest if distance(nearest) < APART else None

    def _is_loss(self, *runs: Run) -> bool:
        missing = min(run.start - self._last[run.kind].end for run in runs)
        if missing > 0 and all(run.follows_unread_bytes for run in runs):
            return True
        may_be_resting = len(runs) == 1 and self._longest_still > 0
        is_likely = self._is_live or any(run.starts_between_keys for run in runs)
        return 0 < missing < APART and is_likely and not may_be_resting

    def _settle(self, run: Run, offset: float, is_missing: bool) -> None:
        last, self._last[run.kind] = self._last[run.kind], run
        run.offset, run.jump = offset, last.offset - offset
        if is_missing and (lost := offset - run.offset_after(last)) > GAP:
            run.lost = lost
