"""A state file that one process at a time resumes and saves."""

import errno
import glob
import logging
import shutil
import time
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from filelock import FileLock

from pgc_core import Calibrator, InputError, StateError, load_calibrator
from pgc_core.arrays import to_numpy
from pgc_core.state_file import foreign
from pgc_runtime.config.storage import ID_FILE, LOCK, Storage, locked, read_json, write_json
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.example_media import Files, MediaStore, media_names

log = logging.getLogger(__name__)

SAME_NETWORK = 1e-4  # two exports' features differ by less, relative to their size
REFUSED = ".refused-"
HISTORY, OUTSIDE = "history.sqlite", "outside-states.json"  # in a storage
SICK_DISK = (errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EIO)


def chosen_options(calibrator: Calibrator[Any]) -> dict[str, Any]:
    """Return the options that are not at their defaults."""
    usual = vars(calibrator.Options())
    return {name: value for name, value in vars(calibrator.options).items() if value != usual[name]}


def continued(path: Path, stored: Calibrator[Any], fresh: Calibrator[Any]) -> Calibrator[Any]:
    """Return what was stored, for the model of `fresh`: whole, or what applies to other labels."""
    if stored.model_id == fresh.model_id:
        stored.identify(fresh.labels, fresh.signature)
        return stored
    spelling = {label_key(label): label for label in fresh.labels}
    exact = set(fresh.labels)
    respelled = [x if x in exact else spelling.get(label_key(x), x) for x in stored.labels]
    is_renamed = stored.labels[: stored.catalogue.known] != fresh.labels
    has_other_head = is_renamed or not all(
        np.array_equal(to_numpy(old.weight), to_numpy(new.weight))
        for old, new in zip(stored.heads.values(), fresh.heads.values(), strict=False)
    )
    if not (has_other_head and exact.intersection(respelled) and is_same_network(stored, fresh)):
        raise foreign(path)
    stored.identify(respelled, stored.signature)
    fresh.inherit(stored)
    return fresh


def is_same_network(stored: Calibrator[Any], fresh: Calibrator[Any]) -> bool:
    if stored.model_id == fresh.model_id:
        return True
    ours, theirs = np.array(fresh.signature), np.array(stored.signature)
    if not (stored.learns_examples and ours.size and ours.shape == theirs.shape):
        return False
    return bool(np.linalg.norm(ours - theirs) <= SAME_NETWORK * np.linalg.norm(ours))


def is_meant_as_state(path: Path) -> bool:
    """Tell a state, however damaged, from another file that was named by mistake."""
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        start = file.read(4096)
    is_ours = b'{"__metadata__"' in start[:32] and b'"pgc_state"' in start
    return is_ours or path.suffix == ".state" or REFUSED in path.name or not start.strip(b"\0")


class _Renewal(msgspec.Struct):
    """Which examples of a refused state were made anew in the state that took its place."""

    numbers: list[int]
    format_version: int = 1


def _renewal_path(state: Path) -> Path:
    return state.with_name(f".{state.name.replace(REFUSED, '.')}.renewed.json")


def renewed_numbers(state: Path) -> set[int]:
    with suppress(OSError, InputError, msgspec.MsgspecError):
        return set(msgspec.convert(read_json(_renewal_path(state), 1), _Renewal).numbers)
    return set()


class _Owner(msgspec.Struct):
    """Leads from a state to the storage of the site that last used it, if that is elsewhere."""

    storage: str
    format_version: int = 1


def _owner_path(state: Path) -> Path:
    return state.with_name(f".{state.name}.site.json")


def storage_beside(state: Path) -> Path | None:
    """Find the storage that a state belongs to, also that of an earlier `pgc run --state`."""
    state = state.resolve()
    stems = [state.stem.rsplit(".", cuts)[0] for cuts in range(3)]  # less a zone's and a camera's
    folders = [*(state.with_name(f"{x}-page") for x in stems), state.parent]
    with suppress(OSError, InputError, msgspec.MsgspecError):
        folders.insert(0, Path(msgspec.convert(read_json(_owner_path(state), 1), _Owner).storage))
    marks = LOCK, ID_FILE, HISTORY  # the oldest have only the last
    return next((x for x in folders for mark in marks if (x / mark).exists()), None)


class _Outside(msgspec.Struct):
    """Leads from a storage to the states that its site file has placed elsewhere."""

    states: list[str]
    format_version: int = 1


def states_outside(storage: Path) -> list[Path]:
    with suppress(OSError, InputError, msgspec.MsgspecError):
        return list(map(Path, msgspec.convert(read_json(storage / OUTSIDE, 1), _Outside).states))
    return []


def _link(state: Path, storage: Path) -> None:
    """Let each be found from the other, where their places do not tell."""
    if storage_beside(state) != storage:
        write_json(_owner_path(state), _Owner(str(storage)))
    if _owner_path(state).exists() and state not in (known := states_outside(storage)):
        write_json(storage / OUTSIDE, _Outside([*map(str, known), str(state)]))


def delete_state(path: Path, storage: Path | None) -> None:
    """Its examples' pictures and sound go with it, unless another state has them too."""
    names = media_names(path) if path.exists() else set()
    for file in (path, _renewal_path(path), _owner_path(path)):
        file.unlink(missing_ok=True)
    MediaStore(path.parent, storage).release(names)


