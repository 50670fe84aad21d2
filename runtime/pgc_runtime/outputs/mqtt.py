"""Events and health to an MQTT broker, from paho's threads. The loop only adds to a queue."""

import hashlib
import json
import logging
import math
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit
from weakref import WeakKeyDictionary

from pgc_core import InputError
from pgc_runtime.capture.health import MODEL, Health
from pgc_runtime.config.addresses import Url, is_url, tidy
from pgc_runtime.config.names import slug
from pgc_runtime.config.secrets import concealed, redacted
from pgc_runtime.extras import require
from pgc_runtime.pipeline.feed import Feed, Output

log = logging.getLogger(__name__)

PORTS = {"mqtt": 1883, "mqtts": 8883}
QUEUED_MESSAGES = 1000
KEEPALIVE, SLOWEST_RETRY, FAREWELL, HEALTH_INTERVAL = 20, 8, 2, 5  # seconds


@dataclass(frozen=True)
class Broker:
    url: Url = field(repr=False)
    name: str
    host: str
    port: int
    topic: str

    @classmethod
    def at(cls, address: str) -> "Broker":
        url = Url.of(address if is_url(address) else f"mqtt://{tidy(address)}")
        try:
            parts = urlsplit(f"//{url.place}")
            port = parts.port or PORTS[url.scheme]
            topic = unquote(parts.path).strip("/") or f"pgc/{socket.gethostname()}"
            is_plain = not (set(topic) & set("+#@\0") or set(url.place) & set("#?"))
            if not (parts.hostname and url.scheme in PORTS and is_plain):
                raise ValueError
            parts.hostname.encode("idna")
        except (ValueError, KeyError):
            raise InputError(
                "the broker must be mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/TOPIC], with no "
                "wildcard in the topic"
            ) from None  # urlsplit's message may quote the password
        return cls(url, concealed(url.escaped()), parts.hostname, port, topic)


