"""Show only what is known to be safe of an address, in all text that leaves the program.

An address goes through `concealed` as it comes in. From then on, `redacted` finds it and its hidden
parts in any text, however they have been quoted on the way.
"""

import json
import logging
import re
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

HIDDEN = "***"
HOST = re.compile(r"(\[[^\]]+\]|[\w.-]+)(?::\d+)?(?=[/?]|$)")
NUMERIC_HOST = re.compile(r"\[.*|localhost|\d+(\.\d+){3}")
QUERY = re.compile(rf"(?:^{HOST.pattern}(?:/[^?]*)?|@{HOST.pattern}/[^?]*)\?[^@]*=")
SCHEME = re.compile(r"[^:/]*(?::\s?/|//)/*")  # even a mistyped one
WITHOUT_SCHEME = re.compile(r"(?s)[^:]*:.+@|[\"' ]*[\w-]+[.:][\w.:-]+[/?].*=")
# Folders and a file that are named by short words. A key that lets its bearer in is longer.
PLAIN_PATH = re.compile(r"(?a)(?:/(?=[^/?]{0,24}(?:[/?]|$))(?:[^\W_]{1,12}\b|[^\W_]{0,12}[_.-])*)*")
ELEMENT_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\S)+""")
PLAIN_PROPERTY = re.compile(
    r"""["']?(?:(?:video/[\w():-]+|(?:device|sensor[-_]id|flip-method|is-live|num-buffers|latency|"""
    r"""drop|max-buffers|sync|format|width|height|framerate)=[\w()/]+),? ?)+["']?"""
)
ANY_LOGIN = re.compile(r"""(?<=://)[^\s/:@"]*:[^\s/"]*@""")
SHORTEST_MASK = 8  # characters; a shorter text would be struck from innocent ones
SPELLINGS: list[Callable[[str], str]] = [
    str,
    lambda x: repr(x)[1:-1],
    lambda x: repr(f'"{x}')[2:-1],
    lambda x: json.dumps(x)[1:-1],
    lambda x: json.dumps(x, ensure_ascii=False)[1:-1],
]

Spans = Sequence[tuple[int, int]]

_private: dict[str, Spans] = {}  # by address: the parts that came from the environment
_masks: dict[str, str] = {}  # longest first; replaced whole, so that any thread can read it
_remembering = threading.Lock()


def is_pipeline(address: str) -> bool:
    return "!" in address and "appsink" in address


def host_start(rest: str) -> int:
    """An @ may be in the password, before the host, or after it. Find the most host-like."""
    query = QUERY.search(rest)
    starts = [x.end() for x in re.finditer("@", rest)]
    if not starts or re.match(r"[^:@]*[/?]", rest):  # a path comes first
        return 0

    def rank(start: int) -> tuple[int, int]:
        if not (host := HOST.match(rest, start)):
            return -1, start
        if NUMERIC_HOST.fullmatch(host[1]):
            return 2, -start
        if query and start > query.end():
            return -1, start
        return (1, -start) if "." in host[1] else (0, start)

    return max([0, *starts], key=rank)


def safe_part(address: str, private: Spans = ()) -> str:
    """Return a URL's scheme, host and plain path, or a pipeline's elements. Other text stays.

    Nothing is shown from the first of the `private` spans on, unless that is within the login.
    """
    if is_pipeline(address):
        return (
            _safe_pipeline(address[: private[0][0]]).removesuffix(HIDDEN) + HIDDEN
            if private
            else _safe_pipeline(address)
        )
    scheme = SCHEME.match(address)
    if not (scheme or WITHOUT_SCHEME.match(address)):
        return address[: private[0][0]] + HIDDEN if private else address
    login = scheme.end() if scheme else 0
    if private and private[0][0] < login:
        return HIDDEN
    start = end = login + host_start(address[login:])
    host = HOST.match(address, start)
    # Before a later @, what looks like a host may still be a part of the password.
    if host and ("@" not in address[start:] or NUMERIC_HOST.fullmatch(host[1]) or start == login):
        end = _plain_end(address, host.end())
    end = min([end, *(max(first, start) for first, last in private if last > start)])
    rest = address[end:] and (address[end] if address[end] in "/?" else "") + HIDDEN
    return f"{address[:login]}{f'{HIDDEN}@' * (start > login)}{address[start:end]}{rest}"


