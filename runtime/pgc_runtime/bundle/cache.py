"""Where pgc-edge keeps what it can make or fetch again."""

import hashlib
import os
from pathlib import Path


def digest(key: object) -> str:
    """Name a cache entry after all that it depends on."""
    return hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def cache_folder(name: str) -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(root, "pgc-edge", name)
