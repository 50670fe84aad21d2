"""A student beside its teacher on the second half of a video, whose first half it learned from."""

import time
from pathlib import Path

import click
import numpy as np

from pgc_runtime import Classifier
from pgc_runtime.media import read_moments
from tables import row
from timing import processor


@click.command(help=__doc__)
@click.argument("teacher", type=click.Path(exists=True))
@click.argument("student", type=click.Path(exists=True))
@click.argument("video", type=click.Path(exists=True, path_type=Path))
@click.argument("truth", type=click.Path(exists=True))
@click.option("--hop", default=0.5)
def main(teacher: str, student: str, video: Path, truth: str, hop: float) -> None:
    """TRUTH has `times` and `labels`: 0 for the first label, 1 for any other, -1 for unclear."""
    times, labels = (np.load(truth)[name] for name in ("times", "labels"))
    models = [Classifier(bundle, "source", threads=1) for bundle in (teacher, student)]
    wanted, answers, spent = [], [], np.zeros(2)
    for moment in read_moments(video, None, hop):
        if moment.time < times[-1] / 2:
            continue
        wanted.append(labels[np.abs(times - moment.time).argmin()])
        for index, model in enumerate(models):
            start = time.process_time()
            answers.append(model.predict(moment.image).logits.argmax())
            spent[index] += time.process_time() - start
    known, given = np.array(wanted), np.reshape(answers, (-1, 2)).T
    print(f"{processor()}, {len(known)} frames, of which {np.sum(known >= 0)} are clear")
    row("", ["right", "CPU time"])
    for name, found, seconds in zip(("teacher", "student"), given, spent, strict=True):
        right = np.mean(((found == 0) == (known == 0))[known >= 0])
        row(name, [f"{right:.1%}", f"{1e3 * seconds / len(known):.1f} ms"])
    print(f"They agree on {np.mean(given[0] == given[1]):.1%} of all frames")


if __name__ == "__main__":
    main()
