"""Addresses as people type and paste them."""

import re
import socket
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from pgc_core import InputError
from pgc_runtime.config.secrets import concealed

PORTS = {"mqtt": 1883, "mqtts": 8883}
URL = re.compile(r"([a-z][a-z0-9+]*)://", re.IGNORECASE)
QUOTES = "\"'“”‘’"
HOST = re.compile(r"(\[[^\]]+\]|[\w.-]+)(?::\d+)?(?=[/?]|$)")
NUMERIC_HOST = re.compile(r"\[.*|localhost|\d+(\.\d+){3}")
WELL_ESCAPED = re.compile(r"(?:[^%@/?#\s]|%[0-9a-fA-F]{2})*")


def tidy(address: str) -> str:
    """Drop the spaces and quotes that come along from a web page or a file of settings."""
    bare = address.strip()
    while len(bare) > 1 and bare[0] in QUOTES and bare[-1] in QUOTES:
        bare = bare[1:-1].strip()
    return bare


def is_url(address: str) -> bool:
    return bool(URL.match(tidy(address)))


def is_pipeline(address: str) -> bool:
    return "!" in address and "appsink" in address


@dataclass(frozen=True)
class Url:
    """`logins` are the (user, password) pairs that may have been meant, the likeliest first."""

    scheme: str
    logins: list[tuple[str, str]] = field(repr=False)
    place: str = field(repr=False)  # from the host on

    @classmethod
    def of(cls, address: str) -> "Url":
        concealed(address)
        scheme, _, rest = tidy(address).partition("://")
        start = _host_start(rest)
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
                "the broker must be mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/TOPIC], with no "
                "wildcard in the topic"
            ) from None  # urlsplit's message may quote the password
        return cls(url, concealed(url.escaped()), parts.hostname, port, topic)


def _host_start(rest: str) -> int:
    """An @ may be in the password, before the host or in the path. Find the most host-like."""
    starts = [x.end() for x in re.finditer("@", rest)]
    if not starts or re.match(r"[^:@]*[/?]", rest):  # a path comes first
        return 0

    def rank(start: int) -> tuple[int, int]:
        if not (host := HOST.match(rest, start)):
            return -1, start
        if NUMERIC_HOST.fullmatch(host[1]):
            return 2, -start
        return (1, -start) if "." in host[1] else (0, start)

    return max([0, *starts], key=rank)
