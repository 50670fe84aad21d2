"""The path of one frame: preprocess, encode, calibrate."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from os import PathLike
from typing import Any, get_args

from numpy.typing import ArrayLike
from PIL.Image import Image

import pgc_core
from pgc_core import DEFAULT_METHOD, Calibrator, Example, InputError
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.config.region import Region
from pgc_runtime.config.schema import Watch
from pgc_runtime.inference.blas import one_blas_thread
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.inference.encoder import Encoder
from pgc_runtime.inference.example_media import ExampleMedia
from pgc_runtime.inference.frame import Encoding, Frame, Reading
from pgc_runtime.inference.frame import NoViewError as NoViewError
from pgc_runtime.inference.model import Model, Session
from pgc_runtime.inference.result import Box, Result
from pgc_runtime.inference.sound_examples import at_every_place
from pgc_runtime.inference.state import StateFile
from pgc_runtime.inference.subjects.finder import Finder, picture_view
from pgc_runtime.inference.subjects.scores import subject_labels
from pgc_runtime.inference.subjects.viewport import Boxes, Viewport
from pgc_runtime.sensors.inputs import PICTURE, SOUND
from pgc_runtime.sensors.picture import Color, Picture, as_picture
from pgc_runtime.sensors.sound import Floats


class Classifier:
    """Classify frames with a bundle, and learn from them. Use it from one thread at a time.

    In place of a bundle's folder, give a `Model` to share it between cameras.
    `device` defaults to the bundle's target, `views` to all of its views, and `region` (left,
    top, width and height, in pixels or fractions) to the whole picture. A `state` file is
    resumed if it exists, and written by `close`. `arrays` is where the calibrator runs,
    "numpy" or "cupy", and `options` go to its method. With `reuse`, `step` keeps the features of
    a picture or of silence while nothing changes.

    `watch` is the question that it answers: which label holds for the "scene", or what "subjects"
    are in view. A subject whose box fails `is_wanted` is neither looked at nor reported.
    """

    def __init__(
        self,
        bundle: str | PathLike[str] | Model,
        method: str = DEFAULT_METHOD,
        *,
        watch: Watch = "scene",
        device: str | None = None,
        threads: int | None = None,
        arrays: str = "numpy",
        views: Sequence[str] | None = None,
        region: Sequence[float] | None = None,
        state: str | PathLike[str] | StateFile | None = None,
        reuse: bool = True,
        **options: Any,
    ) -> None:
        if isinstance(bundle, Model) and (device or threads):
            raise InputError("a shared Model has its device and threads already; give them to it")
        self.bundle = bundle.bundle if isinstance(bundle, Model) else Bundle(bundle)
        self.network = self.bundle.manifest.network
        if views is not None and not (views and set(views) <= set(self.network.views)):
            raise InputError(f"views is {views!r}; choose a list from {self.network.views}")
        if watch not in get_args(Watch):
            raise InputError(f"watch is {watch!r}; choose scene or subjects")
        self.watch = watch
        self.is_wanted: Callable[[Box], bool] = lambda _: True
        self._finder: Finder | None = None
        self.region = Region() if region is None else Region.of(region)
        if watch == "subjects":
            self.check_subjects()  # before the engine is loaded
        self.calibration = Calibration(self.bundle, method, arrays, state, options)
        try:
            model = (
                bundle
                if isinstance(bundle, Model)
                else Model(self.bundle, device=device, threads=threads)
            )
        except BaseException:
            self.calibration.abandon()
            raise
        self.device = model.device
        self._opened: tuple[Model, Session] | None = model, model.session(views, reuse)
        self._last_learned: dict[str, Reading] = {}

    @property
    def calibrator(self) -> Calibrator[Any]:
        return self.calibration.calibrator

    @property
    def labels(self) -> tuple[str, ...]:
        """The bundle's, and then those that only examples name."""
        return self.subject_labels if self.watch == "subjects" else self.calibrator.labels

    @property
    def subject_labels(self) -> tuple[str, ...]:
        """What a subject can be called: the bundle's labels and the taught ones, less "nothing"."""
        return subject_labels(self.calibrator)

    @property
    def examples(self) -> tuple[Example, ...]:
        return self.calibrator.examples

    @property
    def model(self) -> Model:
        return self._parts()[0]

    @property
    def encoder(self) -> Encoder:
        return self._parts()[1].encoder

    def step(
        self,
        image: ArrayLike | Image | None = None,
        audio: ArrayLike | None = None,
        sample_rate: float | None = None,
        color: Color = "rgb",
        *,
        time: float | None = None,
        boxes: Boxes | None = None,
    ) -> Result:
        """Classify a frame and learn from it. Either sensor may be None.

        `image` is uint8 (height, width, 3). `audio` is the latest window of sound, in any channel
        layout; of a longer array the newest part is used. `time` and `boxes` are for subjects.
        """
        if self.watch == "subjects":
            return self.find_subjects(image, color, time=time, boxes=boxes)
        _refuse_boxes(boxes)
        with one_blas_thread():
            encoding = self._encode(Frame(image, audio, sample_rate, color), reuse=True)
            return _learn({self: encoding})[self]

    def find_subjects(
        self,
        image: ArrayLike | Image | None,
        color: Color = "rgb",
        *,
        time: float | None = None,
        boxes: Boxes | None = None,
    ) -> Result:
        """Follow and name what is in view, whatever `watch` is.

        `time` is in seconds on any clock; without it, each step counts as 0.2 s. `boxes` (left,
        top, width and height, in pixels or fractions) come from a detector, in place of motion.
        """
        with one_blas_thread():
            viewport = Viewport.of(image, color, self.region)
            return self._subjects().step(viewport, time, boxes, self.is_wanted)

    def check_subjects(self) -> None:
        """Raise if this model cannot name subjects."""
        picture_view(self.network)
        if self.bundle.manifest.multi_label:
            raise InputError(
                "a subject has one label, and this model is multi-label; watch the scene"
            )

    def predict(
        self,
        image: ArrayLike | Image | None = None,
        audio: ArrayLike | None = None,
        sample_rate: float | None = None,
        color: Color = "rgb",
        *,
        boxes: Boxes | None = None,
    ) -> Result:
        """Classify a frame as `step` does, and learn nothing."""
        with one_blas_thread():
            if self.watch == "subjects":
                viewport = Viewport.of(image, color, self.region)
                return self._subjects().predict(viewport, boxes, self.is_wanted)
            _refuse_boxes(boxes)
            encoding = self._encode(Frame(image, audio, sample_rate, color))
            return self.calibration.predict(encoding.features)

    def teach(
        self,
        label: str,
        image: ArrayLike | Image | None = None,
        audio: ArrayLike | None = None,
        sample_rate: float | None = None,
        color: Color = "rgb",
        *,
        source: str = "",
        box: Sequence[float] | None = None,
    ) -> Example:
        """Keep a frame as an example of a label, which may be new. `source` is for the list.

        Of a subject it keeps a crop: of `box`, or else of the largest thing that stands out from
        this camera's background, or else the whole picture.
        """
        is_subject = self.watch == "subjects" or box is not None
        with one_blas_thread():
            if is_subject:
                watched, whole = (Viewport.of(image, color, x) for x in (self.region, Region()))
                crop = self._subjects().example(watched, whole, box)
                features, media = self.crop_features(crop), ExampleMedia("subject", crop)
            else:
                features = self.features(image, audio, sample_rate, color)
                media = self.media_of(Frame(image, audio, sample_rate, color), features)
                features = self.example_rows(features, audio, sample_rate)
            kept = [self.calibration.keep(media)]
            self.calibration.teach(features, [label], [source], is_subject, as_one=True, media=kept)
        return self.examples[-1]

    def crop_features(self, crop: Picture) -> dict[str, Floats]:
        """Return the (1, width) features of a subject's square crop."""
        return self._subjects().features(crop)

    def media_of(self, frame: Frame, views: Iterable[str]) -> ExampleMedia:
        """Return the parts of a frame from which these views are made."""
        sensors = {x for view in views for x in self.network.sources(view)}
        picture = sound = None
        if PICTURE in sensors:
            picture = Viewport.of(frame.image, frame.color, self.region).picture
        recipe = self.network.sound
        if recipe and SOUND in sensors and (given := recipe.given(frame)) is not None:
            sound = recipe.read(given, frame, exact=True).shown
        return ExampleMedia("scene", picture, sound, self.network.sample_rate)

    def example_rows(
        self, features: dict[str, Floats], audio: ArrayLike | None, sample_rate: float | None
    ) -> dict[str, Floats]:
        """Add to a frame's features those of its sound at other places in the window."""
        recipe, frame = self.network.sound, Frame(None, audio, sample_rate)
        if recipe is None or (given := recipe.given(frame)) is None:
            return features
        sound, rate = recipe.read(given, frame, exact=True).shown, recipe.sample_rate
        return at_every_place(features, sound, recipe, lambda x: self.features(None, x, rate))

    def forget(self, numbers: Sequence[int]) -> None:
        """Remove the examples with these numbers, and any label that only they named."""
        self.calibrator.forget(numbers)

    def features(
        self,
        image: ArrayLike | Image | None = None,
        audio: ArrayLike | None = None,
        sample_rate: float | None = None,
        color: Color = "rgb",
    ) -> dict[str, Floats]:
        """Return a frame's (1, width) features for each view, and learn nothing."""
        with one_blas_thread():
            return self._encode(Frame(image, audio, sample_rate, color)).features

    def cut(self) -> None:
        """Say that the next frame does not follow the last, as between two files."""
        self._drop_last_frame()
        self.calibration.cut()

    def reset(self) -> None:
        """Forget all that was learned, the examples too."""
        self._drop_last_frame()
        self.calibration.reset()

    def save(self, path: str | PathLike[str]) -> None:
        self.calibration.save(path)

    def field_of_view(self, height: int, width: int) -> tuple[float, float, float, float]:
        """Return the left, top, width and height of what the model sees, from 0 to 1."""
        spans, pixels = self.region.slices(height, width), self.network.picture
        if pixels is None:
            return 0, 0, 1, 1
        kept = pixels.kept(*(span.stop - span.start for span in spans))
        (top, bottom), (left, right) = (
            [(span.start + x) / side for x in ends]
            for span, ends, side in zip(spans, kept, (height, width), strict=True)
        )
        return left, top, right - left, bottom - top

    def close(self, save: bool = True) -> None:
        """Write the state file, if there is one, and free the engine."""
        opened, self._opened, self._finder = self._opened, None, None
        if opened and save:
            self.calibration.close()
        elif opened:
            self.calibration.abandon()

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _parts(self) -> tuple[Model, Session]:
        if self._opened is None:
            raise InputError("this Classifier is closed; open another")
        return self._opened

    def _subjects(self) -> Finder:
        if self._finder is None:
            self.check_subjects()
            self._finder = Finder(self.model, self.calibration)
        return self._finder

    def _drop_last_frame(self) -> None:
        self._last_learned, self._finder = {}, None
        if self._opened and (reuse := self._opened[1].reuse):
            reuse.cut()

    def _in_region(self, frame: Frame) -> Frame:
        if frame.image is None or not self.network.sees:
            return frame
        picture = as_picture(frame.image)
        return frame._replace(image=picture[self.region.slices(*picture.shape[:2])])

    def _encode(self, frame: Frame, reuse: bool = False) -> Encoding:
        model, session = self._parts()
        [encoding] = model.encode([session], [self._in_region(frame)], reuse)
        return encoding

    def _novelty(self, encoding: Encoding) -> Mapping[str, float]:
        return encoding.novelty(self._last_learned, self.encoder.sources)


