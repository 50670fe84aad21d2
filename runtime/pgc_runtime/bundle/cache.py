"""Where pgc-edge keeps what it can make or fetch again."""

import hashlib
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path


def digest(key: object) -> str:
    """Name a cache entry after all that it depends on."""
    return hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def cache_folder(name: str) -> Path:
    """A user with no home gets a private folder that lasts as long as the process."""
    with suppress(RuntimeError):  # how newer versions say that there is no home; older ones give ~
        if (root := user_cache_path("pgc-edge")).is_absolute():
            return root / name
    return Path(_temporary().name, name)


@cache
def _temporary() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="pgc-edge-")
