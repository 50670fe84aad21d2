"""What a user changes on the page. Each change is on the disk when it returns, or else undone."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from functools import partial
from typing import Any

from pgc_core import Calibrator, Example, InputError, PgcError
from pgc_runtime.config.choices import DrawnZone
from pgc_runtime.config.names import LONGEST_NAME, is_name, slug
from pgc_runtime.config.schema import MOST_ZONES
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.result import NOTHING, Result
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.doubts import Doubts
from pgc_runtime.outputs.stills import Still, still_of
from pgc_runtime.pipeline.live_camera import LiveCamera
from pgc_runtime.pipeline.observation import Answer
from pgc_runtime.pipeline.saver import frozen
from pgc_runtime.pipeline.site import Site

HELD = 128  # stills that someone has opened
SMALLEST_ZONE = 0.02  # of each side
NO_STATE = "this run saves nothing; start it with --state FILE"


def still_id_of(example: Example) -> str:
    return example.source.rpartition(" #")[2]


class Corrections:
    """A `key` names a camera's whole picture, or one of its zones."""

    def __init__(self, site: Site, archive: Archive, doubts: Doubts) -> None:
        self.site, self.archive, self.doubts, self.revision = site, archive, doubts, 0
        self._held, self._lock, self._is_closed = deque[Still](maxlen=HELD), threading.Lock(), False

    def find(self, key: str) -> tuple[LiveCamera, Answer]:
        if camera := self.site.cameras.get(key.partition("/")[0]):
            latest = camera.pipeline.latest
            for answer in (x for x in latest.answers if latest.key(x.zone.name) == key):
                return camera, answer
        raise InputError("that camera or zone is gone; load the page again")

    def hold(self, still: Still) -> Still:
        """Keep a still for as long as it takes to say what it shows."""
        self._held.append(still)
        return still

    def hold_live(self, key: str) -> list[Still]:
        """Return a still of the frame, and one of each subject in it."""
        camera, zone = self.find(key)
        latest = camera.pipeline.latest
        for answer in (x for x in latest.answers if x.zone.name == zone.zone.name):
            if result := answer.result:
                found = [None, *result.subjects, *result.unnamed]
                return [self.hold(still_of(latest, answer, subject)) for subject in found]
        raise InputError("there is no frame just now; try again when the camera is up")

    def still(self, still_id: str) -> Still:
        near = [*(x.still for x in self.doubts.all()), *self._held.copy()]
        found = next((x for x in near if x.caption.id == still_id), None)
        if not (found := found or self.archive.still(still_id)):
            raise InputError("that frame is no longer kept; choose another")
        return found

    def teach(
        self, still_id: str, label: str, raises_events: bool
    ) -> tuple[Example, Result | None]:
        """Return the example, and a scene's answer for it now. It replaces one of that still.

        `raises_events` counts for a new label only.
        """
        still, label = self.still(still_id), " ".join(label.split())
        key, is_subject = still.caption.feed, still.caption.box is not None
        with self._changing(key) as (camera, answer):
            classifier = camera.pipeline.zones[answer.zone.name].classifier
            if not label:
                raise InputError("the label is empty; type one")
            if not still.suits(answer):
                raise InputError("another model saw that frame; choose a newer one")
            if is_subject != (answer.zone.watch == "subjects"):
                wanted = "the whole scene" if is_subject else "a subject in it"
                raise InputError(f"an example here is of {wanted}; choose another frame")
            when = datetime.fromtimestamp(still.caption.time, timezone.utc)
            source = f"{when.isoformat(timespec='seconds')} #{still_id}"

            def change() -> None:
                earlier = [x.number for x in classifier.examples if still_id_of(x) == still_id]
                classifier.calibration.teach(still.features, [label], [source], is_subject)
                if earlier:
                    classifier.forget(earlier)

            def reconsider() -> Result | None:
                self.doubts.reconsider(key, still_id, classifier.calibration.predict)
                return None if is_subject else classifier.calibration.predict(still.features)

            if label_key(label) not in map(label_key, [*answer.labels, *[NOTHING] * is_subject]):
                # A subject's label holds in every zone, so one that is to be quiet is so in all.
                sharing = [
                    x.answer for x in camera.pipeline.zones.values() if x.classifier is classifier
                ]
                self._choose_events(
                    camera, [answer] if raises_events else sharing, label, raises_events
                )
            self._change_examples(camera, classifier, change)
            with suppress(OSError):  # the example holds without its picture
                self.archive.keep_example(still)
            return classifier.examples[-1], self.site.change(camera, reconsider)

    def forget(self, key: str, number: int, source: str) -> None:
        """A number is used again after its example has gone, so the source must match too."""
        with self._changing(key) as (camera, answer):
            classifier = camera.pipeline.zones[answer.zone.name].classifier
            found = [x for x in answer.examples if (x.number, x.source) == (number, source)]
            if not found:
                raise InputError("that example has been removed already")
            with self.site.choosing(camera) as choices:
                choices.retired = _retired(choices.retired, classifier, found)
            self._change_examples(camera, classifier, partial(classifier.forget, [number]))
            with suppress(OSError):
                self.archive.release_example(still_id_of(found[0]))

    def choose_events(self, key: str, label: str, raises_events: bool) -> None:
        with self._changing(key) as (camera, answer):
            if label not in answer.labels:
                raise InputError("that label is gone; load the page again")
            self._choose_events(camera, [answer], label, raises_events)

    def draw(self, key: str, name: str, drawn: DrawnZone, is_new: bool) -> None:
        """Add a zone to the camera of this key, or change the drawn one of that name."""
        with self._changing(key) as (camera, _):
            name, config = " ".join(name.split()), camera.pipeline.config
            _check_zone(name, drawn.region)
            if not (camera.capture.camera and camera.pipeline.classifier.network.sees):
                raise InputError("a zone needs a picture, and there is none")
            same = next((x for x in config.zones.values() if slug(x.name) == slug(name)), None)
            if same and is_new:
                raise InputError(f"there is a zone {same.name!r} already; choose another name")
            if same and not same.is_drawn:
                raise InputError(f"the site file has a zone {same.name!r}; change it there")
            if not same and len(config.zones) >= MOST_ZONES:
                raise InputError(f"a camera takes {MOST_ZONES} zones; remove one")
            with self.site.choosing(camera) as choices:
                choices.zones.setdefault(config.key, {})[same.name if same else name] = drawn

    def erase(self, key: str) -> None:
        """Remove a drawn zone, with its events and the examples that are its own."""
        with self._changing(key) as (camera, answer):
            if not (zone := answer.zone).is_drawn:
                raise InputError("that was not drawn on the page; remove it from the site file")
            own = camera.pipeline.classifiers.get(zone.name)
            with self.site.choosing(camera) as choices:
                choices.zones[camera.pipeline.config.key].pop(zone.name, None)
                choices.events.pop(key, None)
                if own:
                    choices.retired = _retired(choices.retired, own, own.examples)
            self.doubts.of.pop(key, None)
            with suppress(OSError):
                if own and zone.state:
                    self.site.release(own, save=False)
                    zone.state.unlink(missing_ok=True)
                self.archive.drop_feed(key)

    def close(self) -> None:
        """Let the change in hand finish, and take no more."""
        self._is_closed = True
        with self._lock:
            pass

    @contextmanager
    def _changing(self, key: str) -> Iterator[tuple[LiveCamera, Answer]]:
        with self._lock:
            if self._is_closed:
                raise InputError("pgc is stopping; try again once it is back")
            if not self.site.config.storage:
                raise InputError(NO_STATE)
            try:
                yield self.find(key)
            finally:
                self.revision += 1

    def _change_examples(
        self, camera: LiveCamera, classifier: Classifier, change: Callable[[], None]
    ) -> None:
        calibration, saver = classifier.calibration, self.site.savers[classifier]

        def apply() -> tuple[Calibrator[Any], Calibrator[Any]]:
            before = frozen(calibration.calibrator)
            change()
            return before, frozen(calibration.calibrator)

        with saver.writing:
            before, after = self.site.change(camera, apply)
            try:
                saver.file.save(after)
            except (OSError, PgcError):
                self.site.change(camera, partial(setattr, calibration, "calibrator", before))
                raise

    def _choose_events(
        self, camera: LiveCamera, answers: Sequence[Answer], label: str, raises_events: bool
    ) -> None:
        """Only what differs from the site file is kept, so a later edit of that takes effect."""
        with self.site.choosing(camera) as choices:
            for zone in (answer.zone for answer in answers):
                key, only = camera.pipeline.origin.key(zone.name), list(map(label_key, zone.only))
                if raises_events == (not only or label_key(label) in only):
                    choices.events.get(key, {}).pop(label, None)
                else:
                    choices.events.setdefault(key, {})[label] = raises_events


def _retired(earlier: list[str], classifier: Classifier, examples: Iterable[Example]) -> list[str]:
    """Let `only` go on naming a taught label, or the next start would be refused."""
    return sorted({*earlier, *{x.label for x in examples} - set(classifier.bundle.manifest.labels)})


def _check_zone(name: str, region: Sequence[float]) -> None:
    left, top, width, height = region
    if not is_name(name):
        raise InputError(f"the zone needs a name of 1 to {LONGEST_NAME} characters; type one")
    if not (min(left, top) >= 0 and max(left + width, top + height) <= 1 + 1e-9):
        raise InputError("the zone reaches past the picture; draw it within")
    if not min(width, height) >= SMALLEST_ZONE:
        raise InputError("the zone is too small; draw it larger")
