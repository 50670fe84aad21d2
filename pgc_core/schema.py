"""Which arrays and numbers a state file holds, under names that do not follow the code's."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import isfinite
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from pgc_core.arrays import to_numpy
from pgc_core.state_file import Snapshot


@dataclass(frozen=True)
class Entry:
    """An attribute that is stored. Of an array with room to spare, only `rows` rows are."""

    owner: Any
    attribute: str
    rows: int | None = None

    @property
    def whole(self) -> Any:
        return getattr(self.owner, self.attribute)

    @property
    def value(self) -> Any:
        return self.whole if self.rows is None else self.whole[..., : self.rows, :]

    def load(self, stored: Any) -> None:
        """Take over a stored value; raise ValueError if it could not be one of ours."""
        fresh = self.value
        if isinstance(fresh, int):
            if not (isinstance(stored, int) and stored >= 0):
                raise ValueError(f"{self.attribute} is not a count")
            setattr(self.owner, self.attribute, stored)
            return
        if stored.shape != fresh.shape or not isfinite(stored.sum(dtype=np.float64)):
            raise ValueError(f"{self.attribute} is misshapen or not finite")
        loaded = array_namespace(fresh).asarray(stored, dtype=fresh.dtype, device=device(fresh))
        if self.rows is None:
            setattr(self.owner, self.attribute, loaded)
        else:
            self.whole[..., : self.rows, :] = loaded


def dumped(entries: Mapping[str, Entry]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the numbers, and the arrays in NumPy."""
    values = {name: entry.value for name, entry in entries.items()}
    numbers = {name: value for name, value in values.items() if isinstance(value, int)}
    return numbers, {name: to_numpy(x) for name, x in values.items() if name not in numbers}


def load(entries: Mapping[str, Entry], snapshot: Snapshot) -> None:
    stored = snapshot.numbers | snapshot.arrays
    for name, entry in entries.items():
        entry.load(stored[name])
