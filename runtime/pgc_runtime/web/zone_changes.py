"""Draw, change and remove zones on the page, and take up what is stored and unused."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count

from msgspec.structs import replace

from pgc_core import InputError, load_calibrator
from pgc_core.examples import LONGEST_TEXT
from pgc_runtime.config.choices import Choices, DrawnZone, Place
from pgc_runtime.config.names import LONGEST_NAME, is_name, slug
from pgc_runtime.config.recognition import add_zone
from pgc_runtime.config.schema import MOST_ZONES
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.examples import copy_examples, still_id_of, teach_copies
from pgc_runtime.inference.state import StateFile, delete_state, is_same_network
from pgc_runtime.pipeline.live_camera import LiveCamera
from pgc_runtime.pipeline.moves import settle
from pgc_runtime.pipeline.observation import Answer
from pgc_runtime.pipeline.sharing import is_borrowed
from pgc_runtime.pipeline.unused import Unused, stored_examples
from pgc_runtime.web.corrections import Corrections

SMALLEST_ZONE = 0.01  # of each side


class ZoneChanges:
    """Each change is on the disk when it returns."""

    def __init__(self, corrections: Corrections) -> None:
        self._corrections, self._site = corrections, corrections.site

    def draw(self, key: str, name: str, drawn: DrawnZone, is_new: bool) -> None:
        """Add a zone to the camera of this key, or change a drawn one: this, or that of `name`."""
        name, drawn = " ".join(name.split()), _tidied(drawn)
        with self._corrections.changing():
            camera, answer = self._corrections.find(key)
            config, storage = camera.pipeline.config, self._site.config.storage
            assert storage
            _check_zone(name, drawn)
            same = next((x for x in config.zones.values() if slug(x.name) == slug(name)), None)
            changed = None if is_new else answer.zone if answer.zone.is_drawn else same
            if same and not (changed and same.key == changed.key):
                raise InputError(f"there is a zone {same.name!r} already; choose another name")
            if changed and not changed.is_drawn:
                raise InputError(f"the site file has a zone {changed.name!r}; change it there")
            _check_room(camera, more=int(not changed))
            with self._site.choosing(camera) as choices:
                own = changed.key if changed else add_zone(choices, storage, config, name, True)
                choices.feeds[own].name, choices.feeds[own].drawn = name, drawn
            settle(self._site, camera)
            if changed and not Place(changed.region).is_near(Place(drawn.region)):
                self._corrections.doubts.of.pop(own, None)

    def erase(self, key: str) -> None:
        """Remove a drawn zone. It is kept, with its examples and events, until it is discarded."""
        with self._corrections.changing():
            camera, answer = self._corrections.find(key)
            if not answer.zone.is_drawn:
                raise InputError("that was not drawn on the page; remove it from the site file")
            with self._site.choosing(camera) as choices:
                choices.feeds[answer.zone.key].is_removed = True
            self._corrections.doubts.of.pop(answer.zone.key, None)

    def take_up(self, unused_key: str, key: str) -> None:
        """Put a drawn zone on the camera of this key, or give anything else to this very feed."""
        with self._corrections.changing():
            unused, (camera, answer) = self._unused(unused_key), self._corrections.find(key)
            key, is_zone = answer.zone.key, bool(unused.feed and unused.feed.drawn)
            if zones := [unused.key] if is_zone else list(unused.zones):
                _check_room(camera, more=len(zones))
            if not is_zone:
                self._give_examples(unused, camera, answer)
            with self._site.choosing(camera) as choices:
                _put_zones(choices, zones, camera)
                if unused.feed and not is_zone:
                    choices.feeds[key].events = unused.feed.events | choices.feeds[key].events
                    del choices.feeds[unused.key]
            if not is_zone:
                if (path := unused.state) and unused.examples is not None and path.exists():
                    is_ours = unused.feed or self._site.storage.guards(path)
                    path.unlink() if is_ours else path.rename(f"{path}.taken-up")
                with suppress(OSError):
                    self._corrections.archive.rename_feed(unused.key, key)
            settle(self._site, camera)

    def discard(self, unused_key: str) -> None:
        """Delete what is unused for good, with its events."""
        with self._corrections.changing():
            unused, cameras = self._unused(unused_key), self._site.config.cameras
            examples = [x for path in unused.states for x in stored_examples(path) or ()]
            named = (x for y in cameras for z in y.all_zones() for x in (*z.only, *z.among))
            with self._site.choosing() as choices:  # or `only` might refuse the next start
                lost = named if unused.examples is None else (x.label for x in examples)
                choices.retired = sorted({*choices.retired, *lost})
                for key in (unused.key, *unused.zones):
                    choices.feeds.pop(key, None)
            for path in unused.states:
                delete_state(path, self._site.config.storage)
            with suppress(OSError):
                for key in (unused.key, *unused.zones):
                    self._corrections.archive.drop_feed(key)
                for still_id in filter(None, map(still_id_of, examples)):
                    self._corrections.archive.release_example(still_id)

    def _unused(self, key: str) -> Unused:
        for unused in (x for x in self._site.unused() if x.key == key):
            if unused.state:  # which another run may be using
                StateFile(unused.state, storage=self._site.storage).close()
            return unused
        raise InputError("that is in use again, or has been deleted; load the page again")

    def _give_examples(self, unused: Unused, camera: LiveCamera, answer: Answer) -> None:
        if not (unused.state and unused.examples):
            if not unused.feed:
                raise InputError("that file has no examples that can be read; delete it")
            return
        stored, holder = load_calibrator(unused.state), self._corrections.holders(camera, answer)[0]
        if not is_same_network(stored, holder.calibrator):
            raise InputError("its examples are of another model; choose a camera that has that")
        has_scenes = not all(x.is_subject for x in unused.examples)
        if has_scenes and answer.zone.name and answer.zone.watch != "scene":
            raise InputError("its examples are of a scene; choose a zone that watches one")
        given = copy_examples(stored, lambda x: not is_borrowed(x))
        self._site.change_examples(camera, holder, lambda x: teach_copies(x, given))


def _put_zones(choices: Choices, keys: Sequence[str], camera: LiveCamera) -> None:
    """A zone whose name is taken there gets a number."""
    config = camera.pipeline.config
    taken = set(map(slug, config.zones))
    for feed in (choices.feeds[key] for key in keys):
        names = (f"{feed.name[: LONGEST_NAME - 4]} {x}" if x > 1 else feed.name for x in count(1))
        feed.name = next(x for x in names if slug(x) not in taken)
        feed.camera, feed.is_removed = config.key, False
        taken.add(slug(feed.name))


def _tidied(drawn: DrawnZone) -> DrawnZone:
    labels = {label_key(x): " ".join(x.split()) for x in drawn.among if x.strip()}
    return replace(drawn, among=tuple(labels.values()), group=" ".join(drawn.group.split()))


def _check_room(camera: LiveCamera, more: int) -> None:
    if not (camera.capture.camera and camera.pipeline.classifier.network.sees):
        raise InputError("a zone needs a picture, and there is none")
    if len(camera.pipeline.config.zones) + more > MOST_ZONES:
        raise InputError(f"a camera takes {MOST_ZONES} zones; remove one")


def _check_zone(name: str, drawn: DrawnZone) -> None:
    left, top, width, height = drawn.region
    if not is_name(name):
        raise InputError(f"the zone needs a name of 1 to {LONGEST_NAME} characters; type one")
    if drawn.group and not is_name(drawn.group):
        raise InputError(f"a group's name has up to {LONGEST_NAME} characters; shorten it")
    if not (min(left, top) >= 0 and max(left + width, top + height) <= 1 + 1e-9):
        raise InputError("the zone reaches past the picture; draw it within")
    if not min(width, height) >= SMALLEST_ZONE:
        raise InputError("the zone is too small; draw it larger")
    if drawn.watch == "scene" and len(drawn.among) == 1:
        raise InputError("one state would always hold; name another, such as its opposite")
    if any(len(x) > LONGEST_TEXT for x in drawn.among):
        raise InputError(f"a label has up to {LONGEST_TEXT:,} characters; shorten it")
