"""Read a site file."""

import difflib
import json
import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from pgc_core import InputError
from pgc_runtime.config.addresses import is_url, tidy
from pgc_runtime.config.keys import Table, blamed_on, check_events, converted, fix_for, keys_of
from pgc_runtime.config.names import LONGEST_NAME, feed_key, is_name, slug
from pgc_runtime.config.schema import (
    MOST_CAMERAS,
    MOST_ZONES,
    USUAL_PORT,
    CameraConfig,
    Key,
    Shared,
    SiteConfig,
    ZoneConfig,
)
from pgc_runtime.config.secrets import concealed, is_pipeline, safe_part
from pgc_runtime.limits import MEGABYTE, read_text

VARIABLE = re.compile(r"\$(\$?)\{([^}]*)\}")
ADDRESSES = ("source", "microphone", "mqtt", "webhook", "device")
ESCAPED = re.compile(r"[\b\t\n\f\r]")  # what TOML makes of a backslash before these letters
BACKSLASHES = "write a path with /, and put any other text with a backslash in 'single quotes'"

SHARED, ZONE = keys_of(Shared), keys_of(ZoneConfig)
CAMERA = keys_of(CameraConfig) | {
    "zones": Annotated[Table, Key("each zone a table, headed [cameras.NAME.zones.NAME]")]
}
MICROPHONE = SHARED | {"source": CAMERA["microphone"], "state": CAMERA["state"]}
SITE = keys_of(SiteConfig) | {
    "cameras": Annotated[Table, Key("each camera a table of its own, headed [cameras.NAME]")],
    "microphones": Annotated[Table, Key("each a table of its own, headed [microphones.NAME]")],
}
# What people write who have the flags, or other programs, in mind.
OTHER_NAMES = {
    **dict.fromkeys(["url", "address", "path", "input", "rtsp", "camera"], "source"),
    **dict.fromkeys(["labels", "objects", "track"], "only"),
    **dict.fromkeys(["coordinates", "box"], "region"),
    "states": "among",
    "mask": "ignore",
    "model": "bundle",
    "broker": "mqtt",
    "page": "preview",
    "port": "preview",
    "state": "storage",
}


def read_site(path: Path) -> SiteConfig:
    """Paths in the file start from its folder."""
    text = read_text(path, MEGABYTE)
    with blamed_on(str(path)):
        return _Reader(path).site(_decoded(text))


def storage_of(path: Path) -> Path:
    """Return a site file's storage folder, without the passwords that its other keys need."""
    text = read_text(path, MEGABYTE)
    with blamed_on(str(path)):
        return _Reader(path).storage(_decoded(text))


