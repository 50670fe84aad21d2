"""The examples and events that a user changes on the page.

Each change is on the disk when it returns, or else undone.
"""

import threading
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from typing import NamedTuple

from pgc_core import Example, InputError
from pgc_runtime.config.choices import Place, inherited_events
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.inference.example_media import ExampleMedia
from pgc_runtime.inference.examples import CopiedExample, copy_examples, still_id_of, teach_copies
from pgc_runtime.inference.result import NOTHING, Result
from pgc_runtime.inference.teaching import marks
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.doubts import Doubts
from pgc_runtime.outputs.stills import Still, still_of
from pgc_runtime.pipeline.live_camera import LiveCamera
from pgc_runtime.pipeline.moves import settle
from pgc_runtime.pipeline.observation import Answer
from pgc_runtime.pipeline.sharing import is_borrowed
from pgc_runtime.pipeline.site import Site
from pgc_runtime.web.routes import NotFoundError
from pgc_runtime.web.still_examples import in_high_quality, teach_media, teach_still

HELD = 128  # stills that someone has opened, and changes that can be undone
NO_STATE = "this run saves nothing; start it with --state FILE"
GONE = "there is no such camera or zone; load the page again, or see /api/v1/feeds"


class Undo(NamedTuple):
    """The examples that a change took away, with their still."""

    examples: Sequence[CopiedExample]
    still: Still | None


