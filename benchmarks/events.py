"""Visits found, delay and false events on labelled recordings, watching subjects and the scene."""

import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np

from pgc_runtime.bundle.files import Bundle
from pgc_runtime.evaluation.counting import Stretches
from pgc_runtime.evaluation.truth import seconds_of

# Masks flicker as someone passes behind a thing, or skirts the picture's edge.
SHORTEST_GAP, SHORTEST_VISIT = 1.0, 0.5  # seconds

Row = tuple[Path, str, float | None, float | None]


def bridged(spans: Sequence[Sequence[float]]) -> np.ndarray:
    """Join spans across short gaps, and return their (n, 2) starts and ends."""
    reach = np.array([0, SHORTEST_GAP])
    joined = Stretches(np.reshape(spans, (-1, 2)) + reach)
    return (np.c_[joined.starts, joined.ends] - reach).round(3)


def rows_of(truth_file: Path, labels: Sequence[str]) -> Iterator[Row]:
    """Whatever the file calls neither present nor absent is marked as not labelled."""
    truth = json.loads(truth_file.read_text())
    recording = (truth_file.parent / truth["recording"]).resolve()
    yield recording, "", None, None
    for label in (x for x in labels if x not in truth["never"]):
        spans = truth["labels"].get(label, {"present": [], "absent": []})
        visits = [x for x in bridged(spans["present"]).tolist() if x[1] - x[0] >= SHORTEST_VISIT]
        yield from ((recording, label, start, end) for start, end in visits)
        known = Stretches(visits, spans["absent"])
        gaps = zip([0, *known.ends], [*known.starts, seconds_of(recording)], strict=True)
        yield from ((recording, f"{label}?", start, end) for start, end in gaps if start < end)


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("bundle", type=click.Path(exists=True, path_type=Path))
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
@click.option("--watch", "ways", multiple=True, default=["subjects", "scene"])
@click.option("--names", default="*", help="A pattern for the truth files to take.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Keep the reports here.")
def main(
    bundle: Path, folder: Path, flags: list[str], ways: list[str], names: str, output: Path | None
) -> None:
    """Each JSON file in FOLDER names its `recording`, gives the `present` and `absent` seconds of
    some `labels`, and lists those that `never` occur. FLAGS go to pgc eval.
    """
    labels = Bundle(bundle).manifest.labels
    rows = [row for path in sorted(folder.glob(f"{names}.json")) for row in rows_of(path, labels)]
    with tempfile.TemporaryDirectory() as scratch:
        (output := output or Path(scratch)).mkdir(parents=True, exist_ok=True)
        with (listing := output / "spans.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("file", "label", "start", "end"), *rows])
        for way in ways:
            command = [Path(sys.executable).with_name("pgc"), "eval", bundle, listing, *flags]
            subprocess.run([*command, "--watch", way, "-o", output / way], check=True)


if __name__ == "__main__":
    main()
