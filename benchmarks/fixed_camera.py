"""`step` with and without reuse, on every frame of fixed cameras' videos and on an empty scene.

The empty scene is each video's first picture under fresh noise. Decoding is not timed.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from time import perf_counter

import av
import click
import numpy as np

from pgc_runtime import Classifier, Model
from pgc_runtime.inference.reuse import LONGEST_REUSE
from timing import processor

NOISE = 3  # levels


def pictures(video: Path) -> Iterator[np.ndarray]:
    with av.open(str(video)) as file:
        yield from (frame.to_ndarray(format="rgb24") for frame in file.decode(video=0))


def empty_scene(picture: np.ndarray) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for _ in range(LONGEST_REUSE + 1):  # so that it pays its full share of computed frames
        yield (picture + rng.normal(0, NOISE, picture.shape)).round().clip(0, 255).astype(np.uint8)


def race(name: str, model: Model, frames: Iterable[np.ndarray]) -> None:
    rivals, seconds, agreed = [Classifier(model, reuse=x) for x in (False, True)], np.zeros(2), []
    for picture in frames:
        results = []
        for index, classifier in enumerate(rivals):
            start = perf_counter()
            results.append(classifier.step(picture))
            seconds[index] += perf_counter() - start
        always, ours = results
        agreed.append([ours.label == always.label, ours.source_label == always.source_label])
    (without, reusing), (label, frozen) = 1e3 * seconds / len(agreed), np.mean(agreed, axis=0)
    print(
        f"{name}, {len(agreed)} frames: {without:.1f} ms without, {reusing:.1f} with, "
        f"{without / reusing:.2f} times; the same label {label:.1%}, frozen {frozen:.1%}"
    )


@click.command(help=__doc__)
@click.argument("bundle")
@click.argument("videos", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--frames", type=int, help="The most to take from a video.")
@click.option("--threads", default=1)
def main(bundle: str, videos: tuple[Path, ...], frames: int | None, threads: int) -> None:
    model = Model(bundle, threads=threads)
    print(f"{processor()}, {threads} thread(s)")
    for video in videos:
        race(video.name, model, islice(pictures(video), frames))
        race(f"{video.name}, empty", model, empty_scene(next(pictures(video))))


if __name__ == "__main__":
    main()