def _refuse_boxes(boxes: object) -> None:
    if boxes is not None:
        raise InputError('boxes are for subjects; open the Classifier with watch="subjects"')


def step_all(classifiers: Sequence[Classifier], frames: Sequence[Frame]) -> list[Result]:
    """`step` with one frame for each of several classifiers that share a `Model`.

    A GPU runs the frames in batches. If any frame is refused, no classifier learns.
    """
    if len(frames) != len(classifiers) or len(set(classifiers)) < len(classifiers):
        raise InputError(
            f"there are {len(frames)} frames for {len(set(classifiers))} different classifiers; "
            "give each classifier once, with one frame"
        )
    if len({classifier.model for classifier in classifiers}) > 1:
        raise InputError("the classifiers have different models; open them all on one Model")
    given = {x: Frame(*frame) for x, frame in zip(classifiers, frames, strict=True)}
    scenes = {x: x._in_region(frame) for x, frame in given.items() if x.watch == "scene"}
    for x, frame in given.items():
        if x not in scenes:
            Viewport.of(frame.image, frame.color, x.region)  # refuses before any has learned
    results = _step_scenes(scenes) if scenes else {}
    return [results.get(x) or x.step(*frame) for x, frame in given.items()]


def _step_scenes(frames: dict[Classifier, Frame]) -> dict[Classifier, Result]:
    first, sessions = next(iter(frames)), [x._parts()[1] for x in frames]
    encodings = first.model.encode(sessions, list(frames.values()), reuse=True)
    with one_blas_thread(), closing(encodings):
        return _learn(dict(zip(frames, encodings, strict=True)))


def _learn(encodings: dict[Classifier, Encoding]) -> dict[Classifier, Result]:
    """Step the classifiers' calibrators as one batch."""
    logits = pgc_core.step_all(
        [x.calibrator for x in encodings],
        [x.features for x in encodings.values()],
        [x._novelty(encoding) for x, encoding in encodings.items()],
    )
    results = {}
    for (x, encoding), row in zip(encodings.items(), logits, strict=True):
        x._last_learned, results[x] = (
            encoding.readings,
            x.calibration.result(encoding.features, row),
        )
    return results