def after_host(address: str) -> Spans:
    """Return the span of a URL's path and query, if it has any."""
    if not (scheme := SCHEME.match(address)) or is_pipeline(address):
        return ()
    host = HOST.match(address, scheme.end() + host_start(address[scheme.end() :]))
    return [(host.end(), len(address))] if host and host.end() < len(address) else ()


def concealed(address: str, private: Spans = ()) -> str:
    """Return the safe part of an address, and remember the rest as secret."""
    if private:
        _private[address] = private
    if (shown := safe_part(address, _private.get(address, ()))) == address:
        return redacted(address)
    _remember(_parts(address, shown))
    return shown


def redacted(text: str) -> str:
    for secret, mask in _masks.items():
        text = text.replace(secret, mask)
    return ANY_LOGIN.sub(f"{HIDDEN}@", text) if "@" in text else text


def _plain_end(address: str, start: int) -> int:
    """Return where the plain folders and file of the path at `start` end."""
    path = PLAIN_PATH.match(address, start)
    assert path
    is_whole = address[path.end() : path.end() + 1] in ("", "/", "?")
    return path.end() if is_whole else max(address.rfind("/", start, path.end()), start)


def _safe_pipeline(pipeline: str) -> str:
    words, last = [], "!"
    for word in ELEMENT_WORD.findall(pipeline):
        key, _, value = word.partition("=")
        if word == "!" or PLAIN_PROPERTY.fullmatch(word) or (last == "!" and word.isidentifier()):
            words.append(word)
        elif key in ("location", "uri") and SCHEME.match(url := value.strip("\"'")):
            words.append(f"{key}={concealed(url)}")
        else:
            words.append(HIDDEN)
        last = word
    return pipeline if words == ELEMENT_WORD.findall(pipeline) else " ".join(words)


def _parts(address: str, shown: str) -> dict[str, str]:
    """Return what a message may quote of an address, each with its mask.

    Each keeps its punctuation, or the password "camera" would be struck from every message.
    """
    if is_pipeline(address):
        hidden = [x for x in ELEMENT_WORD.findall(address) if "=" in x and x not in shown]
        return {address: shown} | dict.fromkeys(hidden, HIDDEN)
    parts = {address: shown} if len(address) >= SHORTEST_MASK else {}
    rest = address[scheme.end() :] if (scheme := SCHEME.match(address)) else address
    if start := host_start(rest):
        parts[rest[:start]] = f"{HIDDEN}@"
        if password := rest[:start].partition(":")[2][:-1]:
            parts[f":{password}@"] = f":{HIDDEN}@"
    path, _, query = rest[start:].partition("?")
    if len(query) >= SHORTEST_MASK or "=" in query:
        parts[f"?{query}"] = f"?{HIDDEN}"
    for place in (path, path.rpartition("/")[0]):  # a playlist's files are in its folder
        if scheme and "/" in place and place not in shown:
            parts[place] = HIDDEN
    return parts


def _remember(found: dict[str, str]) -> None:
    global _masks
    masks: dict[str, str] = {}
    for secret, mask in found.items():
        for typed in (secret, re.sub("/+", "/", secret)):  # the second is what a Path makes of it
            masks |= {spell(typed): spell(mask) for spell in SPELLINGS}
    with _remembering:
        if not masks.items() <= _masks.items():
            masks = _masks | masks
            _masks = {secret: masks[secret] for secret in sorted(masks, key=len, reverse=True)}
    _redact_log_records()


@cache
def _redact_log_records() -> None:
    """Cover our records and FFmpeg's, whichever handlers a program gives them."""
    make = logging.getLogRecordFactory()

    def make_redacted(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make(*arguments, **keywords)
        if str(record.name).startswith(("pgc", "libav")):
            record.msg, record.args = redacted(record.getMessage()), ()
        return record

    logging.setLogRecordFactory(make_redacted)
