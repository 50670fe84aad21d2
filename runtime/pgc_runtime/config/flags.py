"""The settings that the flags of `pgc run` give. A flag that is None was not given."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pgc_core import InputError
from pgc_runtime.config.addresses import tidy, without_passwords
from pgc_runtime.config.keys import Table, check_events, converted, keys_of
from pgc_runtime.config.names import digest, full_name_of, name_of
from pgc_runtime.config.schema import MOST_CAMERAS, CameraConfig, Rules, SiteConfig, state_beside

ASKING_FOR_EVENTS = ("events", "mqtt", "webhook", "preview")


def flag_of(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def camera_of(bundle: Path, flags: Mapping[str, Any]) -> CameraConfig:
    """Return a camera with no source. Where no events are asked for, it watches the scene."""
    own = _values(flags, CameraConfig)
    if not any(map(flags.get, ASKING_FOR_EVENTS)):
        own.setdefault("watch", "scene")
    camera = replace(CameraConfig(**own), bundle=bundle)
    check_events(camera, own, flag_of)
    return camera


def site_of(
    bundle: Path, cameras: Sequence[str], microphones: Sequence[str], flags: Mapping[str, Any]
) -> SiteConfig:
    """Each camera takes the microphone in its place in the order."""
    if cameras and microphones and len(cameras) != len(microphones):
        raise InputError(
            f"there are {len(cameras)} cameras and {len(microphones)} microphone(s); give one "
            "--microphone for each --camera, or none, or pair them in a file for pgc serve"
        )
    pairs, shared = list(zip_longest(cameras, microphones)), camera_of(bundle, flags)
    if len(pairs) > MOST_CAMERAS:
        raise InputError(f"there are {len(pairs)} cameras; run at most {MOST_CAMERAS} in a process")
    if shared.watch == "subjects" and not cameras:
        raise InputError("subjects are found in pictures; name a --camera, or leave out --watch")
    names, state = _names([camera or microphone for camera, microphone in pairs]), shared.state
    configs = []
    for name, (camera, microphone) in zip(names, pairs, strict=True):
        own = state_beside(state, name) if state and name else state
        if state and name:  # earlier versions named a state after more of the address
            earlier = state_beside(state, full_name_of(camera or microphone))
            own = earlier if earlier.exists() else own
        configs.append(replace(shared, name=name, source=camera, microphone=microphone, state=own))
    addresses = sorted(without_passwords(tidy(x)) for x in (*cameras, *microphones))
    return SiteConfig(
        cameras=tuple(configs),
        identity=f"{bundle.resolve()} {addresses} {flags.get('region')}",
        state=state,
        storage=state and state.with_name(f"{state.stem}-page"),
        **_values(flags, SiteConfig),
    )


def _values(flags: Mapping[str, Any], schema: type[Rules]) -> Table:
    keys = keys_of(schema)
    given = {key: flags[key] for key in keys if flags.get(key) not in (None, ())}
    return converted(
        {x: str(y) if isinstance(y, Path) else y for x, y in given.items()}, keys, flag_of
    )


def _names(addresses: Sequence[str]) -> list[str]:
    """Name several after their addresses, so that each finds its state in any order."""
    if len(addresses) == 1:
        return [""]
    names = list(map(name_of, addresses))
    counts, seen, unique = Counter(names), Counter[str](), []
    for name, address in zip(names, addresses, strict=True):
        if counts[name] > 1:
            name = f"{name[:30]}-{digest(without_passwords(tidy(address)))[:6]}"
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return unique
