"""The live loop on a 720p video: against a plain loop, on one core, and from a cold start."""

import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic

import material
from pgc_core.atomic import replacing
from pgc_runtime import Classifier, Live
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.capture.sensors import open_sources
from pgc_runtime.config.schema import RESOLUTION
from timing import median_milliseconds, processor

SECONDS = 60
FILLING = 12  # seconds at the start that neither loop is timed on, while the sound window fills


def rate(times: list[float]) -> float:
    timed = [x for x in times if x > FILLING]
    return (len(timed) - 1) / (timed[-1] - timed[0])


class Tower(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, method: str) -> None:
        super().__init__()
        self.model, self.method = model, method

    def forward(self, *inputs: torch.Tensor):
        return getattr(self.model, self.method)(*inputs)


def plain_towers(size: str, network: Network, threads: int) -> dict[str, Callable]:
    """Export the two towers and the joint part with torch.onnx, and quantise them the usual way."""
    paths = {x.name: material.FOLDER / f"plain-{size}-{x.name}-int8.onnx" for x in network.graphs}
    if not all(path.exists() for path in paths.values()):
        warnings.simplefilter("ignore")
        model = material.random_model(size).requires_grad_(False)
        tensors = {name: torch.zeros(1, *recipe.shape) for name, recipe in network.inputs.items()}
        for graph in network.graphs:
            tower, given = Tower(model, graph.name).eval(), tuple(tensors[x] for x in graph.inputs)
            made = tower(*given)
            tensors.update(zip(graph.outputs, made if graph.outputs[1:] else [made], strict=True))
            with TemporaryDirectory() as folder, replacing(paths[graph.name]) as draft:
                plain = Path(folder, "plain.onnx")
                torch.onnx.export(tower, given, plain, opset_version=17, dynamo=False)
                quantize_dynamic(plain, draft)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")

    def opened(path: Path) -> Callable:
        session = onnxruntime.InferenceSession(path, options)
        names = [x.name for x in session.get_inputs()]
        return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))

    return {name: opened(path) for name, path in paths.items()}


def plain_loop(video: Path, network: Network, towers: dict[str, Callable], hop: float) -> float:
    """With our capture and preprocessing, take new sound every `hop` seconds, or every frame at 0.

    As in our loop, a hop is stretched by the time that a frame with new sound takes.
    """
    [source] = open_sources(network, str(video), None, RESOLUTION)
    start, times, due = time.monotonic(), [], 0.0
    source.start(lambda: None)
    time.sleep(1)
    while not source.finished:
        began = time.monotonic()
        if has_new_sound := began >= due:
            heard, _ = towers["audio_tower"](network.sound(source.sound.window())[None])
        square = network.picture.crop(source.pictures.newest.develop(), exact=False)
        seen, _ = towers["video_tower"](network.picture(square)[None])
        towers["joint"](heard, seen)
        times.append(time.monotonic() - start)
        if has_new_sound:
            cold = time.monotonic() - began
            due = began + max(hop, min(2 * cold, hop + cold))
    return rate(times)


def full_size(video: Path, threads: int, size: str = "full") -> None:
    """Ours computes every picture too; fixed_camera.py measures what reusing them gains."""
    classifier = Classifier(material.bundle(size, "int8"), threads=threads, reuse=False)
    rng = np.random.default_rng(0)
    pictures = rng.integers(256, size=(2, 720, 1280, 3), dtype=np.uint8)
    sounds = rng.uniform(-1, 1, (2, 165_000))
    frame = {"cold": lambda i: classifier.predict(pictures[i % 2], sounds[i % 2], 16_000)}
    cold = median_milliseconds(frame, 5)["cold"] / 1e3
    towers = plain_towers(size, classifier.network, threads)
    live = Live(classifier, video)
    results = [(x.time, x.picture_age, x.sound_age or 0) for x in live]
    plain, naive = (
        plain_loop(video, classifier.network, towers, x) for x in (live.capture.audio_hop, 0)
    )
    times, picture_ages, sound_ages = zip(*results, strict=True)
    ours, allowed = rate(times), 2 * cold + 1 / material.FRAME_RATE
    print(
        f"{size} size, int8, {threads} core(s): plain {plain:.2f} frames/s, ours {ours:.2f}, "
        f"{ours / plain:.2f} times as many ({ours / naive:.2f} times a loop that computes the "
        f"sound for every frame); oldest picture {max(picture_ages):.2f} s of "
        f"{allowed:.2f} allowed, oldest sound {max(sound_ages):.2f} s of {allowed + 1:.2f}"
    )


def demo_model(video: Path) -> None:
    classifier, busy = (
        Classifier(material.bundle("demo"), threads=1, reuse=False),
        time.process_time(),
    )
    times = [result.time for result in Live(classifier, video)]
    busy = (time.process_time() - busy) / SECONDS
    print(f"demo, 1 core: {rate(times):.1f} of {material.FRAME_RATE} frames/s, {busy:.0%} busy")


def first_result(video: Path) -> float:
    command = [Path(sys.executable).with_name("pgc"), "run", material.bundle("demo")]
    start = time.perf_counter()
    with subprocess.Popen(
        [*command, "--camera", video, "--format", "jsonl"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        assert b"label" in process.stdout.readline()
        seconds = time.perf_counter() - start
        process.terminate()
    return seconds


@click.command(help=__doc__)
@click.option("--cores", multiple=True, default=[1, 2], help="For the full-size model; repeat it.")
def main(cores: tuple[int, ...]) -> None:
    video, available = material.video(720, SECONDS), sorted(os.sched_getaffinity(0))
    print(processor())
    for count in cores:
        os.sched_setaffinity(0, available[:count])
        full_size(video, count)
    os.sched_setaffinity(0, available[:1])
    demo_model(video)
    starts = [first_result(video) for _ in range(7)]
    print(f"first result after {statistics.median(starts):.2f} s, at worst {max(starts):.2f} s")


if __name__ == "__main__":
    main()
