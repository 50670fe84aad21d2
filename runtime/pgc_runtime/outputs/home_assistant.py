"""Have each camera appear in Home Assistant, by MQTT discovery."""

import base64
import json
import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

from pgc_runtime.capture.health import CAMERA
from pgc_runtime.config.names import digest, name_of, slug
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.mqtt import FAREWELL, Broker, Flag
from pgc_runtime.outputs.stills import still_of
from pgc_runtime.pipeline.feed import Feed, Output

log = logging.getLogger(__name__)

MOST_LABELS = 50  # that are watched in one feed; more would bury Home Assistant in entities
LONGEST_STATE = 255  # Home Assistant's limit
LABEL_INTERVAL = 1.0  # seconds between changes of the label, each of which it records
UP_OR_DOWN = {"payload_on": "up", "payload_off": "down"}

Entity = tuple[str, dict[str, Any]]  # the topic of its description, and that


class HomeAssistant(Output):
    """Holds all that should be retained, and says it again at each connection.

    Whatever else the broker retains for these cameras, as from a zone that has gone, is cleared.
    `names` are of all the cameras, even those that have yet to open.
    """

    def __init__(
        self,
        broker: Broker,
        prefix: str,
        identity: str,
        names: Sequence[str],
        archive: Archive | None = None,
    ) -> None:
        self._root, self._prefix, self._archive = broker.topic, prefix, archive
        self._expected = {self._node(name) for name in names}
        self._availability = f"{self._root}/discovery/{digest(identity)}"
        self._origin = {"name": "pgc-edge", "sw_version": version("pgc-edge")}
        self._lock = threading.RLock()
        self._retained: dict[str, str] = {}
        self._found: dict[str, bytes] = {}  # the descriptions that were on the broker
        self._shapes: dict[Feed, object] = {}  # what each feed's entities were made from
        self._entities: dict[Feed, dict[str, dict[str, Any]]] = {}
        self._labelled: dict[str, float] = {}  # when each feed's label last changed
        words = "offline", "online"
        self._flag = Flag(broker, identity, self._availability, words, greet=self._greet)
        self._flag.client.on_message = self._note_retained

    def event(self, feed: Feed, record: dict[str, Any]) -> None:
        with self._lock:
            # The snapshot goes first, so that an automation on the label finds it.
            if record["event"] == "start" and feed.live.latest:
                self._set_snapshot(feed, still_of(feed, feed.live.latest).picture)
            self._update(feed)

    def review(self, feeds: Sequence[Feed]) -> None:
        with self._lock:
            for feed in self._entities.keys() - set(feeds):
                self._describe(feed, {})
                del self._entities[feed], self._shapes[feed]
                for name in ("label", "live", "snapshot"):
                    self._set(f"{self._topic(feed)}/{name}", "")
            for feed in feeds:
                self._update(feed)
            self._clear_stale(feeds)
        self._flag.set(True)

    def close(self) -> None:
        self._flag.close(time.monotonic() + FAREWELL)

    def _name(self, feed: Feed) -> str:
        return feed.camera or name_of(feed.live.name)

    def _node(self, name: str) -> str:
        return f"pgc_{digest(self._root, slug(name))}"

    def _topic(self, feed: Feed) -> str:
        zone = f"/zones/{slug(feed.zone)}" if feed.zone else ""
        return f"{self._root}/{slug(self._name(feed))}{zone}"

    def _set(self, topic: str, payload: str) -> None:
        """An empty payload clears the topic."""
        if not payload or self._retained.get(topic) != payload:
            self._retained[topic] = payload
            if self._flag.client.is_connected():
                self._flag.client.publish(topic, payload, qos=0, retain=True)
        if not payload:
            del self._retained[topic]

    def _set_snapshot(self, feed: Feed, jpeg: bytes | None) -> None:
        if jpeg:
            self._set(f"{self._topic(feed)}/snapshot", base64.b64encode(jpeg).decode())

    def _update(self, feed: Feed) -> None:
        topic, result, health = self._topic(feed), feed.live.latest, feed.health
        watched, up = feed.detector.watched, {x.sensor: x.up for x in health.sensors}
        for label in watched if len(watched) <= MOST_LABELS else ():
            self._set(f"{topic}/labels/{digest(label)}", "ON" if label in feed.active else "OFF")
        for sensor in feed.live.sensors if feed.leads else ():
            self._set(f"{topic}/sensors/{sensor}", "up" if up.get(sensor) else "down")
        now, label = time.monotonic(), result.label[:LONGEST_STATE] if result else ""
        is_due = now - self._labelled.get(topic, -math.inf) >= LABEL_INTERVAL
        if label and is_due and label != self._retained.get(f"{topic}/label"):
            self._labelled[topic] = now
            self._set(f"{topic}/label", label)
        self._set(f"{topic}/live", "online" if result and not health.stalled else "offline")
        # Whether a stream has sound shows only once it is open.
        sensors = [x for x in feed.live.sensors if x in up or x == feed.live.sensors[0]]
        if self._shapes.get(feed) != (watched, sensors):
            if feed not in self._shapes:
                self._introduce(feed)
            self._shapes[feed] = watched, sensors
            self._describe(feed, dict(self._entities_of(feed, sensors)))

    def _introduce(self, feed: Feed) -> None:
        if len(feed.detector.watched) > MOST_LABELS:
            log.warning(
                feed.about(
                    f"Home Assistant gets a sensor for each label only if {MOST_LABELS} or fewer "
                    "raise events; choose some with --only, or with only in the site file"
                )
            )
        if self._archive and f"{self._topic(feed)}/snapshot" not in self._retained:
            for event in self._archive.events([feed.key], None, 1):
                still = self._archive.still(event.caption.id)
                self._set_snapshot(feed, still.picture if still else None)

    def _describe(self, feed: Feed, entities: dict[str, dict[str, Any]]) -> None:
        for topic, gone in self._entities.get(feed, {}).items():
            if topic not in entities:
                self._set(topic, "")
                if "/labels/" in gone.get("state_topic", ""):
                    self._set(gone["state_topic"], "")
        self._entities[feed] = entities
        for topic, description in entities.items():
            self._set(topic, json.dumps(description))

    def _entities_of(self, feed: Feed, sensors: Sequence[str]) -> Iterator[Entity]:
        topic, watched = self._topic(feed), feed.detector.watched
        always = {"availability": [{"topic": self._availability}]}
        when_live = {
            "availability": [{"topic": self._availability}, {"topic": f"{topic}/live"}],
            "availability_mode": "all",
        }

        def entity(kind: str, key: str, name: str, **fields: Any) -> Entity:
            is_of_zone = feed.zone and not key.startswith("sensors/")
            node, place = self._node(self._name(feed)), self._place(feed, kind, key)
            device = {"identifiers": [node], "name": self._name(feed), "manufacturer": "pgc-edge"}
            return place, fields | {
                "name": f"{feed.zone} {name}" if is_of_zone else name[:1].upper() + name[1:],
                "unique_id": "_".join(place.split("/")[-3:-1]),
                "image_topic" if kind == "image" else "state_topic": f"{topic}/{key}",
                "device": device,
                "origin": self._origin,
            }

        yield entity("sensor", "label", "label", icon="mdi:label-outline", **when_live)
        for label in watched if len(watched) <= MOST_LABELS else ():
            key, kind = f"labels/{digest(label)}", "occupancy" if CAMERA in sensors else "sound"
            yield entity("binary_sensor", key, label, device_class=kind, **when_live)
        if CAMERA in sensors:
            yield entity("image", "snapshot", "last event", image_encoding="b64", **always)
        health = {"device_class": "connectivity", "entity_category": "diagnostic"} | UP_OR_DOWN
        for sensor in sensors if feed.leads else ():
            yield entity("binary_sensor", f"sensors/{sensor}", sensor, **health, **always)

    def _place(self, feed: Feed, kind: str, key: str) -> str:
        identity = digest(f"{self._topic(feed)}/{key}")
        return f"{self._prefix}/{kind}/{self._node(self._name(feed))}/{identity}/config"

    def _clear_stale(self, feeds: Sequence[Feed]) -> None:
        found, self._found = self._found, {}
        if not found:
            return
        opened = {self._node(self._name(feed)) for feed in feeds}
        possible = {
            self._place(feed, "binary_sensor", f"sensors/{sensor}")
            for feed in feeds
            for sensor in feed.live.sensors
        }
        for topic, payload in found.items():
            node = topic.split("/")[-3]
            is_ours = json.dumps(self._availability).encode() in payload
            is_wanted = topic in self._retained or topic in possible
            if not is_wanted and (node in opened or (is_ours and node not in self._expected)):
                self._set(topic, "")
                self._clear_state(payload)

    def _clear_state(self, description: bytes) -> None:
        """So that no picture of a camera that has gone stays on the broker."""
        fields = json.loads(description)
        topic = fields.get("state_topic") or fields.get("image_topic") or ""
        if topic.startswith(f"{self._root}/") and topic not in self._retained:
            self._set(topic, "")

    def _greet(self) -> None:
        """States go before the descriptions, and both before we are available."""
        with self._lock:
            for topic in sorted(self._retained, key=lambda x: x.endswith("/config")):
                self._flag.client.publish(topic, self._retained[topic], qos=0, retain=True)
        self._flag.client.subscribe(f"{self._prefix}/+/+/+/config")

    def _note_retained(self, _client: Any, _data: Any, message: Any) -> None:
        if message.retain and message.topic.split("/")[-3].startswith("pgc_"):
            with self._lock:
                self._found[message.topic] = message.payload