class Corrections:
    """A `key` names a camera's whole picture, or one of its zones.

    An example is named by its number and its source, as a number is used again once it is free.
    """

    def __init__(self, site: Site, archive: Archive, doubts: Doubts) -> None:
        self.site, self.archive, self.doubts, self.revision = site, archive, doubts, 0
        self._held, self._lock, self._is_closed = deque[Still](maxlen=HELD), threading.Lock(), False
        self._undos = OrderedDict[tuple[str, Calibration, int, str], Undo]()

    def find(self, key: str) -> tuple[LiveCamera, Answer]:
        """The key of a site's only feed may be left empty."""
        feeds = [(x, y) for x in self.site.cameras.values() for y in x.pipeline.latest.answers]
        if not (found := [x for x in feeds if key in ("", x[1].zone.key)]):
            raise NotFoundError(GONE)
        if len(found) > 1:
            keys = ", ".join(answer.zone.key for _, answer in found[:5])
            raise InputError(f"there are several cameras or zones; give feed, such as {keys}")
        return found[0]

    def holders(self, camera: LiveCamera, answer: Answer) -> list[Calibration]:
        """Return what holds a feed's examples. New ones go to the first."""
        pipeline, zone = camera.pipeline, answer.zone
        own = pipeline.classifiers.get(zone.key) if zone.watch == "scene" else pipeline.classifier
        found = [own and own.calibration, self.site.files.shared_with(zone)]
        return [x for x in (found[::-1] if zone.group else found) if x]

    def hold(self, still: Still) -> Still:
        """Keep a still for as long as it takes to say what it shows."""
        self._held.append(still)
        return still

    def hold_live(self, key: str) -> list[Still]:
        """Return a still of the frame, and one of each subject in it."""
        camera, zone = self.find(key)
        latest = camera.pipeline.latest if zone.result else camera.await_change()
        for answer in (x for x in latest.answers if x.zone.name == zone.zone.name):
            if result := answer.result:
                found = [None, *result.subjects, *result.unnamed]
                stills = [still_of(latest, answer, subject) for subject in found]
                picture = latest.moment.image if latest.moment else None
                return list(map(self.hold, in_high_quality(stills, picture)))
        raise InputError("there is no frame just now; try again when the camera is up")

    def still(self, still_id: str) -> Still:
        near = [*(x.still for x in self.doubts.all()), *reversed(self._held.copy())]
        found = next((x for x in near if x.caption.id == still_id), None)
        if not (found := found or self.archive.still(still_id)):
            raise NotFoundError("that frame is no longer kept; choose another")
        return found

    def teach(
        self,
        still_id: str,
        label: str,
        raises_events: bool,
        name: str = "",
        media: ExampleMedia | None = None,
    ) -> tuple[Example, Result | None]:
        """Return the example, and a scene's answer for it now. It replaces one of that still.

        `raises_events` counts for a new label only. `name` is for the list, in place of the time.
        `media` are what was posted, which replace an example of the same file or content.
        """
        still, label = self.still(still_id), " ".join(label.split())
        key, is_subject = still.caption.feed, still.caption.box is not None
        with self.changing():
            camera, answer = self.find(key)
            own = camera.pipeline.zones[answer.zone.name].classifier
            holder = self.holders(camera, answer)[0]
            known = {label_key(x): x for x in (*answer.labels, *[NOTHING] * is_subject)}
            _check_example(still, label, answer, is_new := label_key(label) not in known)
            if not (media or still_id in map(still_id_of, holder.calibrator.examples)):
                _check_place(still, answer)
            label = label if label in answer.labels else known.get(label_key(label), label)
            when = datetime.fromtimestamp(still.caption.time, timezone.utc)
            source = f"{name or when.isoformat(timespec='seconds')} #{still_id}"
            earlier: list[CopiedExample] = []

            def edit(calibration: Calibration) -> None:
                if media:
                    teach_media(own, calibration, media, label, source)
                else:
                    teach_still(own, calibration, still, label, source)
                new = calibration.calibrator.examples[-1]

                def is_replaced(x: Example) -> bool:
                    is_same = bool(media and marks(x) & marks(new))
                    is_other = x.number != new.number and not is_borrowed(x)
                    return is_other and (is_same or still_id_of(x) == still_id)

                earlier[:] = copy_examples(calibration.calibrator, is_replaced)
                if earlier:
                    calibration.calibrator.forget([x.example.number for x in earlier])

            def reconsider() -> Result | None:
                for zone in (x for x in camera.pipeline.zones.values() if x.config.key in served):
                    predict = zone.classifier.calibration.predict
                    self.doubts.reconsider(zone.config.key, still_id, predict)
                return None if is_subject else own.calibration.predict(still.features)

            served = {x.zone.key for x in self._served_by(holder, camera)}
            choices = self.site.choices
            try:
                if is_new:  # first, so that a quiet label raises no event at all
                    self._introduce(camera, answer, label, raises_events)
                self.site.change_examples(camera, holder, edit)
            except BaseException:
                with suppress(OSError):
                    self.site.choose(choices, *self.site.cameras.values())
                raise
            with suppress(OSError):  # the example holds without its picture
                self.archive.keep_example(still)
            example = holder.calibrator.examples[-1]
            self._remember("taught", holder, example, Undo(earlier, still))
            return example, self.site.change(camera, reconsider)

    def forget(self, key: str, number: int, source: str, restores_earlier: bool = False) -> None:
        """With `restores_earlier`, bring back the example that this one replaced."""
        with self.changing():
            camera, answer = self.find(key)
            found = [
                (holder, x)
                for holder in self.holders(camera, answer)
                for x in holder.calibrator.examples
                if (x.number, x.source) == (number, source) and not is_borrowed(x)
            ]
            if not found:
                raise NotFoundError("that example has been removed already")
            holder, example = found[0]
            removed: list[CopiedExample] = []
            taught = self._undos.get(("taught", holder, number, source))
            earlier = taught.examples if taught and restores_earlier else ()

            def edit(calibration: Calibration) -> None:
                removed[:] = copy_examples(calibration.calibrator, lambda x: x.number == number)
                teach_copies(calibration, earlier)
                calibration.calibrator.forget([number])

            if example.label not in camera.pipeline.classifier.bundle.manifest.labels:
                with self.site.choosing() as choices:  # or `only` might refuse the next start
                    choices.retired = sorted({*choices.retired, example.label})
            self.site.change_examples(camera, holder, edit)
            still = None
            with suppress(OSError):
                if not earlier and (still := self.archive.still(still_id_of(example))):
                    self.archive.release_example(still.caption.id)
            self._remember("removed", holder, example, Undo(removed, still))
            if answer.zone.is_cropped:
                settle(self.site, camera)

    def restore(self, key: str, number: int, source: str) -> None:
        """Undo the removal of an example."""
        with self.changing():
            camera, answer = self.find(key)
            for holder in self.holders(camera, answer):
                if undo := self._undos.get(change := ("removed", holder, number, source)):
                    break
            else:
                raise InputError("that example is back already, or was removed too long ago")
            self.site.change_examples(camera, holder, lambda x: teach_copies(x, undo.examples))
            del self._undos[change]
            with suppress(OSError):
                if undo.still:
                    self.archive.keep_example(undo.still)

    def choose_events(self, key: str, label: str, raises_events: bool) -> None:
        with self.changing():
            camera, answer = self.find(key)
            if label not in answer.labels:
                raise InputError("that label is gone; load the page again")
            self._choose_events(camera, [answer], label, raises_events)

    def close(self) -> None:
        """Let the change in hand finish, and take no more."""
        self._is_closed = True
        with self._lock:
            pass

    @contextmanager
    def changing(self) -> Iterator[None]:
        with self._lock, self.site.changing:
            if self._is_closed:
                raise InputError("pgc is stopping; try again once it is back")
            if not self.site.config.storage:
                raise InputError(NO_STATE)
            try:
                yield
            finally:
                self.revision += 1

    def _remember(self, change: str, holder: Calibration, example: Example, undo: Undo) -> None:
        self._undos[change, holder, example.number, example.source] = undo
        while len(self._undos) > HELD:
            self._undos.popitem(last=False)

    def _served_by(self, holder: Calibration, camera: LiveCamera) -> list[Answer]:
        answers = camera.pipeline.latest.answers
        return [x for x in answers if self.holders(camera, x)[:1] == [holder]]

    def _introduce(
        self, camera: LiveCamera, answer: Answer, label: str, raises_events: bool
    ) -> None:
        """Choose a new label's events: in all of a group, and a quiet subject's in every zone."""
        holder = self.holders(camera, answer)[0]
        for each in self.site.cameras.values():
            sharing = self._served_by(holder, each)
            if raises_events and not answer.zone.group:
                sharing = [x for x in sharing if x.zone.key == answer.zone.key]
            if sharing:
                self._choose_events(each, sharing, label, raises_events)

    def _choose_events(
        self, camera: LiveCamera, answers: Sequence[Answer], label: str, raises_events: bool
    ) -> None:
        """Only what differs from the site file and the camera is kept, so a change there counts."""
        with self.site.choosing(camera) as choices:
            for zone in (answer.zone for answer in answers):
                is_listed = not zone.only or label_key(label) in map(label_key, zone.only)
                events = choices.feeds[zone.key].events
                events.pop(label, None)
                inherited = inherited_events(zone, camera.pipeline.config)
                if raises_events != inherited.get(label, is_listed):
                    events[label] = raises_events


def _check_place(still: Still, answer: Answer) -> None:
    crop = None if still.caption.box else still.caption.crop
    if crop and answer.crop and not Place(crop).is_near(Place(answer.crop)):
        raise InputError("that frame shows another place than is watched now; choose a newer one")


def _check_example(still: Still, label: str, answer: Answer, is_new: bool) -> None:
    is_subject = still.caption.box is not None
    if not label:
        raise InputError("the label is empty; type one")
    if not still.suits(answer):
        raise InputError("another model saw that frame; choose a newer one")
    if is_subject != (answer.zone.watch == "subjects"):
        wanted = "the whole scene" if is_subject else "a subject in it"
        raise InputError(f"an example here is of {wanted}; choose another frame")
    if is_new and answer.zone.among:
        fix = "under Edit zone" if answer.zone.is_drawn and not is_subject else "to among"
        raise InputError(f"this has only the labels {', '.join(answer.labels)}; add yours {fix}")
