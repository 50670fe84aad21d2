"""Which box has which camera's name in Home Assistant, where several share a broker's topic."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from pgc_core import InputError
from pgc_runtime.config.names import digest
from pgc_runtime.config.storage import Storage, read_json, write_json
from pgc_runtime.outputs.connection import Connection

FORMAT_VERSION, FILE = 1, "discovery.json"


class Claim(msgspec.Struct):
    """What a box keeps in its storage, and retains beside its flag."""

    format_version: int = FORMAT_VERSION
    prefix: str = ""  # under which it last described its entities
    machine: str = ""  # of a `pgc run`, whose names pass to the next one there
    since: dict[str, float | None] = {}  # when it took each node; None if another had it


class Claims:
    """A node is the id that a camera's name gives. The first box to claim one keeps it.

    Each box retains a `flag`, which its entities need to be available, and its `Claim`.
    """

    def __init__(self, connection: Connection, storage: Storage, is_site: bool) -> None:
        self._connection, self.box = connection, digest(storage.id)
        folder = f"{connection.broker.topic}/discovery"
        self.flag, self._path = f"{folder}/{self.box}", storage.folder and storage.folder / FILE
        self.own = Claim(machine="" if is_site else Storage(None, "").id)
        if self._path and self._path.exists():
            with suppress(InputError, OSError, msgspec.MsgspecError):  # the broker has a copy
                self.own = msgspec.convert(read_json(self._path, FORMAT_VERSION), Claim)
        self._said = b""
        self._claims: dict[str, Claim] = {}  # on the broker, by their flags
        self._online: set[str] = set()
        self._messages: deque[Any] = deque()
        for topics in (f"{folder}/#", connection.availability):
            connection.subscribe(topics, self._messages.append)
        connection.is_shared = self._is_shared

    def listen(self) -> None:
        """Take in what the broker has said since the last call."""
        connection, has_one_ended = self._connection, False
        while self._messages:
            message = self._messages.popleft()
            flag, payload = message.topic.removesuffix("/claim"), message.payload
            if flag == connection.availability:
                has_one_ended |= payload == b"offline"
            elif flag == message.topic:
                (self._online.add if payload == b"online" else self._online.discard)(flag)
                if flag == self.flag:
                    connection.stay_online(message)
            else:
                self._note(flag, payload, is_news=not message.retain)
        # A last will does not say whose it is. Each box that still runs puts its flag back.
        for flag in self._others() if has_one_ended else ():
            connection.send(flag, "offline", retain=True)

    def settle(self, nodes: Sequence[str], is_taken: Callable[[str], bool]) -> set[str]:
        """Return the nodes that are ours. `is_taken` tells of those that need no claim for it."""
        known = self._claims.get(self.flag, self.own).since | self.own.since
        self.own.since = {}
        for node in nodes:
            rivals = [
                (since, flag)
                for flag, claim in self._claims.items()
                if (since := claim.since.get(node)) is not None and self._is_rival(flag)
            ]
            since = known.get(node, None if rivals or is_taken(node) else time.time())
            is_first = since is not None and all((since, self.flag) < x for x in rivals)
            self.own.since[node] = since if is_first else None
        return {node for node, since in self.own.since.items() if since is not None}

    def announce(self, prefix: str) -> None:
        self.own.prefix = prefix
        if (said := msgspec.json.encode(self.own)) != self._said:
            self._said = said
            self._connection.retain(self.flag, "online")
            self._connection.retain(f"{self.flag}/claim", said.decode())
            if self._path:
                write_json(self._path, self.own)

    def withdraw(self) -> None:
        if self._claims.pop(self.flag, None):
            self._connection.retain(f"{self.flag}/claim", "")
            self._connection.retain(self.flag, "")

    def _others(self) -> set[str]:
        """Return the flags of the other boxes that run."""
        return (self._online & self._claims.keys()) - {self.flag}

    def _is_shared(self) -> bool:
        self.listen()
        return bool(self._others())

    def _is_rival(self, flag: str) -> bool:
        is_earlier_run = self.own.machine and self._claims[flag].machine == self.own.machine
        return flag != self.flag and (flag in self._online or not is_earlier_run)

    def _note(self, flag: str, payload: bytes, is_news: bool) -> None:
        earlier = self._claims.pop(flag, Claim())
        with suppress(msgspec.MsgspecError):
            self._claims[flag] = claim = msgspec.json.decode(payload, type=Claim)
            had = {node for node, since in earlier.since.items() if since is not None}
            if is_news and flag != self.flag and any(claim.since.get(x) is None for x in had):
                self._connection.repeat()  # it has given way, and may have written over ours
