"""Find the stored feed of each camera and zone in the settings, whatever it is called now."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from pgc_runtime.config.addresses import tidy
from pgc_runtime.config.choices import Choices, Feed, stored_path
from pgc_runtime.config.names import digest, feed_key, slug
from pgc_runtime.config.schema import CameraConfig, SiteConfig, ZoneConfig, state_beside

Config = TypeVar("Config", CameraConfig, ZoneConfig)


def recognised(site: SiteConfig, choices: Choices) -> SiteConfig:
    """Give each camera and zone its key and its state file, and note all that in `choices`."""
    if not (storage := site.storage):
        return site
    stored = {key: x for key, x in choices.feeds.items() if not (x.camera or x.is_removed)}
    names = {feed_key(x.name) for x in stored.values()}

    def has_name(camera: CameraConfig, key: str) -> bool:
        return feed_key(camera.name) == feed_key(stored[key].name)

    def has_address(camera: CameraConfig, key: str) -> bool:
        return _address(camera) == stored[key].address

    def is_renamed(camera: CameraConfig, key: str) -> bool:
        has_state = camera.state and camera.state.resolve() == site.state_of(key).resolve()
        has_new_name = not camera.name or feed_key(camera.name) not in names
        return has_new_name and bool(has_address(camera, key) or has_state)

    signs = [lambda *x: has_name(*x) and has_address(*x), is_renamed, has_name, has_address]
    keys, cameras = _matched(site.cameras, stored, signs), []
    for camera, key in zip(site.cameras, keys, strict=True):
        key = key or _unused_key(feed_key(camera.name), choices.feeds.__contains__)
        feed = choices.feeds.setdefault(key, Feed(camera.name))
        feed.name, feed.address = camera.name, _address(camera)
        state = site.state_of(key) if camera.state == site.state_of(camera.key) else camera.state
        cameras.append(_with_zones(camera, key, state, choices, storage))
    for key, feed in choices.feeds.items():
        if not feed.state:  # as in earlier formats
            base = site.state_of(feed.camera or key)
            if feed.camera == feed_key("") and site.state:  # a run's only camera
                base = site.state
            feed.state = _stored(storage, state_beside(base, feed.name) if feed.camera else base)
    return replace(site, cameras=tuple(cameras))


def add_zone(
    choices: Choices, storage: Path, camera: CameraConfig, name: str, is_drawn: bool
) -> str:
    """Return a new zone's key. A drawn one never takes over a file that is lying there."""
    base, files = camera.state, {x.state for x in choices.feeds.values()}
    assert base

    def state_of(key: str) -> Path:
        return base.with_name(f"{base.stem}.{key.rpartition('/')[2]}{base.suffix}")

    def is_taken(key: str) -> bool:
        is_known = key in choices.feeds or _stored(storage, state_of(key)) in files
        return is_known or (is_drawn and state_of(key).exists())

    key = _unused_key(f"{camera.key}/{slug(name)}", is_taken)
    state = _stored(storage, state_of(key))
    choices.feeds[key] = Feed(name, camera.key, state=state, is_cropped=not is_drawn)
    return key


def _with_zones(
    written: CameraConfig, key: str, state: Path | None, choices: Choices, storage: Path
) -> CameraConfig:
    camera, stored = replace(written, stored_key=key, state=state), choices.zones_of(key)
    assert state
    for feed in stored.values():
        beside = _stored(storage, state_beside(state, feed.name))
        is_lost = not stored_path(storage, feed).is_file() and (storage / beside).is_file()
        if not feed.state or (is_lost and beside not in (x.state for x in choices.feeds.values())):
            feed.state = beside

    def has_name(zone: ZoneConfig, key: str) -> bool:
        return slug(zone.name) == slug(stored[key].name)

    def has_region(zone: ZoneConfig, key: str) -> bool:
        place = stored[key].place
        return bool(not stored[key].drawn and place and place.region == zone.region)

    zones, given = {}, list(written.zones.values())
    signs = [lambda *x: has_name(*x) and has_region(*x), has_name, has_region]
    for zone, found in zip(given, _matched(given, stored, signs), strict=True):
        own = found or add_zone(choices, storage, camera, zone.name, is_drawn=False)
        choices.feeds[own].name = zone.name
        is_usual = zone.state == written.zone(zone.name).state
        path = stored_path(storage, choices.feeds[own]) if is_usual else zone.state
        zones[zone.name] = replace(zone, key=own, state=path)
    return replace(camera, zones=zones)


def _matched(
    configs: Sequence[Config],
    stored: Mapping[str, Feed],
    signs: Sequence[Callable[[Config, str], bool]],
) -> list[str]:
    """Return each one's key, or "". The signs go surest first, and one that fits two is no sign."""
    keys = [""] * len(configs)
    for fits in signs:
        free = [key for key in stored if key not in keys]
        pairs = [(i, x) for i, y in enumerate(configs) if not keys[i] for x in free if fits(y, x)]
        for index, key in pairs:
            if sum(index == i or key == x for i, x in pairs) == 1:
                keys[index] = key
    return keys


def _unused_key(wanted: str, is_taken: Callable[[str], bool]) -> str:
    return next(x for n in count(1) if not is_taken(x := wanted + f"-{n}" * (n > 1)))


def _address(camera: CameraConfig) -> str:
    return digest(*(tidy(x or "") for x in (camera.source, camera.microphone)))


def _stored(storage: Path, path: Path) -> str:
    return os.path.relpath(path, storage)
