"""Post each event as JSON, with the picture of its start."""

import base64
import json
import time
from collections.abc import Sequence
from typing import Any

from pgc_runtime.config.receiver import Receiver
from pgc_runtime.config.secrets import redacted
from pgc_runtime.outputs.poster import Poster
from pgc_runtime.outputs.queued import Output
from pgc_runtime.outputs.stills import EventKey, event_id, event_key, jpeg_of
from pgc_runtime.pipeline.observation import Observation, Report


class Webhook(Output):
    """Starts of one label in one zone are posted at least `pause` seconds apart.

    One that comes sooner waits, and is left out if its event ends meanwhile. So the receiver gets
    the end of each start that it got, and learns of every event that lasts.
    """

    takes_results = False

    def __init__(self, receiver: Receiver, pause: float, certificate: str | None = None) -> None:
        self._poster, self.pause = Poster(receiver, certificate), pause
        self._resumes: dict[tuple[str, str], float] = {}  # when, by feed and label
        self._waiting: dict[EventKey, tuple[dict[str, Any], bytes | None]] = {}
        self._posted: dict[EventKey, str] = {}  # the id of each open event

    def observe(self, observation: Observation) -> None:
        events = zip(observation.events, observation.event_records(), strict=True)
        for (answer, event), record in events:
            key = event_key(observation, answer, event)
            if event.event == "start":
                start = record | {"event_id": event_id(observation, key)}
                self._waiting[key] = start, jpeg_of(answer.onset or observation)
            elif not self._waiting.pop(key, None) and key in self._posted:
                self._post(record | {"event_id": self._posted.pop(key)}, None)
        self._post_due_starts()

    def review(self, reports: Sequence[Report]) -> None:
        self._post_due_starts()

    def close(self) -> None:
        self._poster.close()

    def _post_due_starts(self) -> None:
        now = time.monotonic()
        self._resumes = {x: when for x, when in self._resumes.items() if when > now}
        for key in list(self._waiting):
            if self._resumes.get(key[:2], now) <= now:
                self._resumes[key[:2]] = now + self.pause
                record, jpeg = self._waiting.pop(key)
                self._posted[key] = record["event_id"]
                self._post(record, jpeg)

    def _post(self, record: dict[str, Any], jpeg: bytes | None) -> None:
        snapshot = base64.b64encode(jpeg).decode() if jpeg else None
        safe = {x: redacted(y) if isinstance(y, str) else y for x, y in record.items()}
        self._poster.post(json.dumps(safe | {"snapshot": snapshot}).encode())
