"""A zone at work: its share of each moment's results, and its events."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from pgc_runtime.config.region import Region
from pgc_runtime.config.schema import WHOLE, ZoneConfig
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.result import NOTHING, Box, Result, Subject
from pgc_runtime.media import Moment
from pgc_runtime.pipeline.events import Event, EventDetector
from pgc_runtime.pipeline.observation import Answer
from pgc_runtime.sensors.picture import Picture, Pixels
from pgc_runtime.sensors.squeezing import crops, squeezed


class Zone:
    """One that watches the scene has a classifier of its own, and any other has its camera's."""

    def __init__(self, config: ZoneConfig, classifier: Classifier) -> None:
        self.config, self.classifier = config, classifier
        self._detector = EventDetector([])
        self._region = classifier.region if config.name == WHOLE else Region(*config.region or ())
        self.answer = Answer(config, (), (), (), classifier.calibrator.signature)
        self.untaught: Sequence[str] = ()  # the labels of `among` that its classifier lacks

    @property
    def is_scene(self) -> bool:
        return self.config.watch == "scene"

    @property
    def finds_subjects(self) -> bool:
        return not (self.is_scene or self.config.ignore)

    @property
    def selects(self) -> bool:
        """Whether it only chooses among the subjects that its camera has found."""
        return not self.is_scene and self.config.name != WHOLE

    @property
    def has_a_choice(self) -> bool:
        """A scene with one label to choose from would be sure of it, whatever it showed."""
        if not (self.is_scene and self.config.among):
            return True
        fewest = 1 if self.classifier.bundle.manifest.multi_label else 2
        return len(self.answer.labels) - len(self.untaught) >= fewest

    def can_become(self, config: ZoneConfig) -> bool:
        """Tell whether its events can go on under these settings."""
        fields = ("key", "watch", "ignore")
        return all(getattr(config, x) == getattr(self.config, x) for x in fields)

    def apply(self, config: ZoneConfig, time: float) -> Answer:
        """Take up a new region, rules or choice of labels, and any label that has been taught."""
        classifier, only = self.classifier, set(map(label_key, config.only))
        if config.region != self.config.region:
            self._region = Region(*config.region or ())
            self.answer = replace(self.answer, result=None)  # which is of the earlier region
        self.config = config
        self._detector.set_rules(config.threshold, config.hysteresis, config.hold)
        self._aim()
        known = classifier.calibrator.labels if self.is_scene else classifier.subject_labels
        labels = () if config.ignore else _spelled(config.among, known) or known
        self.untaught = [x for x in labels if x not in known] if config.among else ()
        if self.is_scene and (config.among or config.name != WHOLE):
            classifier.calibrator.restrict(labels if config.among else None)
        watched = [x for x in labels if config.events.get(x, not only or label_key(x) in only)]
        self.answer = replace(
            self.answer, zone=config, labels=labels, watched=watched, examples=classifier.examples
        )
        return self._answered(self._detector.watch(watched if self.has_a_choice else (), time))

    def measure(self, height: int, width: int) -> None:
        """Pixels are counted in the first picture, so the region holds if the size changes."""
        self._region = self._get_region().in_fractions(height, width)
        self._aim()

    def holds(self, box: Box) -> bool:
        """Tell whether a subject stands in it: a box's foot is the middle of its lower edge."""
        return self._get_region().contains(box[0] + box[2] / 2, box[1] + box[3])

    def shown(self, picture: Picture | None) -> Picture | None:
        """Return what its classifier is to be given of the camera's picture."""
        if picture is None or not (pixels := self._squeezed_for()):
            return picture
        return squeezed(picture[self._region.slices(*picture.shape[:2])], pixels)

    def observe(self, moment: Moment, result: Result | None, hears: bool) -> Answer:
        if result and self.selects:
            result = None if self.config.ignore else result.among(self.holds)
        if result and self.config.among and not self.is_scene:
            found = [limited(x, self.answer.labels) for x in (*result.subjects, *result.unnamed)]
            blank = {view: 0 * row for view, row in result.features.items()}
            result = Result.of_subjects(result.labels, found, blank)
        region = crop = None
        if moment.image is not None:
            region = crop = self._get_region().numbers
            if self.is_scene and not self._squeezed_for():
                crop = self.classifier.field_of_view(*moment.image.shape[:2])
        detector, time = self._detector, moment.time
        events = detector.update(result, time, moment.span) if result else detector.end_all(time)
        self.answer = replace(self.answer, result=result, region=region, crop=crop, hears=hears)
        return self._answered(events)

    def cut(self, time: float) -> Answer:
        """What cannot be seen may not stay announced."""
        self.answer = replace(self.answer, result=None, region=None, crop=None, hears=False)
        return self._answered(self._detector.end_all(time))

    def _answered(self, events: Sequence[Event]) -> Answer:
        if not events:
            return self.answer
        self.answer = replace(self.answer, active=self._detector.active)
        return replace(self.answer, events=events)

    def _get_region(self) -> Region:
        return self.classifier.region if self.config.name == WHOLE else self._region

    def _aim(self) -> None:
        if not self.selects:
            self.classifier.region = Region() if self._squeezed_for() else self._region

    def _squeezed_for(self) -> Pixels | None:
        """Return the model's input, if that would crop away a part of this zone."""
        pixels, config = self.classifier.network.picture, self.config
        is_due = self.is_scene and config.name != WHOLE and not config.is_cropped
        return pixels if is_due and crops(pixels) else None


def _spelled(named: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    """Return each label once, and as the classifier spells it."""
    spelling = {label_key(x): x for x in (*reversed(named), *reversed(known))} if named else {}
    tidy = (x if x in known else " ".join(spelling[label_key(x)].split()) for x in named)
    return tuple(dict.fromkeys(tidy))


def limited(subject: Subject, labels: Collection[str]) -> Subject:
    """Count any other label as "nothing"."""
    chances = {x: chance for x, chance in subject.probabilities.items() if x in labels}
    chances[NOTHING] = max(1 - sum(chances.values()), 0)
    if subject.label in labels:
        return replace(subject, probabilities=chances)
    return replace(subject, label=NOTHING, score=chances[NOTHING], probabilities=chances)
