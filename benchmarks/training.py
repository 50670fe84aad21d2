"""pgc-train on class folders of 5 s sounds, beside transformers' features and scikit-learn.

Each loads Whisper, decodes the clips, and picks a layer and a penalty over five folds. The first
rival crops Whisper's positions to the clips, as we do. The second pads to 30 s, as its manual does.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import click
import numpy as np
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from pgc_export.training.fit import train
from pgc_export.training.settings import Settings
from tables import row
from timing import processor

RATE, BATCH, TOKENS_A_SECOND = 16_000, 4, 50


def decoded(path: Path) -> np.ndarray:
    resampler = av.AudioResampler("flt", "mono", RATE)
    with av.open(path) as file:
        frames = [x for frame in file.decode(audio=0) for x in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


@torch.inference_mode()
def by_hand(data: Path, name: str, seconds: int) -> None:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    encoder = transformers.WhisperModel.from_pretrained(name).encoder
    tokens = encoder.config.max_source_positions = TOKENS_A_SECOND * seconds
    positions = encoder.embed_positions.weight[:tokens]
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions)
    paths, batches = sorted(data.glob("*/*")), []
    for first in range(0, len(paths), BATCH):
        sounds = [decoded(path) for path in paths[first : first + BATCH]]
        mel = extractor(sounds, sampling_rate=RATE, max_length=RATE * seconds, return_tensors="pt")
        states = encoder(mel.input_features, output_hidden_states=True).hidden_states[1:]
        batches.append(torch.stack([x[:, : 5 * TOKENS_A_SECOND].mean(dim=1) for x in states]))
    for features in torch.cat(batches, dim=1).numpy():
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        grid = {"logisticregression__C": [0.001, 0.01, 0.1, 1, 10]}
        search = GridSearchCV(model, grid, scoring="neg_log_loss")
        search.fit(features, [path.parent.name for path in paths])


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", default="openai/whisper-base")
@click.option("--clips", default=5, help="Of each class.")
@click.option("--threads", default=2)
@click.option("--padded/--no-padded", default=True, help="The second rival, which is slow.")
def main(data: Path, model: str, clips: int, threads: int, padded: bool) -> None:
    torch.set_num_threads(threads)
    transformers.WhisperModel.from_pretrained(model)  # downloads it, and imports its code
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(threads):
        part, output = Path(scratch, "data"), Path(scratch, "mine.pth")
        for folder in filter(Path.is_dir, data.iterdir()):
            (part / folder.name).mkdir(parents=True)
            for path in sorted(folder.iterdir())[:clips]:
                (part / folder.name / path.name).symlink_to(path.resolve())
        jobs: dict[str, Callable[[], object]] = {
            "pgc-train": lambda: train(part, output, Settings([model])),
            "pgc-train --bfloat16": lambda: train(part, output, Settings([model], bfloat16=True)),
            "by hand, cropped": lambda: by_hand(part, model, 5),
        }
        if padded:
            jobs["by hand, padded"] = lambda: by_hand(part, model, 30)
        print(f"{processor()}, {threads} thread(s), {len(list(part.glob('*/*')))} clips")
        row("", ["clock", "CPU time"])
        for name, job in jobs.items():
            start, used = time.perf_counter(), time.process_time()
            job()
            spent = time.perf_counter() - start, time.process_time() - used
            row(name, [f"{x:.1f} s" for x in spent])


if __name__ == "__main__":
    main()
