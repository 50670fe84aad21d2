"""One camera's subjects: motion, tracks, and a few looks at each with the model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL.Image import Image, Resampling, fromarray

from pgc_core import InputError
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.config.region import Region
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.inference.frame import Frame, NoViewError
from pgc_runtime.inference.model import Model
from pgc_runtime.inference.result import NOTHING, Box, Result, Subject
from pgc_runtime.inference.subjects.boxes import WHOLE, area, intersection, into, out_of
from pgc_runtime.inference.subjects.crops import cut
from pgc_runtime.inference.subjects.motion import Background
from pgc_runtime.inference.subjects.scores import Scorer
from pgc_runtime.inference.subjects.tracks import Track, follow
from pgc_runtime.sensors.inputs import PICTURE
from pgc_runtime.sensors.picture import Color, Picture, as_picture, check_color
from pgc_runtime.sensors.sound import Floats

STEP = 0.2  # seconds that a step counts for when it comes with no time
MOST_LOOKS = 4

Boxes = Sequence[Sequence[float]]


class Shot(NamedTuple):
    picture: Picture  # the region alone, in RGB
    part: Box  # where that lies in the whole picture
    size: tuple[int, int]  # the height and width of the whole picture


def picture_view(network: Network) -> str:
    """Name the view that needs only a picture."""
    for view in network.views:
        if network.sources(view) == {PICTURE}:
            return view
    raise InputError("subjects need a model that can see without sound; watch the scene instead")


class Finder:
    def __init__(self, model: Model, calibration: Calibration) -> None:
        self._model, self._calibration = model, calibration
        self._view = picture_view(model.network)
        self._head = model.bundle.heads[self._view]
        self._scorer = Scorer(self._head, calibration.calibrator, self._view)
        self._background: Background | None = None
        self._tracks: list[Track] = []
        self._time = 0.0

    def view(self, image: ArrayLike | Image | None, color: Color, region: Region) -> Shot:
        if image is None:
            raise NoViewError("subjects are found in pictures; give a picture")
        check_color(color)
        whole = as_picture(image)
        height, width = whole.shape[:2]
        rows, columns = region.slices(height, width)
        picture = np.ascontiguousarray(whole[rows, columns, :: 1 if color == "rgb" else -1])
        part = (
            columns.start / width,
            rows.start / height,
            picture.shape[1] / width,
            picture.shape[0] / height,
        )
        return Shot(picture, part, (height, width))

    def step(
        self, shot: Shot, time: float | None, boxes: Boxes | None, is_wanted: Callable[[Box], bool]
    ) -> Result:
        if time is not None and not (isinstance(time, Real) and math.isfinite(time)):
            raise InputError(f"time is {time!r}; give a number of seconds")
        given = None if boxes is None else _given(boxes, shot)
        now = self._time + STEP if time is None else time
        seconds, self._time = max(now - self._time, 0), now
        if self._background is None or self._background.picture.shape != shot.picture.shape:
            self._background, self._tracks = Background(shot.picture), []
        found = self._background.step(
            shot.picture, seconds, [x.box for x in self._tracks if x.is_named]
        )
        self._tracks = follow(self._tracks, found if given is None else given, now)
        wanted = [
            x
            for x in self._tracks
            if is_wanted(out_of(x.box, shot.part)) and (given is None or x.seen == now)
        ]
        due = [
            x
            for x in wanted
            if x.seen == now
            and (
                (given and not x.looks)
                or now - x.looked >= max(x.looked - x.born, 0)
                and now - x.born > 0.3
            )
        ]
        self._look(shot, due if given else due[:MOST_LOOKS], given is not None)
        return self._result(shot, wanted)

    def predict(self, shot: Shot, boxes: Boxes | None, is_wanted: Callable[[Box], bool]) -> Result:
        found = self._standing_out(shot) if boxes is None else _given(boxes, shot)
        tracks = [Track(x, 0, 0) for x in found if is_wanted(out_of(x, shot.part))]
        self._look(shot, tracks, boxes is not None)
        return self._result(shot, tracks)

    def example(
        self,
        image: ArrayLike | Image | None,
        color: Color,
        region: Region,
        box: Sequence[float] | None,
    ) -> dict[str, Floats]:
        """Return the (1, width) features to keep of a subject."""
        shot = self.view(image, color, Region())
        found = self._standing_out(shot) if box is None else _given([box], shot)
        return {
            self._view: self._encode([cut(shot.picture, found[0] if found else WHOLE)])[0][None]
        }

    def _standing_out(self, shot: Shot) -> list[Box]:
        return (self._background and self._background.find(shot.picture)) or []

    def _look(self, shot: Shot, tracks: Sequence[Track], is_given: bool) -> None:
        behind = (
            np.full_like(shot.picture, 128)
            if is_given or not self._background
            else self._background.picture
        )
        features = self._encode(
            [cut(picture, x.box) for x in tracks for picture in (shot.picture, behind)]
        )
        for track, crop, background in zip(tracks, features[::2], features[1::2], strict=True):
            track.looks, track.looked = [*track.looks[-2:], (crop, background)], self._time

    def _encode(self, crops: Sequence[Picture]) -> list[Floats]:
        assert self._model.network.picture
        side = max(self._model.network.picture.resized)
        frames = [Frame(fromarray(x).resize((side, side), Resampling.BICUBIC)) for x in crops]
        sessions = [self._model.session([self._view], reuse=False) for _ in crops]
        return (
            [x.features[self._view][0] for x in self._model.encode(sessions, frames)]
            if crops
            else []
        )

    def _result(self, shot: Shot, tracks: Sequence[Track]) -> Result:
        calibrator = self._calibration.calibrator
        if calibrator.examples is not self._scorer.examples:
            self._scorer = Scorer(self._head, calibrator, self._view)
        labels, subjects = self._scorer.labels, []
        for track in (x for x in tracks if x.looks):
            track.probabilities = chances = np.mean([self._scorer(*x) for x in track.looks], 0)
            best = int(chances.argmax()) if track.is_named else -1
            subjects.append(
                Subject(
                    track.id,
                    labels[best],
                    float(chances[best]),
                    out_of(track.box, shot.part),
                    {self._view: track.looks[-1][0]},
                    dict(zip(labels, chances.tolist(), strict=True)),
                )
            )
        subjects.sort(key=lambda x: -x.score)
        named, unnamed = (
            tuple(x for x in subjects if (x.label == NOTHING) == y) for y in (False, True)
        )
        chances = (
            np.array(list(named[0].probabilities.values())) if named else np.eye(len(labels))[-1]
        )
        logits = np.log(chances + 1e-12).astype(np.float32)
        features = (
            named[0].features
            if named
            else {self._view: np.zeros(self._head.weight.shape[1], np.float32)}
        )
        return Result(
            labels, logits, logits, features, {}, watch="subjects", subjects=named, unnamed=unnamed
        )


def _given(boxes: Boxes, shot: Shot) -> list[Box]:
    inside = [
        intersection(into(astuple(Region.of(x).in_fractions(*shot.size)), shot.part), WHOLE)
        for x in boxes
    ]
    return [x for x in inside if area(x)]
