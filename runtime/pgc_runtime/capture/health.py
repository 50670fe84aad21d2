"""The one account of how the sensors and the loop are, which every output shows."""

from dataclasses import dataclass, field
from typing import Any

CAMERA, MICROPHONE, MODEL = "camera", "microphone", "model"
ENDED = "the recording has ended"
STALL = 2.0  # seconds without anything usable, after which a sensor is down
# Seconds of one picture or one level, bit for bit. A still scene may be sent so between key frames.
FROZEN = 15.0


@dataclass(frozen=True)
class SensorStatus:
    sensor: str  # "camera" or "microphone"; or "model", once that has failed
    up: bool
    reason: str = field(default="", compare=False)
    age: float | None = field(default=None, compare=False)  # seconds since it last gave anything

    def __str__(self) -> str:
        if self.up:
            return f"The {self.sensor} is up"
        since = "" if self.age is None else f", with nothing new for {duration(self.age)}"
        return f"The {self.sensor} is down ({self.reason}); retrying{since}"


@dataclass(frozen=True)
class Health:
    """Two are equal if they differ only in ages. A sensor that is still opening is not listed."""

    sensors: tuple[SensorStatus, ...] = ()
    stalled: bool = False  # the loop itself is stuck
    result_age: float | None = field(default=None, compare=False)
    rate: float = field(default=0.0, compare=False)  # results a second, lately

    def to_dict(self) -> dict[str, Any]:
        sensors = {
            x.sensor: {"up": x.up, "reason": x.reason, "age": x.age and round(x.age, 2)}
            for x in self.sensors
        }
        return {
            "sensors": sensors,
            "stalled": self.stalled,
            "result_age": self.result_age and round(self.result_age, 2),
            "rate": round(self.rate, 2),
        }


def duration(seconds: float) -> str:
    for unit, name in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * unit:
            return f"{seconds / unit:.0f} {name}"
    return f"{seconds:.0f} s"
