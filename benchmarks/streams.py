"""Labelled feature streams for the calibrators' benchmarks and tests.

`Model` imitates an audio-visual classifier: related classes, noise with a steep spectrum, a large
common mean, a final normalisation, and a head fitted to clean frames and calibrated on them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgc_core import Calibrator, create_calibrator
from pgc_core.arrays import log_softmax, softmax

VIEWS = ("fused", "audio", "video")
NO_LABEL = -1
BATCH = 16  # as in the papers; pgc takes the rows one by one, however many come
CONDITIONS = {"clean": (0, 0), "audio": (0.9, 0), "video": (0, 0.9), "both": (0.6, 0.6)}  # damage
Numbers = NDArray[Any]
Rng = np.random.Generator


@dataclass(frozen=True)
class Stream:
    weight: Numbers  # (classes, width)
    bias: Numbers  # (classes,)
    views: dict[str, Numbers]  # (frames, width) each
    labels: Numbers  # (frames,)
    counted: Numbers  # (frames,): whether the frame counts toward accuracy

    @classmethod
    def load(cls, path: Path) -> "Stream":
        """Read an .npz of `weight`, `bias`, `labels`, `fused` and perhaps `audio` and `video`."""
        with np.load(path) as file:
            views = {view: file[view].astype(np.float32) for view in VIEWS if view in file}
            return cls(file["weight"], file["bias"], views, file["labels"], file["labels"] >= 0)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, frames: Any) -> "Stream":
        views = {view: rows[frames] for view, rows in self.views.items()}
        return replace(self, views=views, labels=self.labels[frames], counted=self.counted[frames])

    def only(self, *views: str) -> "Stream":
        return replace(self, views={view: self.views[view] for view in views})

    def uncounted(self) -> "Stream":
        return replace(self, counted=np.zeros(len(self), bool))

    def calibrator(self, method: str = "pgc", **options: Any) -> Calibrator[Any]:
        return create_calibrator(method, self.weight, self.bias, tuple(self.views), **options)

    def frozen(self) -> Numbers:
        return self.calibrator("source").predict(self.views)

    def adapted(self, method: str = "pgc") -> Numbers:
        """Return the logits of a new calibrator, which gets the frames a batch at a time."""
        calibrator, starts = self.calibrator(method), range(0, len(self), BATCH)
        return np.concatenate([calibrator.step(self[x : x + BATCH].views) for x in starts])

    def accuracy(self, logits: Numbers) -> float:
        return 100 * float(np.mean((logits.argmax(axis=1) == self.labels)[self.counted]))

    def gain(self, logits: Numbers) -> float:
        """Return the points of accuracy above the frozen model's."""
        return self.accuracy(logits) - self.accuracy(self.frozen())

    def calibration_error(self, logits: Numbers) -> float:
        """Return how far the top score is from the hit rate, in points, over ten bins of score."""
        top, hits = softmax(logits).max(axis=1), logits.argmax(axis=1) == self.labels
        excess, _ = np.histogram(top, bins=10, range=(0, 1), weights=top - hits)
        return 100 * float(np.abs(excess).sum()) / len(self)

    def false_alarms(self, logits: Numbers, recall: float) -> float:
        """Return the percentage of unlabelled frames that pass a threshold on the top score.

        The threshold lets through `recall` of as many events as the frozen model can get right.
        """
        top = log_softmax(logits.astype(np.float64)).max(axis=1)
        wanted = int(recall * np.sum(self.frozen().argmax(axis=1) == self.labels))
        found = np.sort(top[logits.argmax(axis=1) == self.labels])[::-1]
        threshold = found[wanted] if wanted < len(found) else -np.inf
        return 100 * float(np.mean(top[self.labels == NO_LABEL] >= threshold))


def joined(parts: Sequence[Stream]) -> Stream:
    return replace(
        parts[0],
        views={view: np.concatenate([p.views[view] for p in parts]) for view in parts[0].views},
        labels=np.concatenate([part.labels for part in parts]),
        counted=np.concatenate([part.counted for part in parts]),
    )


class Sensor:
    """One sensor's features before the final normalisation."""

    def __init__(self, rng: Rng, meanings: Numbers, basis: Numbers, clarity: float) -> None:
        self.rng, self.basis = rng, basis
        self.means = clarity * (0.8 * meanings + 0.6 * self.noise(len(meanings), steepness=0.3))

    def noise(self, count: int, steepness: float = 0.5, rng: Rng | None = None) -> Numbers:
        """Return (count, width) rows of about unit length, with a power-law spectrum."""
        spectrum = (np.arange(len(self.basis), dtype=np.float32) + 8) ** -steepness
        draws = (rng or self.rng).standard_normal((count, len(self.basis)), np.float32)
        return draws * (spectrum / np.linalg.norm(spectrum)) @ self.basis

    def sense(self, labels: Numbers, damage: float, kind: int) -> Numbers:
        """Damage, from 0 to 1, dims and distorts the classes, adds noise and shifts every frame."""
        condition, count = np.random.default_rng(kind), len(labels)
        lookalikes = self.means[condition.integers(len(self.means), size=3)]
        shift = lookalikes.sum(axis=0) / 2 + self.noise(1, rng=condition) / 2
        distortion = self.noise(len(self.means), 0.3, condition) * np.linalg.norm(self.means[0])
        means = (1 - 0.6 * damage) * self.means + 0.3 * damage * distortion
        visibility = self.rng.gamma(6, 1 / 6, (count, 1))
        confusion = self.rng.exponential(0.25, (count, 1)) * self.rng.choice(means, count)
        clutter = self.rng.standard_normal((count, 4)) @ self.noise(4, rng=condition) / 3
        rows = visibility * means[labels] + confusion + self.noise(count)
        return (rows + damage * (1.3 * shift + clutter)).astype(np.float32)


