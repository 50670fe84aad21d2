"""The state file: safetensors, with a versioned JSON description and a checksum of both."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from pgc_core.arrays import free_bytes
from pgc_core.atomic import replacing
from pgc_core.errors import InputError, MemoryLimitError, StateError
from pgc_core.examples import Example

FORMAT_VERSION = 3
LARGEST_HEADER = 2**25  # bytes; it holds the labels and the list of examples
MALFORMED = (KeyError, TypeError, ValueError, AttributeError)  # raised by contents of another form


@dataclass(frozen=True)
class Snapshot:
    """All that is needed to resume a calibrator; `arrays` includes the head."""

    method: str
    model_id: str
    views: tuple[str, ...]
    options: dict[str, Any]
    numbers: dict[str, Any]
    arrays: dict[str, Any]
    labels: tuple[str, ...] = ()  # format 1 has none of these three
    signature: tuple[float, ...] = ()
    examples: tuple[Example, ...] = ()
    format_version: int = FORMAT_VERSION


def damaged(path: str | PathLike[str]) -> StateError:
    return StateError(
        f"{path} is damaged or is not a state file; move it away or choose another path"
    )


def foreign(path: str | PathLike[str]) -> StateError:
    return StateError(
        f"{path} was learned on another model (other weights, labels or preprocessing); "
        "choose another path for this one"
    )


def _checksum(description: str, arrays: Mapping[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype.str}{array.shape}".encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()


def read_snapshot(path: str | PathLike[str], model_id: str | None = None) -> Snapshot:
    """Read a whole, undamaged state file, which must be of `model_id` if one is given."""
    _check_header_size(Path(path))
    try:
        with safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            description = json.loads(header["pgc_state"])
            _check_version(path, description["format_version"])
            _check_room(Path(path))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(header["pgc_state"], arrays) != header["sha256"]:
            raise damaged(path)
        snapshot = msgspec.convert(description | {"arrays": arrays}, Snapshot)
    except StateError:
        raise
    except (SafetensorError, RecursionError, msgspec.ValidationError, *MALFORMED) as error:
        raise damaged(path) from error
    if model_id not in (None, snapshot.model_id):
        raise foreign(path)
    return snapshot


def write_snapshot(path: str | PathLike[str], snapshot: Snapshot, earlier_id: str = "") -> None:
    """Replace only a sound file, of this model or of the one whose state it has inherited."""
    path = Path(path)
    is_taken = path.exists() and (path.stat().st_size or not path.is_file())
    if is_taken and read_snapshot(path).model_id not in (snapshot.model_id, earlier_id):
        raise foreign(path)
    description = json.dumps(
        {
            "format_version": snapshot.format_version,
            "method": snapshot.method,
            "model_id": snapshot.model_id,
            "views": snapshot.views,
            "options": snapshot.options,
            "numbers": snapshot.numbers,
            "labels": snapshot.labels,
            "signature": snapshot.signature,
            "examples": [
                {"number": x.number, "label": x.label, "index": x.index, "source": x.source}
                | ({"is_subject": True} if x.is_subject else {})
                | ({"media": x.media} if x.media else {})
                for x in snapshot.examples
            ],
        }
    )
    if len(json.dumps(description)) > LARGEST_HEADER // 2:  # half is left for the tensors' names
        raise InputError(f"the labels and examples are too long for {path}; shorten the labels")
    arrays = {name: np.asarray(array, order="C") for name, array in snapshot.arrays.items()}
    header = {"pgc_state": description, "sha256": _checksum(description, arrays)}
    with replacing(path) as draft:
        try:
            save_file(arrays, draft, metadata=header)
        except SafetensorError as error:  # how it reports a full disk
            raise OSError(f"could not write {path}: {error}") from error


def _check_header_size(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file; give the path of a file for the state")
    with path.open("rb") as file:
        if int.from_bytes(file.read(8), "little") > LARGEST_HEADER:
            raise damaged(path)


def _check_version(path: str | PathLike[str], version: int) -> None:
    if version > FORMAT_VERSION:
        raise StateError(f"{path} has state format {version}; upgrade pgc-edge to read it")
    if version not in range(1, FORMAT_VERSION + 1):
        raise damaged(path)


def _check_room(path: Path) -> None:
    size, free = path.stat().st_size, free_bytes(np.empty(0))
    if size > free:
        raise MemoryLimitError(
            f"{path} holds {size / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB of memory are free; "
            "free some, or choose another path"
        )
