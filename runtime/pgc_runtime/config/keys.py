"""Check what a user gave against the schema, and name the first mistake with its fix."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, get_args

import msgspec

from pgc_core import InputError, PgcError
from pgc_runtime.config.schema import Key, Rules, Text, check_rules
from pgc_runtime.config.secrets import concealed

Table = dict[str, Any]


@contextmanager
def blamed_on(place: str) -> Iterator[None]:
    """Say which setting, or which part of the file, an error is about."""
    try:
        yield
    except PgcError as error:
        if place:
            error.args = (f"{place}: {error}",)
        raise


@cache
def keys_of(schema: type[Rules]) -> Table:
    """Return the annotated type of each field that a user may give."""
    fields = msgspec.structs.fields(schema)
    return {x.name: x.type for x in fields if any(isinstance(y, Key) for y in get_args(x.type))}


def fix_for(shape: Any) -> str:
    return get_args(shape)[-1].fix


def converted(
    given: Mapping[str, Any], keys: Table, name_of: Callable[[str], str], folder: Path = Path()
) -> Table:
    """Return each value in its field's type. Paths start from `folder`."""

    def located(_: type, path: object) -> Path:
        return folder / os.path.expanduser(msgspec.convert(path, Text))  # noqa: PTH111 (never raises)

    values: Table = {}
    for key, value in given.items():
        with blamed_on(name_of(key)):
            spelled = get_args(keys[key])[-1].read(value)
        try:
            values[key] = msgspec.convert(spelled, keys[key], dec_hook=located)
        except msgspec.ValidationError:
            raise InputError(
                f"{name_of(key)} is {_described(value)}; give {fix_for(keys[key])}"
            ) from None
    values |= {f"{key}_from": name_of(key) for key in ("only", "among") if key in values}
    if values.get("among"):  # with labels of its own, it inherits no list of others
        values.setdefault("only", ())
    return values


def check_events(rules: Rules, own: Table, name_of: Callable[[str], str]) -> None:
    """`own` are the values that were given at this place, and not inherited."""
    with blamed_on(name_of("hysteresis" if "hysteresis" in own else "threshold")):
        check_rules(rules.threshold, rules.hysteresis, rules.hold)


def _described(value: object) -> str:
    """Tables are not spelled out, as they may hold a password."""
    if isinstance(value, dict) or (isinstance(value, list) and dict in map(type, value)):
        return "a table" if isinstance(value, dict) else "a list of tables"
    return concealed(json.dumps(value, default=str, ensure_ascii=False))[:80]
