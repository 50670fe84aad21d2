"""One camera's work, from a moment to an observation. Files and live sensors both go through it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from pgc_core import Calibrator
from pgc_runtime.config.region import Region
from pgc_runtime.config.schema import WHOLE, CameraConfig, Watch, ZoneConfig
from pgc_runtime.data.labels import label_key
from pgc_runtime.extras import require
from pgc_runtime.inference.calibration import usual_watch
from pgc_runtime.inference.classifier import Classifier, NoViewError, step_all
from pgc_runtime.inference.frame import Frame
from pgc_runtime.inference.model import Model
from pgc_runtime.inference.result import Box, Result
from pgc_runtime.inference.state import StateFile
from pgc_runtime.inference.subjects.tracks import STEP
from pgc_runtime.media import Moment
from pgc_runtime.pipeline.observation import Answer, Observation, Origin
from pgc_runtime.pipeline.sharing import borrow
from pgc_runtime.pipeline.zones import Zone

log = logging.getLogger(__name__)


def open_classifier(
    model: Model, camera: CameraConfig, zone: ZoneConfig, state: StateFile | None
) -> Classifier:
    """A zone that is given no sound uses whichever views the picture allows."""
    views = camera.views if zone.name in (WHOLE, _listener(camera)) else None
    options: dict[str, Any] = {"arrays": camera.arrays, "reuse": camera.reuse, "views": views}
    try:
        return Classifier(model, camera.method, region=zone.region, state=state, **options)
    except BaseException:
        if state:
            state.close()
        raise


class Pipeline:
    """One thread at a time owns it, and only `apply` changes it. Any thread may read `latest`.

    `opener` gives the classifier of a zone, or of the whole picture. Its caller closes those.
    `lender` gives what holds the examples that one shares with others, if it does.
    """

    def __init__(
        self,
        config: CameraConfig,
        source: str,
        opener: Callable[[ZoneConfig], Classifier],
        lender: Callable[[ZoneConfig], Calibrator[Any] | None] | None = None,
    ) -> None:
        self.origin, self._opener, self._lender = Origin(config.name, source), opener, lender
        whole = config.zone(WHOLE, **{} if config.whole_picture else {"region": None})
        self.classifier = opener(whole)  # which also finds the subjects, for all zones
        self.classifiers = {config.key: self.classifier}  # by key
        self.zones: dict[str, Zone] = {}  # by name
        self.notices: Sequence[str] = ()  # of what has no effect under these settings
        self._warnings: set[str] = set()  # that have been given
        rate = self.classifier.network.sample_rate
        self.latest = Observation(config.name, source, None, (), rate)
        self.apply(config)

    @property
    def has_subjects(self) -> bool:
        return any(zone.finds_subjects for zone in self.zones.values())

    @property
    def hop(self) -> float:
        """The least seconds between moments."""
        return self.config.hop or STEP * self.has_subjects

    def can_apply(self, config: CameraConfig, model: Model | None) -> bool:
        """Tell whether its classifiers can go on under these settings, with that model."""

        def fixed(x: CameraConfig) -> object:
            listener = x.views and _listener(x)
            return x.method, x.arrays, x.views, x.reuse, x.whole_picture, x.state, listener

        states = {x.key: x.state for x in self.config.zones.values()}
        keys = {state: key for key, state in states.items()}
        return (model, fixed(config)) == (self.classifier.model, fixed(self.config)) and all(
            (states.get(x.key, x.state), keys.get(x.state, x.key)) == (x.state, x.key)
            for x in config.zones.values()
        )

    def check_regions(self, config: CameraConfig) -> None:
        """Raise if a new region in pixels would not fit the last picture."""
        if (moment := self.latest.moment) and moment.image is not None:
            is_turned = (config.rotate - self.config.rotate) % 180
            size = moment.image.shape[1::-1] if is_turned else moment.image.shape[:2]
            measured = set() if is_turned else {x.region for x in self.config.all_zones()}
            for region in {x.region for x in config.all_zones()} - measured:
                Region(*region or ()).slices(*size)

    def apply(self, config: CameraConfig) -> Observation:
        """Go on with other zones or rules, and with what has been taught since the last call."""
        time = self.latest.moment.time if self.latest.moment else 0.0
        self.origin = replace(self.origin, camera=config.name)
        notices = [x for zone in config.all_zones() for x in self._prepare(zone)]
        manifest = self.classifier.bundle.manifest
        usual = config.watch or usual_watch(manifest, self.classifier.examples)
        zones = dict(self._zone(x, usual) for x in config.all_zones())
        gone = [zone.cut(time) for zone in self.zones.values() if zone not in zones]
        answers = [zone.apply(settled, time) for zone, settled in zones.items()]
        self.config, self.zones = config, {x.config.name: x for x in zones}
        keys = {WHOLE: config.key} | {x.zone.name: x.zone.key for x in answers}
        self.classifiers = {x: y for x, y in self.classifiers.items() if x in keys.values()}
        is_own_scene = WHOLE in self.zones and self.zones[WHOLE].is_scene
        self.classifier.watch = "scene" if is_own_scene else "subjects"
        if config.zones:
            self.classifier.is_wanted = self._is_wanted
        self.notices = [*notices, *self._unused()]
        for warning in (x for x in (*self.notices, *self._untaught()) if x not in self._warnings):
            self._warnings.add(warning)
            log.warning(warning)
        self.origin = replace(self.origin, keys=keys)
        self.latest = replace(
            self.latest, camera=config.name, answers=answers, is_new=False, keys=keys
        )
        return replace(self.latest, gone=gone, keys={x.zone.name: x.zone.key for x in gone} | keys)

    def frames(self, moment: Moment) -> dict[Classifier, Frame]:
        """Return what each zone that watches the scene is to classify. Sound goes to one alone."""
        listener, frames = _listener(self.config), {}
        for name, zone in self.zones.items():
            if zone.is_scene and (name == listener or moment.image is not None):
                sound = (
                    (moment.audio, self.latest.sample_rate) if name == listener else (None, None)
                )
                frames[zone.classifier] = Frame(zone.shown(moment.image), *sound)
        return frames

    def measure(self, moment: Moment) -> None:
        """Call it before a live moment is classified."""
        if moment.image is not None:
            for zone in self.zones.values():
                zone.measure(*moment.image.shape[:2])

    def observe(self, moment: Moment, learns: bool = True) -> Observation:
        frames = self.frames(moment)
        if learns:
            results = step_all(list(frames), list(frames.values()))
        else:
            results = [classifier.predict(*frame) for classifier, frame in frames.items()]
        return self.conclude(moment, dict(zip(frames, results, strict=True)), learns)

    def conclude(
        self, moment: Moment, scenes: Mapping[Classifier, Result], learned: bool = True
    ) -> Observation:
        """Take the results for `frames`, find the subjects, and raise each zone's events."""
        found = None
        if self.has_subjects and moment.image is not None:
            found = self.classifier.find_subjects(moment.image, time=moment.time)
        results = {
            x: scenes.get(x.classifier) if x.is_scene else found for x in self.zones.values()
        }
        if not any(results.values()):
            raise NoViewError("subjects and zones are found in pictures; give a picture")
        listener = _listener(self.config) if moment.audio is not None else None
        answers = [
            zone.observe(moment, result, zone.is_scene and zone.config.name == listener)
            for zone, result in results.items()
        ]
        return self._observed(moment, answers, learned)

    def pause(self, time: float) -> Observation:
        """End all events, as there are no results for now."""
        return self._observed(None, [zone.cut(time) for zone in self.zones.values()])

    def cut(self, time: float) -> Observation:
        """Pause, and say that the next moment does not follow the last."""
        for classifier in self.classifiers.values():
            classifier.cut()
        return self.pause(time)

    def _observed(
        self, moment: Moment | None, answers: Sequence[Answer], learned: bool = False
    ) -> Observation:
        origin, rate = self.origin, self.latest.sample_rate
        self.latest = Observation(
            origin.camera, origin.input, moment, answers, rate, learned, keys=origin.keys
        )
        return self.latest

    def _prepare(self, config: ZoneConfig) -> Iterator[str]:
        """Open what a zone has stored, and lend it what it shares. Say if that cannot be done."""
        is_stored, is_member = config.state and config.state.exists(), config.group
        if config.key not in self.classifiers and (is_stored or (is_member and not config.ignore)):
            self.classifiers[config.key] = self._opener(config)
        if self._lender and (own := self.classifiers.get(config.key)):
            lender = self._lender(config)
            if not borrow(own.calibration, lender):
                text = "It has another model or method than the examples that it should share"
                yield self.origin.about(text, config.name)

    def _zone(self, config: ZoneConfig, usual: Watch) -> tuple[Zone, ZoneConfig]:
        """Return the zone for these settings, and those with the `watch` that is in force."""
        config = structs.replace(config, watch=self._watch(config, usual))
        if (zone := self.zones.get(config.name)) and zone.can_become(config):
            return zone, config
        if config.watch == "scene" and config.key not in self.classifiers:
            self.classifiers[config.key] = self._opener(config)
        is_scene = config.watch == "scene"
        zone = Zone(config, self.classifiers[config.key] if is_scene else self.classifier)
        if zone.finds_subjects:  # so that a start which cannot work is refused at once
            self.classifier.check_subjects()
            require("cv2")
        return zone, config

    def _watch(self, config: ZoneConfig, usual: Watch) -> Watch:
        if config.ignore or config.group:
            return "subjects" if config.ignore else "scene"
        subjects = set(map(label_key, self.classifier.subject_labels)) if config.among else set()
        names_states = bool(config.among) and subjects.isdisjoint(map(label_key, config.among))
        return config.watch or ("scene" if names_states or self._knows_a_scene(config) else usual)

    def _knows_a_scene(self, config: ZoneConfig) -> bool:
        own = self.classifiers.get(config.key)
        return bool(own and any(not example.is_subject for example in own.examples))

    def _unused(self) -> Iterator[str]:
        about = self.origin.about
        for name, zone in self.zones.items():
            config = zone.config
            if not zone.is_scene and self._knows_a_scene(config) and name != WHOLE:
                yield about("Its examples are not used while it watches subjects", name)
            if config.ignore and not self.has_subjects:
                yield about("It ignores nothing while the camera watches the scene", name)
            if not (zone.has_a_choice or zone.untaught):
                yield about("It raises no events with one label in among; add another", name)
            if zone.is_scene and config.among:
                taught = {x.label for x in zone.answer.examples if not x.is_subject}
                for label in sorted(taught - set(zone.answer.labels)):
                    yield about(f"“{label}” has examples, and is not among its labels", name)
        if WHOLE not in self.zones and self._knows_a_scene(self.config.zone(WHOLE)):
            yield about("The examples of its whole picture are not used, as that is not watched")
        if not self.has_subjects and any(x.is_subject for x in self.classifier.examples):
            yield about("The examples of subjects are not used for the scene")

    def _untaught(self) -> Iterator[str]:
        for name, zone in self.zones.items():
            if zone.untaught and zone.is_scene:
                labels = ", ".join(f"“{x}”" for x in zone.untaught)
                group, text = zone.config.group, f"has no example of {labels} yet; teach it one"
                yield (
                    f"The group “{group}” {text}"
                    if group
                    else self.origin.about(f"It {text}", name)
                )

    def _is_wanted(self, box: Box) -> bool:
        zones = [x for x in self.zones.values() if not x.is_scene]
        around = [x.config.ignore for x in zones if not x.selects or x.holds(box)]
        return bool(around) and not any(around)


def _listener(config: CameraConfig) -> str:
    """Name the zone that has the camera's sound: its whole picture, or else its first."""
    return (
        WHOLE if config.whole_picture else next(x for x, y in config.zones.items() if not y.ignore)
    )
