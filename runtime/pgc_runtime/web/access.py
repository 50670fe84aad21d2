"""The page's token, and the address that holds it. A log never gets one that lasts."""

import hmac
import logging
import os
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from urllib.parse import unquote_to_bytes

from pgc_core import InputError
from pgc_core.atomic import replacing

log = logging.getLogger(__name__)

TOKEN_BYTES = 24
TOKEN_FILE, ADDRESS_FILE = "token", "address"  # in the storage


def new_token() -> str:
    return token_hex(TOKEN_BYTES)


def is_token(offered: bytes, token: str) -> bool:
    """People paste a token into an address as it is, and programs escape it as a form does."""
    spellings = [offered, offered.partition(b"&")[0]]
    spellings += [unquote_to_bytes(y) for x in spellings for y in (x, x.replace(b"+", b" "))]
    return any(hmac.compare_digest(x, os.fsencode(token)) for x in spellings)


def lasting_token(storage: Path) -> str | None:
    """Return the one that was made at the first start, so that a bookmark lasts."""
    with suppress(OSError, UnicodeError):
        if token := (storage / TOKEN_FILE).read_text().strip():
            return token
    try:
        _write_privately(storage / TOKEN_FILE, token := new_token())
    except OSError as error:
        log.warning(f"The page's token cannot be kept ({error}); it holds until the next stop")
        return None
    return token


def keep_address(storage: Path, address: str) -> None:
    with suppress(InputError):
        if kept_address(storage) == address:
            return
    try:
        _write_privately(storage / ADDRESS_FILE, address)
    except OSError as error:
        log.warning(
            f"The page's address cannot be kept ({error}); its token is in {storage / TOKEN_FILE}"
        )


def kept_address(storage: Path) -> str:
    try:
        return (storage / ADDRESS_FILE).read_text("utf-8", "replace").strip()
    except PermissionError:
        raise InputError(
            f"only the owner of {storage} may see the page's address; use sudo"
        ) from None
    except OSError:
        raise InputError(
            f"{storage} holds no address; start pgc serve first, or give the storage folder that "
            "its log names, such as /var/lib/pgc"
        ) from None


def _write_privately(path: Path, line: str) -> None:
    with replacing(path) as draft:
        draft.touch(0o600)
        draft.write_text(f"{line}\n", "utf-8")
