"""The keys of a site file: what each takes, and what to say when it is given something else."""

import difflib
import json
import os
import re
from collections.abc import Collection
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from pgc_core import InputError
from pgc_runtime.config.secrets import conceal_word, concealed

VARIABLE = re.compile(r"\$(\$?)\{([^}]*)\}")
SECRET_NAME = re.compile("pass|pw|token|secret|key", re.IGNORECASE)
SHORTEST_SECRET = 6  # a shorter one would be struck from innocent words

Text = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=86_400)]
Interval = Annotated[float, msgspec.Meta(ge=0.001, le=86_400)]
Count = Annotated[int, msgspec.Meta(ge=0, le=65_535)]


class Key(NamedTuple):
    shape: Any
    fix: str


RULES = {
    "threshold": Key(Share, "a score from 0 to 1, such as 0.8"),
    "hysteresis": Key(Share, "a share of the score, such as 0.3"),
    "hold": Key(Seconds, "seconds, such as 0.5"),
    "only": Key(list[Text | int] | Text, 'a list of labels, such as ["a person", "a car"]'),
}
SHARED = RULES | {
    "bundle": Key(Text, 'the folder that pgc-export wrote, such as "bundle"'),
    "device": Key(Text, 'a device, such as "cpu", "cuda" or "triton://HOST:PORT"'),
    "method": Key(Text, 'a method, such as "pgc"'),
    "arrays": Key(Literal["numpy", "cupy"], '"numpy" or "cupy"'),
    "views": Key(list[Text] | Text, 'a list of views, such as ["audio"]'),
    "hop": Key(Seconds, "the seconds between results, such as 0.2"),
    "audio_hop": Key(Interval, "the seconds between windows of sound, such as 0.5"),
    "reuse": Key(bool, "true or false, without quotes"),
    "resolution": Key(Text, 'a width and a height, such as "1920x1080"'),
}
STATE = {"state": Key(Text, 'a file, such as "door.state"')}
REGION = {
    "region": Key(list[float] | Text, "left, top, width and height, such as [0.5, 0, 0.5, 1]")
}
ZONE = RULES | STATE | REGION
MICROPHONE = {"source": Key(Text | Count, '"default", part of a name, a URL or a file')}
MICROPHONE |= SHARED | STATE
CAMERA = MICROPHONE | REGION
CAMERA |= {
    "source": Key(Text | Count, 'a URL such as "rtsp://HOST/PATH", a number or a file'),
    "microphone": MICROPHONE["source"],
    "zones": Key(dict[str, Any], "each zone a table of its own, headed [cameras.NAME.zones.NAME]"),
    "whole_picture": Key(bool, "true or false, without quotes"),
}
SITE = SHARED | {
    "cameras": Key(dict[str, Any], "each camera a table of its own, headed [cameras.NAME]"),
    "microphones": Key(dict[str, Any], "each a table of its own, headed [microphones.NAME]"),
    "mqtt": Key(Text, 'a URL, such as "mqtt://USER:${PASSWORD}@HOST/TOPIC"'),
    "discovery": Key(
        bool | Annotated[str, msgspec.Meta(pattern=r"^[\w-]+(/[\w-]+)*$")],
        'true, false or Home Assistant\'s prefix, such as "homeassistant"',
    ),
    "preview": Key(bool | Count | Text, 'a port such as 8080, "HOST:PORT" or false'),
    "storage": Key(Text, 'a folder, such as "/var/lib/pgc"'),
    "history_mb": Key(Annotated[float, msgspec.Meta(ge=0, le=1e6)], "megabytes, such as 200"),
    "save_every": Key(Interval, "seconds, such as 300"),
    "threads": Key(Annotated[int, msgspec.Meta(ge=1, le=1024)], "a whole number, such as 4"),
}
# What people write who have the flags, or other programs, in mind.
OTHER_NAMES = {
    **dict.fromkeys(["url", "address", "path", "input", "rtsp", "camera"], "source"),
    **dict.fromkeys(["labels", "watch", "objects", "track"], "only"),
    **dict.fromkeys(["coordinates", "box"], "region"),
    "model": "bundle",
    "broker": "mqtt",
    "page": "preview",
    "port": "preview",
    "state": "storage",
}


def joined(place: str, key: str) -> str:
    spelled = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)
    return f"{place}.{spelled}" if place else spelled


def checked(
    table: object, place: str, keys: dict[str, Key], needed: Collection[str] = ()
) -> dict[str, Any]:
    """Return a table's values, with the environment's filled in, or name its first mistake."""
    if not isinstance(table, dict):
        raise InputError(f"{place} is not a table; write [{place}] on a line, and its keys below")
    values: dict[str, Any] = {}
    for typed, value in table.items():
        key, name = typed.lower().replace("-", "_"), joined(place, typed)
        if key not in keys:
            raise InputError(f"{name} is not a setting; {_advice(key, keys)}")
        if key in values:
            raise InputError(f"{name} is given twice; remove one")
        if isinstance(value, str):
            value = _filled_in(value, name)
        try:
            values[key] = msgspec.convert(value, keys[key].shape)
        except msgspec.ValidationError:
            raise InputError(f"{name} is {_described(value)}; give {keys[key].fix}") from None
    if missing := [key for key in needed if key not in values]:
        raise InputError(f"{joined(place, missing[0])} is missing; give {keys[missing[0]].fix}")
    return values


def _advice(key: str, keys: dict[str, Key]) -> str:
    if key in SITE and keys is not SITE:
        above = "the first [table]" if key not in SHARED else "the camera's zones"
        return f"move it above {above}"
    close = [*difflib.get_close_matches(key, keys, 1, 0.7), OTHER_NAMES.get(key, "")]
    if meant := [x for x in close if x in keys]:
        return f"did you mean {meant[0]}?"
    if key in CAMERA:
        return "put it under a [cameras.NAME]"
    return f"choose from {', '.join(sorted(keys))}"


def _described(value: object) -> str:
    """Tables are not spelled out, as they may hold a password."""
    if isinstance(value, dict) or (isinstance(value, list) and dict in map(type, value)):
        return "a table" if isinstance(value, dict) else "a list of tables"
    return concealed(json.dumps(value, default=str, ensure_ascii=False))[:80]


def _filled_in(text: str, name: str) -> str:
    def value_of(variable: re.Match[str]) -> str:
        if variable[1]:
            return variable[0][1:]
        if variable[2] not in os.environ:
            raise InputError(
                f"{name} needs {variable[2]}, which is not in the environment; set it there "
                "(for the service, in /etc/pgc.env)"
            )
        return os.environ[variable[2]]

    filled = VARIABLE.sub(value_of, text)
    shown = concealed(filled)
    for _, variable in VARIABLE.findall(text):
        secret = os.environ.get(variable, "")
        if SECRET_NAME.search(variable) and len(secret) >= SHORTEST_SECRET and secret in shown:
            conceal_word(secret)
    return filled
