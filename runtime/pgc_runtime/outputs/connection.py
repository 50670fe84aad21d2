"""A run's one connection to its MQTT broker, which paho's thread keeps up."""

import hashlib
import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from pgc_runtime.config.addresses import Broker
from pgc_runtime.extras import require

log = logging.getLogger(__name__)

QUEUED_MESSAGES = 1000
KEEPALIVE, SLOWEST_RETRY, FAREWELL = 20, 8, 2  # seconds


class Connection:
    """Holds all that should be retained, and says it again each time that it connects.

    Its last will turns `availability` offline. `identity` makes its id the same after a restart,
    so that the broker ends a dead session, and sends that will, before the new one speaks.
    """

    def __init__(self, broker: Broker, identity: str = "") -> None:
        self.broker, self.availability = broker, f"{broker.topic}/availability"
        self.retained: dict[str, str] = {}
        self.dropped = 0
        self._subscriptions: list[str] = []
        self._receipts: deque[Any] = deque()  # of what must arrive
        self._lock, self._state = threading.Lock(), ""
        self._refusals, self._was_connected, self._is_closed = 0, False, False
        self._paho = paho = require("paho.mqtt.client")
        own = socket.gethostname(), identity, self.availability
        name = f"pgc{hashlib.sha256(repr(own).encode()).hexdigest()[:20]}"  # all brokers take 23
        self._client = client = paho.Client(paho.CallbackAPIVersion.VERSION2, name)
        if broker.url.scheme == "mqtts":
            client.tls_set()
        self._log_in()
        client.max_queued_messages_set(QUEUED_MESSAGES)
        client.reconnect_delay_set(1, SLOWEST_RETRY)
        client.will_set(self.availability, "offline", qos=1, retain=True)
        client.on_connect, client.on_disconnect = self._connected, self._disconnected
        client.on_connect_fail = lambda *_: self._report("unreachable; retrying")
        client.connect_async(broker.host, broker.port, KEEPALIVE)
        self.subscribe(self.availability, self._deny_anothers_will)

    def set_available(self, is_available: bool) -> None:
        """The first call connects, so that what is retained by then is said before it."""
        self.retain(self.availability, "online" if is_available else "offline")
        self._client.loop_start()

    def subscribe(self, topics: str, receive: Callable[[Any], None]) -> None:
        """Call it before connecting. `receive` gets each message, on paho's thread."""
        self._subscriptions.append(topics)
        self._client.message_callback_add(topics, lambda _client, _data, message: receive(message))

    def retain(self, topic: str, payload: str) -> None:
        """An empty payload clears the topic. It is never queued, being said again on connecting."""
        with self._lock:
            if not payload or self.retained.get(topic) != payload:
                self.retained[topic] = payload
                self._client.publish(topic, payload, qos=0, retain=True)
            if not payload:
                del self.retained[topic]

    def send(self, topic: str, payload: str) -> None:
        """Publish what is lost while the broker is away."""
        self._client.publish(topic, payload, qos=0)

    def deliver(self, topic: str, payload: str) -> None:
        """Publish what waits for the broker."""
        while self._receipts and self._receipts[0].is_published():
            self._receipts.popleft()
        sent = self._client.publish(topic, payload, qos=1)
        if sent.rc == self._paho.MQTT_ERR_QUEUE_SIZE:
            self.dropped += 1
            self._report(f"{QUEUED_MESSAGES} messages behind; newer events are dropped")
        else:
            self._receipts.append(sent)
            sent.rc = 0  # paho keeps what it could not send yet, but would refuse to wait for it

    def close(self) -> None:
        deadline = time.monotonic() + FAREWELL
        self._client.loop_start()
        unsent = self.dropped + sum(not _wait(receipt, deadline) for receipt in self._receipts)
        self._is_closed, self.retained[self.availability] = True, "offline"
        if self._client.is_connected():
            farewell = self._client.publish(self.availability, "offline", qos=1, retain=True)
            farewell.rc = 0
            _wait(farewell, deadline)
        self._client.disconnect()
        if unsent:
            log.warning(f"{unsent} event(s) never reached the broker {self.broker.name}")

    def _log_in(self) -> None:
        if logins := self.broker.url.logins:
            user, password = logins[self._refusals % len(logins)]
            self._client.username_pw_set(user, password.encode(errors="surrogateescape"))

    def _connected(self, client: Any, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        self._was_connected = not reason.is_failure
        if reason.is_failure:
            self._refusals += 1
            self._log_in()
            return self._report(f"refusing us ({reason}); retrying")
        with self._lock:  # states go before their descriptions, and both before we are available
            for x in sorted(
                self.retained, key=lambda x: (x == self.availability, x.endswith("/config"))
            ):
                client.publish(x, self.retained[x], qos=0, retain=True)
        client.subscribe([(topics, 0) for topics in self._subscriptions])
        self._report("connected")

    def _disconnected(self, _client: Any, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        if reason.is_failure and self._was_connected:
            self._report("unreachable; retrying")

    def _deny_anothers_will(self, message: Any) -> None:
        """Two runs may share a topic, and the end of one must not hide the other's cameras."""
        with self._lock:
            if message.payload == b"offline" and self.retained.get(self.availability) == "online":
                self._client.publish(self.availability, "online", qos=0, retain=True)

    def _report(self, state: str) -> None:
        if state != self._state and not self._is_closed:
            self._state = state
            log.warning(f"The broker {self.broker.name} is {state}")


def _wait(receipt: Any, deadline: float) -> bool:
    receipt.wait_for_publish(max(deadline - time.monotonic(), 0))
    return bool(receipt.is_published())
