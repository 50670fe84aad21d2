"""Our exact versions of the published methods against their literal PyTorch references.

Our `adapgc` keeps only the fused view's Gaussians, as no others reach the output, so the reference
gets only that view too. Its time with all three, as the authors' program runs, stands beside that.
"""

import time

import click
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from pgc_core import create_calibrator
from pgc_models.adapgc import AdaPgc
from pgc_models.dota import Dota
from timing import processor

ROUNDS = 4
FRAMES = 64  # of ours in a round, so that each pays its share of the periodic work


def race(method: str, reference: AdaPgc | Dota, ours, frames: list[dict[str, np.ndarray]]) -> None:
    """Alternate one frame of the reference with FRAMES of ours, and print the mean times."""
    theirs_seconds, ours_seconds = [], []
    for index in range(ROUNDS):
        start = time.perf_counter()
        torch.set_flush_denormal(True)  # subnormal numbers would slow the reference unfairly
        reference.step({view: torch.from_numpy(rows) for view, rows in frames[index].items()})
        torch.set_flush_denormal(False)
        middle = time.perf_counter()
        for frame in frames[index * FRAMES : (index + 1) * FRAMES]:
            ours.step(frame)
        theirs_seconds.append(middle - start)
        ours_seconds.append((time.perf_counter() - middle) / FRAMES)
    theirs, mine = 1e3 * np.mean(theirs_seconds[1:]), 1e3 * np.mean(ours_seconds[1:])
    print(
        f"{method}, {ours.classes} classes x {ours.width}: reference {theirs:,.0f} ms, ours "
        f"{mine:.1f} ms, {theirs / mine:.0f} times as fast, in {ours.nbytes / 1e6:.0f} MB"
    )


def adapgc(rng: np.random.Generator) -> None:
    views = ("fused", "audio", "video")
    weight, bias = 0.1 * rng.standard_normal((309, 768), np.float32), np.zeros(309, np.float32)
    frames = [
        {view: rng.standard_normal((1, 768), np.float32) + 2 * weight[label] for view in views}
        for label in rng.integers(309, size=ROUNDS * FRAMES)
    ]
    for name, kept in (("adapgc", views[:1]), ("adapgc against all three views", views)):
        reference = AdaPgc(torch.from_numpy(weight), torch.from_numpy(bias), kept)
        race(name, reference, create_calibrator("adapgc", weight, bias, views), frames)


def dota(rng: np.random.Generator) -> None:
    def unit(rows: np.ndarray) -> np.ndarray:
        return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)

    prompts, bias = unit(rng.standard_normal((1000, 512)) + 1), np.zeros(1000, np.float32)
    frames = [
        {"fused": unit(rng.standard_normal((1, 512)) + 4 * prompts[label])}
        for label in rng.integers(1000, size=ROUNDS * FRAMES)
    ]
    reference = Dota(torch.from_numpy(100 * prompts), torch.from_numpy(bias))
    race("dota", reference, create_calibrator("dota", 100 * prompts, bias), frames)


@click.command(help=__doc__)
@click.option("--threads", default=1)
def main(threads: int) -> None:
    torch.set_num_threads(threads)
    print(f"{processor()}, {threads} thread(s), float32")
    with threadpool_limits(threads, "blas"):
        adapgc(np.random.default_rng(0))
        dota(np.random.default_rng(0))


if __name__ == "__main__":
    main()
