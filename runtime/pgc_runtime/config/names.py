"""Users' names for cameras and zones, in the form that topics and file names take."""

import hashlib
import re
import unicodedata
from functools import lru_cache
from pathlib import PurePath

from pgc_runtime.config.addresses import Url, is_pipeline, is_url, tidy
from pgc_runtime.config.secrets import concealed

LONGEST_NAME = 48


def digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:12]


@lru_cache(2048)
def slug(name: str) -> str:
    """Return the name's words in lower case, joined by hyphens."""
    words = "-".join(re.findall(r"\w+", unicodedata.normalize("NFKC", name).casefold()))
    if words and len(words.encode()) <= LONGEST_NAME:
        return words
    return f"{words[: LONGEST_NAME // 4]}-{digest(words or name)}".strip("-")


def feed_key(camera: str, zone: str = "") -> str:
    """Name a camera or one of its zones, as storage and the page do."""
    return "/".join(map(slug, filter(None, (camera or "camera", zone))))


def is_name(name: str) -> bool:
    return bool(name.strip()) and name.isprintable() and len(name) <= LONGEST_NAME


@lru_cache
def name_of(address: str) -> str:
    """Name a sensor after its address, so that the order of the flags does not matter."""
    address = tidy(address)
    if is_url(address):
        concealed(address)
        return slug(concealed(Url.of(address).place))
    if is_pipeline(address):
        return slug(concealed(address))
    return f"device-{address}" if address.isdigit() else slug(PurePath(concealed(address)).stem)
