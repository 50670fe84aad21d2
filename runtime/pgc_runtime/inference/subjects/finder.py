"""One camera's subjects: motion, tracks, and a few looks at each with the model."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np
from PIL import Image

from pgc_core import InputError
from pgc_core.arrays import softmax
from pgc_core.calibrator import FUSED
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.inference.frame import Frame
from pgc_runtime.inference.model import Model
from pgc_runtime.inference.result import Box, Result, Subject
from pgc_runtime.inference.subjects.boxes import WHOLE, area, iou, padded
from pgc_runtime.inference.subjects.crops import cut
from pgc_runtime.inference.subjects.looks import SOON, Evidence, Look, is_alike, thumbnail
from pgc_runtime.inference.subjects.motion import MEMORY, Background
from pgc_runtime.inference.subjects.scores import Scorer, subject_probabilities
from pgc_runtime.inference.subjects.tracks import (
    LONGEST_STEP,
    ROUNDING,
    SAME_PLACE,
    SETTLED,
    STEP,
    Track,
    follow,
    held_boxes,
)
from pgc_runtime.inference.subjects.viewport import Boxes, Viewport
from pgc_runtime.sensors.inputs import PICTURE
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import Floats

MOST_LOOKS = 4  # at moving things, in one frame
FEWEST_PIXELS = 16  # the side of a square as large as a subject; of less, a model makes anything
EARLY = 10.0  # seconds in which the background may still hold who was in the first picture
CLEAR = 0.8  # the probability by the head alone at which a crop clearly shows a label
PLACES_KEPT = 64  # of the background, with their features
BLANK = np.full((1, 1, 3), 128, np.uint8)  # stands for the background of a detector's boxes

Wanted = Callable[[Box], bool]
Tracks = Mapping[Track, Evidence]


class Place(NamedTuple):
    """A part of the background that the model has seen."""

    box: Box
    thumbnail: Floats
    features: Floats


def picture_view(network: Network) -> str:
    """Name the view that needs only a picture."""
    for view in network.views:
        if network.sources(view) == {PICTURE}:
            return view
    raise InputError("subjects need a model that can see without sound; watch the scene instead")


class Finder:
    """It reads a calibration's examples, and never changes what that has learned of the scene.

    Crops have a calibrator of their own, of the same method, which is not stored.
    """

    def __init__(self, model: Model, calibration: Calibration) -> None:
        self._model, self._calibration = model, calibration
        self._view = picture_view(model.network)
        self._head = model.bundle.heads[self._view]
        self._scorer = Scorer(self._head, calibration.calibrator, self._view)
        self._calibrator = calibration.for_crops(self._head)
        self._background: Background | None = None
        self._tracks: Tracks = {}
        self._places: deque[Place] = deque(maxlen=PLACES_KEPT)
        self._blank: Floats | None = None  # the features of BLANK
        self._shape: tuple[int, ...] = ()
        self._time: float | None = None
        self._waste = 0.0  # the number of recent looks that found nothing

    def step(
        self, viewport: Viewport, time: float | None, boxes: Boxes | None, is_wanted: Wanted
    ) -> Result:
        picture, given = viewport.picture, None if boxes is None else viewport.inward(boxes)
        seconds = self._elapsed(time)
        self._refresh()
        if picture.shape != self._shape:
            self._shape, self._background, self._tracks = picture.shape, None, {}
        found = self._moving(picture, seconds) if given is None else given
        is_given = given is not None
        self._tracks = {
            x: self._tracks.get(x) or Evidence(self._scorer, is_given)
            for x in follow(list(self._tracks), found, seconds, is_given)
        }
        wanted = {
            x: evidence
            for x, evidence in self._tracks.items()
            if (x.is_seen or not is_given) and is_wanted(viewport.outward(x.box))
        }
        self._look(picture, self._due(picture, wanted, seconds, is_given), is_given)
        return self._result(viewport, wanted)

    def predict(self, viewport: Viewport, boxes: Boxes | None, is_wanted: Wanted) -> Result:
        """Name what is in one picture, from one look each. No track changes."""
        found = self._standing_out(viewport.picture) if boxes is None else viewport.inward(boxes)
        self._refresh()
        wanted = [Track(box) for box in found if is_wanted(viewport.outward(box))]
        tracks = {x: Evidence(self._scorer, trusted=True) for x in wanted}
        places, waste = self._places.copy(), self._waste
        self._look(viewport.picture, tracks, boxes is not None)
        self._places, self._waste = places, waste
        return self._result(viewport, tracks)

    def example(self, viewport: Viewport, whole: Viewport, box: Sequence[float] | None) -> Picture:
        """Return the crop of a subject: in `box`, standing out, or all there is."""
        found = self._standing_out(viewport.picture) if box is None else []
        if found:
            return cut(viewport.picture, found[0])
        return cut(whole.picture, WHOLE if box is None else whole.inward([box])[0])

    def features(self, crop: Picture) -> dict[str, Floats]:
        return {self._view: self._encode([crop])[0][None]}

    def _elapsed(self, time: float | None) -> float:
        if time is not None and not (isinstance(time, Real) and math.isfinite(time)):
            raise InputError(f"time is {time!r}; give a number of seconds")
        last, self._time = self._time, None if time is None else float(time)
        if last is None or self._time is None or self._time < last:
            return STEP
        return min(self._time - last, LONGEST_STEP)

    def _refresh(self) -> None:
        calibrator = self._calibration.calibrator
        if calibrator.examples is not self._scorer.examples:
            self._scorer = Scorer(self._head, calibrator, self._view)
            for track, evidence in self._tracks.items():
                evidence.rescore(self._scorer)
                track.label = evidence.label

    def _moving(self, picture: Picture, seconds: float) -> list[Box]:
        self._background = self._background or Background(picture)
        self._waste *= math.exp(-seconds / (2 * MEMORY))
        return self._background.step(picture, seconds, *held_boxes([*self._tracks], seconds))

    def _standing_out(self, picture: Picture) -> list[Box]:
        """Return the boxes in a picture of this camera's, or none for any other."""
        if self._background is None or picture.shape != self._shape:
            return []
        return deepcopy(self._background).step(picture, 0)

    def _due(self, picture: Picture, tracks: Tracks, seconds: float, is_given: bool) -> Tracks:
        """Choose the tracks to look at: first those that have had fewest looks, and the largest."""
        due = []
        for track, evidence in tracks.items():
            if not (is_given or self._is_clear(track)):
                continue
            if not evidence.looks:
                if is_given or track.steady + seconds >= self._patience(track) - ROUNDING:
                    due.append(track)
            elif evidence.is_due(track):
                last = evidence.looks[-1]
                if not is_alike(last.thumbnail, thumbnail(cut(picture, track.box))):
                    due.append(track)
                else:  # the model would say the same again
                    evidence.add(replace(last, is_poor=True), track.age)
                    track.label = evidence.label
        due.sort(key=lambda x: (len(tracks[x].looks), -area(x.box)))
        new = sum(not tracks[x].looks for x in due) if is_given else 0
        return {x: tracks[x] for x in due[: max(MOST_LOOKS, new)]}

    def _patience(self, track: Track) -> float:
        """Return the seconds that a track must hold steady for a first look: more, in a storm."""
        if track.has_travelled:
            return min(SOON * (1 + self._waste // 3), SETTLED)
        return SETTLED * (1 + self._waste)

    def _is_clear(self, track: Track) -> bool:
        """Tell whether a track is in view, large enough, and no stray part of a passing subject."""
        is_part = any(
            x.still < SETTLED and area(x.box) > 2 * area(track.box) for x in self._beside(track)
        )
        fewest = 0 if track.is_named else FEWEST_PIXELS * (2 if track.is_at_edge else 1)
        is_guessed = not track.is_seen or (track.hidden and track.still < SETTLED)
        return self._pixels(track.box) >= fewest and not (is_guessed or is_part)

    def _beside(self, track: Track) -> list[Track]:
        """Return the named tracks that touch one with no name yet."""
        others = () if track.is_named else self._tracks
        return [x for x in others if x.is_named and iou(padded(x.box, 0.1), track.box)]

    def _pixels(self, box: Box) -> float:
        return math.sqrt(area(box) * self._shape[0] * self._shape[1])

    def _look(self, picture: Picture, tracks: Tracks, is_given: bool) -> None:
        """Encode the tracks' crops, and those of their backgrounds that are not known, together."""
        crops = {x: cut(picture, x.box) for x in tracks}
        if is_given or self._background is None:  # a detector also finds what never moved
            is_due = crops and self._blank is None
            rows = self._encode([*crops.values(), *[BLANK] * bool(is_due)])
            self._blank = rows[-1] if is_due else self._blank
            behind = {x: self._blank for x in tracks if self._blank is not None}
        else:
            empty = self._background.picture
            known = {x: self._known(empty, x, tracks[x]) for x in tracks}
            new = {x: cut(empty, x.box) for x in tracks if known[x] is None}
            rows = self._encode([*crops.values(), *new.values()])
            behind = dict(zip(new, rows[len(crops) :], strict=True))
            self._places.extend(Place(x.box, thumbnail(new[x]), behind[x]) for x in new)
            behind |= {x: features for x, features in known.items() if features is not None}
            if self._background.seconds < EARLY:
                looks = zip(tracks, rows, strict=False)
                first = [x for x, row in looks if self._was_there(x, row, behind[x])]
                for track in first:
                    self._background.erase(track.box)
                erased = self._encode([cut(empty, x.box) for x in first])
                behind |= dict(zip(first, erased, strict=True))
        for (track, evidence), features in zip(tracks.items(), rows, strict=False):
            logits = self._calibrated(features, learns=track in self._tracks)
            look = Look(track.box, thumbnail(crops[track]), features, logits, behind[track])
            if is_given:
                look = replace(look, is_against_blank=True, is_poor=bool(evidence.looks))
            elif track in self._tracks:
                look = replace(
                    look,
                    is_poor=track.is_at_edge or not track.has_travelled,
                    is_small=self._pixels(track.box) < 2 * FEWEST_PIXELS,
                    others={x.label for x in self._beside(track)},
                )
            evidence.add(look, track.age)
            track.label = evidence.label
            self._waste += evidence.was_fruitless and not is_given

    def _calibrated(self, features: Floats, learns: bool) -> Floats:
        """Map a crop's (width,) features to logits. One crop does not follow from the last."""
        self._calibrator.cut()
        answer = self._calibrator.step if learns else self._calibrator.predict
        return answer({FUSED: features[None]})[0]

    def _was_there(self, track: Track, crop: Floats, behind: Floats) -> bool:
        """Tell whether a new track fails to stand out only because the background shows it too."""
        if track.is_named or track not in self._tracks:
            return False
        chances, before = softmax(self._head(crop)), self._head(behind)
        label = int(chances.argmax())
        has_risen = subject_probabilities(self._head(crop), before)[label] > 0.5
        return bool(chances[label] > CLEAR and before.argmax() == label and not has_risen)

    def _known(self, empty: Picture, track: Track, evidence: Evidence) -> Floats | None:
        """Return features that can stand for those of a track's part of the background."""
        is_passing = track.is_named and track.still < SETTLED
        if is_passing and (evidence.is_sure or evidence.looks[-1].is_small):
            return evidence.looks[-1].background
        near = [x for x in self._places if iou(x.box, track.box) > SAME_PLACE / 2]
        for place in sorted(near, key=lambda x: -iou(x.box, track.box)):
            if is_alike(place.thumbnail, thumbnail(cut(empty, place.box))):
                return place.features
        return None

    def _encode(self, crops: Sequence[Picture]) -> list[Floats]:
        """Crops get one size first, since a GPU would capture a CUDA graph for each."""
        if not crops:
            return []
        pixels = self._model.network.picture
        assert pixels
        size, resample = (max(pixels.resized),) * 2, Image.Resampling[pixels.resample.upper()]
        frames = [Frame(Image.fromarray(x).resize(size, resample)) for x in crops]
        sessions = [self._model.session([self._view], reuse=False) for _ in crops]
        return [x.features[self._view][0] for x in self._model.encode(sessions, frames)]

    def _result(self, viewport: Viewport, tracks: Tracks) -> Result:
        subjects = [
            Subject(
                track.id,
                x.label,
                x.probabilities[x.label],
                viewport.outward(track.box),
                {self._view: x.features.copy()},
                x.probabilities,
            )
            for track, x in tracks.items()
            if x.looks
        ]
        zeros = {self._view: np.zeros_like(self._head.weight[0])}
        return Result.of_subjects(self._scorer.labels, subjects, zeros)
