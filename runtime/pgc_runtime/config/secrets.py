"""Keep passwords out of all text that leaves the program.

An address is shown to `concealed` as it comes in. From then on, `redacted` finds its secrets in
any text, however they have been quoted on the way. Text that only looks like a secret stays.
"""

import json
import logging
import re
from functools import cache
from typing import Any

# These take a mistyped scheme, or none, and go up to the last @, as people leave theirs unescaped.
LOGINS = [
    re.compile(r"(?s)^[^:/]*(?::\s?/|//)/*(.+)@"),
    re.compile(r"(?s)^([^:]*:.+)@"),
    re.compile(r"(?<=://)([^:/\[]*:(?!\d*(?:[/?\s\"']|$))[^@]+)$"),  # cut off by a shell, at an &
]
SETTING = re.compile(
    r"(?i)((?:pass|pw|token|secret|key|auth|sig|credential)[\w-]*\s?=\s?)"
    r"""("[^"]*"|'[^']*'|[^&\s]+)"""
)
ANY_LOGIN = re.compile(r"""(?<=://)[^\s/:@"]*:[^\s/"]*@""")

_masks: dict[str, str] = {}  # longest first; replaced whole, so that any thread can read it


def concealed(address: str) -> str:
    """Remember the secrets in a URL or a GStreamer pipeline, and return it without them."""
    # Each keeps its punctuation, or the password "camera" would be struck from every message.
    found = {x[0]: f"{x[1]}***" for x in SETTING.finditer(address)}
    if login := next(filter(None, (pattern.search(address) for pattern in LOGINS)), None):
        end = "@" * login[0].endswith("@")
        found[login[1] + end] = f"***{end}"
        if password := login[1].partition(":")[2]:
            found[f":{password}{end}"] = f":***{end}"
    if found:
        _remember(found)
    return redacted(address)


def conceal_word(secret: str) -> None:
    """Remember a secret that no pattern finds, such as a key that is part of a URL's path."""
    _remember({secret: "***"})


def redacted(text: str) -> str:
    for secret, mask in _masks.items():
        text = text.replace(secret, mask)
    return ANY_LOGIN.sub("***@", text) if "@" in text else text


def _remember(found: dict[str, str]) -> None:
    global _masks
    masks = dict(_masks)
    for secret, mask in found.items():
        for typed in (secret, re.sub("/+", "/", secret)):  # the second is what a Path makes of it
            quoted = [repr(typed)[1:-1], repr(f'"{typed}')[2:-1], json.dumps(typed)[1:-1]]
            masks |= dict.fromkeys([typed, *quoted], mask)
    _masks = dict(sorted(masks.items(), key=lambda pair: -len(pair[0])))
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
