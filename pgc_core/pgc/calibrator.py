"""pgc for one camera, or for many at once: answer a frame, remember it, and refit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pgc_core.arrays import Array, Numbers, probabilities, to_numpy
from pgc_core.calibrator import Calibrator, Features
from pgc_core.examples import Catalogue
from pgc_core.pgc import stored
from pgc_core.pgc.frames import KEY_WIDTH, Frames, Heads, products
from pgc_core.pgc.likelihood import Parameters, Posterior, gathered, posterior
from pgc_core.pgc.memory import Memory
from pgc_core.pgc.options import PgcOptions
from pgc_core.pgc.refit import Refit
from pgc_core.pgc.runs import Runs, forward
from pgc_core.pgc.taught import Taught
from pgc_core.schema import Entry
from pgc_core.state_file import FORMAT_VERSION, Snapshot

WHOLE_FRAME = 0.999  # of novelty, so that ten tenths make one despite rounding
FEWEST_NEW_FRAMES = 2  # for a refit
QUICK_REFIT = 2**19  # numbers in the memory, up to which a whole refit runs in one frame
FOLDS = 16  # in which the examples are left out


@dataclass
class PgcState:
    taught: Taught
    memory: Memory
    fit: Parameters
    runs: Runs
    last_key: Numbers = field(default_factory=lambda: np.zeros(KEY_WIDTH))  # that was no repeat
    novelty: Numbers = field(default_factory=lambda: np.zeros(()))  # gathered toward a whole frame
    new_frames: int = 0  # since the last refit began
    steps_left: int = 0  # of that refit


class Pgc(Calibrator[PgcState]):
    """The rows of one `step` are frames in order. `predict` judges each row on its own."""

    method = "pgc"
    Options = PgcOptions
    learns_examples = True
    takes_batches = False

    @classmethod
    def state_numbers(cls, classes: int, width: int, views: int, options: Any) -> int:
        row = views * (width + classes + 2) + classes + KEY_WIDTH
        refit = (views + 4) * options.capacity * classes
        return options.capacity * row + refit + views * (width + classes) * (options.rank + classes)

    @classmethod
    def stored_options(cls, snapshot: Snapshot) -> dict[str, Any]:
        is_current = snapshot.format_version == FORMAT_VERSION
        return {
            x: y for x, y in snapshot.options.items() if is_current or x in stored.LASTING_OPTIONS
        }

    @property
    def reliability(self) -> dict[str, float]:
        """Each view's share of the class signal in the last answer."""
        return self._shares

    def cut(self) -> None:
        self.state.runs.is_cut, self.state.last_key = 1, np.zeros(KEY_WIDTH)

    def example_features(self, view: str) -> Numbers:
        rows = self.state.taught.features[
            self.views.index(view), :, : self.heads[view].weight.shape[1]
        ]
        return to_numpy(rows)[self.catalogue.first_rows]

    def example_rows(self, number: int) -> dict[str, Numbers]:
        rows = np.flatnonzero([x.number == number for x in self.catalogue.examples])
        views = zip(self.heads.items(), to_numpy(self._example_rows(rows)), strict=True)
        return {view: x[:, : head.weight.shape[1]] for (view, head), x in views if x.any()}

    def held_out_scores(self) -> Numbers:
        heads, catalogue, taught = self.layout, self.catalogue, self.state.taught
        listed = np.array([-1 if x.index is None else x.index for x in self.examples], int)
        scores, first = np.full(len(listed), np.nan), np.array(catalogue.first_rows, int)
        for fold in range(min(FOLDS, len(listed))):
            left_out = {x.number for x in self.examples[fold::FOLDS]}
            rest = (
                replace(x, index=None) if x.number in left_out else x for x in catalogue.examples
            )
            others = Taught(
                heads, replace(catalogue, examples=tuple(rest)), taught.features, taught.lengths
            )
            frames = _scored(heads, self._example_rows(first[fold::FOLDS]), [others])
            logits = others.logits(heads, frames, *self._contrast_of(others)) + heads.frozen(frames)
            is_named = self.xp.maximum(
                others.is_taught, heads.array(np.arange(self.classes) < heads.known)
            )
            chances = to_numpy(probabilities(self._restricted(logits)) * is_named)
            scores[fold::FOLDS] = chances[np.arange(len(chances)), listed[fold::FOLDS]]
        return np.where(listed < 0, np.nan, scores)

    def restore(self, snapshot: Snapshot) -> None:
        heads, labels = self.layout, snapshot.labels or self.labels
        self.catalogue = Catalogue(labels, heads.known, snapshot.examples)
        examples = len(snapshot.examples)
        if snapshot.format_version < FORMAT_VERSION:
            widths = [head.weight.shape[1] for head in self.heads.values()]
            views, labels = stored.earlier_frames(snapshot, widths, self.options.capacity)
            if len(labels):
                rows = heads.padded(self._checked(views))
                self._adopt(
                    rows[:, :examples, :], rows[:, examples:, :], heads.array(labels[examples:])
                )
            return
        features, lengths = (
            heads.array(snapshot.arrays[x]) for x in (stored.EXAMPLES, stored.EXAMPLE_LENGTHS)
        )
        self.state = state = self._empty_state(Taught(heads, self.catalogue, features, lengths))
        state.memory.count = snapshot.numbers[stored.COUNT]
        if not 0 <= state.memory.count <= self.options.capacity:
            raise ValueError("the memory has another size")
        super().restore(snapshot)
        state.steps_left = min(state.steps_left, heads.views + 2)

    def _entries(self) -> dict[str, Entry]:
        return stored.entries(self.state)

    def _initial_state(self) -> PgcState:
        self.layout = heads = Heads(self.heads)
        none = heads.zeros(heads.views, 0, heads.width), heads.zeros(heads.views, 0, 1)
        return self._empty_state(Taught(heads, self.catalogue, *none))

    def _empty_state(self, taught: Taught) -> PgcState:
        heads, classes, options = self.layout, self.classes, self.options
        self._shares: dict[str, float] = {}
        self._contrast: tuple[Array, Array] | None = None  # made when it is first needed
        memory = Memory(heads, classes, options.capacity)
        return PgcState(taught, memory, Parameters(heads, classes, options.rank), Runs(classes))

    def _predict(self, features: Features) -> Array:
        return _answer([self], features, None)

    def _step(self, features: Features, novelty: Mapping[str, float]) -> Array:
        count = next(iter(features.values())).shape[0]
        rows = ({x: y[row : row + 1, :] for x, y in features.items()} for row in range(count))
        return self.xp.concat([_answer([self], row, [novelty]) for row in rows])

    @classmethod
    def _step_each(
        cls, cameras: Sequence["Pgc"], features: Features, novelties: Sequence[Mapping[str, float]]
    ) -> Array:
        return _answer(cameras, features, novelties)

    def _contrast_of(self, taught: Taught) -> tuple[Array, Array]:
        fit = self.state.fit
        return taught.contrast(self.layout, fit.centres, float(fit.variety[0, 0]), self.options)

    def _lessons(self, frames: Frames) -> Array:
        """Return what the examples, and the choice of labels, add to (n, classes) logits."""
        taught = self.state.taught
        if taught.is_empty:
            return self._restricted(self._zeros(1, self.classes))
        self._contrast = self._contrast or self._contrast_of(taught)
        return self._restricted(taught.logits(self.layout, frames, *self._contrast))

    def _advance(self, novelty: Mapping[str, float], key: Numbers) -> tuple[bool, bool]:
        """Tell whether a whole frame's worth is new, and whether that differs from the last."""
        state = self.state
        state.novelty += sum(novelty.values()) / len(novelty) * key.any()
        if state.novelty < WHOLE_FRAME:
            return False, False
        state.novelty -= 1
        if has_moved := bool(np.square(key - state.last_key).sum() >= self.options.repeat):
            state.last_key = key.copy()
        return True, has_moved

    def _learn(self, frames: Frames, found: Posterior, row: int, key: Numbers | None) -> None:
        """Remember a row that has a `key`, unless its like is there, and go on with a refit."""
        state, memory, options = self.state, self.state.memory, self.options
        if key is not None and memory.distance(key) >= options.repeat:
            if memory.count == options.capacity:
                memory.make_room(self.layout)
            rows = slice(row, row + 1)
            memory.add(
                frames.rows(row, row + 1), found.labels[rows, :], found.none[rows, :], key[None]
            )
            state.new_frames += 1
        due = max(
            FEWEST_NEW_FRAMES, options.growth * min(memory.count - state.new_frames, options.window)
        )
        if not state.steps_left and state.new_frames >= due:
            state.new_frames, state.steps_left = 0, self.layout.views + 2
        if state.steps_left:
            size = memory.count * self.layout.views * (self.layout.width + self.classes)
            self._refit(state.steps_left if size <= QUICK_REFIT else 1)

    def _refit(self, steps: int) -> None:
        """Run so many steps of the round that is under way: the stream, each view, the labels."""
        state = self.state
        refit = Refit(self.layout, state.memory, state.fit, self.options)
        for _ in range(steps):
            state.steps_left -= 1
            if state.steps_left > self.layout.views:
                refit.fit_stream(state.taught, state.runs.in_runs)
                self._contrast = None
            elif state.steps_left:
                refit.fit_view(state.steps_left - 1, state.taught)
            else:
                refit.relabel(self._lessons(refit.frames))

    def _example_rows(self, rows: Numbers) -> Array:
        """Return (views, rows, width) features of examples, as they came."""
        heads, taught = self.layout, self.state.taught
        return heads.take(taught.features, rows) * heads.take(taught.lengths, rows)

    def _carry_over(
        self, earlier: "Pgc", catalogue: Catalogue, new: Features | None = None
    ) -> None:
        heads, memory, kept = (
            self.layout,
            earlier.state.memory,
            {x.number for x in catalogue.examples},
        )
        examples = earlier._example_rows(
            np.flatnonzero([x.number in kept for x in earlier.catalogue.examples])
        )
        if new:
            examples = self.xp.concat([examples, heads.padded(new)], axis=1)
        places = np.array(earlier.catalogue.places_in(catalogue.labels), float)
        labels = memory.labels[: memory.count, :] @ heads.array(
            places[:, None] == np.arange(len(catalogue.labels))
        )
        self.catalogue, frames = catalogue, memory.frames
        self._adopt(examples, frames.features * frames.lengths, labels)

    def _adopt(self, examples: Array, rows: Array, labels: Array) -> None:
        """Start from (views, n, width) features of examples, and of frames with (n, classes) labels."""
        heads, shown = self.layout, self.layout.frames(examples)
        self.state = state = self._empty_state(
            Taught(heads, self.catalogue, shown.features, shown.lengths)
        )
        if count := labels.shape[0]:
            frames = _scored(heads, rows, [state.taught])
            unlabelled = self.xp.abs(1 - self.xp.sum(labels, axis=1, keepdims=True))
            labels = labels + unlabelled * probabilities(heads.frozen(frames))
            state.memory.add(
                frames, labels, heads.zeros(count, 1) + 0.5, to_numpy(heads.keys(frames))
            )
        for _ in range(ADOPTING_ROUNDS * (count >= FEWEST_NEW_FRAMES)):
            state.steps_left = heads.views + 2
            self._refit(state.steps_left)


