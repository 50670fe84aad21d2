"""What is to run, as the flags of `pgc run` or a site file say."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pgc_core import DEFAULT_METHOD
from pgc_runtime.capture.devices import RESOLUTION
from pgc_runtime.config.names import slug

MOST_CAMERAS, MOST_ZONES = 100, 16  # the second on one camera
DISCOVERY_PREFIX = "homeassistant"
HISTORY_MEGABYTES = 200.0


@dataclass(frozen=True)
class Rules:
    """When events start and end."""

    threshold: float = 0.8
    hysteresis: float = 0.3
    hold: float = 0.5
    only: Sequence[str] = ()
    only_from: str = "--only"  # where that was said, for a message


@dataclass(frozen=True)
class ZonePlan:
    name: str  # empty for the camera's own picture
    region: Sequence[float] | None
    rules: Rules
    state: Path | None = None


@dataclass(frozen=True)
class CameraPlan:
    """A camera, a microphone, or one of each."""

    name: str
    bundle: Path
    camera: str | None = field(repr=False)
    microphone: str | None = field(repr=False)
    zones: Sequence[ZonePlan]
    rules: Rules  # of a zone that is drawn on the page
    state: Path | None
    place: str = ""  # in a site file, for a message
    method: str = DEFAULT_METHOD
    device: str | None = None
    arrays: str = "numpy"
    views: Sequence[str] | None = None
    resolution: tuple[int, int] = RESOLUTION
    hop: float = 0.0
    audio_hop: float | None = None
    reuse: bool = True


@dataclass(frozen=True)
class SitePlan:
    cameras: Sequence[CameraPlan]
    identity: str  # tells it from other runs on the machine, and is the same after a restart
    storage: Path | None  # the folder for the history, and what was chosen on the page
    threads: int | None = None
    mqtt: str | None = field(default=None, repr=False)
    discovery: str | None = DISCOVERY_PREFIX
    preview: str | None = None
    keeps_token: bool = False
    history_mb: float = HISTORY_MEGABYTES
    save_every: float | None = None


def state_beside(state: Path, name: str) -> Path:
    """Name the state of one camera of several, or of a zone: door.state gives door.step.state."""
    return state.with_name(f"{state.stem}.{slug(name)}{state.suffix}")
