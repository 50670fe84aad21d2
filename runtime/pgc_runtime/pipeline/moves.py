"""Keep examples where they belong when a camera or zone moves, or joins a group."""

import logging
import time
from typing import TYPE_CHECKING

from pgc_core import Example, load_calibrator
from pgc_runtime.config.choices import Choices, Feed, Place, stored_path
from pgc_runtime.config.schema import WHOLE, ZoneConfig
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.inference.examples import copy_examples, still_id_of, teach_copies
from pgc_runtime.inference.state import is_same_network
from pgc_runtime.pipeline.live_camera import LiveCamera
from pgc_runtime.pipeline.saver import frozen
from pgc_runtime.pipeline.sharing import is_borrowed
from pgc_runtime.pipeline.unused import stored_examples
from pgc_runtime.sensors.squeezing import crops

if TYPE_CHECKING:
    from pgc_runtime.pipeline.site import Site

log = logging.getLogger(__name__)


def settle(site: "Site", *cameras: LiveCamera) -> None:
    """Call it after a start, and after any change of these cameras' zones."""
    with site.choosing(*cameras) as choices:
        for camera in cameras:
            config = camera.pipeline.config
            for zone in (config.zone(WHOLE), *config.zones.values()):
                _settle_zone(site, camera, zone, choices)


def _settle_zone(site: "Site", camera: LiveCamera, zone: ZoneConfig, choices: Choices) -> None:
    feed, here = choices.feeds[zone.key], Place(zone.region, camera.pipeline.config.rotate)
    own = camera.pipeline.classifiers.get(zone.key)
    if not (feed.place and feed.place.is_near(here)):
        if feed.place and own:
            _move(site, camera, own.calibration, zone, here, choices)
        feed.place = here
    scenes = [x for x in own.examples if not (x.is_subject or is_borrowed(x))] if own else []
    scenes = [x for x in scenes if not x.media.endswith(".zone")]  # which show all of a zone
    feed.is_cropped &= bool(scenes) and crops(camera.pipeline.classifier.network.picture)
    shared = site.files.shared_with(zone) if zone.group else None
    if own and shared and is_same_network(shared.calibrator, own.calibrator):
        _share(site, camera, own.calibration, shared)


def _shows_the_place(example: Example) -> bool:
    """An example from a file may show any place, and a subject is the same in all."""
    return bool(still_id_of(example)) and not example.is_subject


def _move(
    site: "Site",
    camera: LiveCamera,
    calibration: Calibration,
    zone: ZoneConfig,
    here: Place,
    choices: Choices,
) -> None:
    """Forget the earlier place, and set its examples aside. Those of this place return."""
    storage, feed = site.config.storage, choices.feeds[zone.key]
    assert storage
    aside = Feed(feed.name, feed.camera, place=feed.place, is_removed=True, moved_from=zone.key)
    aside.state = f"{zone.key.replace('/', '.')}.moved-{time.time_ns() // 10**6}.state"
    aside.is_cropped, returning, path = feed.is_cropped, [], None
    for key, earlier in choices.feeds.items():
        if earlier.moved_from == zone.key and earlier.place and earlier.place.is_near(here):
            path = stored_path(storage, earlier)
            stored = load_calibrator(path) if stored_examples(path) else None
            if stored and is_same_network(stored, calibration.calibrator):
                returning = copy_examples(stored, _shows_the_place)
                feed.is_cropped = choices.feeds.pop(key).is_cropped
                break
    staying = [x.number for x in calibration.calibrator.examples if not _shows_the_place(x)]
    if len(staying) < len(calibration.calibrator.examples):
        leaving = site.change(camera, lambda: frozen(calibration.calibrator))
        leaving.forget(staying)
        leaving.save(stored_path(storage, aside))
        choices.feeds[aside.state] = aside

    def start_afresh(calibration: Calibration) -> None:
        kept = copy_examples(calibration.calibrator, lambda x: not _shows_the_place(x))
        calibration.reset()
        teach_copies(calibration, [*kept, *returning])

    site.change_examples(camera, calibration, start_afresh)
    if returning and path:
        path.unlink()
    about = camera.pipeline.origin.about
    log.warning(about("It looks at another place now, and learns that afresh", zone.name))


def _share(site: "Site", camera: LiveCamera, own: Calibration, shared: Calibration) -> None:
    """Hand what a zone was taught on the page to its group."""
    if not any(map(_shows_the_place, own.calibrator.examples)):
        return
    given = site.change(camera, lambda: copy_examples(own.calibrator, _shows_the_place))
    held = {x.source for x in shared.calibrator.examples}
    new = [x for x in given if x.example.source not in held]
    site.change_examples(camera, shared, lambda x: teach_copies(x, new))
    site.change_examples(
        camera, own, lambda x: x.calibrator.forget([y.example.number for y in given])
    )
