"""What was chosen on the page. It has a file of its own, so the site file is never rewritten."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from pgc_core import InputError
from pgc_core.atomic import replacing
from pgc_runtime.config.names import feed_key, slug
from pgc_runtime.config.schema import WHOLE, CameraConfig, Watch
from pgc_runtime.limits import read_text

FORMAT_VERSION = 2
FILE = "choices.json"


class DrawnZone(msgspec.Struct, omit_defaults=True):
    region: tuple[float, float, float, float]
    watch: Watch | None = None  # or else as its camera
    ignore: bool = False


class Choices(msgspec.Struct):
    format_version: int = FORMAT_VERSION
    zones: dict[str, dict[str, DrawnZone]] = {}  # by camera and name
    events: dict[str, dict[str, bool]] = {}  # by feed and label: whether it raises any
    retired: list[str] = []  # labels whose last example was removed, which `only` may still name

    def laid_over(self, camera: CameraConfig, has_picture: bool) -> CameraConfig:
        """A zone that the site file has takes the place of a drawn one of that name."""
        zones, written = dict(camera.zones), set(map(slug, camera.zones))
        for name, drawn in self.zones.get(camera.key, {}).items():
            if has_picture and slug(name) not in written:
                own = asdict(drawn) | {"watch": drawn.watch or camera.watch}
                zones[name] = camera.zone(name, is_drawn=True, **own)
        events = {x: dict(self.events.get(feed_key(camera.name, x), {})) for x in (WHOLE, *zones)}
        zones = {name: replace(zone, events=events[name]) for name, zone in zones.items()}
        return replace(camera, zones=zones, events=events[WHOLE])


def read_choices(storage: Path | None) -> Choices:
    if not (storage and (path := storage / FILE).exists()):
        return Choices()
    try:
        fields = msgspec.json.decode(read_text(path), type=dict[str, Any])
        if fields.get("format_version") == 1:  # in which a zone was its region alone
            old = msgspec.convert(fields.get("zones", {}), dict[str, dict[str, Any]])
            zones = {x: {name: {"region": z} for name, z in y.items()} for x, y in old.items()}
            fields |= {"format_version": FORMAT_VERSION, "zones": zones}
        if fields.get("format_version") != FORMAT_VERSION:
            raise InputError(f"{path} has another format; upgrade pgc-edge")
        return msgspec.convert(fields, Choices)
    except msgspec.MsgspecError as error:
        raise InputError(
            f"{path} is damaged ({error}); mend it, or remove it and draw the zones again"
        ) from error


def write_choices(storage: Path, choices: Choices) -> None:
    with replacing(storage / FILE) as path:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(choices)))