class StateFile:
    """Holds a lock beside the file until `close`, unless that is in a `storage` that we own.

    With `self_healing`, a damaged or foreign state is no error. It stays where it is until the
    first save moves it aside, and is resumed from there when its model returns.
    """

    def __init__(
        self, path: str | PathLike[str], self_healing: bool = False, storage: Storage | None = None
    ) -> None:
        self.path, self._self_healing = Path(path).resolve(), self_healing
        self.refusal = ""  # why the file that is there cannot be resumed
        self._returning: Path | None = None  # the file that was resumed in its place
        self.renewed: list[int] = []  # the refused file's examples that were made anew
        self._aside: Path | None = None  # where that file went
        if not is_meant_as_state(self.path):
            raise InputError(
                f"{path} is damaged or is not a state file; choose another path, such as site.state"
            )
        self._is_in_own_storage = bool(storage and storage.guards(self.path))
        self._drafts = storage.drafts if storage and self._is_in_own_storage else None
        self.media = MediaStore(self.path.parent, storage.folder if storage else None)
        self._held: set[str] = set()  # the media of every example that it has had while open
        self._saved: set[str] = set()  # of those that are in the file
        self._lock: FileLock | None = None
        try:
            self._acquire()
        except OSError as error:
            if not (self_healing and (error.errno in SICK_DISK or self.path.exists())):
                raise
            log.warning(f"The state cannot be saved for now ({error}); running on")
        if storage and storage.folder:
            with suppress(OSError):
                _link(self.path, storage.folder.resolve())

    @property
    def is_afresh(self) -> bool:
        """Whether the file was refused, and nothing earlier took its place."""
        return bool(self.refusal and not (self._returning or self.renewed))

    @property
    def passed_on(self) -> set[int]:
        """The examples of a returning state that had been made anew for another network."""
        return renewed_numbers(self._returning) if self._returning else set()

    def resume(self, fresh: Calibrator[Any], options: dict[str, Any]) -> Calibrator[Any]:
        """Return the stored calibrator, or `fresh` if there is none. `options` were asked for."""
        try:
            resumed = read_state(self.path, fresh, options) if self.path.exists() else fresh
            return self._noted(resumed)
        except StateError as error:
            if not self._self_healing:
                raise
            self.refusal = str(error).rpartition("; ")[0]
        for aside in sorted(self._siblings(f"{self.path.name}{REFUSED}"), reverse=True):
            with suppress(InputError, OSError):
                earlier, self._returning = read_state(aside, fresh, options), aside
                log.info(f"Resuming this model's earlier state, {aside.name}")
                return self._noted(earlier)
        return fresh

    def save(self, calibrator: Calibrator[Any]) -> None:
        self._acquire()
        if self.refusal:
            self._move_aside()
        try:
            calibrator.save(self.path)
        except StateError as error:  # it has been damaged or replaced under us
            if not (self._self_healing and is_meant_as_state(self.path)):
                raise
            self.refusal = str(error).rpartition("; ")[0]
            self._move_aside()
            calibrator.save(self.path)
        self._noted(calibrator)
        if self._aside and self.renewed:  # only now, as it says that they are safe in this file
            write_json(_renewal_path(self._aside), _Renewal(self.renewed))
            self.renewed = []

    def keep(self, files: Files) -> str:
        try:
            self._held.add(name := self.media.keep(files))
        except OSError as error:
            raise OSError(f"could not write an example beside {self.path}: {error}") from error
        return name

    def close(self) -> None:
        """Only now do removed examples lose their media, so that a removal can be undone."""
        if self._lock:
            self.media.release(self._held - self._saved)
            self._held.clear()
            self._lock.release()

    def _noted(self, calibrator: Calibrator[Any]) -> Calibrator[Any]:
        self._saved = {x.media for x in calibrator.examples}
        self._held |= self._saved
        return calibrator

    def _acquire(self) -> None:
        """Whoever holds one of the two locks tries the other, so a site keeps few files open."""
        if self._lock:
            return
        lock = locked(self.path.with_name(f".{self.path.name}.lock"), self.path)
        try:
            if self._is_in_own_storage:
                lock.release()
            elif (folders := self.path.with_name(LOCK)).exists():
                locked(folders, self.path).release()
        except BaseException:
            lock.release()
            raise
        self._lock = lock
        prefix = f".{self.path.name}.draft-"
        drafts = self._siblings(prefix) if self._drafts is None else self._drafts
        for draft in (x for x in drafts if x.name.startswith(prefix)):
            shutil.rmtree(draft, ignore_errors=True)  # of a save that was killed

    def _siblings(self, prefix: str) -> list[Path]:
        return list(self.path.parent.glob(f"{glob.escape(prefix)}*"))

    def _move_aside(self) -> None:
        aside = self.path.with_name(f"{self.path.name}{REFUSED}{time.time_ns() // 10**6}")
        with suppress(FileNotFoundError):
            self._aside = self.path.rename(aside)
            log.warning(f"{self.refusal}; moved it to {aside.name}")
        returning, self._returning, self.refusal = self._returning, None, ""
        if returning:
            returning.rename(self.path)
            _renewal_path(returning).unlink(missing_ok=True)


def read_state(path: Path, fresh: Calibrator[Any], options: dict[str, Any]) -> Calibrator[Any]:
    stored = load_calibrator(path, like=fresh.weight)
    if stored.method != fresh.method or not options.items() <= vars(stored.options).items():
        raise StateError(
            f"{path} was learned by {stored.method} with the options "
            f"{chosen_options(stored)}; ask for the same, or choose another path"
        )
    return continued(path, stored, fresh)
