"""Check calibrated fp16 frames on a GPU against the reference, and time them beside PyTorch.

Needs a CUDA build of torch. `--device cpu --size tiny` tries the script where there is no GPU.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import click
import numpy as np
import torch
from threadpoolctl import ThreadpoolController

import material
import tables
from pgc_core import create_calibrator
from pgc_core.arrays import to_numpy
from pgc_export.backbones import Backbone
from pgc_export.reference import reference_views
from pgc_runtime import Classifier, Frame, Model, step_all
from pgc_runtime.cli.bench import BATCH, SOUND_RATE, made_up_frame
from pgc_runtime.extras import gpu_name, require
from pgc_runtime.inference import parity
from pgc_runtime.media import Moment
from pgc_runtime.sensors.sound import Resampler
from timing import milliseconds, processor
from torch_rival import TorchRival

CAMERAS, DIFFERENT_FRAMES, SECONDS, HOP = 16, 67, 10, SOUND_RATE // 30
Frames = Callable[[int], Sequence[Frame]]  # of a round, one for each camera


def check(backbone: Backbone, model: Model, rival: TorchRival, frames: Sequence[Frame]) -> None:
    """Hold a batch and a single frame to the parity limits, and show that the rival is as close."""
    cameras = [Classifier(model) for _ in frames]
    ours = [x.features for x in step_all(cameras, frames)]
    theirs = [rival([frame]) for frame in frames]
    samples, expected = backbone.network.window_samples, []
    for frame in frames:
        sound = Resampler(SOUND_RATE)(frame.audio.mean(axis=1), last=True)[-(samples or 0) :]
        expected.append(reference_views(backbone, Moment(0, frame.image, sound)))
    for name, found in (("ours", ours), ("PyTorch", theirs)):
        rows = [{view: np.atleast_2d(x) for view, x in views.items()} for views in found]
        pairs = list(map(parity.Comparison, expected, rows))
        figures = parity.measure(pairs, backbone.heads)
        parity.enforce(
            figures, dict.fromkeys(figures, "fp16"), backbone.network, f"{name} is wrong"
        )
        lowest = min(x["lowest cosine"] for x in figures.values())
        print(f"{backbone.name}, {name}: lowest cosine to the fp32 reference {lowest:.6f}")


def compare(
    name: str, model: Model, rival: TorchRival, frames: Frames, rounds: int, new_sound: bool = True
) -> None:
    """Both go from frames in main memory to calibrated logits, a calibrator for each camera."""
    cameras = [Classifier(model) for _ in frames(0)]
    uncalibrated = [Classifier(model, "source") for _ in cameras]
    calibrators = [Classifier(model).calibrator for _ in cameras]
    blas, bundle = ThreadpoolController().select(user_api="blas"), model.bundle
    rival(frames(0))

    def calibrated(index: int) -> None:
        views = rival(frames(index + 1), new_sound)
        with blas.limit(limits=1):
            for row, calibrator in enumerate(calibrators):
                features = {view: rows[row : row + 1] for view, rows in views.items()}
                calibrator.step(features, None if new_sound else {"audio": 0, "fused": 0.5})

    def frozen(index: int) -> None:
        with blas.limit(limits=1):
            bundle.heads["fused"](rival(frames(index + 2), new_sound)["fused"])

    rivals = {
        "ours": lambda i: step_all(cameras, frames(i)),
        "with pgc": calibrated,
        "ours, frozen": lambda i: step_all(uncalibrated, frames(i)),
        "frozen": frozen,
    }
    cells = [
        f"{np.median(x):.2f} ms ({np.percentile(x, 99):.1f}), "
        f"{1e3 * len(cameras) / np.mean(x):,.0f}/s"
        for x in milliseconds(rivals, rounds, in_a_row=10).values()
    ]
    tables.row(name, cells)


def measure(backbone: Backbone, bundle: Path, device: str, rounds: int) -> None:
    rng, place = np.random.default_rng(0), "cpu" if device == "cpu" else "cuda"
    pool = [made_up_frame(rng, SECONDS * SOUND_RATE) for _ in range(DIFFERENT_FRAMES)]
    recording = np.concatenate(
        [frame.audio for frame in pool[: 2 + rounds * HOP // len(pool[0].audio)]]
    )
    model, rival = Model(bundle, device=device, batch=BATCH), TorchRival(backbone, pool[:1], place)
    check(backbone, model, rival, pool[: BATCH + 1])

    def new(index: int, count: int = 1) -> list[Frame]:
        return [pool[(index * count + camera) % len(pool)] for camera in range(count)]

    def hearing(index: int, hop: int) -> list[Frame]:
        return [new(index)[0]._replace(audio=recording[index * hop :][: SECONDS * SOUND_RATE])]

    tables.heading(backbone.name, "Ours", "PyTorch, then `pgc`", "Ours, frozen", "PyTorch, frozen")
    compare("one frame, all new", model, rival, new, rounds)
    if backbone.network.sound:
        compare("33 ms of new sound", model, rival, lambda i: hearing(i, HOP), rounds)
        compare("the same sound", model, rival, lambda i: hearing(i, 0), rounds, new_sound=False)
    rival = TorchRival(backbone, new(0, CAMERAS), place)
    compare(f"{CAMERAS} cameras, all new", model, rival, lambda i: new(i, CAMERAS), rounds // 4)
    print()


def calibrators_alone(backbone: Backbone, libraries: Sequence[str], rounds: int) -> None:
    views, rng = backbone.network.views, np.random.default_rng(0)
    head = backbone.heads["fused"]
    shape = (rounds + 1, len(views), 1, head.weight.shape[1])
    tables.heading("Median of a step", *libraries)
    for method in ("pgc", "adapgc"):
        steps = {}
        for xp in map(require, libraries):
            features = xp.asarray(rng.standard_normal(shape, np.float32))
            calibrator = create_calibrator(method, xp.asarray(head.weight), head.bias, views)
            steps[xp.__name__] = lambda i, x=calibrator, features=features: to_numpy(
                x.step(dict(zip(views, features[i], strict=True)))
            )
        with ThreadpoolController().limit(limits=1, user_api="blas"):
            tables.row(
                f"`{method}`",
                [f"{np.median(x):.2f} ms" for x in milliseconds(steps, rounds).values()],
            )


@click.command(help=__doc__)
@click.option("--device", default="cuda", type=click.Choice(["cuda", "tensorrt", "cpu"]))
@click.option("--size", default="full")
@click.option("--rounds", default=400)
def main(device: str, size: str, rounds: int) -> None:
    target = "cuda" if device == "cpu" else device
    print(processor() if device == "cpu" else f"{gpu_name()} and {processor()}")
    print("Each cell: the median (the 99th percentile), and frames a second from the mean\n")
    cav_mae, siglip = material.backbone(size), material.random_siglip(size)
    for backbone in (cav_mae, siglip):
        bundle = material.exported(f"{backbone.name}-{size}", lambda x=backbone: x, "fp16", target)
        with torch.no_grad():
            measure(backbone, bundle, device, rounds)
    calibrators_alone(cav_mae, ["numpy"] if device == "cpu" else ["numpy", "cupy"], rounds // 10)


if __name__ == "__main__":
    main()
