"""The options of pgc-train."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pgc_core import InputError
from pgc_runtime.config.region import Region

Table = list[list[str]]


@dataclass(frozen=True)
class Settings:
    starts: Sequence[str] = ()
    teacher: Path | None = None
    state: Path | None = None
    watch: str | None = None
    background: Path | None = None
    without: Sequence[str] = ()
    fine_tune: bool = False
    layer: int | None = None
    size: str | None = None
    audio_seconds: float | None = None
    image_size: int | None = None
    view_norms: str | None = None
    hop: float | None = None
    region: Region = field(default_factory=Region)
    validation: float = 0.2
    steps: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    device: str = "cpu"
    bfloat16: bool = False
    half: bool = False

    def refuse(self, reason: str, *options: str) -> None:
        """Raise if any of these options is given."""
        for option in options:
            if getattr(self, option) not in (None, ()):
                raise InputError(f"--{option.replace('_', '-')} is for {reason}; leave it out")
