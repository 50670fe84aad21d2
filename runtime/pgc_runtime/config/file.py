"""Read a site file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from pgc_core import InputError, PgcError
from pgc_runtime.capture.devices import picture_size
from pgc_runtime.config import keys
from pgc_runtime.config.addresses import is_pipeline, is_url, tidy
from pgc_runtime.config.keys import checked, joined
from pgc_runtime.config.names import LONGEST_NAME, is_name, slug
from pgc_runtime.config.plan import (
    DISCOVERY_PREFIX,
    HISTORY_MEGABYTES,
    MOST_CAMERAS,
    MOST_ZONES,
    CameraPlan,
    Rules,
    SitePlan,
    ZonePlan,
    state_beside,
)
from pgc_runtime.config.region import Region
from pgc_runtime.config.secrets import concealed
from pgc_runtime.limits import MEGABYTE, read_text
from pgc_runtime.outputs.mqtt import Broker
from pgc_runtime.pipeline.events import EventDetector

USUAL_PORT = 8080
Table = dict[str, Any]


@contextmanager
def blamed_on(place: str) -> Iterator[None]:
    """Say which part of the file an error is about."""
    try:
        yield
    except PgcError as error:
        if place:
            error.args = (f"{place}: {error}",)
        raise


def read_site(path: Path) -> SitePlan:
    """Paths in the file start from its folder."""
    text = read_text(path, MEGABYTE)
    with blamed_on(str(path)):
        try:
            table = msgspec.toml.decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(
                f'it is not TOML ({error}); write key = "text", with straight quotes, and give '
                "each key and [table] once"
            ) from None
        return _Reader(path, checked(table, "", keys.SITE)).site()


class _Reader:
    def __init__(self, path: Path, top: Table) -> None:
        self._path, self._top = path, top
        # systemd names the folder that a service may write to.
        usual = os.environ.get("STATE_DIRECTORY", "").partition(":")[0] or f"{path.stem}-state"
        self._storage = self._located(top.get("storage", usual))
        self._states: dict[Path, str] = {}

    def site(self) -> SitePlan:
        top = self._top
        kinds = ("cameras", "microphones")
        named = [(kind, name) for kind in kinds for name in top.get(kind, {})]
        if not 0 < len(named) <= MOST_CAMERAS:
            raise InputError(
                f"it has {len(named)} cameras; give 1 to {MOST_CAMERAS}, each a table headed "
                "[cameras.NAME] or [microphones.NAME] with a source"
            )
        _check_names(named)
        if "mqtt" in top:
            with blamed_on("mqtt"):
                Broker.at(top["mqtt"])
        discovery, preview = top.get("discovery", True), top.get("preview", True)
        return SitePlan(
            [self._camera(kind, name) for kind, name in named],
            self._path.stem,
            self._storage,
            top.get("threads"),
            top.get("mqtt") or os.environ.get("PGC_MQTT"),
            DISCOVERY_PREFIX if discovery is True else discovery or None,
            None if preview is False else str(USUAL_PORT if preview is True else preview),
            keeps_token=True,
            history_mb=top.get("history_mb", HISTORY_MEGABYTES),
            save_every=top.get("save_every"),
        )

    def _camera(self, kind: str, name: str) -> CameraPlan:
        place, is_camera = joined(kind, name), kind == "cameras"
        known = keys.CAMERA if is_camera else keys.MICROPHONE
        own = checked(self._top[kind][name], place, known, ["source"])
        table = {key: value for key, value in self._top.items() if key in keys.SHARED} | own
        if "bundle" not in table:
            raise InputError(
                f"{place}.bundle is missing; give {known['bundle'].fix}, there or at the top"
            )
        rules = _rules(own, place, _rules(self._top, "", Rules()))
        state = self._state(own, place, self._storage / f"{slug(name)}.state")
        zones = self._zones(own.get("zones", {}), f"{place}.zones", rules, state)
        if own.get("whole_picture", True):
            zones.insert(0, ZonePlan("", _region(own, place), rules, state))
        elif not zones:
            raise InputError(f"{place}.whole_picture is false, and there is no zone; add one")
        options = {
            x: table[x] for x in table.keys() & {"method", "arrays", "hop", "audio_hop", "reuse"}
        }
        if "resolution" in table:
            with blamed_on(joined(place * ("resolution" in own), "resolution")):
                options["resolution"] = picture_size(table["resolution"])
        microphone = own.get("microphone") if is_camera else own["source"]
        return CameraPlan(
            name,
            self._located(table["bundle"]),
            self._address(own["source"], is_camera=True) if is_camera else None,
            None if microphone is None else self._address(microphone, is_camera=False),
            zones,
            rules,
            state,
            f"{self._path}: {place}",
            device=table.get("device"),
            views=_words(table["views"]) if "views" in table else None,
            **options,
        )

    def _zones(self, tables: Table, place: str, rules: Rules, state: Path) -> list[ZonePlan]:
        if len(tables) > MOST_ZONES:
            raise InputError(f"{place} has {len(tables)} zones; keep at most {MOST_ZONES}")
        _check_names([(place, name) for name in tables])
        zones = []
        for name, table in tables.items():
            own = checked(table, where := joined(place, name), keys.ZONE, ["region"])
            path = self._state(own, where, state_beside(state, name))
            zones.append(ZonePlan(name, _region(own, where), _rules(own, where, rules), path))
        return zones

    def _state(self, table: Table, place: str, usual: Path) -> Path:
        path = self._located(table["state"]) if "state" in table else usual
        if (first := self._states.setdefault(path.resolve(), place)) != place:
            raise InputError(f"{place}.state is that of {first} too; give each a file of its own")
        return path

    def _located(self, path: str) -> Path:
        return self._path.parent / os.path.expanduser(path)  # noqa: PTH111 (which never raises)

    def _address(self, source: str | int, is_camera: bool) -> str:
        address = tidy(str(source))
        is_no_file = address.isdigit() or is_url(address) or is_pipeline(address)
        if is_no_file or concealed(address) != address:
            return address
        path = self._located(address)
        return str(path) if is_camera or os.path.isfile(path) else address  # noqa: PTH113


def _check_names(named: Sequence[tuple[str, str]]) -> None:
    places: dict[str, str] = {}
    for kind, name in named:
        place = joined(kind, name)
        if not is_name(name):
            raise InputError(f"{place} has an unusable name; give 1 to {LONGEST_NAME} characters")
        if (first := places.setdefault(slug(name), place)) != place:
            raise InputError(f"{place} has nearly the name of {first}; rename one")


def _rules(table: Table, place: str, inherited: Rules) -> Rules:
    rules = replace(inherited, **{key: table[key] for key in keys.RULES if key in table})
    if "only" in table:
        only = [rules.only] if isinstance(rules.only, str) else list(map(str, rules.only))
        rules = replace(rules, only=only, only_from=joined(place, "only"))
    with blamed_on(joined(place, "hysteresis" if "hysteresis" in table else "threshold")):
        EventDetector([], rules.threshold, rules.hysteresis, rules.hold)
    return rules


def _region(table: Table, place: str) -> Sequence[float] | None:
    if "region" not in table:
        return None
    with blamed_on(f"{place}.region"):
        region = Region.of(_words(table["region"]))
        numbers = list(vars(region).values())
        if (
            max(numbers) <= 1
            and max(region.left + region.width, region.top + region.height) > 1.001
        ):
            raise InputError(
                "it reaches past the picture; the last two numbers are its width and height"
            )
    return numbers


def _words(given: Any) -> list[Any]:
    """Take a list, or the text that the flag of that name takes."""
    return given.lower().replace(",", " ").split() if isinstance(given, str) else given
