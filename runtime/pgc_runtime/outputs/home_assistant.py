"""Have each camera appear in Home Assistant, by MQTT discovery."""

import base64
import json
import logging
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

from pgc_runtime.capture.health import CAMERA
from pgc_runtime.config.addresses import tidy, without_passwords
from pgc_runtime.config.names import digest, full_name_of, name_of, shown_name, slug
from pgc_runtime.config.schema import CameraConfig, SiteConfig
from pgc_runtime.config.storage import Storage
from pgc_runtime.inference.result import NOTHING
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.claims import Claims
from pgc_runtime.outputs.connection import Connection
from pgc_runtime.outputs.queued import Output
from pgc_runtime.outputs.stills import jpeg_of
from pgc_runtime.pipeline.observation import Answer, Observation, Report

log = logging.getLogger(__name__)

MOST_LABELS = 50  # that get entities unasked; more would bury Home Assistant
LONGEST_STATE = 255  # Home Assistant's limit
LABEL_INTERVAL = 1.0  # seconds between changes of the label, each of which it records
CONNECTIVITY = {"device_class": "connectivity", "entity_category": "diagnostic"}
UP_OR_DOWN = {"payload_on": "up", "payload_off": "down"}
# Home Assistant reads these three states as having no value, even when a template gives them.
LABEL = {
    "icon": "mdi:label-outline",
    "value_template": "{{ value }}{{ ' (label)' if value in ('None', 'unknown', 'unavailable') }}",
}

Description = dict[str, Any]


@dataclass
class Device:
    """A camera as Home Assistant has it. Its ids come from `key`, which is never shown."""

    key: str
    suffix: str  # of its key and its topic, if another box has its name
    name: str = ""
    shape: object = None  # what `entities` were made of
    entities: dict[str, Description] = field(default_factory=dict)  # by the topic of each
    labels: dict[str, tuple[Sequence[str], list[str]]] = field(default_factory=dict)  # by zone