class Flag:
    """A retained topic that the broker lowers if we vanish.

    A connection has one will, so each flag has a connection. Its id is the same every time, so
    that the broker ends a dead session, and sends its will, before the new one speaks. `greet`
    is called at each connection, before the flag is raised.
    """

    def __init__(
        self,
        broker: Broker,
        identity: str,
        topic: str,
        words: tuple[str, str],  # lowered, raised
        report: Callable[[str], None] = lambda _: None,
        greet: Callable[[], None] = lambda: None,
    ) -> None:
        self._greet = greet
        self._broker, self._topic, self._words, self._report = broker, topic, words, report
        self._is_raised, self._refusals, self._was_connected = False, 0, False
        paho = require("paho.mqtt.client")
        digest = hashlib.sha256(repr((socket.gethostname(), identity, topic)).encode()).hexdigest()
        # Every broker takes 23 letters and digits.
        self.client = client = paho.Client(paho.CallbackAPIVersion.VERSION2, f"pgc{digest[:20]}")
        if broker.url.scheme == "mqtts":
            client.tls_set()
        self._log_in()
        client.max_queued_messages_set(QUEUED_MESSAGES)
        client.reconnect_delay_set(1, SLOWEST_RETRY)
        client.will_set(topic, words[0], qos=1, retain=True)
        client.on_connect, client.on_disconnect = self._connected, self._disconnected
        client.on_connect_fail = lambda *_: report("unreachable; retrying")
        client.connect_async(broker.host, broker.port, KEEPALIVE)

    def set(self, is_raised: bool) -> None:
        if is_raised != self._is_raised:
            self._is_raised = is_raised
            self._publish()
        self.client.loop_start()  # the first time

    def close(self, deadline: float) -> None:
        self._is_raised, self._report = False, lambda _: None
        if self.client.is_connected():
            _wait(_receipt(self.client.publish(self._topic, self._words[0], 1, True)), deadline)
        self.client.disconnect()

    def _publish(self) -> None:
        # Without a receipt it is never queued: it is said again on reconnecting.
        self.client.publish(self._topic, self._words[self._is_raised], qos=0, retain=True)

    def _log_in(self) -> None:
        if logins := self._broker.url.logins:
            user, password = logins[self._refusals % len(logins)]
            self.client.username_pw_set(user, password.encode(errors="surrogateescape"))

    def _connected(self, _client: Any, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        self._was_connected = not reason.is_failure
        if reason.is_failure:
            self._refusals += 1
            self._log_in()
            self._report(f"refusing us ({reason}); retrying")
        else:
            self._greet()
            self._publish()
            self._report("connected")

    def _disconnected(self, _client: Any, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        if reason.is_failure and self._was_connected:
            self._report("unreachable; retrying")


class Mqtt(Output):
    """Publishes under the broker's topic. Labels appear only in payloads.

    `identity` tells this run from others on the machine, and is the same after a restart.
    """

    def __init__(self, broker: Broker, identity: str = "") -> None:
        self._broker, self._identity = broker, identity
        self._state = ""
        self._sensors: dict[str, Flag] = {}
        self._healths = WeakKeyDictionary[Feed, tuple[Health, float]]()  # as published, and when
        self._receipts: deque[Any] = deque()  # of events
        self.dropped = 0
        self._queue_is_full = require("paho.mqtt.client").MQTT_ERR_QUEUE_SIZE
        topic, words = f"{broker.topic}/availability", ("offline", "online")
        self._availability = Flag(broker, identity, topic, words, self._report)
        self._availability.set(True)

    def topic_of(self, feed: Feed) -> str:
        return "/".join([self._broker.topic, *[slug(feed.camera)] * bool(feed.camera)])

    def event(self, feed: Feed, record: dict[str, Any]) -> None:
        while self._receipts and self._receipts[0].is_published():
            self._receipts.popleft()
        sent = self._publish(f"{self._broker.topic}/events", record, qos=1)
        if sent.rc == self._queue_is_full:
            self.dropped += 1
            self._report(f"{QUEUED_MESSAGES} messages behind; newer events are dropped")
        else:
            self._receipts.append(_receipt(sent))

    def health(self, feed: Feed, health: Health) -> None:
        for status in (x for x in health.sensors if feed.leads and x.sensor != MODEL):
            topic = f"{self.topic_of(feed)}/{status.sensor}"
            if topic not in self._sensors:
                self._sensors[topic] = Flag(self._broker, self._identity, topic, ("down", "up"))
            self._sensors[topic].set(status.up)
        last, when = self._healths.get(feed, (None, -math.inf))
        if health != last or time.monotonic() - when > HEALTH_INTERVAL:
            self._healths[feed] = health, time.monotonic()
            self._publish(f"{self.topic_of(feed)}/health", feed.origin | health.to_dict(), qos=0)

    def review(self, feeds: Sequence[Feed]) -> None:
        self._availability.set(not (feeds and all(feed.health.stalled for feed in feeds)))

    def close(self) -> None:
        deadline = time.monotonic() + FAREWELL
        unsent = self.dropped + sum(not _wait(receipt, deadline) for receipt in self._receipts)
        for flag in [*self._sensors.values(), self._availability]:
            flag.close(deadline)
        if unsent:
            log.warning(f"{unsent} event(s) never reached the broker {self._broker.name}")

    def _publish(self, topic: str, record: dict[str, Any], qos: int) -> Any:
        return self._availability.client.publish(topic, redacted(json.dumps(record)), qos)

    def _report(self, state: str) -> None:
        if state != self._state:
            self._state = state
            log.warning(f"The broker {self._broker.name} is {state}")


def _receipt(sent: Any) -> Any:
    sent.rc = 0  # paho keeps what it could not send yet, but would refuse to wait for it
    return sent


def _wait(receipt: Any, deadline: float) -> bool:
    receipt.wait_for_publish(max(deadline - time.monotonic(), 0))
    return bool(receipt.is_published())
