"""The site that the flags of a live `pgc run` describe."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pgc_core import InputError
from pgc_runtime.capture.devices import picture_size
from pgc_runtime.config.addresses import tidy
from pgc_runtime.config.names import digest, name_of
from pgc_runtime.config.plan import (
    DISCOVERY_PREFIX,
    MOST_CAMERAS,
    CameraPlan,
    Rules,
    SitePlan,
    ZonePlan,
    state_beside,
)
from pgc_runtime.config.secrets import concealed

OF_CAMERA = ("method", "device", "arrays", "views", "audio_hop", "reuse")


def site_of(
    bundle: Path, cameras: Sequence[str], microphones: Sequence[str], flags: dict[str, Any]
) -> SitePlan:
    """Each camera takes the microphone in its place in the order."""
    if cameras and microphones and len(cameras) != len(microphones):
        raise InputError(
            f"there are {len(cameras)} cameras and {len(microphones)} microphone(s); give one "
            "--microphone for each --camera, or none, or pair them in a file for pgc serve"
        )
    pairs, state = list(zip_longest(cameras, microphones)), flags["state"]
    if len(pairs) > MOST_CAMERAS:
        raise InputError(f"there are {len(pairs)} cameras; run at most {MOST_CAMERAS} in a process")
    rules = Rules(flags["threshold"], flags["hysteresis"], flags["hold"], flags["only"])
    names = _names([camera or microphone for camera, microphone in pairs])
    plans = []
    for name, (camera, microphone) in zip(names, pairs, strict=True):
        own_state = state and state_beside(state, name) if name else state
        whole = ZonePlan("", flags["region"], rules, own_state)
        options = {key: flags[key] for key in OF_CAMERA}
        options |= {"hop": flags["hop"] or 0.0, "resolution": picture_size(flags["resolution"])}
        plans.append(
            CameraPlan(name, bundle, camera, microphone, [whole], rules, own_state, **options)
        )
    addresses = sorted(concealed(tidy(x)) for x in (*cameras, *microphones))
    return SitePlan(
        plans,
        f"{bundle.resolve()} {addresses} {flags['region']}",
        state and state.with_name(f"{state.stem}-page"),
        flags["threads"],
        flags["mqtt"],
        DISCOVERY_PREFIX if flags["discovery"] else None,
        flags["preview"],
        save_every=flags["save_every"],
    )


def _names(addresses: Sequence[str]) -> list[str]:
    """Name several after their addresses, so that each finds its state in any order."""
    if len(addresses) == 1:
        return [""]
    names = list(map(name_of, addresses))
    counts, seen, unique = Counter(names), Counter[str](), []
    for name, address in zip(names, addresses, strict=True):
        if counts[name] > 1:
            name = f"{name[:30]}-{digest(concealed(tidy(address)))[:6]}"
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return unique
