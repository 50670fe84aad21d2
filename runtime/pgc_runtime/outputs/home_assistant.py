"""Have each camera appear in Home Assistant, by MQTT discovery."""

import base64
import json
import logging
import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

from pgc_runtime.capture.health import CAMERA
from pgc_runtime.config.names import digest, name_of, slug
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.connection import Connection
from pgc_runtime.outputs.queued import Output
from pgc_runtime.outputs.stills import jpeg_of
from pgc_runtime.pipeline.observation import Answer, Observation, Origin, Report

log = logging.getLogger(__name__)

MOST_LABELS = 50  # that are watched in one zone; more would bury Home Assistant in entities
LONGEST_STATE = 255  # Home Assistant's limit
LABEL_INTERVAL = 1.0  # seconds between changes of the label, each of which it records
CONNECTIVITY = {"device_class": "connectivity", "entity_category": "diagnostic"}
UP_OR_DOWN = {"payload_on": "up", "payload_off": "down"}

Description = dict[str, Any]


class HomeAssistant(Output):
    """Whatever else the broker retains for these cameras, as from a zone that has gone, is cleared.

    `names` are of all the cameras, even those that have yet to open.
    """

    def __init__(
        self,
        connection: Connection,
        prefix: str,
        identity: str,
        names: Sequence[str],
        archive: Archive | None = None,
    ) -> None:
        self._connection, self._retain = connection, connection.retain
        self._root, self._prefix, self._archive = connection.broker.topic, prefix, archive
        self._expected = {self._node(name) for name in names}
        self._own_flag = f"{self._root}/discovery/{digest(identity)}"  # it marks our entities
        self._origin = {"name": "pgc-edge", "sw_version": version("pgc-edge")}
        self._latest: dict[str, Observation] = {}  # each of these three is by camera
        self._reports: dict[str, Report] = {}
        self._entities: dict[str, tuple[object, dict[str, Description]]] = {}  # and made of what
        self._labelled: dict[str, float] = {}  # when each zone's label last changed
        self._found: deque[Any] = deque()  # the descriptions that were on the broker
        self._retain(self._own_flag, "online")
        connection.subscribe(f"{prefix}/+/+/+/config", self._note_retained)

    def observe(self, observation: Observation) -> None:
        self._latest[observation.camera] = observation
        # The snapshot goes first, so that an automation on the label finds it.
        for zone in {answer.zone.name for answer, x in observation.events if x.event == "start"}:
            self._set_snapshot(self._topic(observation, zone), jpeg_of(observation))
        if observation.events and observation.camera in self._reports:
            self._update(self._reports[observation.camera], observation)

    def review(self, reports: Sequence[Report]) -> None:
        self._reports = {x.camera: x for x in reports if x.camera in self._latest}
        for camera, report in self._reports.items():
            self._update(report, self._latest[camera])
        if self._found:
            self._clear_stale()

    def close(self) -> None:
        self._retain(self._own_flag, "offline")

    def _node(self, name: str) -> str:
        return f"pgc_{digest(self._root, slug(name))}"

    def _topic(self, origin: Origin, zone: str = "") -> str:
        return f"{self._root}/{slug(_name(origin))}{f'/zones/{slug(zone)}' * bool(zone)}"

    def _set_snapshot(self, topic: str, jpeg: bytes | None) -> None:
        if jpeg:
            self._retain(f"{topic}/snapshot", base64.b64encode(jpeg).decode())

    def _update(self, report: Report, observation: Observation) -> None:
        answers = [x for x in observation.answers if not x.zone.ignore]
        up = {x.sensor: x.up for x in report.health.sensors}
        for sensor in report.sensors:
            topic = f"{self._topic(report, answers[0].zone.name)}/sensors/{sensor}"
            self._retain(topic, "up" if up.get(sensor) else "down")
        for answer in answers:
            self._update_zone(self._topic(report, answer.zone.name), answer, report.health.stalled)
        # Whether a stream has sound shows only once it is open.
        sensors = [x for x in report.sensors if x in up or x == report.sensors[0]]
        shape = sensors, [(x.zone.name, x.zone.watch, x.watched) for x in answers]
        earlier_shape, earlier = self._entities.get(report.camera, (None, {}))
        if shape != earlier_shape:
            for answer in answers if not earlier else ():
                self._introduce(report, answer)
            entities = dict(self._describe(report, answers, sensors))
            self._entities[report.camera] = shape, entities
            self._replace(earlier, entities)

    def _update_zone(self, topic: str, answer: Answer, is_stalled: bool) -> None:
        for label in _with_entities(answer):
            count = answer.active.count(label)
            if answer.zone.watch == "subjects":
                self._retain(f"{topic}/counts/{digest(label)}", str(count))
            self._retain(f"{topic}/labels/{digest(label)}", "ON" if count else "OFF")
        now, label = time.monotonic(), answer.result.label[:LONGEST_STATE] if answer.result else ""
        is_due = now - self._labelled.get(topic, -math.inf) >= LABEL_INTERVAL
        if label and is_due and label != self._connection.retained.get(f"{topic}/label"):
            self._labelled[topic] = now
            self._retain(f"{topic}/label", label)
        self._retain(f"{topic}/live", "online" if answer.result and not is_stalled else "offline")

    def _introduce(self, report: Report, answer: Answer) -> None:
        zone = answer.zone.name
        if len(answer.watched) > MOST_LABELS:
            advice = (
                f"Home Assistant gets a sensor for each label only if {MOST_LABELS} or fewer "
                "raise events; choose some with --only, or with only in the site file"
            )
            log.warning(report.about(advice, zone))
        topic = self._topic(report, zone)
        if self._archive and f"{topic}/snapshot" not in self._connection.retained:
            for event in self._archive.events([report.key(zone)], None, 1):
                still = self._archive.still(event.caption.id)
                self._set_snapshot(topic, still.picture if still else None)

    def _replace(self, earlier: dict[str, Description], entities: dict[str, Description]) -> None:
        in_use = {topic for x in entities.values() for topic in _topics_of(x)}
        gone = [place for place in earlier if place not in entities]
        for topic in [*gone, *{x for place in gone for x in _topics_of(earlier[place])} - in_use]:
            self._retain(topic, "")
        for place, description in entities.items():
            self._retain(place, json.dumps(description))

    def _describe(
        self, report: Report, answers: Sequence[Answer], sensors: Sequence[str]
    ) -> Iterator[tuple[str, Description]]:
        """Yield each entity's description, with the topic of that."""
        node = self._node(_name(report))
        device = {"identifiers": [node], "name": _name(report), "manufacturer": "pgc-edge"}

        def entity(kind: str, state: str, name: str, live: str = "", **fields: Any) -> Any:
            place, flags = (
                self._place(report, kind, state),
                (self._connection.availability, self._own_flag, live),
            )
            return place, fields | {
                "name": name,
                "unique_id": "_".join(place.split("/")[-3:-1]),
                "image_topic" if kind == "image" else "state_topic": state,
                "availability": [{"topic": flag} for flag in flags if flag],
                "availability_mode": "all",
                "device": device,
                "origin": self._origin,
            }

        for answer in answers:
            zone, topic = answer.zone.name, self._topic(report, answer.zone.name)
            live, kind = f"{topic}/live", "occupancy" if CAMERA in sensors else "sound"
            yield entity(
                "sensor", f"{topic}/label", _titled("label", zone), live, icon="mdi:label-outline"
            )
            for label in _with_entities(answer):
                name, key = _titled(label, zone), digest(label)
                yield entity(
                    "binary_sensor", f"{topic}/labels/{key}", name, live, device_class=kind
                )
                if answer.zone.watch == "subjects":
                    counts = f"{topic}/counts/{key}"
                    yield entity("sensor", counts, f"{name} count", live, state_class="measurement")
            if CAMERA in sensors:
                name = _titled("last event", zone)
                yield entity("image", f"{topic}/snapshot", name, image_encoding="b64")
        for sensor in sensors:
            state = f"{self._topic(report, answers[0].zone.name)}/sensors/{sensor}"
            yield entity("binary_sensor", state, _titled(sensor), **CONNECTIVITY, **UP_OR_DOWN)

    def _place(self, origin: Origin, kind: str, state: str) -> str:
        return f"{self._prefix}/{kind}/{self._node(_name(origin))}/{digest(state)}/config"

    def _clear_stale(self) -> None:
        retained, reports = self._connection.retained, self._reports.values()
        opened = {self._node(_name(report)) for report in reports}
        while self._found:
            message = self._found.popleft()
            node, is_ours = message.topic.split("/")[-3], self._own_flag.encode() in message.payload
            is_gone = node in opened or (is_ours and node not in self._expected)
            if is_gone and message.topic not in retained:
                fields = json.loads(message.payload)
                state = fields.get("state_topic") or fields.get("image_topic") or ""
                if "/sensors/" in state and state in retained:  # its stream has yet to open
                    continue
                self._retain(message.topic, "")
                # So that no picture of a camera that has gone stays on the broker.
                if state.startswith(f"{self._root}/") and state not in retained:
                    self._retain(state, "")

    def _note_retained(self, message: Any) -> None:
        if message.retain and message.topic.split("/")[-3].startswith("pgc_"):
            self._found.append(message)


def _name(origin: Origin) -> str:
    return origin.camera or name_of(origin.input)


def _titled(name: str, zone: str = "") -> str:
    return f"{zone} {name}" if zone else name[:1].upper() + name[1:]


def _with_entities(answer: Answer) -> Sequence[str]:
    return answer.watched if len(answer.watched) <= MOST_LABELS else ()


def _topics_of(entity: Description) -> list[str]:
    state = entity.get("state_topic") or entity["image_topic"]
    return [state, *(x["topic"] for x in entity["availability"])]
