"""A run's one connection to its MQTT broker, and the thread that keeps it up."""

import hashlib
import logging
import math
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from pgc_core import InputError
from pgc_runtime.capture.source import cause_of
from pgc_runtime.capture.tls import Trust, Tunnel
from pgc_runtime.config.addresses import Broker
from pgc_runtime.extras import require

log = logging.getLogger(__name__)

QUEUED_MESSAGES = 1000
KEEPALIVE, FIRST_RETRY, SLOWEST_RETRY, FAREWELL = 20, 1, 8, 2  # seconds
QUIET = 0.5  # seconds without a retained message, after which a subscription has had them all


def trust_for(broker: Broker, certificate: str | None) -> Trust | None:
    """Return None for a broker without TLS, and raise if there can be no connection at all."""
    require("paho.mqtt.client")
    trust = Trust(certificate, "mqtt_certificate")
    if certificate and broker.url.scheme != "mqtts":
        raise InputError("a certificate is for a broker with TLS; begin its URL with mqtts://")
    return trust if broker.url.scheme == "mqtts" else None


class Connection:
    """Holds all that should be retained, and says it again each time that it connects.

    Its last will turns `availability` offline. `identity` makes its id the same after a restart,
    so that the broker ends a dead session, and sends that will, before the new one speaks.
    `certificate` is as for `Trust`.
    """

    def __init__(self, broker: Broker, identity: str = "", certificate: str | None = None) -> None:
        self.broker, self.availability = broker, f"{broker.topic}/availability"
        self.retained: dict[str, str] = {}
        self.dropped = 0
        self.is_shared = lambda: False  # whether another run still needs `availability`
        self._receivers: dict[str, list[Callable[[Any], None]]] = {}
        self._receipts: deque[Any] = deque()  # of what must arrive
        self._lock, self._state, self._closed = threading.Lock(), "", threading.Event()
        self._refusals, self._pause, self._fault = 0, FIRST_RETRY, ""
        self._last_retained = math.inf  # when one arrived, or the subscriptions began
        self._paho = paho = require("paho.mqtt.client")
        own = socket.gethostname(), identity, self.availability
        name = f"pgc{hashlib.sha256(repr(own).encode()).hexdigest()[:20]}"  # all brokers take 23
        self._client = client = paho.Client(paho.CallbackAPIVersion.VERSION2, name)
        self._log_in()
        client.max_queued_messages_set(QUEUED_MESSAGES)
        client.will_set(self.availability, "offline", qos=1, retain=True)
        client.on_connect, client.on_subscribe = self._connected, self._subscribed
        client.on_socket_register_write = self._wake
        self._tunnel = None
        if trust := trust_for(broker, certificate):
            self._tunnel = Tunnel(broker.host, broker.port, trust)
            client.connect_async("127.0.0.1", self._tunnel.port, KEEPALIVE)
        else:
            client.connect_async(broker.host, broker.port, KEEPALIVE)
        self._woken, self._waker = socket.socketpair()
        self._thread = threading.Thread(target=self._keep_up, name="pgc-mqtt", daemon=True)
        self.subscribe(self.availability, self.stay_online)

    @property
    def is_caught_up(self) -> bool:
        """Whether it is connected, and the subscribers have had all that the broker retained."""
        return time.monotonic() - self._last_retained > QUIET

    def set_available(self, is_available: bool) -> None:
        """The first call connects, so that what is retained by then is said before it."""
        self.retain(self.availability, "online" if is_available else "offline")
        self._start()

    def subscribe(self, topics: str, receive: Callable[[Any], None]) -> None:
        """Call it before connecting. `receive` gets each message, on the connection's thread."""

        def tell_all(_client: Any, _data: Any, message: Any) -> None:
            if message.retain:
                self._last_retained = time.monotonic()
            for receiver in self._receivers[topics]:
                receiver(message)

        self._receivers.setdefault(topics, []).append(receive)
        self._client.message_callback_add(topics, tell_all)

    def retain(self, topic: str, payload: str) -> None:
        """An empty payload clears the topic. It is never queued, being said again on connecting."""
        with self._lock:
            if not payload or self.retained.get(topic) != payload:
                self.retained[topic] = payload
                self._client.publish(topic, payload, qos=0, retain=True)
            if not payload:
                del self.retained[topic]

    def release(self, topics: Iterable[str]) -> None:
        """Leave these topics to another, without clearing them."""
        with self._lock:
            for topic in topics:
                self.retained.pop(topic, None)

    def repeat(self) -> None:
        with self._lock:  # states go before their descriptions, and both before we are available
            for x in sorted(
                self.retained, key=lambda x: (x == self.availability, x.endswith("/config"))
            ):
                self.send(x, self.retained[x], retain=True)

    def stay_online(self, message: Any) -> None:
        """Two runs may share a topic, and the end of one must not hide the other's cameras."""
        with self._lock:
            is_denied = message.payload == b"offline" and not message.retain
            if is_denied and self.retained.get(message.topic) == "online":
                self.send(message.topic, "online", retain=True)

    def send(self, topic: str, payload: str, retain: bool = False) -> None:
        """Publish what is lost while the broker is away."""
        self._client.publish(topic, payload, qos=0, retain=retain)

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
        self._start()
        unsent = self.dropped + sum(not _wait(receipt, deadline) for receipt in self._receipts)
        self.retained[self.availability] = "offline"
        self._closed.set()
        if was_connected := self._client.is_connected():
            if self.is_shared():  # by this receipt, we have heard if the other has ended too
                self._say_last("online", deadline)
            if not self.is_shared():
                self._say_last("offline", deadline)
        self._client.disconnect()
        self._thread.join(max(deadline - time.monotonic(), 0) * was_connected)
        if unsent:
            log.warning(f"{unsent} event(s) never reached the broker {self.broker.name}")

    def _say_last(self, state: str, deadline: float) -> None:
        farewell = self._client.publish(self.availability, state, qos=1, retain=True)
        farewell.rc = 0
        _wait(farewell, deadline)

    def _start(self) -> None:
        if not self._thread.ident:
            self._thread.start()

    def _keep_up(self) -> None:
        while True:
            self._fault = ""
            try:
                self._client.reconnect()
                self._exchange()
            except Exception as error:  # whatever it is, the broker is to be retried
                self._fault = f"unreachable ({cause_of(error)})"
            self._last_retained = math.inf
            if self._tunnel and self._tunnel.failure:
                self._fault = f"unreachable ({cause_of(self._tunnel.failure)})"
            self._report(f"{self._fault or 'unreachable (the connection ended)'}; retrying")
            if self._closed.wait(self._pause):
                break
            self._pause = min(2 * self._pause, SLOWEST_RETRY)
        self._woken.close()
        self._waker.close()
        if self._tunnel:
            self._tunnel.close()

    def _exchange(self) -> None:
        """paho's own loop uses select(), which fails for a process with over 1,024 open files."""
        client, poll = self._client, select.poll()
        poll.register(self._woken, select.POLLIN)
        while link := client.socket():
            poll.register(link, select.POLLIN | select.POLLOUT * client.want_write())
            if self._woken.fileno() in dict(poll.poll(1000)):
                self._woken.recv(4096)
            if client.loop_read() or client.loop_write() or client.loop_misc():
                return

    def _wake(self, *_: object) -> None:
        with suppress(OSError):
            self._waker.send(b"\0", socket.MSG_DONTWAIT)

    def _log_in(self) -> None:
        if logins := self.broker.url.logins:
            user, password = logins[self._refusals % len(logins)]
            self._client.username_pw_set(user, password.encode(errors="surrogateescape"))

    def _connected(self, client: Any, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        if reason.is_failure:
            self._refusals, self._fault = self._refusals + 1, f"refusing us ({reason})"
            return self._log_in()
        self._pause = FIRST_RETRY
        client.subscribe([(topics, 0) for topics in self._receivers])
        self.repeat()
        self._report("connected")

    def _subscribed(self, *_: object) -> None:
        self._last_retained = time.monotonic()

    def _report(self, state: str) -> None:
        if state != self._state and not self._closed.is_set():
            self._state = state
            log.warning(f"The broker {self.broker.name} is {state}")


def _wait(receipt: Any, deadline: float) -> bool:
    receipt.wait_for_publish(max(deadline - time.monotonic(), 0))
    return bool(receipt.is_published())
