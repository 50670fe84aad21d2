"""Every setting, with its default and its limits. Flags, the site file and the page all fill it.

A field with a `Key` is one that a user may give. The others are worked out from those.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from pgc_core import DEFAULT_METHOD, InputError
from pgc_runtime.config.addresses import Broker
from pgc_runtime.config.names import LONGEST_NAME, feed_key, slug
from pgc_runtime.config.receiver import Receiver
from pgc_runtime.config.region import Region

MOST_CAMERAS, MOST_ZONES = 100, 256  # the second on one camera
RESOLUTION = 1280, 720
DISCOVERY_PREFIX, USUAL_PORT = "homeassistant", 8080
WHOLE = ""  # the name of the zone that is a camera's own picture

Text = Annotated[str, Meta(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")]
Prefix = Annotated[str, Meta(pattern=r"^[\w-]+(/[\w-]+)*$")]
ORIGIN = r"^https?://[A-Za-z0-9._-]+(:[0-9]{1,5})?"
Origin = Annotated[str, Meta(pattern=rf"{ORIGIN}/?\Z")]
PublicUrl = Annotated[str, Meta(pattern=rf"{ORIGIN}(/[A-Za-z0-9._~-]+)*/?\Z")]
Share = Annotated[float, Meta(ge=0, le=1)]
Seconds = Annotated[float, Meta(ge=0, le=86_400)]
Interval = Annotated[float, Meta(ge=0.001, le=86_400)]
Watch = Literal["scene", "subjects"]


class Key(NamedTuple):
    fix: str  # what to give, for a message
    read: Callable[[Any], Any] = lambda given: given  # brings its other spellings to the type


def _digits_as_text(given: Any) -> Any:
    return str(given) if type(given) is int else given


def _labels(given: Any) -> Any:
    return list(map(_digits_as_text, given)) if isinstance(given, list | tuple) else [given]


def _words(given: Any) -> Any:
    return given.lower().replace(",", " ").split() if isinstance(given, str) else given


def _lower_case(given: Any) -> Any:
    return given.lower() if isinstance(given, str) else given


def _region(given: Any) -> tuple[float, ...]:
    if (region := Region.of(_words(given))).reaches_past:
        raise InputError(
            "it reaches past the picture; the last two numbers are its width and height"
        )
    return region.numbers


def _size(given: Any) -> tuple[int, int]:
    if not (size := re.fullmatch(r"\s*([1-9]\d{0,4})\s*[xX×*,]\s*([1-9]\d{0,4})\s*", str(given))):
        raise InputError(
            f"the resolution is {given!r}; give a width and a height, such as 1920x1080"
        )
    return int(size[1]), int(size[2])


def _checked_by(parse: Callable[[str], object]) -> Callable[[Any], Any]:
    def read(given: Any) -> Any:
        if isinstance(given, str):
            parse(given)
        return given

    return read


def _or_switch(usual: object) -> Callable[[Any], Any]:
    return lambda x: _digits_as_text(usual if x is True else None if x is False else x)


def check_rules(threshold: float, hysteresis: float, hold: float) -> None:
    if not (0 <= hysteresis < threshold <= 1 and hold >= 0):
        raise InputError(
            f"the threshold is {threshold} and the hysteresis {hysteresis}; "
            "give a threshold up to 1, and a hysteresis below it"
        )


Switch = Annotated[bool, Key("true or false, without quotes")]
StatePath = Annotated[Path | None, Key('a file, such as "door.state"')]
Labels = Annotated[
    tuple[Text, ...], Key('a list of labels, such as ["a person", "a car"]', _labels)
]
Group = Annotated[str, Meta(max_length=LONGEST_NAME), Key('a name, such as "spaces"')]
Certificate = Annotated[Text | None, Key('a fingerprint such as "sha256:9f86…", or a PEM file')]
Rectangle = Annotated[
    tuple[float, ...] | None, Key("left, top, width and height, such as [0.5, 0, 0.5, 1]", _region)
]


class Rules(Struct, frozen=True, kw_only=True):
    """What is watched, and when its events start and end. With no `watch`, the pipeline chooses."""

    watch: Annotated[Watch | None, Key('"scene" or "subjects"', _lower_case)] = None
    threshold: Annotated[Share, Key("a score from 0 to 1, such as 0.8")] = 0.8
    hysteresis: Annotated[Share, Key("a share of the score, such as 0.3")] = 0.3
    hold: Annotated[Seconds, Key("seconds, such as 0.5")] = 0.5
    only: Labels = ()
    among: Labels = ()
    only_from: str = ""  # where each was said, for a message
    among_from: str = ""
    events: dict[str, bool] = {}  # the labels that the page has set apart from `only`


class ZoneConfig(Rules, frozen=True, kw_only=True):
    region: Rectangle = None
    state: StatePath = None
    ignore: Switch = False
    group: Group = ""
    name: str = WHOLE
    key: str = ""  # which outlasts the name
    is_drawn: bool = False  # on the page
    is_cropped: bool = False  # as the model crops any picture, rather than watched whole


class Shared(Rules, frozen=True, kw_only=True):
    """What a camera takes from the top of the file, unless it has its own."""

    bundle: Annotated[Path, Key('the folder that pgc-export wrote, such as "bundle"')] = Path()
    device: Annotated[
        Text | None, Key('a device, such as "cpu", "cuda" or "triton://HOST:PORT"')
    ] = None
    method: Annotated[Text, Key('a method, such as "pgc"')] = DEFAULT_METHOD
    arrays: Annotated[Literal["numpy", "cupy"], Key('"numpy" or "cupy"')] = "numpy"
    views: Annotated[list[Text] | None, Key('a list of views, such as ["audio"]', _words)] = None
    hop: Annotated[Seconds, Key("the seconds between results, such as 0.2")] = 0.0
    audio_hop: Annotated[
        Interval | None, Key("the seconds between windows of sound, such as 0.5")
    ] = None
    reuse: Switch = True
    resolution: Annotated[
        tuple[int, int], Key('a width and a height, such as "1920x1080"', _size)
    ] = RESOLUTION
    rotate: Annotated[
        Literal[0, 90, 180, 270], Key("the degrees to turn the picture clockwise: 90, 180 or 270")
    ] = 0
    certificate: Certificate = None
    decoder: Annotated[Text | None, Key('"cpu", or a hardware decoder such as "cuda"')] = None
    clip_seconds: Annotated[float, Meta(ge=0, le=60), Key("seconds up to 60, or 0 for none")] = 10.0


class CameraConfig(Shared, frozen=True, kw_only=True):
    """A camera, a microphone, or one of each."""

    source: Annotated[
        Text | None, Key('a URL such as "rtsp://HOST/PATH", a number or a file', _digits_as_text)
    ] = None
    microphone: Annotated[
        Text | None, Key('"default", part of a name, a URL or a file', _digits_as_text)
    ] = None
    region: Rectangle = None
    state: StatePath = None
    whole_picture: Switch = True
    group: Group = ""
    zones: dict[str, ZoneConfig] = {}
    stored_key: str = ""  # which outlasts the name
    name: str = ""  # a run's only camera needs none
    place: str = ""  # in a site file, for a message

    def __repr__(self) -> str:
        return f"CameraConfig({self.name!r})"  # its addresses may hold passwords

    @property
    def key(self) -> str:
        return self.stored_key or feed_key(self.name)

    def zone(self, name: str, **own: Any) -> ZoneConfig:
        """Return a zone that takes from this camera whatever it does not have itself."""
        inherited = {field: getattr(self, field) for field in Rules.__struct_fields__}
        inherited |= {"key": f"{self.key}/{slug(name)}", "group": self.group}
        if name == WHOLE:
            inherited |= {"key": self.key, "region": self.region, "state": self.state}
        elif self.state:
            inherited["state"] = state_beside(self.state, name)
        return ZoneConfig(name=name, **inherited | own)

    def all_zones(self) -> list[ZoneConfig]:
        return [self.zone(WHOLE)] * self.whole_picture + list(self.zones.values())


class SiteConfig(Shared, frozen=True, kw_only=True):
    cameras: tuple[CameraConfig, ...] = ()
    mqtt: Annotated[
        Text | None,
        Key('a URL, such as "mqtt://USER:${PASSWORD}@HOST/TOPIC"', _checked_by(Broker.at)),
    ] = None
    mqtt_certificate: Certificate = None
    webhook: Annotated[
        Text | None, Key('a URL, such as "http://HOST/${PATH}"', _checked_by(Receiver.at))
    ] = None
    webhook_certificate: Certificate = None
    webhook_pause: Annotated[Seconds, Key("seconds, such as 30")] = 30.0
    discovery: Annotated[
        Prefix | None,
        Key(
            'true, false or Home Assistant\'s prefix, such as "homeassistant"',
            _or_switch(DISCOVERY_PREFIX),
        ),
    ] = DISCOVERY_PREFIX
    preview: Annotated[
        Text | None, Key('a port such as 8080, "HOST:PORT" or false', _or_switch(USUAL_PORT))
    ] = None
    public_url: Annotated[
        PublicUrl | None, Key('the address that a proxy gives it, such as "https://HOST/pgc/"')
    ] = None
    frame_origins: Annotated[
        tuple[Origin, ...],
        Key('a list of origins with no path, such as ["http://homeassistant.local:8123"]', _labels),
    ] = ()
    storage: Annotated[Path | None, Key('a folder, such as "/var/lib/pgc"')] = None
    history_mb: Annotated[float, Meta(ge=0, le=1e6), Key("megabytes, such as 200")] = 200.0
    save_every: Annotated[Interval | None, Key("seconds, such as 300")] = None
    threads: Annotated[
        Annotated[int, Meta(ge=1, le=1024)] | None, Key("a whole number, such as 4")
    ] = None
    identity: str = ""  # tells it from other runs on the machine, and is the same after a restart
    keeps_token: bool = False
    state: Path | None = None  # of `pgc run`

    def __repr__(self) -> str:
        return f"SiteConfig({self.cameras})"

    def state_of(self, camera_key: str) -> Path:
        """Name the state file of a camera, where the user has named none for it alone."""
        assert self.storage
        return (
            state_beside(self.state, camera_key)
            if self.state
            else self.storage / f"{camera_key}.state"
        )

    def group_state(self, group: str) -> Path:
        assert self.storage
        return self.storage / f"group+{slug(group)}.state"

    def shared_state(self, zone: ZoneConfig) -> Path | None:
        """Name the file whose examples serve it: its group's, or the one of a run's cameras."""
        if zone.group and self.storage and not zone.ignore:
            return self.group_state(zone.group)
        return self.state if zone.name == WHOLE and zone.state != self.state else None


def state_beside(state: Path, name: str) -> Path:
    """Name the state of one camera of several, or of a zone: door.state gives door.step.state."""
    return state.with_name(f"{state.stem}.{slug(name)}{state.suffix}")
