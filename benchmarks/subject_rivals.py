"""The processor time of finding subjects, against the same model on every moving crop, and DETR.

FOLDER is as for subjects.py. Ours runs in full. The rivals would take hours, so their work is
counted on the same frames, and multiplied by its mean time on an even sample. DETR, in PyTorch,
gets only the frames in which something moves. Their finding of motion is not charged to them.
"""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import click
import numpy as np
import torch
import transformers

from pgc_runtime import Classifier, Model
from pgc_runtime.inference.subjects.crops import moving_crops
from pgc_runtime.inference.subjects.tracks import STEP
from pgc_runtime.media import read_moments
from tables import heading, row
from timing import processor

DETR = "facebook/detr-resnet-50"
SAMPLED = 8


def estimate(run: Callable[[np.ndarray], object], pictures: Sequence[np.ndarray]) -> float:
    sample = pictures[:: max(len(pictures) // SAMPLED, 1)]
    run(sample[-1])
    start = time.process_time()
    for picture in sample:
        run(picture)
    return (time.process_time() - start) / len(sample) * len(pictures)


@click.command(help=__doc__)
@click.argument("bundle", type=Path)
@click.argument("folder", type=Path)
@torch.no_grad()
def main(bundle: Path, folder: Path) -> None:
    torch.set_num_threads(1)
    model, ours, crops, frames = Model(bundle, threads=1), 0.0, [], []
    for path in sorted(folder.glob("*.json")):
        video = folder / json.loads(path.read_text())["recording"]
        pictures = {x.time: x.image for x in read_moments(video, None, STEP)}
        classifier, start = Classifier(model, watch="subjects"), time.process_time()
        for seconds, picture in pictures.items():
            classifier.step(picture, time=seconds)
        ours += time.process_time() - start
        moving = list(moving_crops(pictures.items()))
        crops += [x.picture for x in moving]
        frames += [pictures[x] for x in sorted({x.time for x in moving})]

    detr = transformers.AutoModelForObjectDetection.from_pretrained(DETR).eval()
    prepare = transformers.AutoImageProcessor.from_pretrained(DETR)

    def detect(**options: bool) -> Callable[[np.ndarray], object]:
        return lambda picture: detr(**prepare(picture.copy(), return_tensors="pt", **options))

    print(processor())
    heading("Way", "Runs of the model", "Processor time", "Times ours")
    row("ours", ["", f"{ours:,.0f} s", "1"])
    for name, run, pictures in (
        ("every moving crop", Classifier(model, "source").predict, crops),
        ("DETR, as published", detect(), frames),
        ("DETR, at the recordings' size", detect(do_resize=False), frames),
    ):
        spent = estimate(run, pictures)
        row(name, [f"{len(pictures):,}", f"{spent:,.0f} s", f"{spent / ours:.1f}"])


if __name__ == "__main__":
    main()
