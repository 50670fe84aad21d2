"""The folder of all that a site keeps. One process at a time owns it, and it has an id."""

import logging
import socket
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from pgc_core import InputError
from pgc_core.atomic import replacing
from pgc_runtime.config.names import digest
from pgc_runtime.limits import read_text

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
LOCK, ID_FILE = ".storage.lock", "storage.json"
MACHINE_ID = Path("/etc/machine-id")
LOCK_PATIENCE = 0.2  # seconds, as another process may hold a lock just to try it


class _Stamp(msgspec.Struct):
    format_version: int
    id: str
    is_older: bool = False


class Storage:
    """With no `folder`, or one that takes no id, the id stands for this machine and `identity`.

    `is_older` says that the folder was in use before it had an id.
    """

    def __init__(self, folder: Path | None, identity: str) -> None:
        self.folder, self.id, self.is_older = folder, _machines_id(identity), False
        self._lock: FileLock | None = None
        self.drafts: list[Path] = []  # of saves that were killed, found once for all its files
        if folder is None:
            return
        self.is_older = any(folder.glob("[!.]*"))
        try:
            self._lock = locked(folder / LOCK, folder)
            self.drafts = list(folder.resolve().glob(".*.draft-*"))
            stamp: _Stamp | None = self._stamp(folder / ID_FILE)
        except OSError as error:
            if folder.is_file():
                raise InputError(f"{folder} is a file; give a folder as the storage") from error
            log.warning(f"{folder} cannot be written to for now ({error}); running on")
            stamp = _read_stamp(folder / ID_FILE)
        except BaseException:
            self.close()
            raise
        if stamp:
            self.id, self.is_older = stamp.id, stamp.is_older

    def guards(self, path: Path) -> bool:
        """Tell whether our lock holds for a file."""
        return bool(self._lock and self.folder and path.parent == self.folder.resolve())

    def close(self) -> None:
        if self._lock:
            self._lock.release()

    def _stamp(self, path: Path) -> _Stamp:
        if not (stamp := _read_stamp(path)):
            write_json(path, stamp := _Stamp(FORMAT_VERSION, token_hex(8), self.is_older))
        return stamp


def locked(lock: Path, guarded: Path) -> FileLock:
    """Take a lock, which lasts until it is released or the process ends in any way."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        (held := FileLock(lock, timeout=LOCK_PATIENCE, thread_local=False)).acquire()
    except Timeout:
        raise InputError(
            f"{guarded} is in use by another run; stop that one, or choose another path"
        ) from None
    return held


def read_json(path: Path, newest: int) -> dict[str, Any]:
    """Return the fields of a stored file, whose `format_version` this version can read."""
    fields = msgspec.json.decode(read_text(path), type=dict[str, Any])
    if msgspec.convert(fields.get("format_version"), int) > newest:
        raise InputError(f"{path} has format {fields['format_version']}; upgrade pgc-edge")
    return fields


def write_json(path: Path, content: msgspec.Struct) -> None:
    with replacing(path) as draft:
        draft.touch(0o600)
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(content)))


def _read_stamp(path: Path) -> _Stamp | None:
    if not path.exists():
        return None
    try:
        return msgspec.convert(read_json(path, FORMAT_VERSION), _Stamp)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}); remove it, for a new id") from error


def _machines_id(identity: str) -> str:
    machine = ""
    with suppress(OSError):
        machine = MACHINE_ID.read_text()
    return digest(machine, socket.gethostname(), identity)
