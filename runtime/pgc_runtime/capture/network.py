"""Open a URL with FFmpeg: through verified TLS, and over UDP where RTSP refuses TCP."""

import ssl
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from pgc_runtime.capture.source import OPEN_TIMEOUT
from pgc_runtime.capture.tls import Trust, Tunnel
from pgc_runtime.config.addresses import Url
from pgc_runtime.config.secrets import HOST
from pgc_runtime.extras import DeviceError
from pgc_runtime.media.timeline import ANY_TAGS

LONGEST_SEGMENT = 20.0  # seconds; a read of HLS lasts until the next segment has been made
# The protocol inside each that has TLS, and the usual port.
INSIDE_TLS = {"rtsps": ("rtsp", 322), "https": ("http", 443), "rtmps": ("rtmp", 443)}
VERIFIES_SEGMENTS = int(av.__version__.partition(".")[0]) >= 19
NO_SEGMENTS = "its segments cannot be read; over HTTPS, a playlist must name them by relative URLs"
# How servers turn down a transport, other than by the status that is meant for it.
REFUSALS = (
    av.InvalidDataError,
    av.HTTPBadRequestError,
    av.HTTPOtherClientError,
    av.HTTPServerError,
)


@contextmanager
def opened(url: Url, trust: Trust, refusals: int) -> Iterator[InputContainer]:
    """`refusals` counts the logins that have been turned down."""
    # For the TLS that FFmpeg meets by itself, as after a redirect.
    authorities = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
    options = {"analyzeduration": "500000", "tls_verify": "1", "ca_file": authorities}
    # With a connection that it keeps, FFmpeg 9.1 aborts the process when an HLS server fails.
    options["http_persistent"] = "0"
    if url.scheme not in INSIDE_TLS:
        with _open(url, refusals, options) as container:
            yield container
        return
    if not HOST.match(url.place):  # and urlsplit's message would quote it
        raise DeviceError("its address has no host, or a port that is no number")
    (scheme, usual_port), parts = INSIDE_TLS[url.scheme], urlsplit(f"//{url.place}")
    with closing(Tunnel(parts.hostname or "", parts.port or usual_port, trust)) as tunnel:
        near, far = f"127.0.0.1:{tunnel.port}", parts.netloc
        if scheme == "http":
            tunnel.outgoing = _swapping(f"\nHost: {near}\r", f"\nHost: {far}\r")
            tunnel.incoming = _swapping(f"ocation: https://{far}/", f"ocation: http://{near}/")
        options |= {"rtsp_transport": "tcp", "http_proxy": "none"}
        if not VERIFIES_SEGMENTS:
            options["protocol_whitelist"] = "http,rtmp,tcp,crypto"
        inner = replace(url, scheme=scheme, place=near + url.place[len(far) :])
        try:
            container = _open(inner, refusals, options)
        except av.FFmpegError as error:
            is_playlist = isinstance(error, av.InvalidDataError) and parts.path.endswith(".m3u8")
            raise tunnel.failure or (DeviceError(NO_SEGMENTS) if is_playlist else error) from None
        with container:
            yield container


def _open(url: Url, refusals: int, options: dict[str, str]) -> InputContainer:
    timeout = LONGEST_SEGMENT if url.scheme == "http" else OPEN_TIMEOUT

    def attempt(**more: str) -> InputContainer:
        address = url.escaped(refusals)
        return av.open(address, "r", options=options | more, timeout=(timeout,) * 2, **ANY_TAGS)

    if url.scheme != "rtsp" or "rtsp_transport" in options:
        return attempt()
    try:
        return attempt(rtsp_flags="prefer_tcp")
    except REFUSALS:
        return attempt(rtsp_transport="udp")


def _swapping(old: str, new: str) -> Callable[[bytes], bytes]:
    return lambda data: data.replace(old.encode(), new.encode())
