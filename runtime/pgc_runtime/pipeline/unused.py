"""Find what a site has stored, and no camera or zone uses."""

import glob
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pgc_core import Example, PgcError, load_calibrator
from pgc_runtime.config.choices import Choices, Feed, stored_path
from pgc_runtime.config.schema import CameraConfig, SiteConfig
from pgc_runtime.inference.state import REFUSED, is_meant_as_state, renewed_numbers
from pgc_runtime.pipeline.sharing import is_borrowed


@dataclass(frozen=True)
class Unused:
    """A camera or zone that has gone, what one had learned before it moved, or a state file."""

    key: str  # of its feed, or else its file's path
    title: str
    reason: str
    state: Path | None
    examples: Sequence[Example] | None  # None if its file cannot be read
    feed: Feed | None = None
    zones: Mapping[str, Path] = field(default_factory=dict)  # a camera's drawn ones, by key

    @property
    def states(self) -> list[Path]:
        return [*self.zones.values(), *([self.state] if self.state else [])]

    @property
    def is_deliberate(self) -> bool:
        is_renewed = self.state and renewed_numbers(self.state) and not self.examples
        return bool(is_renewed or (self.feed and self.feed.drawn and self.feed.is_removed))

    def __str__(self) -> str:
        counts = {"example": len(self.examples or ()), "drawn zone": len(self.zones)}
        held = " and ".join(f"{n} {name}{'s' * (n > 1)}" for name, n in counts.items() if n)
        return f"{self.title}{f', with {held},' * bool(held)} is not in use: {self.reason}"


def stored_examples(path: Path | None) -> Sequence[Example] | None:
    """Return a file's own examples, or None if it is there and cannot be read.

    Those that were made anew for another network belong to the file that has them now.
    """
    try:
        if not (path and path.exists()):
            return ()
        examples, renewed = _examples(path, path.stat().st_mtime_ns), renewed_numbers(path)
    except OSError:
        return None
    return examples and [x for x in examples if x.number not in renewed]


@lru_cache(256)
def _examples(path: Path, _changed: int) -> Sequence[Example] | None:
    try:
        return [x for x in load_calibrator(path).examples if not is_borrowed(x)]
    except PgcError:
        return None


def find_unused(site: SiteConfig, cameras: Collection[CameraConfig], kept: Choices) -> list[Unused]:
    """`cameras` have their drawn zones."""
    if not (storage := site.storage):
        return []
    zones = [x for camera in cameras for x in (camera.zone(""), *camera.zones.values())]
    keys = {zone.key for zone in zones}
    files = {x.resolve() for y in zones for x in (y.state, site.shared_state(y)) if x}
    found, gone = [], {key: x for key, x in kept.feeds.items() if key not in keys}
    for key, feed in gone.items():
        path = stored_path(storage, feed).resolve()
        state = None if path in files else path
        files.add(path)
        if not (feed.drawn and feed.camera in gone and not feed.is_removed):  # with its camera
            drawn = {x: stored_path(storage, y) for x, y in kept.zones_of(key).items() if y.drawn}
            groups = (kept.feeds[x].drawn for x in drawn)  # whose examples return with them
            files |= {site.group_state(x.group).resolve() for x in groups if x and x.group}
            title, reason = _described(feed, kept)
            found.append(Unused(key, title, reason, state, stored_examples(state), feed, drawn))
    for path in sorted({x.resolve() for x in _state_files(site, files)} - files):
        reason = "no camera or zone has this file"
        if (examples := stored_examples(path)) is None:
            reason = "it is damaged, or of a later version"
        elif REFUSED in path.name:
            reason = "it is of another model or method, and returns with that"
            if renewed := renewed_numbers(path):
                reason += f"; {len(renewed)} of its examples were made anew for this one"
        found.append(Unused(str(path), f"The state {path.name}", reason, path, examples))
    return found


def _described(feed: Feed, kept: Choices) -> tuple[str, str]:
    name = f" “{feed.name}”" * bool(feed.name)
    if feed.moved_from:
        return f"What{name or ' the camera'} had learned", "it now looks at another place"
    if not feed.camera:
        return f"The camera{name}", "no camera has its name or its address"
    camera = kept.feeds.get(feed.camera)
    title = f"The zone{name}" + (f" of “{camera.name}”" if camera and camera.name else "")
    if feed.is_removed:
        return title, "it was removed"
    return title, "its camera has no picture" if feed.drawn else "the site file no longer has it"


def _state_files(site: SiteConfig, known: Collection[Path]) -> Iterator[Path]:
    """Yield those in the storage folder, and those whose names we may have made, beside others."""
    assert site.storage
    yield from filter(Path.is_file, site.storage.glob("[!.]*.state"))
    yield from site.storage.glob(f"[!.]*{REFUSED}*")
    for path in (x for x in known if x.parent != site.storage.resolve()):
        stem, suffix = glob.escape(path.stem), glob.escape(path.suffix)
        yield from path.parent.glob(f"{stem}{suffix}{REFUSED}*")
        beside = path.parent.glob(f"{stem}.*{suffix}")
        yield from (x for x in beside if x.is_file() and x.stat().st_size and is_meant_as_state(x))
