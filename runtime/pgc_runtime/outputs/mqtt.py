"""Events, subjects and health, under the broker's topic. Labels appear only in payloads."""

import json
import math
import time
from collections.abc import Sequence
from typing import Any

from pgc_runtime.capture.health import MODEL
from pgc_runtime.config.names import slug
from pgc_runtime.config.secrets import redacted
from pgc_runtime.outputs.connection import Connection
from pgc_runtime.outputs.queued import Output
from pgc_runtime.pipeline.observation import Observation, Origin, Report

HEALTH_INTERVAL, SUBJECTS_INTERVAL = 5.0, 1.0  # seconds


class Mqtt(Output):
    def __init__(self, connection: Connection) -> None:
        self._connection, self._root = connection, connection.broker.topic
        self._sensors: set[str] = set()  # their topics
        self._sent: dict[str, tuple[object, float]] = {}  # what each topic last told of, and when

    def observe(self, observation: Observation) -> None:
        for record in observation.event_records():
            self._connection.deliver(f"{self._root}/events", _text(record))
        for answer in observation.answers:
            if answer.zone.watch == "subjects" and not answer.zone.ignore:
                name, found = answer.zone.name, answer.result.subjects if answer.result else ()
                topic = f"{self._topic(observation)}{f'/zones/{slug(name)}' * bool(name)}/subjects"
                who = sorted((x.id, x.label) for x in found)
                if self._is_due(topic, who, SUBJECTS_INTERVAL if found else math.inf):
                    record = {"utc": observation.utc, "subjects": [x.to_dict() for x in found]}
                    self._connection.send(topic, _text(observation.names(name) | record))

    def review(self, reports: Sequence[Report]) -> None:
        self._forget_all_but(reports)
        for report in reports:
            for status in (x for x in report.health.sensors if x.sensor != MODEL):
                self._sensors.add(topic := f"{self._topic(report)}/{status.sensor}")
                self._connection.retain(topic, "up" if status.up else "down")
            if self._is_due(
                topic := f"{self._topic(report)}/health", report.health, HEALTH_INTERVAL
            ):
                self._connection.send(topic, _text(report.names() | report.health.to_dict()))
        self._connection.set_available(not (reports and all(x.health.stalled for x in reports)))

    def close(self) -> None:
        for topic in self._sensors:
            self._connection.retain(topic, "down")
        self._connection.close()

    def _forget_all_but(self, reports: Sequence[Report]) -> None:
        """Clear what is retained of a sensor or a camera's name that a reload has taken away."""
        kept = {f"{self._topic(x)}/{sensor}" for x in reports for sensor in x.sensors}
        if gone := self._sensors - kept:
            self._sensors, cameras = self._sensors - gone, tuple(map(self._topic, reports))
            self._sent = {x: y for x, y in self._sent.items() if x.startswith(cameras)}
            for topic in gone:
                self._connection.retain(topic, "")

    def _topic(self, origin: Origin) -> str:
        return f"{self._root}/{slug(origin.camera)}" if origin.camera else self._root

    def _is_due(self, topic: str, state: object, interval: float) -> bool:
        """A topic is told of each change, and again after `interval` seconds."""
        last, when = self._sent.get(topic, (None, -math.inf))
        if is_due := state != last or time.monotonic() - when > interval:
            self._sent[topic] = state, time.monotonic()
        return is_due


def _text(record: dict[str, Any]) -> str:
    return redacted(json.dumps(record))
