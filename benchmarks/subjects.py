"""Subjects' events on labelled recordings: as they are, altered, and with cameras left out.

FOLDER has a JSON file for each recording, with its file's name in `recording`, the seconds in
which each of its `labels` is `present` or `absent`, and the labels that `never` occur.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from unittest.mock import patch

import click
import cv2
import numpy as np

from pgc_runtime import Classifier, EventDetector, Model
from pgc_runtime.inference.subjects import finder, looks, motion, scores, tracks
from pgc_runtime.media import read_moments
from tables import heading, row

STEP, LEEWAY, SETTLING = 0.2, 1.5, 2.0  # seconds
# Recordings that were made from one camera's pictures are left out together.
FAMILIES = [("path", "far", "night", "both", "highway")]
# Each of the constants that were tuned most, with a lower and a higher value.
RIVALS = [
    (motion, "CONTRAST", 0.07, 0.14),
    (scores, "RISE", 0.75, 2.5),
    (looks, "START", -0.75, -2.5),
    (tracks, "COAST", 0.6, 1.6),
]

Moments = Iterator[tuple[float, np.ndarray]]


def darkened(moments: Moments) -> Moments:
    rng = np.random.default_rng(0)
    for time, picture in moments:
        grey = 0.5 * cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) + rng.normal(0, 3, picture.shape[:2])
        yield time, grey.clip(0, 255).astype(np.uint8)


def shrunk(moments: Moments) -> Moments:
    for time, picture in moments:
        yield time, cv2.resize(picture, None, fx=0.7, fy=0.7, interpolation=cv2.INTER_AREA)


ALTERED: dict[str, tuple[float, Callable[[Moments], Moments]]] = {
    "as recorded": (STEP, iter),
    "mirrored": (STEP, lambda moments: ((time, x[:, ::-1]) for time, x in moments)),
    "at 70% of the size": (STEP, shrunk),
    "grey, half as bright and grainy": (STEP, darkened),
    "started 3 s late": (STEP, lambda moments: (x for x in moments if x[0] >= 3)),
    "a frame every 0.6 s": (0.6, iter),
}


@dataclass
class Counts:
    visits: int = 0
    found: int = 0
    labels: int = 0  # that are present in a recording
    covered: float = 0  # the sum of their shares of time
    false: int = 0
    empty: int = 0  # moments
    overrun: int = 0
    looks: int = 0  # runs of the model

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def merit(self) -> tuple[int, float]:
        """Missed visits and false events come first."""
        shares = self.covered / max(self.labels, 1) - self.overrun / max(self.empty, 1)
        return self.found - self.false, shares

    def cells(self) -> list[str]:
        covered, overrun = self.covered / max(self.labels, 1), self.overrun / max(self.empty, 1)
        found = f"{self.found} of {self.visits}"
        return [found, f"{covered:.0%}", str(self.false), f"{overrun:.1%}", str(self.looks)]


class Remembering:
    """Counts the crops that a finder encodes, and computes each only once."""

    def __init__(self) -> None:
        self.count, self._encode = 0, finder.Finder._encode
        self._features: dict[bytes, np.ndarray] = {}

    def __call__(self, owner: finder.Finder, crops: Sequence[np.ndarray]) -> list[np.ndarray]:
        keys = [hashlib.sha256(x.tobytes()).digest() for x in crops]
        new = {key: x for key, x in zip(keys, crops, strict=True) if key not in self._features}
        self._features.update(zip(new, self._encode(owner, [*new.values()]), strict=True))
        self.count += len(crops)
        return [self._features[key] for key in keys]


def counted(truth: dict, events: list[tuple[str, float, float]], times: np.ndarray) -> Counts:
    def within(spans: Sequence[Sequence[float]], leeway: float = 0) -> np.ndarray:
        starts, ends = np.reshape(spans, (-1, 2)).T[:, :, None]
        return ((starts - leeway <= times) & (times <= ends + leeway)).any(axis=0)

    counts = Counts(false=sum(label in truth["never"] for label, *_ in events))
    for label, known in truth["labels"].items():
        own = [span for name, *span in events if name == label]
        is_present = within(known["present"]) & (times >= times[0] + SETTLING)
        is_empty = within(known["absent"]) & ~within(known["present"], LEEWAY)
        present = times[is_present]
        for visit in np.split(present, np.flatnonzero(np.diff(present) > 1) + 1):
            if len(visit) and np.ptp(visit) >= 0.5:
                counts.visits += 1
                counts.found += bool((within(own) & within([visit[[0, -1]]], LEEWAY)).any())
        counts.labels += bool(len(present))
        counts.covered += within(own)[is_present].sum() / max(len(present), 1)
        counts.false += sum(bool(is_empty[within([span])].all()) for span in own)
        counts.empty += int(is_empty.sum())
        counts.overrun += int(within(own)[is_empty].sum())
    return counts


def played(model: Model, encode: Remembering, path: Path, alteration: str) -> Counts:
    truth, (step, alter) = json.loads(path.read_text()), ALTERED[alteration]
    moments = read_moments(path.parent / truth["recording"], None, step)
    classifier, encode.count = Classifier(model, watch="subjects"), 0
    detector, events, times = EventDetector(classifier.labels), [], []
    with patch.object(finder.Finder, "_encode", lambda *arguments: encode(*arguments)):
        for time, picture in alter((x.time, x.image) for x in moments):
            events += detector.update(classifier.step(picture, time=time), time)
            times.append(time)
    ends = [x for x in events + detector.end_all(times[-1]) if x.event == "end"]
    spans = [(x.label, x.start, x.since) for x in ends]
    return counted(truth, spans, np.arange(times[0], times[-1], 0.05)) + Counts(looks=encode.count)


@click.command(help=__doc__)
@click.argument("bundle", type=Path)
@click.argument("folder", type=Path)
@click.option("--device")
@click.option("--only", type=click.Choice(["altered", "left-out"]))
def main(bundle: Path, folder: Path, device: str | None, only: str | None) -> None:
    model, encode = Model(bundle, device=device), Remembering()
    paths = {x.stem: x for x in sorted(folder.glob("*.json"))}
    columns = "Visits found", "Their time covered", "False events", "Empty time covered", "Runs"

    def each(alteration: str = "as recorded") -> dict[str, Counts]:
        return {name: played(model, encode, path, alteration) for name, path in paths.items()}

    if only != "left-out":
        heading("Recordings", *columns)
        for alteration in ALTERED:
            row(alteration, sum(each(alteration).values(), Counts()).cells())
    if only == "altered":
        return
    heading("Constants", *columns)
    results = {"as shipped": each()}
    for module, name, *values in RIVALS:
        for value in values:
            with patch.object(module, name, value):
                results[f"`{name}` = {value}"] = each()
    for setting, counts in results.items():
        row(setting, sum(counts.values(), Counts()).cells())
    total = Counts()
    for camera in {next((x for x in FAMILIES if name in x), (name,)) for name in paths}:
        others = [name for name in paths if name not in camera]
        best = max(results.values(), key=lambda x: sum((x[n] for n in others), Counts()).merit())
        total = sum((best[name] for name in camera if name in best), total)
    row("the best of these on the other cameras", total.cells())


if __name__ == "__main__":
    main()
