"""Time whole frames on this device, and each stage of one."""

import resource
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from pgc_core.arrays import to_numpy
from pgc_runtime.bundle.manifest import Graph
from pgc_runtime.engines.gpu import GpuEngine
from pgc_runtime.inference.classifier import Classifier, step_all
from pgc_runtime.inference.frame import Frame
from pgc_runtime.progress import progress
from pgc_runtime.sensors.inputs import Input

SOUND_RATE = 48_000
WARM_UP_ROUNDS, FEWEST_ROUNDS = 2, 5
BATCH = 4  # small, so that the GPU is at the next batch while the calibrators take the last
WHOLE_FRAME = "whole frame"


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p99_ms: float


@dataclass(frozen=True)
class Bench:
    rounds: int
    streams: int
    stages: dict[str, Timing]  # whole frames for all the streams, and the others for one
    frames_a_second: float  # of all the streams together
    peak_megabytes: float  # of the process in main memory
    calibrator_megabytes: float


def made_up_frame(rng: np.random.Generator, samples: int) -> Frame:
    """Return a 720p picture and 48 kHz stereo, for which `step` can reuse nothing."""
    # Blocks of colour differ in their features, as a moving scene does; pixel noise would not.
    blocks = rng.integers(256, size=(9, 16, 3), dtype=np.uint8)
    sound = rng.random((samples, 2), np.float32)
    sound -= 0.5
    sound *= rng.uniform(0.5, 2)  # never silence
    return Frame(blocks.repeat(80, axis=1).repeat(80, axis=0), sound, SOUND_RATE)


def bench(
    classifier: Classifier, seconds: float, most_rounds: int, others: Sequence[Classifier] = ()
) -> Bench:
    """Every round brings a new picture and a new window of sound, also to `others` on its model."""
    cameras = [classifier, *others]
    rng = np.random.default_rng(0)
    network = classifier.network
    samples = (network.window_samples or 0) * SOUND_RATE // network.sample_rate
    times: dict[str, list[float]] = defaultdict(list)

    def timed(stage: str, work: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        result = work()
        times[stage].append(1e3 * (time.perf_counter() - start))
        return result

    pools = ThreadpoolController()
    for _ in progress(_rounds(seconds, most_rounds), "Timing"):
        frames = [made_up_frame(rng, samples) for _ in cameras]
        timed(WHOLE_FRAME, partial(step_all, cameras, frames))
        if len(network.sensors) > 1:
            frames = [frame._replace(image=made_up_frame(rng, 0).image) for frame in frames]
            timed("new picture, same sound", partial(step_all, cameras, frames))
        with pools.limit(limits=1, user_api="blas"):
            _stages(classifier, made_up_frame(rng, samples), timed)
    stages = {
        stage: Timing(*map(float, np.percentile(spent[WARM_UP_ROUNDS:], [50, 99])))
        for stage, spent in times.items()
    }
    return Bench(
        len(times[WHOLE_FRAME]) - WARM_UP_ROUNDS,
        len(cameras),
        stages,
        1e3 * len(cameras) / float(np.mean(times[WHOLE_FRAME][WARM_UP_ROUNDS:])),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        sum(camera.calibrator.nbytes for camera in cameras) / 1e6,
    )


def _rounds(seconds: float, most: int) -> Iterator[int]:
    deadline = time.monotonic() + seconds
    for index in range(WARM_UP_ROUNDS + most):
        if index >= WARM_UP_ROUNDS + FEWEST_ROUNDS and time.monotonic() > deadline:
            return
        yield index


def _stages(classifier: Classifier, frame: Frame, timed: Callable[..., Any]) -> None:
    """Take a frame one stage at a time, as far as the stages do not overlap."""
    model = classifier.model
    if isinstance(model.engine, GpuEngine):
        [encoding] = timed(
            "prepare and encode", lambda: [*model.encode([model.session()], [frame])]
        )
        views = encoding.features
    else:
        views = _graph_stages(classifier, frame, timed)
    timed("calibrator", lambda: to_numpy(classifier.calibrator.step(views)))


def _graph_stages(
    classifier: Classifier, frame: Frame, timed: Callable[..., Any]
) -> dict[str, Any]:
    network, encoder = classifier.network, classifier.encoder

    def prepare(recipe: Input) -> Any:
        given: Any = recipe.given(frame)
        return recipe(recipe.read(given, frame, classifier.bundle.manifest.exact).shown)[None]

    tensors = {
        name: timed(f"prepare {recipe.sensor}", partial(prepare, recipe))
        for name, recipe in network.inputs.items()
    }
    views = {}

    def run(graph: Graph) -> None:
        outputs = encoder.engine.run(graph, [tensors[name] for name in graph.inputs])
        tensors.update(zip(graph.outputs, outputs, strict=True))
        views.update(
            {x: encoder.engine.fetch(tensors[x]) for x in graph.outputs if x in network.views}
        )

    for graph in network.graphs:
        timed(graph.name, partial(run, graph))
    return views
