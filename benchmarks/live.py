"""The live loop on a 720p video: against a plain loop, on one core, and from a cold start."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import click
import numpy as np

import material
from pgc_runtime import Classifier, Live
from pgc_runtime.live.devices import RESOLUTION
from pgc_runtime.live.sensors import open_sources
from timing import median_milliseconds, processor

SECONDS = 60
FILLING = 12  # seconds at the start that neither loop is timed on, while the sound window fills


def rate(times: list[float]) -> float:
    timed = [x for x in times if x > FILLING]
    return (len(timed) - 1) / (timed[-1] - timed[0])


def plain_loop(video: Path, classifier: Classifier, threads: int) -> list[float]:
    """With our capture and preprocessing, run one quantised graph on all inputs, every frame."""
    session, network = material.plain_session("int8", threads), classifier.network
    [source] = open_sources(network, str(video), None, RESOLUTION)
    start, times = time.monotonic(), []
    source.start(lambda: None)
    time.sleep(1)
    while not source.finished:
        square = network.picture.crop(source.pictures.newest.develop(), exact=False)
        fbank = network.sound(source.sound.window())
        session.run(None, {"pixels": network.picture(square)[None], "fbank": fbank[None]})
        times.append(time.monotonic() - start)
    return times


def full_size(video: Path, threads: int) -> None:
    classifier = Classifier(material.bundle("full", "int8"), threads=threads)
    rng = np.random.default_rng(0)
    pictures = rng.integers(256, size=(2, 720, 1280, 3), dtype=np.uint8)
    sounds = rng.uniform(-1, 1, (2, 165_000))
    frame = {"cold": lambda i: classifier.predict(pictures[i % 2], sounds[i % 2], 16_000)}
    cold = median_milliseconds(frame, 5)["cold"] / 1e3
    plain = rate(plain_loop(video, classifier, threads))
    results = [(x.time, x.picture_age, x.sound_age or 0) for x in Live(classifier, video)]
    times, picture_ages, sound_ages = zip(*results, strict=True)
    ours, allowed = rate(times), 2 * cold + 1 / material.FRAME_RATE
    print(
        f"full size, int8, {threads} core(s): plain {plain:.2f} frames/s, ours {ours:.2f}, "
        f"{ours / plain:.2f} times as many; oldest picture {max(picture_ages):.2f} s of "
        f"{allowed:.2f} allowed, oldest sound {max(sound_ages):.2f} s of {allowed + 1:.2f}"
    )


def demo_model(video: Path) -> None:
    classifier, busy = Classifier(material.bundle("demo"), threads=1), time.process_time()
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
