"""Addresses as people type and paste them."""

import re
import socket
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from pgc_core import InputError
from pgc_runtime.config.secrets import concealed, host_start

PORTS = {"mqtt": 1883, "mqtts": 8883}
URL = re.compile(r"([a-z][a-z0-9+]*)://", re.IGNORECASE)
QUOTES = "\"'“”‘’"
LOGIN = re.compile(r"(?s)^([^:/]*://).+@")
SETTING = re.compile(
    r"(?i)((?:pass|pw|token|secret|key|auth|sig|credential)[\w-]*\s?=\s?)"
    r"""("[^"]*"|'[^']*'|[^&\s]+)"""
)
WELL_ESCAPED = re.compile(r"(?:[^%@/?#\s]|%[0-9a-fA-F]{2})*")


def tidy(address: str) -> str:
    """Drop the spaces and quotes that come along from a web page or a file of settings."""
    bare = address.strip()
    while len(bare) > 1 and bare[0] in QUOTES and bare[-1] in QUOTES:
        bare = bare[1:-1].strip()
    return bare


def is_url(address: str) -> bool:
    return bool(URL.match(tidy(address)))


def without_passwords(address: str) -> str:
    """Return what stays the same when a password changes, for a digest. It is not safe to show."""
    return SETTING.sub(r"\1***", LOGIN.sub(r"\1***@", address))


@dataclass(frozen=True)
class Url:
    """`logins` are the (user, password) pairs that may have been meant, the likeliest first."""

    scheme: str
    logins: list[tuple[str, str]] = field(repr=False)
    place: str = field(repr=False)  # from the host on

    @classmethod
    def of(cls, address: str) -> "Url":
        concealed(tidy(address))
        scheme, _, rest = tidy(address).partition("://")
        start = host_start(rest)
        if not start:
            return cls(scheme.lower(), [], rest)
        user, _, password = rest[: start - 1].partition(":")
        logins = [(unquote(user), password)]
        if WELL_ESCAPED.fullmatch(password):
            logins.insert(0, (unquote(user), unquote(password, errors="surrogateescape")))
        return cls(scheme.lower(), list(dict.fromkeys(logins)), rest[start:])

    def escaped(self, refusals: int = 0) -> str:
        """Spell it for a library, with the next login after each refusal."""
        login = ""
        if self.logins:
            parts = self.logins[refusals % len(self.logins)]
            login = ":".join(quote(x, safe="", errors="surrogateescape") for x in parts) + "@"
        concealed(url := f"{self.scheme}://{login}{self.place}")
        return url


@dataclass(frozen=True)
class Broker:
    url: Url = field(repr=False)
    name: str
    host: str
    port: int
    topic: str

    @classmethod
    def at(cls, address: str) -> "Broker":
        url = Url.of(address if is_url(address) else f"mqtt://{tidy(address)}")
        try:
            parts = urlsplit(f"//{url.place}")
            port = parts.port or PORTS[url.scheme]
            topic = unquote(parts.path).strip("/") or f"pgc/{socket.gethostname()}"
            is_plain = not (set(topic) & set("+#@\0") or set(url.place) & set("#?"))
            if not (parts.hostname and url.scheme in PORTS and is_plain):
                raise ValueError
            parts.hostname.encode("idna")
        except (ValueError, KeyError):
            raise InputError(
                "the broker must be mqtt[s]://HOST[:PORT][/TOPIC], with any login before the host "
                "and no wildcard in the topic"
            ) from None  # urlsplit's message may quote the password
        return cls(url, concealed(tidy(address)), parts.hostname, port, topic)
