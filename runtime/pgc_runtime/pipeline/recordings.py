"""Run a pipeline over files, at full speed."""

import math
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from os import PathLike
from pathlib import Path

from msgspec.structs import replace

from pgc_core import InputError
from pgc_runtime import media
from pgc_runtime.capture.moments import Moment, usual_audio_hop
from pgc_runtime.config.schema import WHOLE, CameraConfig
from pgc_runtime.inference.classifier import Classifier, NoViewError
from pgc_runtime.inference.files import fit_for, fitted
from pgc_runtime.inference.result import Result
from pgc_runtime.inference.state import StateFile, read_state
from pgc_runtime.media.folders import PICTURE_SUFFIXES
from pgc_runtime.media.queue import QueuedFile, queued
from pgc_runtime.pipeline.camera import Pipeline, check_labels, open_classifier
from pgc_runtime.pipeline.models import Models
from pgc_runtime.pipeline.observation import Observation, Origin

PICTURE_HOP = 0.25  # seconds, so that a flicker is over within the usual hold


def classify_file(
    classifier: Classifier, path: str | PathLike[str], hop: float | None = None
) -> Iterator[tuple[float, Result]]:
    """Yield (seconds into the file, result) for every `hop` seconds, learning on the way.

    The hop defaults to a second for a scene, and to a fifth of one for subjects.
    """
    if re.search(r"\w\w:/+[^/]*@|://", str(path)) and not Path(path).exists():
        # It is not repeated, as it may hold a password.
        raise InputError("classify_file takes a file, not a URL; read a stream with pgc run")
    config = CameraConfig(watch=classifier.watch, hop=hop or float(classifier.watch == "scene"))
    for observed in play(Pipeline(config, "", lambda _: classifier), [Path(path)]):
        if isinstance(observed, InputError):
            raise observed
        if observed.moment and (result := observed.answers[0].result):
            yield observed.moment.time, result


class Player:
    """Opens the pipeline of a camera with no source. Unless it `saves`, a state is only read."""

    def __init__(
        self, config: CameraConfig, threads: int | None = None, saves: bool = True
    ) -> None:
        self.model = Models([config], threads, patience=None).of(config)

        self.is_stopped, state = False, config.state
        file = StateFile(state) if state and saves else None
        self._classifier = classifier = open_classifier(
            self.model, config, config.zone(WHOLE), file
        )
        try:
            if state and not saves:
                classifier.calibration.calibrator = read_state(state, classifier.calibrator, {})
            self.pipeline = Pipeline(config, "", lambda _: classifier)
            check_labels([self.pipeline])
        except BaseException:
            classifier.close(save=False)
            raise

    def play(self, paths: Iterable[Path]) -> Iterator[Observation | InputError]:
        """Once `is_stopped` is set, the events of the file in hand end, and so does this."""
        with closing(play(self.pipeline, paths)) as observations:
            for observed in observations:
                yield observed
                if self.is_stopped:
                    break
        if moment := self.pipeline.latest.moment:
            yield self.pipeline.pause(moment.time)

    def __enter__(self) -> "Player":
        return self

    def __exit__(self, *_: object) -> None:
        self._classifier.close()


def play(
    pipeline: Pipeline, paths: Iterable[Path]
) -> Generator[Observation | InputError, None, None]:
    """Yield each moment's observation, and after each file one that ends its events.

    A file that fails yields its error, and does not cost the others their results.
    """
    config, network, has_subjects = (
        pipeline.config,
        pipeline.classifier.network,
        pipeline.has_subjects,
    )
    scene_hop = config.hop or (usual_audio_hop(network) if network.window_samples else PICTURE_HOP)
    scene_fit, subject_hop = fit_for(pipeline.classifier), pipeline.hop

    def is_scene(path: Path) -> bool:
        """A picture is taken as a scene, unless subjects were asked for."""
        return not has_subjects or (not config.watch and path.suffix.lower() in PICTURE_SUFFIXES)

    def read(path: Path) -> Iterator[media.Moment]:
        if is_scene(path):
            return media.read_moments(
                path, network.window_samples, scene_hop, network.sample_rate, scene_fit
            )
        return media.read_moments(path, None, subject_hop, fit=media.Fit())

    with closing(queued(paths, read)) as files:
        for file in files:
            if has_subjects:
                pipeline.apply(replace(config, watch="scene") if is_scene(file.path) else config)
            yield from _observations(
                pipeline, file, scene_hop if is_scene(file.path) else subject_hop
            )
    pipeline.apply(config)


def _observations(
    pipeline: Pipeline, file: QueuedFile, hop: float
) -> Iterator[Observation | InputError]:
    pipeline.origin, classifier = Origin("", str(file.path)), pipeline.classifier
    pipeline.cut(0.0)
    last: Moment | None = None
    failure: InputError | None = None
    try:
        if file.is_single and pipeline.has_subjects:
            raise InputError(
                f"{file.path} gives one picture, in which nothing moves; run it with --watch scene"
            )
        for read in file:
            # As in a live run, a picture is an instant. The first stands for all before it, and
            # a picture or a short clip is all that there is to wait for.
            span = math.inf if file.is_single else hop * (read.image is None or not last)
            moment = Moment(read.time, read.image, read.audio, span)
            try:
                with nullcontext() if pipeline.has_subjects else fitted(classifier):
                    observation, last, failure = pipeline.observe(moment), moment, None
            except NoViewError as error:  # the sensor that the chosen views need may start later
                failure = None if last else NoViewError(f"{file.path}: {error}")
                continue
            yield observation
    except InputError as error:
        failure = error
    if last:
        yield pipeline.pause(last.time)
    if failure:
        yield failure
