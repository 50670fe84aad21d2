"""What each part of pgc is worth: points of accuracy over the frozen model, with it turned off.

DATA holds streams/ and cameras/. Each column is a situation that some part is there for.
"""

import json
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
from threadpoolctl import threadpool_limits

import streams
from pgc_core.arrays import softmax
from pgc_core.pgc.safeguards import Verdict
from streams import Stream
from tables import heading, row

FRAMES, OFF = 600, 1e-6


def replaced(target, replacement):
    return patch(f"pgc_core.pgc.{target}", replacement)


WITHOUT = {  # options, or a function in place of ours
    "(nothing)": {},
    "the shift": replaced("refit.Refit.fit_shift", lambda *_: None),
    "the Gaussians": dict.fromkeys(("steady_weight", "persistent_weight", "varied_weight"), OFF),
    "the frequencies": dict.fromkeys(("steady_power", "varied_power"), OFF),
    "the filter": replaced("answer.forward", lambda _, alone, *rest: alone),
    "the test of fit": {"margin": 1 / OFF},
    "the test of the stream": replaced("safeguards.judge", lambda *_: Verdict(1, 0, 0, 0)),
    "the sensors' views": {"explained": 1 / OFF},
    "the test of the views": {"explained": OFF, "slope_share": OFF},
    "the test of repeats": {"repeat": OFF, "crowding": OFF},
}


def camera(path: Path, condition: str, labels: int | list[str] = 3) -> Stream:
    """`labels` are names, or the number of one of the file's lists of them."""
    with np.load(path) as file:
        listed = json.loads(str(file["lists"]))[labels] if isinstance(labels, int) else labels
        weight = file["embeddings"][[list(file["names"]).index(x) for x in listed]]
        views, truth = {"fused": file[condition].astype(np.float32)}, file["labels"]
    return Stream(weight, 0 * weight[:, 0], views, truth, truth >= 0)


def situations(data: Path) -> dict[str, list[Stream]]:
    def load(*names):
        return [Stream.load(data / f"streams/{name}.npz") for name in names]

    rng, shifted = np.random.default_rng(0), load("dino_pacs-cartoon", "digits-rain")
    [clean], [many] = load("digits-clean"), load("objects-fog")
    return {
        "shuffled": [x[:FRAMES] for x in shifted],
        "bursts": [streams.bursts(x, rng)[:FRAMES] for x in shifted],
        "lingering": [streams.lingering(x, rng)[:FRAMES] for x in shifted],
        "few": [streams.few(many, rng)],
        "one class 85%": [streams.dominated(clean, 0, 0.85, rng)],
        "junk views": [streams.with_junk_views(clean[:300], "another clip", rng)],
        "camera": [camera(data / "cameras/room.npz", "night")[::2]],
    }


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
def main(data: Path) -> None:
    cases = situations(data)
    room = camera(data / "cameras/room.npz", "clean", ["a person", "a car", "a dog", "a parcel"])
    heading("Without", *cases, "false alarms, %")
    for name, change in WITHOUT.items():
        options, context = (change, nullcontext()) if isinstance(change, dict) else ({}, change)
        with context, threadpool_limits(1, "blas"):
            gains = [
                np.mean([x.gain(x.calibrator(**options).step(x.views)) for x in group])
                for group in cases.values()
            ]
            scores = softmax(room.calibrator(**options).step(room.views))[room.labels == 1]
        alarms = 100 * np.mean(scores.max(axis=1) >= 0.8)
        row(name, [*(f"{gain:+.1f}" for gain in gains), f"{alarms:.0f}"])


if __name__ == "__main__":
    main()
