"""Put each event in the archive, and its clip once that is over."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pgc_runtime.capture.moments import LiveMoment
from pgc_runtime.capture.packets import PacketBuffer
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.queued import Output
from pgc_runtime.outputs.stills import EventKey, Still, event_id, event_key, still_of
from pgc_runtime.pipeline.events import Event
from pgc_runtime.pipeline.observation import Answer, Observation, Report

TOGETHER = 0.25  # of a clip's length; a camera's events that start within it share the clip


@dataclass(eq=False)
class _Clip:
    packets: PacketBuffer
    middle: float  # on time.monotonic()
    stills: list[str]


class History(Output):
    takes_results = False

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._starts: dict[EventKey, tuple[str, float]] = {}  # each open event's still and time
        self._clips: list[_Clip] = []  # that are not over

    def observe(self, observation: Observation) -> None:
        for answer, event in observation.events:
            with suppress(OSError):  # which the archive has reported
                self._write(observation, answer, event)

    def review(self, reports: Sequence[Report]) -> None:
        now = time.monotonic()
        self._keep([x for x in self._clips if now > x.middle + x.packets.seconds / 2])

    def close(self) -> None:
        self._keep(self._clips[:])

    def _write(self, observation: Observation, answer: Answer, event: Event) -> None:
        key, score = event_key(observation, answer, event), round(event.score, 4)
        if event.event == "start":
            still = _still_of_start(observation, answer, event)
            self._archive.start_event(still, event.label, score)
            self._starts[key] = still.caption.id, event.time
            if isinstance(moment := (answer.onset or observation).moment, LiveMoment):
                self._await_clip(moment, still.caption.id)
        elif start := self._starts.pop(key, None):
            self._archive.end_event(start[0], event.label, score, event.time - start[1])

    def _await_clip(self, moment: LiveMoment, still_id: str) -> None:
        if not ((packets := moment.packets) and (start := moment.seen or moment.heard)):
            return
        for clip in self._clips:
            if clip.packets is packets and abs(start - clip.middle) < TOGETHER * packets.seconds:
                return clip.stills.append(still_id)
        self._clips.append(_Clip(packets, start, [still_id]))

    def _keep(self, clips: Sequence[_Clip]) -> None:
        for clip in clips:
            self._clips.remove(clip)
            if video := clip.packets.clip(clip.middle):
                with suppress(OSError):
                    self._archive.keep_clip(clip.stills, video)


def _still_of_start(observation: Observation, answer: Answer, event: Event) -> Still:
    """Its id and its time are those that the other outputs give the event."""
    if onset := answer.onset:
        [then] = (x for x in onset.answers if x.zone.name == answer.zone.name)
        still = still_of(onset, then)
    else:
        still = still_of(observation, answer, event.subject)
    name = event_id(observation, event_key(observation, answer, event))
    return replace(still, caption=replace(still.caption, id=name, time=observation.timestamp))
