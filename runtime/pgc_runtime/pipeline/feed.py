"""A stream of results with its events, and what every output of them can be told."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pgc_runtime.capture.health import Health
from pgc_runtime.config.names import slug
from pgc_runtime.pipeline.events import EventDetector
from pgc_runtime.pipeline.loop import Live, LiveResult


@dataclass(eq=False)
class Feed:
    """A camera with its microphone, or one zone of it. A run's only camera needs no name."""

    live: Live
    detector: EventDetector
    camera: str = ""
    zone: str = ""
    leads: bool = True  # it speaks for the sensors that a camera's feeds share
    health: Health = field(default_factory=Health)  # as the outputs were last told
    active: Sequence[str] = ()  # the labels whose events have started

    @property
    def key(self) -> str:
        """The same after a restart."""
        return "/".join(map(slug, filter(None, (self.camera or "camera", self.zone))))

    @property
    def title(self) -> str:
        return " / ".join(filter(None, (self.camera, self.zone)))

    @property
    def origin(self) -> dict[str, str]:
        """The first keys of each of its records."""
        names = {"input": self.live.name, "camera": self.camera, "zone": self.zone}
        return {key: name for key, name in names.items() if name}

    def about(self, text: str) -> str:
        return f"{self.title}: {text}" if self.title else text


class Output:
    """Called by one thread at a time. No method may wait; one that raises is only reported."""

    def result(self, feed: Feed, result: LiveResult) -> None:
        pass

    def event(self, feed: Feed, record: dict[str, Any]) -> None:
        """At a start, `feed.live.latest` is the result that raised it."""

    def health(self, feed: Feed, health: Health) -> None:
        """Called at each change, and several times a second, even while the loop is stuck."""

    def review(self, feeds: Sequence[Feed]) -> None:
        """Called as often, with all the feeds that there are now."""

    def close(self) -> None:
        """This alone may wait, briefly."""