class Model:
    def __init__(self, classes: int, width: int, seed: int = 0) -> None:
        self.classes, self.rng = classes, np.random.default_rng(seed)
        basis = np.linalg.qr(self.rng.standard_normal((width, width)))[0].astype(np.float32)
        draw = Sensor(self.rng, np.zeros((classes, width), np.float32), basis, 0).noise
        families = draw(classes // 4 + 1, 0.4)
        meanings = 0.6 * self.rng.choice(families, classes) + 0.8 * draw(classes, 0.3)
        clarity = 1.8 * np.sqrt(np.log(classes + 2) / width**0.85)
        self.sensors = [Sensor(self.rng, meanings, basis, clarity * x) for x in (0.9, 1.1)]
        self.common, self.mixer = draw(1), self.rng.permutation(width)
        self._fit_head(max(2000, 20 * classes))

    def stream(self, frames: int, audio: float = 0, video: float = 0, kind: int = 0) -> Stream:
        """Return shuffled, balanced frames, with each sensor damaged from 0 to 1."""
        labels = self.rng.permutation(frames) % self.classes
        views = self._features(labels, audio, video, kind)
        return Stream(self.weight, self.bias, views, labels, np.ones(frames, bool))

    def conditions(self, frames: int, kind: int = 0) -> dict[str, Stream]:
        return {name: self.stream(frames, *damage, kind) for name, damage in CONDITIONS.items()}

    def _features(
        self, labels: Numbers, audio: float = 0, video: float = 0, kind: int = 0
    ) -> dict[str, Numbers]:
        heard = self.sensors[0].sense(labels, audio, 2 * kind)
        seen = self.sensors[1].sense(labels, video, 2 * kind + 1)
        interaction = heard * seen[:, self.mixer] * np.sqrt(len(self.mixer), dtype=np.float32)
        raw = (0.7 * heard + 0.4 * seen + 0.2 * interaction, heard, seen)
        centred = {view: rows + self.common for view, rows in zip(VIEWS, raw, strict=True)}
        return {view: rows / rows.std(axis=1, keepdims=True) for view, rows in centred.items()}

    def _fit_head(self, frames: int) -> None:
        labels = np.arange(frames) % self.classes
        rows = self._features(labels)["fused"]
        means = np.stack(
            [rows[label :: self.classes].mean(axis=0) for label in range(self.classes)]
        )
        covariance = np.cov((rows - means[labels]).T)
        covariance += 3 * covariance.diagonal().mean() * np.eye(len(covariance))
        weight = np.linalg.solve(covariance, (means - means.mean(axis=0)).T).T
        bias = -np.sum(weight * (means + means.mean(axis=0)), axis=1) / 2
        logits = self._features(labels[:2000])["fused"] @ weight.T + bias
        sharpness = max(
            np.geomspace(0.1, 10, 30),
            key=lambda x: log_softmax(x * logits)[np.arange(2000), labels[:2000]].sum(),
        )
        self.weight, self.bias = ((sharpness * x).astype(np.float32) for x in (weight, bias))


def noisy(stream: Stream, like: Stream, noise: float, rng: Rng) -> Stream:
    """Add sensor noise, as a share of each feature's deviation in `like`."""
    views = {
        view: rows + noise * like.views[view].std(axis=0) * rng.standard_normal(rows.shape, "f4")
        for view, rows in stream.views.items()
    }
    return replace(stream, views=views)


def _ranks(stream: Stream, rng: Rng) -> Numbers:
    """Give each frame its class's place, from 0 to below 1, in a random order of the classes."""
    return rng.permutation(len(stream.weight))[stream.labels] / len(stream.weight)


def long_tail(stream: Stream, rng: Rng) -> Stream:
    return stream[rng.random(len(stream)) < 20.0 ** -_ranks(stream, rng)]


def few(stream: Stream, rng: Rng) -> Stream:
    return stream[_ranks(stream, rng) < 0.2]


def by_class(stream: Stream, rng: Rng) -> Stream:
    return stream[np.argsort(_ranks(stream, rng), kind="stable")]


def bursts(stream: Stream, rng: Rng) -> Stream:
    runs = np.arange(len(stream) // 10 * 10).reshape(-1, 10)
    return by_class(stream, rng)[rng.permutation(runs).ravel()]


def lingering(stream: Stream, rng: Rng) -> Stream:
    return noisy(stream[np.arange(len(stream)) // 5], stream, 0.05, rng)


def interrupted(background: Stream, events: Stream, run: int, rng: Rng) -> Stream:
    """Break the background, whose frames come again and again, by runs of one class: one in ten."""
    parts = []
    for label in rng.choice(events.labels, 210 // run):
        parts.append(background[rng.integers(len(background), size=9 * run)].uncounted())
        parts.append(events[rng.permutation(np.flatnonzero(events.labels == label))[:run]])
    return joined(parts)


def rare(stream: Stream, rng: Rng) -> Stream:
    usual = _ranks(stream, rng) == 0
    return interrupted(stream[usual], stream[~usual], 3, rng)


def dominated(stream: Stream, label: int, share: float, rng: Rng) -> Stream:
    """Let one class be this share of 600 frames, in no order. Its frames come again, with noise."""
    is_common = stream.labels == label
    chances = np.where(is_common, share / is_common.sum(), (1 - share) / (~is_common).sum())
    return noisy(stream[rng.choice(len(stream), 600, p=chances)], stream, 0.3, rng)


ORDERS: dict[str, Callable[[Stream, Rng], Stream]] = {
    "shuffled": lambda stream, rng: stream,
    "long-tail": long_tail,
    "few": few,
    "bursts": bursts,
    "sorted": by_class,
    "lingering": lingering,
    "rare": rare,
}


def after_static_scene(stream: Stream, before: int, still: int, noise: float, rng: Rng) -> Stream:
    """Show `before` ordinary frames, one scene for `still` frames, then the rest, which count."""
    scene = noisy(stream[np.full(still, before)], stream, noise, rng)
    return joined([stream[:before].uncounted(), scene.uncounted(), stream[before + 1 :]])


def filmed(stream: Stream, frames: int, rng: Rng) -> Stream:
    """Show each clip for `frames` frames, fading into the next. Only unmixed frames count."""
    times = np.arange((len(stream) - 1) * frames + 1) / frames
    before, after = stream[np.floor(times).astype(int)], stream[np.ceil(times).astype(int)]
    share = (times % 1).astype(np.float32)[:, None]
    views = {view: x + share * (after.views[view] - x) for view, x in before.views.items()}
    return noisy(replace(before, views=views, counted=times % 1 == 0), stream, 0.02, rng)


def with_faults(stream: Stream, before: int, count: int, factor: float) -> Stream:
    """After `before` frames, put in `count` that are multiplied by `factor` and do not count."""
    views = {view: np.float32(factor) * rows for view, rows in stream[:count].views.items()}
    faults = replace(stream[:count].uncounted(), views=views)
    return joined([stream[:before], faults, stream[before:]])


def unknown_background(stream: Stream, unknown: int, run: int, rng: Rng) -> Stream:
    """Take some classes out of the head, and let their frames be nine in ten."""
    kept = np.sort(rng.permutation(len(stream.weight))[unknown:])
    known = np.isin(stream.labels, kept)
    labels = np.where(known, np.searchsorted(kept, stream.labels), NO_LABEL)
    smaller = replace(stream, weight=stream.weight[kept], bias=stream.bias[kept], labels=labels)
    return interrupted(smaller[~known], smaller[known], run, rng)


def lookalike_background(stream: Stream, likeness: float, run: int, rng: Rng) -> Stream:
    """Let nine frames in ten be an empty site that the head takes, in part, for one class."""
    resembled = stream.labels == rng.choice(stream.labels)
    views = {}
    for view, rows in stream.views.items():
        site = (1 - likeness) * rows.mean(axis=0) + likeness * rows[resembled].mean(axis=0)
        views[view] = np.broadcast_to(site, rows.shape)
    empty = replace(stream, views=views, labels=np.full(len(stream), NO_LABEL))
    return interrupted(noisy(empty, stream, 0.5, rng), stream, run, rng)


JUNK = ("noise", "constant", "another clip", "wrong class", "noisy copy")


def with_junk_views(stream: Stream, junk: str, rng: Rng) -> Stream:
    """Keep the fused view, and make the others one of JUNK."""
    fused = replace(stream, views=dict.fromkeys(stream.views, stream.views["fused"]))
    if junk == "wrong class":
        following = (stream.labels + 1) % len(stream.weight)
        other = stream[[rng.choice(np.flatnonzero(stream.labels == c)) for c in following]]
    elif junk == "another clip":
        other = stream[rng.permutation(len(stream))]
    elif junk == "noisy copy":
        other = noisy(fused, fused, 3, rng)
    else:
        other = noisy(stream[np.zeros(len(stream), int)], stream, 2 * (junk == "noise"), rng)
    return replace(stream, views=other.views | {"fused": stream.views["fused"]})
