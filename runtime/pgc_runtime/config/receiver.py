"""The address that a webhook posts to."""

import string
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from pgc_core import InputError
from pgc_runtime.config.addresses import Url, tidy
from pgc_runtime.config.secrets import HOST, after_host, concealed, safe_part

PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Receiver:
    """`name` is safe to show. It ends at the host, as a webhook's path is often its password."""

    url: Url = field(repr=False)
    name: str
    host: str = field(repr=False)
    port: int
    path: str = field(repr=False)  # with the query

    @classmethod
    def at(cls, address: str) -> "Receiver":
        url = Url.of(address)
        try:
            parts = urlsplit(f"//{url.place}")
            if not (parts.hostname and HOST.match(url.place) and url.scheme in PORTS):
                raise ValueError
            host, port = parts.hostname.encode("idna").decode(), parts.port or PORTS[url.scheme]
            target = (parts.path or "/") + f"?{parts.query}" * bool(parts.query)
            path = quote(target, string.punctuation, errors="surrogateescape")
        except ValueError:
            raise InputError(
                "the webhook must be a URL such as http://HOST:PORT/PATH, or one with https://"
            ) from None  # urlsplit's message may quote the secret
        shown = concealed(tidy(address))
        return cls(url, safe_part(shown, after_host(shown)), host, port, path)