ADOPTING_ROUNDS = 2  # so that the subspace and the labels settle


def _scored(heads: Heads, rows: Array, taught: Sequence[Taught]) -> Frames:
    """Score (views, n, width) features for every class, those that only examples name too."""
    frames = heads.frames(rows)
    if not taught[0].lookalikes.shape[1]:
        return frames
    new = products(frames.logits, [x.lookalikes for x in taught])
    return frames._replace(logits=heads.xp.concat([frames.logits, new], axis=2))


def _answer(
    cameras: Sequence[Pgc], features: Features, novelties: Sequence[Mapping[str, float]] | None
) -> Array:
    """Return (n, classes) logits for one frame of each camera, which learn from `novelties`.

    Without those, the frames are all one camera's, and each stands alone.
    """
    first, states = cameras[0], [x.state for x in cameras]
    heads, options, xp, fits = first.layout, first.options, first.xp, [x.fit for x in states]
    frames = _scored(heads, heads.padded(features), [x.taught for x in states])
    count = frames.lengths.shape[1]
    lessons, votes = heads.zeros(count, first.classes), heads.zeros(count, first.classes)
    for index, (camera, state) in enumerate(zip(cameras, states, strict=True)):
        if camera.is_restricted or not state.taught.is_empty:
            rows = slice(index, index + count // len(cameras))
            own = frames.rows(rows.start, rows.stop)
            lessons[rows, :] = camera._lessons(own)
            votes[rows, :] = state.taught.votes(heads, own, state.fit.spreads, options)
    found = posterior(heads, fits, frames, lessons)
    variety = gathered(heads, fits, "variety") + 0 * found.none
    # A frame of none is as the head says, and the less surely the worse its best label fits.
    otherwise = found.head / (1 + found.shortfall) + variety * gathered(
        heads, fits, "log_frequencies"
    )
    signals = found.shares * (gathered(heads, fits, "separations") + 1e-6)
    parts = [
        found.labels,
        found.none,
        otherwise,
        votes,
        variety,
        signals[:, :, 0].T,
        heads.keys(frames),
    ]
    on_host = to_numpy(xp.concat(parts, axis=1)).astype(float)  # one reading for all
    labels, none, otherwise, votes, variety, signals, keys = np.split(
        on_host, np.cumsum([x.shape[1] for x in parts[:-1]]), axis=1
    )

    chances = np.concatenate([labels * (1 - none), none], axis=1)
    if novelties is not None:
        news = zip(cameras, novelties, keys, strict=True)
        is_whole, has_moved = np.array([x._advance(*rest) for x, *rest in news]).T
        powers = options.steady_power + variety[:, 0] * (1 - options.steady_power)
        chances = forward([x.runs for x in states], chances, powers, is_whole, has_moved, options)
        for row in np.flatnonzero(is_whole).tolist():
            cameras[row]._learn(frames, found, row, keys[row] if has_moved[row] else None)
    for camera, shares in zip(cameras, signals[-len(cameras) :].tolist(), strict=True):
        given = {
            view: x + 1e-12
            for view, x in zip(camera.views, shares, strict=True)
            if view in features
        }
        camera._shares = {view: x / sum(given.values()) for view, x in given.items()}

    named = chances[:, :-1] * (1 - options.misnamed * (1 - variety))
    scores = named + (1 - named.sum(axis=1, keepdims=True)) * probabilities(otherwise) + votes
    return heads.array(np.log(scores / scores.sum(axis=1, keepdims=True)))
