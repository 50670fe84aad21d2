"""Find the stored feed of each camera and zone in the settings, whatever it is called now."""

import os
from collections import Counter, defaultdict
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
# A camera or zone fits a stored feed, given by its key, if the two have a mark in common.
Sign = tuple[Callable[[Config], Sequence[object]], Callable[[str], Sequence[object]]]


def recognised(site: SiteConfig, choices: Choices) -> SiteConfig:
    """Give each camera and zone its key and its state file, and note all that in `choices`."""
    if not (storage := site.storage):
        return site
    stored = {key: x for key, x in choices.feeds.items() if not (x.camera or x.is_removed)}
    names = {feed_key(x.name) for x in stored.values()}

    def if_renamed(camera: CameraConfig) -> list[object]:
        has_new_name = not camera.name or feed_key(camera.name) not in names
        return [_address(camera), camera.state and camera.state.resolve()] if has_new_name else []

    signs: list[Sign[CameraConfig]] = [
        (
            lambda x: [(feed_key(x.name), _address(x))],
            lambda key: [(feed_key(stored[key].name), stored[key].address)],
        ),
        (if_renamed, lambda key: [stored[key].address, site.state_of(key).resolve()]),
        (lambda x: [feed_key(x.name)], lambda key: [feed_key(stored[key].name)]),
        (lambda x: [_address(x)], lambda key: [stored[key].address]),
    ]
    keys, cameras = _matched(site.cameras, stored, signs), []
    files = {x.state for x in choices.feeds.values()}
    for camera, key in zip(site.cameras, keys, strict=True):
        key = key or _unused_key(feed_key(camera.name), choices.feeds.__contains__)
        feed = choices.feeds.setdefault(key, Feed(camera.name))
        feed.name, feed.address = camera.name, _address(camera)
        state = site.state_of(key) if camera.state == site.state_of(camera.key) else camera.state
        cameras.append(_with_zones(camera, key, state, choices, storage, files))
    for key, feed in choices.feeds.items():
        if not feed.state:  # as in earlier formats
            base = site.state_of(feed.camera or key)
            if feed.camera == feed_key("") and site.state:  # a run's only camera
                base = site.state
            feed.state = _stored(storage, state_beside(base, feed.name) if feed.camera else base)
    return replace(site, cameras=tuple(cameras))


def add_zone(
    choices: Choices,
    storage: Path,
    camera: CameraConfig,
    name: str,
    is_drawn: bool,
    files: set[str] | None = None,
) -> str:
    """Return a new zone's key. A drawn one never takes over a file that is lying there.

    Whoever adds many keeps the feeds' state `files` between the calls.
    """
    base, taken = (
        camera.state,
        {x.state for x in choices.feeds.values()} if files is None else files,
    )
    assert base

    def state_of(key: str) -> Path:
        return base.with_name(f"{base.stem}.{key.rpartition('/')[2]}{base.suffix}")

    def is_taken(key: str) -> bool:
        is_known = key in choices.feeds or _stored(storage, state_of(key)) in taken
        return is_known or (is_drawn and state_of(key).exists())

    key = _unused_key(f"{camera.key}/{slug(name)}", is_taken)
    state = _stored(storage, state_of(key))
    taken.add(state)
    choices.feeds[key] = Feed(name, camera.key, state=state, is_cropped=not is_drawn)
    return key


def _with_zones(
    written: CameraConfig,
    key: str,
    state: Path | None,
    choices: Choices,
    storage: Path,
    files: set[str],
) -> CameraConfig:
    camera, stored = replace(written, stored_key=key, state=state), choices.zones_of(key)
    assert state
    for feed in stored.values():
        beside = _stored(storage, state_beside(state, feed.name))
        is_lost = not stored_path(storage, feed).is_file() and (storage / beside).is_file()
        if not feed.state or (is_lost and beside not in files):
            feed.state = beside
            files.add(beside)

    written_at = {key: x.place.region for key, x in stored.items() if x.place and not x.drawn}
    signs: list[Sign[ZoneConfig]] = [
        (
            lambda x: [(slug(x.name), x.region)],
            lambda key: [(slug(stored[key].name), written_at.get(key, ""))],
        ),
        (lambda x: [slug(x.name)], lambda key: [slug(stored[key].name)]),
        (lambda x: [x.region], lambda key: [written_at.get(key, "")]),
    ]
    zones, given = {}, list(written.zones.values())
    for zone, found in zip(given, _matched(given, stored, signs), strict=True):
        own = found or add_zone(choices, storage, camera, zone.name, False, files)
        choices.feeds[own].name = zone.name
        is_usual = zone.state == written.zone(zone.name).state
        path = stored_path(storage, choices.feeds[own]) if is_usual else zone.state
        zones[zone.name] = replace(zone, key=own, state=path)
    return replace(camera, zones=zones)


def _matched(
    configs: Sequence[Config],
    stored: Mapping[str, Feed],
    signs: Sequence[Sign[Config]],
) -> list[str]:
    """Return each one's key, or "". The signs go surest first, and one that fits two is no sign."""
    keys = [""] * len(configs)
    for marks_of_config, marks_of_feed in signs:
        free = defaultdict[object, list[str]](list)
        for key in stored.keys() - set(keys):
            for mark in marks_of_feed(key):
                free[mark].append(key)
        unmatched = ((i, marks_of_config(x)) for i, x in enumerate(configs) if not keys[i])
        pairs = {(i, key) for i, marks in unmatched for mark in marks for key in free[mark]}
        counts = Counter[object](x for pair in pairs for x in pair)
        for index, key in pairs:
            if counts[index] == counts[key] == 1:
                keys[index] = key
    return keys


def _unused_key(wanted: str, is_taken: Callable[[str], bool]) -> str:
    return next(x for n in count(1) if not is_taken(x := wanted + f"-{n}" * (n > 1)))


def _address(camera: CameraConfig) -> str:
    return digest(*(tidy(x or "") for x in (camera.source, camera.microphone)))


def _stored(storage: Path, path: Path) -> str:
    return os.path.relpath(path, storage)
