"""TLS for cameras and the broker, behind a port on loopback that speaks the plain protocol.

FFmpeg's own checks differ between versions, skip the segments of HLS, cannot trust one certificate
and name no cause, so Python's do the work.
"""

import asyncio
import hashlib
import re
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.extras import DeviceError
from pgc_runtime.limits import MEGABYTE, read_text

PEM = re.compile(f"(?s){ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}")
TIMEOUT = 4.0  # seconds to connect; less than a client waits, so that the cause is known by then
CHUNK = 65_536
NAME_MISMATCHES = (62, 64)  # OpenSSL's codes, for a host's name and for its IP address

Link = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Trust:
    """Whom to believe: the system's authorities, or else only `certificate`.

    That is a fingerprint or a PEM file. A server that shows this very certificate is trusted,
    whatever its names and dates. A file may also hold the authority that signed the server's.
    `setting` is the key that gives it, for a message.
    """

    def __init__(self, certificate: str | None, setting: str) -> None:
        self._setting, self._fingerprints = setting, set[str]()
        self._authorities: str | None = None
        if certificate and certificate.lower().startswith("sha256:"):
            digits = re.sub(r"[:\s]", "", certificate.lower().removeprefix("sha256:"))
            if not re.fullmatch("[0-9a-f]{64}", digits):
                raise InputError(f"{setting} is no fingerprint; give sha256: and all 64 digits")
            self._fingerprints = {f"sha256:{digits}"}
        elif certificate:
            try:
                found = PEM.findall(read_text(Path(certificate), MEGABYTE))
                self._fingerprints = {_fingerprint(ssl.PEM_cert_to_DER_cert(x)) for x in found}
                self._authorities = "\n".join(found)
                _context(True, self._authorities)
            except (ValueError, OSError, InputError):
                raise InputError(
                    f"{setting} is {certificate}, where no certificate can be read; give a PEM "
                    "file, or sha256: and a fingerprint"
                ) from None

    async def connect(self, host: str, port: int) -> Link:
        cause = "it is not the one that was given"
        if self._authorities or not self._fingerprints:
            try:
                verifying = _context(True, self._authorities)
                return await asyncio.open_connection(host, port, ssl=verifying)
            except ssl.SSLCertVerificationError as error:
                is_misnamed = error.verify_code in NAME_MISMATCHES  # its message has the host
                cause = "it is for another address" if is_misnamed else error.verify_message
        reader, writer = await asyncio.open_connection(host, port, ssl=_context(False))
        found = _fingerprint(writer.get_extra_info("ssl_object").getpeercert(binary_form=True))
        if found in self._fingerprints:
            return reader, writer
        writer.transport.abort()
        raise DeviceError(
            f"its certificate is not trusted: {cause}; if it is yours, give "
            f"--{self._setting.replace('_', '-')} {found}, or that as {self._setting} in the "
            "site file"
        )


class Tunnel:
    """Relays each connection to its `port` to a trusted server. `failure` is why the last failed.

    `outgoing` may change the bytes that are sent, and `incoming` those that come back.
    """

    def __init__(self, host: str, port: int, trust: Trust) -> None:
        self._target, self._trust = (host, port), trust
        self.failure: Exception | None = None
        self.outgoing: Callable[[bytes], bytes] = bytes
        self.incoming: Callable[[bytes], bytes] = bytes
        self._relays: set[object] = set()  # the loop holds its tasks only weakly
        listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = listener.getsockname()[1]
        starting = asyncio.start_server(self._relay, sock=listener)
        self._server = asyncio.run_coroutine_threadsafe(starting, _loop()).result()

    def close(self) -> None:
        _loop().call_soon_threadsafe(self._server.close)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._relays.add(task := asyncio.current_task())
        with closing(writer):
            try:
                far = await asyncio.wait_for(self._trust.connect(*self._target), TIMEOUT)
            except Exception as error:  # kept for the client, which sees only a closed link
                self.failure = _explained(error)
            else:
                self.failure = None
                await asyncio.gather(
                    _copy(reader, far[1], self.outgoing), _copy(far[0], writer, self.incoming)
                )
        self._relays.discard(task)


async def _copy(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, change: Callable[[bytes], bytes]
) -> None:
    with closing(writer), suppress(OSError):
        while (data := await reader.read(CHUNK)) and not writer.is_closing():
            writer.write(change(data))
            await writer.drain()


def _explained(error: Exception) -> Exception:
    """Say it without the address, which asyncio's messages hold."""
    if isinstance(error, ssl.SSLError | ConnectionResetError):
        reason = (getattr(error, "reason", None) or "closed").lower().replace("_", " ")
        return DeviceError(f"TLS failed: {reason}; check that this port speaks TLS 1.2 or newer")
    if isinstance(error, DeviceError | socket.gaierror):
        return error
    is_late = isinstance(error, asyncio.TimeoutError)
    return DeviceError("it does not answer" if is_late else "it cannot be reached")


def _fingerprint(der: bytes) -> str:
    return f"sha256:{hashlib.sha256(der).hexdigest()}"


@cache
def _context(verifies: bool, authorities: str | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_ciphers("DEFAULT")  # OpenSSL's; Python's own list lacks all that old cameras have
    if not verifies:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif authorities is None:
        context.load_default_certs()
    else:
        context.load_verify_locations(cadata=authorities)
    return context


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="pgc-tls", daemon=True).start()
    return loop
