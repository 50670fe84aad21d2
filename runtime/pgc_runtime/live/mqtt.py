"""Events to an MQTT broker, from paho's own thread. The loop only ever adds to a bounded queue."""

import json
import logging
import socket
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from pgc_core import InputError
from pgc_runtime.extras import require
from pgc_runtime.live.secrets import redacted

log = logging.getLogger(__name__)

PORTS = {"mqtt": 1883, "mqtts": 8883}
QUEUED_MESSAGES = 1000
KEEPALIVE, SLOWEST_RETRY, FAREWELL = 20, 8, 2  # seconds


class Mqtt:
    """Publishes under the URL's path, by default pgc/HOSTNAME. Labels appear only in payloads."""

    def __init__(self, url: str) -> None:
        url = url if "://" in url else f"mqtt://{url}"
        self._name = redacted(url)
        try:
            parts = urlsplit(url)
            port = parts.port or PORTS[parts.scheme]
            self._prefix = unquote(parts.path).strip("/") or f"pgc/{socket.gethostname()}"
            if (
                not parts.hostname
                or parts.scheme not in PORTS
                or set(self._prefix) & set("+#@\0")
                or "#" in url
                or "?" in url
            ):
                raise ValueError
        except (ValueError, KeyError):
            raise InputError(
                "the broker must be mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/TOPIC], with no "
                "wildcard in the topic and any / ? # in the password percent-encoded"
            ) from None  # urlsplit's message may quote the password
        paho = require("paho.mqtt.client")
        self._client = client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self._queue_is_full = paho.MQTT_ERR_QUEUE_SIZE
        self._state = ""
        self._sensors: dict[str, bool] = {}
        self.dropped = 0
        if parts.username:
            client.username_pw_set(unquote(parts.username), unquote(parts.password or ""))
        if parts.scheme == "mqtts":
            client.tls_set()
        client.max_queued_messages_set(QUEUED_MESSAGES)
        client.reconnect_delay_set(1, SLOWEST_RETRY)
        client.will_set(f"{self._prefix}/availability", "offline", qos=1, retain=True)
        client.on_connect = self._connected
        client.on_connect_fail = lambda *_: self._report("unreachable; retrying")
        client.on_disconnect = self._disconnected
        client.connect_async(parts.hostname, port, KEEPALIVE)
        client.loop_start()

    def publish_event(self, event: dict[str, Any]) -> None:
        sent = self._client.publish(f"{self._prefix}/events", json.dumps(event), qos=1)
        if sent.rc == self._queue_is_full:
            self.dropped += 1
            self._report(f"{QUEUED_MESSAGES} messages behind; newer events are dropped")

    def publish_sensor(self, sensor: str, up: bool) -> None:
        self._sensors = self._sensors | {sensor: up}
        self._retain(sensor, "up" if up else "down")

    def close(self) -> None:
        if self._client.is_connected():
            with suppress(RuntimeError, ValueError):  # the will says it for us
                self._retain("availability", "offline").wait_for_publish(FAREWELL)
        self._client.disconnect()

    def _retain(self, topic: str, payload: str) -> Any:
        # Without a receipt these are never queued: each is said again on reconnecting.
        return self._client.publish(f"{self._prefix}/{topic}", payload, qos=0, retain=True)

    def _connected(self, _client: Any, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        self._report(f"refusing us ({reason}); retrying" if reason.is_failure else "connected")
        if not reason.is_failure:
            self._retain("availability", "online")
            for sensor, up in self._sensors.items():
                self.publish_sensor(sensor, up)

    def _disconnected(self, _client: Any, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        if reason.is_failure and self._state == "connected":
            self._report("unreachable; retrying")

    def _report(self, state: str) -> None:
        if state != self._state:
            self._state = state
            log.warning(f"The broker {self._name} is {state}")