class HomeAssistant(Output):
    """Says nothing until it knows what the broker retains, so that it leaves other boxes' alone.

    What else is retained of this box, as from a zone that has gone, is cleared. Without
    `config.discovery`, that is everything.
    """

    def __init__(
        self,
        connection: Connection,
        config: SiteConfig,
        storage: Storage,
        archive: Archive | None = None,
    ) -> None:
        self._connection, self._retain = connection, connection.retain
        self.is_leaving = False  # for another topic or broker, so that its entities go at the end
        self._root, self._prefix = connection.broker.topic, config.discovery
        self.follow(config, archive)
        is_site = any(x.place for x in config.cameras)
        self._claims = Claims(connection, storage, is_site)
        self._is_heir = storage.is_older or not is_site  # of entities that are older than claims
        self._origin = {"name": "pgc-edge", "sw_version": version("pgc-edge")}
        self._devices: dict[str, Device] = {}  # each of these three is by the camera's key
        self._latest: dict[str, Observation] = {}
        self._reports: dict[str, Report] = {}
        self._snapshots: dict[tuple[str, str], bytes | None] = {}  # to send, by camera and zone
        self._labelled: dict[str, float] = {}  # when each zone's label last changed
        self._arrivals: deque[Any] = deque()
        self._found: dict[str, Description] = {}  # on the broker, and not yet judged
        for prefix in {self._prefix or "+", self._claims.own.prefix} - {""}:
            connection.subscribe(f"{prefix}/+/+/+/config", self._note_retained)

    def follow(self, config: SiteConfig, archive: Archive | None) -> None:
        """Go on with these cameras, even those that have yet to open. Safe in another thread."""
        self._cameras, self._archive = {x.key: (x.name, _key(x)) for x in config.cameras}, archive

    def observe(self, observation: Observation) -> None:
        if not self._prefix:
            return
        self._latest[camera := observation.key()] = observation
        starting = {x.zone.name: x for x, event in observation.events if event.event == "start"}
        for zone, answer in starting.items():
            self._snapshots[camera, zone] = jpeg_of(answer.onset or observation)
        if observation.events and camera in self._reports:
            self._update(self._devices[camera], self._reports[camera], observation)

    def review(self, reports: Sequence[Report]) -> None:
        self._remove(self._devices.keys() - self._cameras.keys())
        if self._connection.is_caught_up:
            self._settle()
        shown = self._latest.keys() & self._devices.keys()
        self._reports = {x.key(): x for x in reports if x.key() in shown}
        for camera, report in self._reports.items():
            self._update(self._devices[camera], report, self._latest[camera])
        if self._found:
            self._clear_stale()

    def close(self) -> None:
        if self.is_leaving:
            self._remove(list(self._devices))
            self._claims.withdraw()
        if self._claims.flag in self._connection.retained:
            self._retain(self._claims.flag, "offline")

    def _remove(self, cameras: Iterable[str]) -> None:
        gone: dict[str, Description] = {}
        for camera in cameras:
            gone |= self._devices.pop(camera).entities
            self._latest.pop(camera, None)
        self._clear(gone)

    def _settle(self) -> None:
        """Give each camera the ids of its name, or ids of this box's if another has those."""
        claims = self._claims
        claims.listen()
        while self._arrivals:
            message = self._arrivals.popleft()
            with suppress(ValueError, LookupError, TypeError, AttributeError):  # it is not ours
                _topics_of([description := json.loads(message.payload)])
                self._found[message.topic] = description
        taken = {_node_at(place) for place, x in self._found.items() if not self._is_ours(x)}
        cameras = self._cameras
        nodes = {camera: self._node(key) for camera, (_, key) in cameras.items()}
        held = claims.settle(list(nodes.values()), lambda x: x in taken and not self._is_heir)
        for camera, node in nodes.items():
            suffix, earlier = f"-{claims.box[:6]}" * (node not in held), self._devices.get(camera)
            if earlier and earlier.suffix == suffix:
                continue
            if earlier:
                self._connection.release([*earlier.entities, *self._states(earlier.entities)])
            name, key = cameras[camera]
            self._devices[camera] = Device(key, suffix)
            if suffix and self._prefix:
                log.warning(
                    f"Another box on the topic {self._connection.broker.name} has a camera named "
                    f"{name or 'as this one'}, so Home Assistant gets a second device"
                )
        if self._prefix:
            claims.announce(self._prefix)
        else:
            claims.withdraw()

    def _node(self, key: str) -> str:
        return f"pgc_{digest(self._root, key)}"

    def _topic(self, device: Device, zone: str) -> str:
        camera = f"{self._root}/{slug(device.name)}{device.suffix}"
        return f"{camera}/zones/{slug(zone)}" if zone else camera

    def _place(self, device: Device, report: Report, zone: str, kind: str, leaf: str) -> str:
        """Return the topic of an entity's description, which holds its ids."""
        key, zone_key = device.key + device.suffix, report.key(zone).partition("/")[2]
        path = f"{self._root}/{key}{f'/zones/{zone_key}' * bool(zone)}/{leaf}"
        return f"{self._prefix}/{kind}/{self._node(key)}/{digest(path)}/config"

    def _update(self, device: Device, report: Report, observation: Observation) -> None:
        report = replace(report, camera=observation.camera, keys=observation.keys)
        if report.camera not in ("", device.name):
            device.shape = None
        device.name = report.camera or device.name or shown_name(report.input, device.key)
        answers = [x for x in observation.answers if not x.zone.ignore]
        up = {x.sensor: x.up for x in report.health.sensors}
        for sensor in report.sensors:
            topic = f"{self._topic(device, answers[0].zone.name)}/sensors/{sensor}"
            self._retain(topic, "up" if up.get(sensor) else "down")
        device.labels = {x.zone.name: self._labels(device, report, x) for x in answers}
        for answer in answers:
            # The snapshot goes first, so that an automation on the label finds it.
            self._update_snapshot(device, report, answer.zone.name)
            self._update_zone(device, answer, report.health.stalled)
        # Whether a stream has sound shows only once it is open.
        sensors = [x for x in report.sensors if x in up or x == report.sensors[0]]
        shape = sensors, [(x.zone.key, x.zone.watch) for x in answers], device.labels
        if shape != device.shape:
            earlier, device.entities = (
                device.entities,
                dict(self._describe(device, report, answers, sensors)),
            )
            device.shape = shape
            self._clear(earlier)
            for place, description in device.entities.items():
                self._retain(place, json.dumps(description))

    def _labels(
        self, device: Device, report: Report, answer: Answer
    ) -> tuple[Sequence[str], list[str]]:
        """Return the watched labels, and those of them that have entities.

        Of very many, those are the ones that the user named or taught, or that have had an event.
        """
        zone = answer.zone
        watched, labels = device.labels.get(zone.name, (None, []))
        if watched == answer.watched and set(answer.active) <= {*labels, NOTHING}:
            return answer.watched, labels
        wanted = {*labels, *answer.active, *zone.events, *(x.label for x in answer.examples)}
        are_all_wanted = zone.only or len(set(answer.watched) - {NOTHING}) <= MOST_LABELS

        def had_entity(label: str) -> bool:
            leaf = f"labels/{digest(label)}"
            return self._place(device, report, zone.name, "binary_sensor", leaf) in self._found

        return answer.watched, [
            x
            for x in answer.watched
            if x != NOTHING and (are_all_wanted or x in wanted or had_entity(x))
        ]

    def _update_snapshot(self, device: Device, report: Report, zone: str) -> None:
        jpeg = self._snapshots.pop((report.key(), zone), None)
        if self._archive and not (jpeg or device.shape):
            for event in self._archive.events([report.key(zone)], None, 1):
                still = self._archive.still(event.caption.id)
                jpeg = still.picture if still else None
        if jpeg:
            self._retain(f"{self._topic(device, zone)}/snapshot", base64.b64encode(jpeg).decode())

    def _update_zone(self, device: Device, answer: Answer, is_stalled: bool) -> None:
        topic = self._topic(device, answer.zone.name)
        for label in device.labels[answer.zone.name][1]:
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

    def _describe(
        self, device: Device, report: Report, answers: Sequence[Answer], sensors: Sequence[str]
    ) -> Iterator[tuple[str, Description]]:
        """Yield each entity's description, with the topic of that."""
        node = self._node(device.key + device.suffix)
        about = {"identifiers": [node], "name": device.name, "manufacturer": "pgc-edge"}

        def entity(zone: str, kind: str, leaf: str, name: str, **fields: Any) -> Any:
            topic, place = self._topic(device, zone), self._place(device, report, zone, kind, leaf)
            flags = [self._connection.availability, self._claims.flag]
            if not leaf.startswith(("snapshot", "sensors/")):
                flags.append(f"{topic}/live")
            return place, fields | {
                "name": name,
                "unique_id": "_".join(place.split("/")[-3:-1]),
                "image_topic" if kind == "image" else "state_topic": f"{topic}/{leaf}",
                "availability": [{"topic": flag} for flag in flags],
                "availability_mode": "all",
                "device": about,
                "origin": self._origin,
            }

        for answer in answers:
            zone, kind = answer.zone.name, "occupancy" if CAMERA in sensors else "sound"
            yield entity(zone, "sensor", "label", _titled("label", zone), **LABEL)
            for label in device.labels[zone][1]:
                name, key = _titled(label, zone), digest(label)
                yield entity(zone, "binary_sensor", f"labels/{key}", name, device_class=kind)
                if answer.zone.watch == "subjects":
                    leaf = f"counts/{key}"
                    yield entity(zone, "sensor", leaf, f"{name} count", state_class="measurement")
            if CAMERA in sensors:
                name = _titled("last event", zone)
                yield entity(zone, "image", "snapshot", name, image_encoding="b64")
        for sensor in sensors:
            zone, leaf, fields = (
                answers[0].zone.name,
                f"sensors/{sensor}",
                CONNECTIVITY | UP_OR_DOWN,
            )
            yield entity(zone, "binary_sensor", leaf, _titled(sensor), **fields)

    def _clear_stale(self) -> None:
        devices = {self._node(x.key + x.suffix): x for x in self._devices.values()}
        given_up = {self._node(x.key) for x in self._devices.values() if x.suffix}
        found, self._found, stale = self._found, {}, dict[str, Description]()
        for place, description in found.items():
            device, [state, *_] = devices.get(_node_at(place)), _topics_of([description])
            if device and self._prefix and not device.entities:
                self._found[place] = description  # its camera has yet to open
            elif _node_at(place) in given_up:
                if self._is_ours(description):  # and its states are now another's
                    self._retain(place, "")
            elif device or self._is_ours(description):
                is_opening = "/sensors/" in state and state in self._connection.retained
                stale |= {} if is_opening else {place: description}
        self._clear(stale)

    def _clear(self, descriptions: dict[str, Description]) -> None:
        """Remove those that are not in use, with their states, so that no picture stays behind."""
        if descriptions:
            used = {place: y for x in self._devices.values() for place, y in x.entities.items()}
            states = self._states(descriptions) - self._states(used)
            for topic in [*descriptions.keys() - used.keys(), *states]:
                self._retain(topic, "")
                self._labelled.pop(topic.removesuffix("/label"), None)

    def _states(self, descriptions: dict[str, Description]) -> set[str]:
        """Return their topics, without those that stand for a whole box."""
        flags = f"{self._root}/discovery", self._root
        topics = _topics_of(descriptions.values())
        return {
            x
            for x in topics
            if x.startswith(f"{self._root}/") and x.rpartition("/")[0] not in flags
        }

    def _is_ours(self, description: Description) -> bool:
        return self._claims.flag in _topics_of([description])

    def _note_retained(self, message: Any) -> None:
        if message.retain and _node_at(message.topic).startswith("pgc_"):
            self._arrivals.append(message)


def _key(camera: CameraConfig) -> str:
    """A camera that was given by a flag is known by its whole address."""
    addresses = [tidy(x) for x in (camera.source, camera.microphone) if x]
    if not camera.name:
        return full_name_of(" + ".join(map(without_passwords, dict.fromkeys(addresses))))
    is_by_flag = not camera.place and camera.name == name_of(addresses[0])
    return full_name_of(addresses[0]) if is_by_flag else camera.key


def _node_at(place: str) -> str:
    return place.split("/")[-3]


def _titled(name: str, zone: str = "") -> str:
    return f"{zone} {name}" if zone else name[:1].upper() + name[1:]


def _topics_of(entities: Iterable[Description]) -> list[str]:
    """Return the topic of each one's state, followed by those of its availability."""
    return [
        str(topic)
        for x in entities
        for topic in (
            x.get("state_topic") or x["image_topic"],
            *(y["topic"] for y in x["availability"]),
        )
    ]