def _decoded(text: str) -> Table:
    try:
        return msgspec.toml.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"it is not TOML ({error}); {_toml_advice(text, error)}") from None


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._states: dict[Path, str] = {}  # the table that has each

    def storage(self, table: Table) -> Path:
        given = self._checked({x: y for x, y in table.items() if x.lower() == "storage"}, "", SITE)
        # systemd names the folder that a service may write to.
        usual = os.environ.get("STATE_DIRECTORY", "").partition(":")[0]
        return given.get("storage") or self._path.parent / (usual or f"{self._path.stem}-state")

    def site(self, table: Table) -> SiteConfig:
        top = self._checked(table, "", SITE)
        tables = {(x, y): z for x in ("cameras", "microphones") for y, z in top.pop(x, {}).items()}
        if not 0 < len(tables) <= MOST_CAMERAS:
            raise InputError(
                f"it has {len(tables)} cameras; give 1 to {MOST_CAMERAS}, each a table headed "
                "[cameras.NAME] or [microphones.NAME] with a source"
            )
        _check_names(list(tables))
        usual: Table = {
            "storage": self.storage(table),
            "mqtt": os.environ.get("PGC_MQTT"),
            "webhook": os.environ.get("PGC_WEBHOOK"),
            "preview": str(USUAL_PORT),
        }
        site = SiteConfig(identity=self._path.stem, keeps_token=True, **(top := usual | top))
        check_events(site, top, str)
        return replace(site, cameras=tuple(self._camera(top, *x, y) for x, y in tables.items()))

    def _camera(self, top: Table, kind: str, name: str, table: object) -> CameraConfig:
        place, is_camera = _joined(kind, name), kind == "cameras"
        own = self._checked(table, place, CAMERA if is_camera else MICROPHONE, "source")
        if "bundle" not in top | own:
            raise InputError(
                f"{place}.bundle is missing; give {fix_for(SHARED['bundle'])}, there or at the top"
            )
        if not is_camera:
            own |= {"microphone": own.pop("source"), "watch": "scene"}
        for key in own.keys() & {"source", "microphone"}:
            own[key] = self._address(own[key], is_camera=key == "source")
        usual = {key: top[key] for key in top.keys() & set(Shared.__struct_fields__)}
        usual["state"], tables = top["storage"] / f"{feed_key(name)}.state", own.pop("zones", {})
        camera = CameraConfig(name=name, place=f"{self._path}: {place}", **usual | own)
        self._check(camera, own, place)
        if len(tables) > MOST_ZONES:
            raise InputError(f"{place} has {len(tables)} zones; keep at most {MOST_ZONES}")
        _check_names([(f"{place}.zones", x) for x in tables])
        zones = {}
        for zone, table in tables.items():
            own = self._checked(table, where := _joined(f"{place}.zones", zone), ZONE, "region")
            zones[zone] = camera.zone(zone, **own)
            self._check(zones[zone], own, where)
        if not camera.whole_picture and all(x.ignore for x in zones.values()):
            raise InputError(f"{place}.whole_picture is false, and no zone is watched; add one")
        return replace(camera, zones=zones)

    def _check(self, config: CameraConfig | ZoneConfig, own: Table, place: str) -> None:
        check_events(config, own, partial(_joined, place))
        if "group" in own and own.get("watch") == "subjects":
            raise InputError(f"{place}.group shares examples of a scene; remove it, or its watch")
        assert config.state
        if (first := self._states.setdefault(config.state.resolve(), place)) != place:
            raise InputError(f"{place}.state is that of {first} too; give each a file of its own")

    def _checked(self, table: object, place: str, keys: Table, needed: str = "") -> Table:
        """Return a table's values, with the environment's filled in."""
        if not isinstance(table, dict):
            raise InputError(
                f"{place} is not a table; write [{place}] on a line, and its keys below"
            )
        given: Table = {}
        for typed, value in table.items():
            key, name = typed.lower().replace("-", "_"), _joined(place, typed)
            if key not in keys:
                raise InputError(f"{name} is not a setting; {_advice(key, keys)}")
            if key in given:
                raise InputError(f"{name} is given twice; remove one")
            if isinstance(value, str) and ESCAPED.search(value.strip()) and not is_pipeline(value):
                raise InputError(f"{name} holds a line break or the like; {BACKSLASHES}")
            given[key] = _filled_in(value, name, key) if isinstance(value, str) else value
        values = converted(given, keys, partial(_joined, place), self._path.parent)
        for key in values.keys() & {"certificate", "mqtt_certificate", "webhook_certificate"}:
            if not values[key].lower().startswith("sha256:"):
                values[key] = str(self._path.parent / os.path.expanduser(values[key]))  # noqa: PTH111
        if needed and needed not in values:
            raise InputError(f"{_joined(place, needed)} is missing; give {fix_for(keys[needed])}")
        return values

    def _address(self, source: str, is_camera: bool) -> str:
        address = tidy(source)
        if address.isdigit() or is_url(address) or is_pipeline(address):
            return address
        path = self._path.parent / os.path.expanduser(address)  # noqa: PTH111 (never raises)
        if not (os.path.isfile(path) or (is_camera and safe_part(address) == address)):  # noqa: PTH113
            return address
        if concealed(address) != safe_part(address):  # it came from the environment
            concealed(str(path), [(0, len(str(path)))])
        return str(path)


def _toml_advice(text: str, error: Exception) -> str:
    place = re.search(r"line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1].strip() if place else text.strip().split("\n")[-1]
    key, _, value = line.partition("=")
    if "\\" in value:
        return BACKSLASHES
    if re.search(r"[^\W\x00-\x7f]|\w \w", re.sub(r'"[^"]*"|#.*', "", key)):
        return 'put a name with spaces or letters beyond a to z in quotes: [cameras."Küche 1"]'
    return 'write key = "text", with straight quotes, and give each key and [table] once'


def _joined(place: str, key: str) -> str:
    spelled = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)
    return f"{place}.{spelled}" if place else spelled


def _check_names(named: Sequence[tuple[str, str]]) -> None:
    places: dict[str, str] = {}
    for kind, name in named:
        place = _joined(kind, name)
        if not is_name(name):
            raise InputError(f"{place} has an unusable name; give 1 to {LONGEST_NAME} characters")
        if (first := places.setdefault(slug(name), place)) != place:
            raise InputError(f"{place} has nearly the name of {first}; rename one")


def _advice(key: str, keys: Table) -> str:
    if key in SITE and keys is not SITE:
        above = "the first [table]" if key not in SHARED else "the camera's zones"
        return f"move it above {above}"
    close = [*difflib.get_close_matches(key, keys, 1, 0.7), OTHER_NAMES.get(key, "")]
    if meant := [x for x in close if x in keys]:
        return f"did you mean {meant[0]}?"
    if key in CAMERA or key in ZONE:
        return f"put it under a [cameras.NAME{'.zones.NAME' * (key not in CAMERA)}]"
    return f"choose from {', '.join(sorted(keys))}"


def _filled_in(text: str, name: str, key: str) -> str:
    def value_of(variable: re.Match[str]) -> str:
        if variable[1]:
            return variable[0][1:]
        if variable[2] not in os.environ:
            raise InputError(
                f"{name} needs {variable[2]}, which is not in the environment; set it there "
                "(for the service, in /etc/pgc.env)"
            )
        return os.environ[variable[2]]

    def length_before(end: int) -> int:
        return len(VARIABLE.sub(value_of, text[:end]))

    filled = VARIABLE.sub(value_of, text)
    if key in ADDRESSES:
        margin = filled.find(tidy(filled))
        spans = [map(length_before, x.span()) for x in VARIABLE.finditer(text) if not x[1]]
        private = [(max(start - margin, 0), end - margin) for start, end in spans if start < end]
        concealed(tidy(filled), private)
    return filled
