"""A zone at work: its share of each moment's results, and its events."""

from collections.abc import Sequence
from dataclasses import replace

from pgc_runtime.config.region import Region
from pgc_runtime.config.schema import WHOLE, ZoneConfig
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.result import Box, Result
from pgc_runtime.media import Moment
from pgc_runtime.pipeline.events import Event, EventDetector
from pgc_runtime.pipeline.observation import Answer


class Zone:
    """One that watches the scene has a classifier of its own, and any other has its camera's."""

    def __init__(self, config: ZoneConfig, classifier: Classifier) -> None:
        self.config, self.classifier = config, classifier
        self._detector = EventDetector([], config.threshold, config.hysteresis, config.hold)
        if config.name != WHOLE:
            self._set_region(Region(*config.region or ()))
        self.answer = Answer(config, (), (), (), classifier.calibrator.signature)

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

    def can_become(self, config: ZoneConfig) -> bool:
        """Tell whether its events can go on under these settings."""
        fields = ("watch", "ignore", "threshold", "hysteresis", "hold")
        return all(getattr(config, x) == getattr(self.config, x) for x in fields)

    def apply(self, config: ZoneConfig, time: float) -> Answer:
        """Take up a new region or choice of events, and any label that has been taught."""
        classifier, only = self.classifier, set(map(label_key, config.only))
        if config.region != self.config.region:
            self._set_region(Region(*config.region or ()))
        labels = classifier.calibrator.labels if self.is_scene else classifier.subject_labels
        labels = () if config.ignore else labels
        watched = [x for x in labels if config.events.get(x, not only or label_key(x) in only)]
        self.config, examples = config, classifier.examples
        self.answer = replace(
            self.answer, zone=config, labels=labels, watched=watched, examples=examples
        )
        return self._answered(self._detector.watch(watched, time))

    def measure(self, height: int, width: int) -> None:
        """Pixels are counted in the first picture, so the region holds if the size changes."""
        self._set_region(self._get_region().in_fractions(height, width))

    def holds(self, box: Box) -> bool:
        """Tell whether a subject stands in it: a box's foot is the middle of its lower edge."""
        return self._get_region().contains(box[0] + box[2] / 2, box[1] + box[3])

    def observe(self, moment: Moment, result: Result | None, hears: bool) -> Answer:
        if result and self.selects:
            result = None if self.config.ignore else result.among(self.holds)
        region = crop = None
        if moment.image is not None:
            region = crop = self._get_region().numbers
            if self.is_scene:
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
        return self._region if self.selects else self.classifier.region

    def _set_region(self, region: Region) -> None:
        if self.selects:
            self._region = region
        else:
            self.classifier.region = region
