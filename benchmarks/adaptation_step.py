"""A step of pgc-adapt against the literal reference's, at 309 classes. Full size needs 14 GB."""

import time

import click
import torch
from threadpoolctl import threadpool_limits

import material
from pgc_export.adaptation.adapt import BATCH
from pgc_export.adaptation.fast import FastAdaPgc
from pgc_models.adapgc_gradient import GradientAdaPgc, Parts, audio_is_reliable
from timing import processor


class Literal(GradientAdaPgc):
    def adapt(self, fbank: torch.Tensor, pixels: torch.Tensor) -> None:
        """The reference's `step`, less the second pass for an output that pgc-adapt never uses."""
        views = self.model(fbank, pixels)
        logits, scores = self.score(views)
        trust_audio = audio_is_reliable(scores)
        self.learn(logits, scores["fused"], views["audio"], views["video"], trust_audio)


def seconds_a_step(kind: type, size: str, steps: int) -> float:
    """The two would not fit in memory together, so they run one after the other."""
    model = material.random_model(size)
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    step, side = kind(model, Parts()).adapt, model.size.image_size
    start = clock()
    for _ in range(steps):
        step(torch.randn(BATCH, model.size.audio_rows, 128), torch.randn(BATCH, 3, side, side))
    return (clock() - start) / steps


@click.command(help=__doc__)
@click.option("--size", default="full")
@click.option("--steps", default=2)
@click.option("--threads", default=2)
def main(size: str, steps: int, threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # subnormal numbers would slow the reference unfairly
    with threadpool_limits(threads, "blas"):
        ours = seconds_a_step(FastAdaPgc, size, steps)
        literal = seconds_a_step(Literal, size, steps)
    print(
        f"{processor()}, {threads} thread(s), {size} size: reference {literal:.2f} s, "
        f"ours {ours:.2f} s, {literal / ours:.2f} times as fast"
    )


if __name__ == "__main__":
    main()
