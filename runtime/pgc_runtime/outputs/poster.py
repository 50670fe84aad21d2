"""Post JSON to one receiver, in order, from a queue and a thread of its own."""

import base64
import logging
import threading
import time
from collections import Counter, deque
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException, responses

from pgc_core import InputError
from pgc_runtime.capture.source import cause_of
from pgc_runtime.capture.tls import Trust, Tunnel
from pgc_runtime.config.receiver import PORTS, Receiver
from pgc_runtime.limits import MEGABYTE

log = logging.getLogger(__name__)

MOST_WAITING, MOST_BYTES = 1000, 32 * MEGABYTE
TIMEOUT, FIRST_RETRY, SLOWEST_RETRY, OLDEST, FAREWELL = 10.0, 1.0, 30.0, 600.0, 1.0  # seconds
MOST_TRIES = 4  # of a post that the receiver may have acted on
AWAY = (408, 429, 502, 503)  # statuses by which it has not
ADVICE = {3: "; give the address that it redirects to", 4: "; check its address and password"}

totals = Counter[str]()  # of "failed" attempts and "lost" posts, which outlast a reload


@dataclass
class _Post:
    body: bytes
    made: float = field(default_factory=time.monotonic)
    tries: int = 0


class Poster:
    """A post is tried again while the receiver is away, until it is `OLDEST` seconds old.

    A full queue drops its oldest. No redirect is followed, and no proxy is used. `certificate` is
    as for `Trust`.
    """

    def __init__(self, receiver: Receiver, certificate: str | None = None) -> None:
        self._receiver, self._name, self._tunnel = receiver, receiver.name, None
        trust = Trust(certificate, "webhook_certificate")
        if receiver.url.scheme == "https":
            self._tunnel = Tunnel(receiver.host, receiver.port, trust)
        elif certificate:
            raise InputError("a certificate is for a webhook with TLS; begin its URL with https://")
        self._posts, self._changed = deque[_Post](), threading.Condition()
        self._is_closed, self._refusals = False, 0
        self._troubles: set[str] = set()  # that have been logged since it last caught up
        self._lost = 0  # in that time
        threading.Thread(target=self._keep_posting, name="pgc-webhook", daemon=True).start()

    def post(self, body: bytes) -> None:
        with self._changed:
            self._posts.append(_Post(body))
            size = sum(len(x.body) for x in self._posts)
            while len(self._posts) > MOST_WAITING or size > MOST_BYTES:
                size -= len(self._drop_oldest().body)
            self._changed.notify_all()

    def close(self) -> None:
        """Wait briefly for a receiver that has been working."""
        with self._changed:
            self._changed.wait_for(lambda: self._troubles or not self._posts, FAREWELL)
            if unsent := self._lost + len(self._posts):
                log.warning(f"{unsent} event(s) may not have reached the webhook {self._name}")
            self._is_closed = True
            self._changed.notify_all()
        if self._tunnel:
            self._tunnel.close()

    def _keep_posting(self) -> None:
        pause = FIRST_RETRY
        while post := self._next():
            trouble = self._attempt(post)
            with self._changed:
                totals["failed"] += bool(trouble)
                is_done = not trouble or post.tries >= MOST_TRIES
                if is_done and self._posts and self._posts[0] is post:
                    self._posts.popleft()
                    self._lost += bool(trouble)
                    totals["lost"] += bool(trouble)
                if trouble:
                    self._report(trouble)
                elif self._troubles and not self._posts:
                    lost = f"; {self._lost} event(s) were lost" * bool(self._lost)
                    log.warning(f"The webhook {self._name} works again{lost}")
                    self._troubles, self._lost = set(), 0
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._is_closed, 0 if is_done else pause)
            pause = FIRST_RETRY if is_done else min(2 * pause, SLOWEST_RETRY)

    def _next(self) -> _Post | None:
        with self._changed:
            while not self._is_closed:
                if not self._posts:
                    self._changed.wait()
                elif time.monotonic() - self._posts[0].made < OLDEST:
                    return self._posts[0]
                else:
                    self._drop_oldest()
        return None

    def _drop_oldest(self) -> _Post:
        self._lost += 1
        totals["lost"] += 1
        self._report("is too far behind; the oldest events are dropped")
        return self._posts.popleft()

    def _attempt(self, post: _Post) -> str:
        """Return what went wrong, if anything did. None of it is in the receiver's own words."""
        receiver, tunnel = self._receiver, self._tunnel
        host, port = ("127.0.0.1", tunnel.port) if tunnel else (receiver.host, receiver.port)
        with closing(HTTPConnection(host, port, TIMEOUT)) as link:
            try:
                link.connect()
            except OSError as error:
                return f"cannot be reached ({cause_of(error)}); retrying"
            try:
                link.request("POST", receiver.path, post.body, self._headers())
                status = link.getresponse().status
            except (OSError, HTTPException):
                if tunnel and tunnel.failure:
                    return f"cannot be reached ({cause_of(tunnel.failure)}); retrying"
                post.tries += 1
                return f"gives no HTTP answer within {TIMEOUT:.0f} s; retrying"
        if 200 <= status < 300:
            return ""
        answer = f"answers {status} {responses.get(status, '')}".strip()
        self._refusals += status == 401
        has_other_login = status == 401 and post.tries + 1 < len(receiver.url.logins)
        if status in AWAY or status >= 500 or has_other_login:
            post.tries += status not in AWAY
            return f"{answer}; retrying"
        post.tries = MOST_TRIES
        return answer + ADVICE.get(status // 100, "")

    def _headers(self) -> dict[str, str]:
        receiver = self._receiver
        host = f"[{receiver.host}]" if ":" in receiver.host else receiver.host
        host += f":{receiver.port}" * (receiver.port != PORTS[receiver.url.scheme])
        headers = {"Host": host, "Content-Type": "application/json", "User-Agent": "pgc-edge"}
        if logins := receiver.url.logins:
            login = ":".join(logins[self._refusals % len(logins)]).encode(errors="surrogateescape")
            headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        return headers

    def _report(self, trouble: str) -> None:
        if trouble not in self._troubles and not self._is_closed:
            self._troubles.add(trouble)
            log.warning(f"The webhook {self._name} {trouble}")
