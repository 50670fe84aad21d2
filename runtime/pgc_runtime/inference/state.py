"""A state file that one process at a time resumes and saves."""

import fcntl
import glob
import logging
import shutil
import time
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pgc_core import Calibrator, InputError, StateError, load_calibrator
from pgc_core.arrays import to_numpy
from pgc_core.state_file import foreign
from pgc_runtime.bundle.labels import label_key

log = logging.getLogger(__name__)

SAME_NETWORK = 1e-4  # two exports' features differ by less, relative to their size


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
    has_other_head = is_renamed or not np.array_equal(
        to_numpy(stored.weight), to_numpy(fresh.weight)
    )
    if not (has_other_head and exact.intersection(respelled) and _is_same_network(stored, fresh)):
        raise foreign(path)
    stored.identify(respelled, stored.signature)
    fresh.inherit(stored)
    return fresh


def _is_same_network(stored: Calibrator[Any], fresh: Calibrator[Any]) -> bool:
    ours, theirs = np.array(fresh.signature), np.array(stored.signature)
    if not (stored.learns_examples and ours.size and ours.shape == theirs.shape):
        return False
    return bool(np.linalg.norm(ours - theirs) <= SAME_NETWORK * np.linalg.norm(ours))


class StateFile:
    """Holds a lock beside the file until `close`, or until the process ends in any way.

    With `self_healing`, a damaged or foreign file is moved aside instead of being an error.
    """

    def __init__(self, path: str | PathLike[str], self_healing: bool = False) -> None:
        self.path, self._self_healing = Path(path).resolve(), self_healing
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = self.path.with_name(f".{self.path.name}.lock").open("a")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            self._lock.close()
            raise InputError(
                f"{path} is in use by another run; stop that one, or choose another path"
            ) from error
        for draft in self.path.parent.glob(f".{glob.escape(self.path.name)}.draft-*"):
            shutil.rmtree(draft, ignore_errors=True)  # of a save that was killed

    def resume(self, fresh: Calibrator[Any], options: dict[str, Any]) -> Calibrator[Any]:
        """Return the stored calibrator, or `fresh` if there is none. `options` were asked for."""

        def load() -> Calibrator[Any]:
            if not self.path.exists():
                return fresh
            stored = load_calibrator(self.path, like=fresh.weight)
            if stored.method != fresh.method or not options.items() <= vars(stored.options).items():
                raise StateError(
                    f"{self.path} was learned by {stored.method} with the options "
                    f"{chosen_options(stored)}; ask for the same, or choose another path"
                )
            return continued(self.path, stored, fresh)

        return self._healing(load)

    def save(self, calibrator: Calibrator[Any]) -> None:
        self._healing(lambda: calibrator.save(self.path))

    def close(self) -> None:
        self._lock.close()

    def _healing(self, action: Callable[[], Any]) -> Any:
        try:
            return action()
        except StateError as error:
            if not self._self_healing:
                raise
            aside = self.path.with_name(f"{self.path.name}.refused-{time.time_ns() // 10**6}")
            self.path.rename(aside)
            cause = str(error).rpartition("; ")[0]
            log.warning(f"{cause}; moved it to {aside.name}, and starting a new one")
            return action()
