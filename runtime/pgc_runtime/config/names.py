"""Users' names for cameras and zones, in the form that topics and file names take."""

import hashlib
import re
import unicodedata
from functools import lru_cache
from pathlib import PurePath

from pgc_runtime.config.addresses import Url, is_url, tidy, without_passwords
from pgc_runtime.config.secrets import concealed, is_pipeline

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


def name_of(address: str) -> str:
    """Name a sensor after its address, so that the order of the flags does not matter."""
    return shown_name(concealed(tidy(address)), full_name_of(address))


def shown_name(safe_address: str, full_name: str) -> str:
    """Where a part of the address is hidden, a digest keeps the names of two sensors apart."""
    name = slug(_named_part(safe_address))
    return name if name == full_name else f"{name[:30]}-{digest(full_name)[:6]}"


def full_name_of(address: str) -> str:
    """Return a name that tells any two sensors apart. It may hold a secret, so never show it."""
    address = tidy(address)
    return slug(
        without_passwords(Url.of(address).place if is_url(address) else _named_part(address))
    )


def _named_part(address: str) -> str:
    if is_url(address):
        return address.partition("://")[2].removeprefix("***@")
    if is_pipeline(address):
        return address
    return f"device-{address}" if address.isdigit() else PurePath(address).stem
