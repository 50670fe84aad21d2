"""Run a pipeline over files, at full speed."""

import math
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path

from msgspec import structs

from pgc_core import InputError
from pgc_runtime.capture.moments import usual_audio_hop
from pgc_runtime.config.schema import WHOLE, CameraConfig
from pgc_runtime.inference.classifier import Classifier, NoViewError
from pgc_runtime.inference.files import fit_for, fitted
from pgc_runtime.inference.result import Result
from pgc_runtime.inference.state import StateFile, read_state
from pgc_runtime.media import Fit, Moment, read_moments
from pgc_runtime.media.queue import QueuedFile, queued
from pgc_runtime.pipeline.camera import Pipeline, open_classifier
from pgc_runtime.pipeline.labels import unknown_labels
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

    def __init__(self, config: CameraConfig, threads: int | None = None, saves: bool = True):
        self.model, state = Models([config], threads, patience=None).of(config), config.state
        file = StateFile(state) if state and saves else None
        classifier = open_classifier(self.model, config, config.zone(WHOLE), file)
        try:
            if state and not saves:
                classifier.calibration.calibrator = read_state(state, classifier.calibrator, {})
            self.pipeline = Pipeline(config, "", lambda _: classifier)
            [zone] = self.pipeline.zones.values()
            known = [(zone.config, classifier.labels)]
            for mistake in (*unknown_labels(known, "only"), *unknown_labels(known, "among")):
                raise InputError(mistake)
            if not zone.has_a_choice:
                raise InputError(
                    f"{config.among_from} has one label, which always holds; add another"
                )
        except BaseException:
            classifier.close(save=False)
            raise

    def play(self, paths: Iterable[Path]) -> Generator[Observation | InputError, None, None]:
        return play(self.pipeline, paths)

    def __enter__(self) -> "Player":
        return self

    def __exit__(self, *_: object) -> None:
        self.pipeline.classifier.close()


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
    window, fit = network.window_samples, fit_for(pipeline.classifier)
    hop = pipeline.hop or (usual_audio_hop(network) if window else PICTURE_HOP)

    def read(path: Path) -> Iterator[Moment]:
        if has_subjects:  # which are cut from the full picture
            return read_moments(path, None, hop, fit=Fit())
        return read_moments(path, window, hop, network.sample_rate, fit)

    with closing(queued(paths, read)) as files:
        for file in files:
            pipeline.origin = Origin("", str(file.path))
            if has_subjects and file.is_single and config.watch:
                yield InputError(
                    f"{file.path} is one picture, where nothing moves; give --watch scene"
                )
                continue
            if has_subjects:
                pipeline.apply(structs.replace(config, watch="scene") if file.is_single else config)
            yield from _observations(pipeline, file, hop, is_fitted=not has_subjects)


def _observations(
    pipeline: Pipeline, file: QueuedFile, hop: float, is_fitted: bool
) -> Iterator[Observation | InputError]:
    pipeline.cut(0.0)
    last: Moment | None = None
    failure: InputError | None = None
    try:
        for moment in file:
            # As in a live run, a picture is an instant. The first stands for all before it, and
            # a picture or a short clip is all that there is to wait for.
            span = math.inf if file.is_single else hop * (moment.image is None or not last)
            try:
                with fitted(pipeline.classifier) if is_fitted else nullcontext():
                    observation = pipeline.observe(replace(moment, span=span))
            except NoViewError as error:  # the sensor that the chosen views need may start later
                failure = None if last else NoViewError(f"{file.path}: {error}")
                continue
            last, failure = moment, None
            yield observation
    except InputError as error:
        failure = error
    if last:
        yield pipeline.pause(last.time)
    if failure:
        yield failure
