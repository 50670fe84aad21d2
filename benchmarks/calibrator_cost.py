"""What a frame costs pgc with three views of width 768, on one thread.

Times are in products of two 768 × 768 float32 matrices, timed between the frames.
"""

import time

import click
import numpy as np
from threadpoolctl import threadpool_limits

from pgc_core import step_all
from streams import Model
from tables import heading, row
from timing import median_milliseconds, processor

WIDTH = 768
FRAMES_PER_PRODUCT = 200


def measure(classes: int, frames: int) -> list[str]:
    """Every frame is new and one sensor is damaged, so that no work is skipped."""
    stream = Model(classes, WIDTH).stream(frames, audio=0.8)
    calibrator = stream.calibrator()
    left, right = np.random.default_rng(0).standard_normal((2, WIDTH, WIDTH), np.float32)
    steps, products = [], []
    for index in range(frames):
        if index % FRAMES_PER_PRODUCT == 0:
            products += median_milliseconds({"product": lambda _: left @ right}, 3).values()
        frame = stream[index : index + 1].views
        start = time.perf_counter()
        calibrator.step(frame)
        steps.append(1e3 * (time.perf_counter() - start))
    product, mean = np.median(products), np.mean(steps)
    ratios = (x / product for x in (mean, *np.percentile(steps, [50, 99.9])))
    figures = (product, mean, *ratios)
    return [*(f"{x:.2f}" for x in figures), f"{calibrator.nbytes / 1e6:.1f}"]


def batched(classes: int, cameras: int, frames: int) -> list[str]:
    """Time two equal sets of cameras in turn: one steps them one by one, and one as a batch."""
    stream, seconds = (
        Model(classes, WIDTH).stream(frames * cameras, audio=0.8),
        np.zeros((frames, 2)),
    )
    apart, together = ([stream.calibrator() for _ in range(cameras)] for _ in range(2))
    for index in range(frames):
        views = [stream[[index * cameras + x]].views for x in range(cameras)]
        start = time.perf_counter()
        for calibrator, frame in zip(apart, views, strict=True):
            calibrator.step(frame)
        middle = time.perf_counter()
        step_all(together, views)
        seconds[index] = middle - start, time.perf_counter() - middle
    each, batch = 1e3 * np.median(seconds, axis=0) / cameras
    return [f"{each:.2f}", f"{batch:.2f}", f"{each / batch:.1f}"]


@click.command(help=__doc__)
@click.option("--frames", default=5000)
@click.option("--classes", "sizes", multiple=True, default=(10, 309, 3000))
@click.option("--cameras", default=16)
def main(frames: int, cameras: int, sizes: tuple[int, ...]) -> None:
    print(f"{processor()}, 1 thread, float32, {frames:,} frames")
    heading("Classes", "Product, ms", "Frame, ms", "Mean", "Median", "99.9th percentile", "MB")
    with threadpool_limits(1, "blas"):
        for classes in sizes:
            row(f"{classes:,}", measure(classes, frames))
        heading(
            f"Classes, {cameras} cameras", "Median frame, ms: one by one", "As a batch", "Ratio"
        )
        for classes in sizes:
            row(f"{classes:,}", batched(classes, cameras, frames // 25))


if __name__ == "__main__":
    main()
