"""What a user changes on the page. Each change is on the disk when it returns, or else undone."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from typing import Any, TypeVar

from pgc_core import Calibrator, Example, InputError, PgcError
from pgc_runtime.config.names import LONGEST_NAME, is_name, slug
from pgc_runtime.config.plan import MOST_ZONES
from pgc_runtime.config.region import Region
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.result import Result
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.doubts import Doubts
from pgc_runtime.outputs.stills import Still, still_of
from pgc_runtime.pipeline.cameras import Cameras, Zone
from pgc_runtime.pipeline.saver import frozen

Answer = TypeVar("Answer")

HELD = 32  # stills that someone has opened
PATIENCE = 30.0  # seconds for the loop to reach a change
SMALLEST_ZONE = 0.02  # of each side
NO_STATE = "this run saves nothing; start it with --state FILE"


def still_id_of(example: Example) -> str:
    return example.source.rpartition(" #")[2]


class Corrections:
    def __init__(self, cameras: Cameras, archive: Archive, doubts: Doubts) -> None:
        self.cameras, self.archive, self.doubts, self.revision = cameras, archive, doubts, 0
        self._held, self._lock, self._is_closed = deque[Still](maxlen=HELD), threading.Lock(), False

    def zone(self, key: str) -> Zone:
        if not (zone := self.cameras.zones.get(key)):
            raise InputError("that camera or zone is gone; load the page again")
        return zone

    def hold(self, still: Still) -> Still:
        """Keep a still for as long as it takes to say what it shows."""
        self._held.append(still)
        return still

    def hold_live(self, key: str) -> Still:
        feed = self.zone(key).feed
        if not (result := feed.live.latest):
            raise InputError("there is no frame just now; try again when the camera is up")
        return self.hold(still_of(feed, result))

    def still(self, still_id: str) -> Still:
        near = [*(x.still for x in self.doubts.all()), *self._held.copy()]
        found = next((x for x in near if x.caption.id == still_id), None)
        if not (found := found or self.archive.still(still_id)):
            raise InputError("that frame is no longer kept; choose another")
        return found

    def teach(self, still_id: str, label: str, raises_events: bool) -> tuple[Example, Result]:
        """Return the example, and the answer for its frame now. It replaces one of that frame.

        `raises_events` counts for a new label only.
        """
        still, label = self.still(still_id), " ".join(label.split())
        with self._changing(still.caption.feed) as zone:
            classifier = zone.feed.live.classifier
            if not label:
                raise InputError("the label is empty; type one")
            if not still.suits(classifier):
                raise InputError("another model saw that frame; choose a newer one")
            when = datetime.fromtimestamp(still.caption.time, timezone.utc)
            source = f"{when.isoformat(timespec='seconds')} #{still_id}"

            def change() -> None:
                earlier = [x.number for x in classifier.examples if still_id_of(x) == still_id]
                classifier.calibration.teach(still.features, [label], [source])
                if earlier:
                    classifier.forget(earlier)

            def reconsider() -> Result:
                self.doubts.reconsider(zone.feed, still_id)
                return classifier.calibration.predict(still.features)

            if label_key(label) not in map(label_key, classifier.labels):
                self._choose_events(zone, label, raises_events)
            self._change_examples(zone, change)
            with suppress(OSError):  # the example holds without its picture
                self.archive.keep_example(still)
            return classifier.examples[-1], self._on_worker(zone, reconsider)

    def forget(self, key: str, number: int, source: str) -> None:
        """A number is used again after its example has gone, so the source must match too."""
        with self._changing(key) as zone:
            classifier = zone.feed.live.classifier
            found = [x for x in classifier.examples if (x.number, x.source) == (number, source)]
            if not found:
                raise InputError("that example has been removed already")
            self._retire(zone, found[0].label)
            self._change_examples(zone, lambda: classifier.forget([number]))
            with suppress(OSError):
                self.archive.release_example(still_id_of(found[0]))

    def choose_events(self, key: str, label: str, raises_events: bool) -> None:
        with self._changing(key) as zone:
            if label not in zone.feed.live.classifier.labels:
                raise InputError("that label is gone; load the page again")
            self._choose_events(zone, label, raises_events)
            self._on_worker(zone, lambda: self.cameras.relabel(zone))

    def draw(
        self, key: str, name: str, region: tuple[float, float, float, float], is_new: bool
    ) -> None:
        """Add a zone to the camera of this feed, or move the drawn one of that name."""
        with self._changing(key) as beside:
            camera, name, cameras = beside.camera, " ".join(name.split()), self.cameras
            _check_zone(name, region)
            if not (camera.model.network.sees and any(x.pictures for x in camera.sources)):
                raise InputError("a zone needs a picture, and there is none")
            zones = [x for x in cameras.zones.values() if x.camera is camera and x.plan.name]
            same = next((x for x in zones if slug(x.plan.name) == slug(name)), None)
            if same and is_new:
                raise InputError(f"there is a zone {same.plan.name!r} already; choose another name")
            if same and not same.is_drawn:
                raise InputError(f"the site file has a zone {same.plan.name!r}; change it there")
            if not same and len(zones) >= MOST_ZONES:
                raise InputError(f"a camera takes {MOST_ZONES} zones; remove one")
            zone = same or cameras.open_zone(camera, camera.drawn(name, region))
            try:
                with cameras.choices.changing() as chosen:
                    chosen.zones.setdefault(camera.key, {})[zone.plan.name] = region
            except BaseException:
                if not same:
                    cameras.discard(zone)
                raise
            zone.feed.live.classifier.region = Region.of(region)
            if not same:
                cameras.service.add([zone.feed])

    def erase(self, key: str) -> None:
        """Remove a drawn zone, with its examples and events."""
        with self._changing(key) as zone:
            if not zone.is_drawn:
                raise InputError("that was not drawn on the page; remove it from the site file")
            self._retire(zone, *zone.feed.live.classifier.labels)
            with self.cameras.choices.changing() as chosen:
                chosen.zones[zone.camera.key].pop(zone.plan.name, None)
                chosen.events.pop(key, None)
            self._on_worker(zone, lambda: self.cameras.service.remove(zone.feed))
            self.cameras.discard(zone)
            self.doubts.of.pop(key, None)
            with suppress(OSError):
                self.archive.drop_feed(key)
                if zone.saver:
                    zone.saver.file.path.unlink()

    def close(self) -> None:
        """Let the change in hand finish, and take no more."""
        self._is_closed = True
        with self._lock:
            pass

    @contextmanager
    def _changing(self, key: str) -> Iterator[Zone]:
        with self._lock:
            if self._is_closed:
                raise InputError("pgc is stopping; try again once it is back")
            if not self.zone(key).saver:
                raise InputError(NO_STATE)
            try:
                yield self.zone(key)
            finally:
                self.revision += 1

    def _on_worker(self, zone: Zone, task: Callable[[], Answer]) -> Answer:
        future = self.cameras.service.worker_of(zone.feed).submit(task)
        if not futures.wait([future], PATIENCE).done and future.cancel():
            raise PgcError("the loop does not answer; try again once it runs")
        return future.result()

    def _change_examples(self, zone: Zone, change: Callable[[], None]) -> None:
        assert zone.saver
        calibration = zone.feed.live.classifier.calibration

        def apply() -> tuple[Calibrator[Any], Calibrator[Any]]:
            before = frozen(calibration.calibrator)
            change()
            self.cameras.relabel(zone)
            return before, frozen(calibration.calibrator)

        def undo() -> None:
            calibration.calibrator = before
            self.cameras.relabel(zone)

        with zone.saver.writing:
            before, after = self._on_worker(zone, apply)
            try:
                zone.saver.file.save(after)
            except (OSError, PgcError):
                self._on_worker(zone, undo)
                raise

    def _choose_events(self, zone: Zone, label: str, raises_events: bool) -> None:
        """Only what differs from the site file is kept, so a later edit of that takes effect."""
        only = list(map(label_key, zone.plan.rules.only))
        with self.cameras.choices.changing() as chosen:
            if raises_events == (not only or label_key(label) in only):
                chosen.events.get(zone.feed.key, {}).pop(label, None)
            else:
                chosen.events.setdefault(zone.feed.key, {})[label] = raises_events

    def _retire(self, zone: Zone, *labels: str) -> None:
        """Let `only` go on naming a taught label, or the next start would be refused."""
        taught = set(labels) - set(zone.camera.model.bundle.manifest.labels)
        with self.cameras.choices.changing() as chosen:
            chosen.retired = sorted({*chosen.retired, *taught})


def _check_zone(name: str, region: Sequence[float]) -> None:
    left, top, width, height = region
    if not is_name(name):
        raise InputError(f"the zone needs a name of 1 to {LONGEST_NAME} characters; type one")
    if not (min(left, top) >= 0 and max(left + width, top + height) <= 1 + 1e-9):
        raise InputError("the zone reaches past the picture; draw it within")
    if not min(width, height) >= SMALLEST_ZONE:
        raise InputError("the zone is too small; draw it larger")
