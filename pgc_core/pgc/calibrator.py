"""pgc behind the contract of every method: its examples, its state file and its answers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgc_core.arrays import TINY, Array, Numbers, probabilities, to_numpy
from pgc_core.calibrator import Calibrator, Features, one_by_one
from pgc_core.examples import Catalogue
from pgc_core.pgc import stored
from pgc_core.pgc.answer import answer
from pgc_core.pgc.frames import KEY_WIDTH, Heads
from pgc_core.pgc.options import PgcOptions
from pgc_core.pgc.state import FEWEST_NEW_FRAMES, State
from pgc_core.pgc.taught import Taught
from pgc_core.schema import Entry
from pgc_core.state_file import Snapshot

ADOPTING_ROUNDS = 2  # on frames that are taken over, so that the subspace and the labels settle
FOLDS = 16  # in which the examples are left out


class Pgc(Calibrator[State]):
    """The rows of one `step` are frames in order. `predict` judges each row on its own."""

    method = "pgc"
    Options = PgcOptions
    learns_examples = True
    takes_batches = False

    @classmethod
    def state_numbers(cls, classes: int, width: int, views: int, options: Any) -> int:
        row = views * (width + 2 * classes + 2) + 5 * classes + KEY_WIDTH  # with a refit's work
        return options.capacity * row + views * (width + classes) * (options.rank + 1)

    @classmethod
    def stored_options(cls, snapshot: Snapshot) -> dict[str, Any]:
        return stored.options(snapshot)

    @property
    def reliability(self) -> dict[str, float]:
        """Each view's share of the class signal in the last answer."""
        total = sum(self._signals.values())
        return {view: signal / total for view, signal in self._signals.items()}

    def cut(self) -> None:
        self.state.runs.is_cut, self.state.last_key = 1, np.zeros(KEY_WIDTH)

    def restrict(self, labels: Collection[str] | None) -> None:
        super().restrict(labels)
        self.state.barred = self._restricted(self._zeros(1, self.classes))

    def example_features(self, view: str) -> Numbers:
        features = to_numpy(self.state.taught.features[self.views.index(view), ...])
        return features[self.catalogue.first_rows, : self.heads[view].weight.shape[1]]

    def example_rows(self, number: int) -> dict[str, Numbers]:
        views = zip(self.heads.items(), to_numpy(self._rows_of({number})), strict=True)
        return {view: x[:, : head.weight.shape[1]] for (view, head), x in views if x.any()}

    def held_out_scores(self) -> Numbers:
        heads, catalogue, state = self.layout, self.catalogue, self.state
        indices = np.array([-1 if x.index is None else x.index for x in self.examples], int)
        shown, scores = (state.taught.features, state.taught.lengths), np.zeros(len(indices))
        rows = heads.take(shown[0] * shown[1], np.array(catalogue.first_rows, int))
        for fold in range(min(FOLDS, len(indices))):
            out = {x.number for x in self.examples[fold::FOLDS]}
            rest = (replace(x, index=None) if x.number in out else x for x in catalogue.examples)
            others = Taught(heads, replace(catalogue, examples=tuple(rest)), *shown)
            frames = heads.frames(rows[:, fold::FOLDS, :], [others.lookalikes])
            logits = others.contrast(heads, state.fit, self.options)(heads, frames)
            chances = probabilities(logits + heads.frozen(frames) + state.barred)
            chances = to_numpy(chances * (1 - others.is_new * (1 - others.is_taught)))
            scores[fold::FOLDS] = chances[np.arange(len(chances)), indices[fold::FOLDS]]
        return np.where(indices < 0, np.nan, scores)

    def restore(self, snapshot: Snapshot) -> None:
        heads, examples = self.layout, len(snapshot.examples)
        self.catalogue = Catalogue(snapshot.labels or self.labels, heads.known, snapshot.examples)
        if stored.is_earlier(snapshot):
            widths = [head.weight.shape[1] for head in self.heads.values()]
            views, labels = stored.earlier_frames(snapshot, widths, self.options.capacity)
            if len(labels):
                rows, labels = heads.padded(self._checked(views)), heads.array(labels[examples:])
                self._adopt(rows[:, :examples, :], rows[:, examples:, :], labels)
            return
        self.state = state = self._new_state(*map(heads.array, stored.examples(snapshot)))
        state.memory.count = snapshot.numbers[stored.COUNT]
        if not 0 <= state.memory.count <= self.options.capacity:
            raise ValueError("the memory has another size")
        super().restore(snapshot)
        state.steps_left = min(state.steps_left, heads.views + 2)

    def _entries(self) -> dict[str, Entry]:
        return stored.entries(self.state)

    def _initial_state(self) -> State:
        self.layout = heads = Heads(self.heads)
        self._signals: dict[str, float] = {}
        return self._new_state(*(heads.zeros(heads.views, 0, x) for x in (heads.width, 1)))

    def _new_state(self, features: Array, lengths: Array) -> State:
        taught = Taught(self.layout, self.catalogue, features, lengths)
        state = State(self.layout, taught, self.options)
        state.barred = self._restricted(state.barred)
        return state

    def _predict(self, features: Features) -> Array:
        return self._step_each([self], features, None)

    def _step(self, features: Features, novelty: Mapping[str, float]) -> Array:
        rows = one_by_one(features)
        return self.xp.concat([self._step_each([self], row, [novelty]) for row in rows])

    @classmethod
    def _step_each(
        cls,
        cameras: Sequence["Pgc"],
        features: Features,
        novelties: Sequence[Mapping[str, float]] | None,
    ) -> Array:
        heads, states = cameras[0].layout, [x.state for x in cameras]
        novelty = np.array([sum(x.values()) / len(x) for x in novelties]) if novelties else None
        scores, signals = answer(heads, states, heads.padded(features), novelty)
        for camera, row in zip(cameras, (signals[-len(cameras) :] + TINY**2).tolist(), strict=True):
            camera._signals = {x: y for x, y in zip(heads.heads, row, strict=True) if x in features}
        return heads.array(np.log(scores))

    def _rows_of(self, numbers: Collection[int]) -> Array:
        """Return the (views, rows, width) features of some examples, as they came."""
        rows = np.flatnonzero([x.number in numbers for x in self.catalogue.examples])
        heads, taught = self.layout, self.state.taught
        return heads.take(taught.features, rows) * heads.take(taught.lengths, rows)

    def _carry_over(
        self, earlier: "Pgc", catalogue: Catalogue, new: Features | None = None
    ) -> None:
        heads, memory = self.layout, earlier.state.memory
        examples = earlier._rows_of({x.number for x in catalogue.examples})
        if new:
            examples = self.xp.concat([examples, heads.padded(new)], axis=1)
        places = np.array(earlier.catalogue.places_in(catalogue.labels), float)
        moves = heads.array(places[:, None] == np.arange(len(catalogue.labels)))
        self.catalogue, frames = catalogue, memory.frames
        labels = memory.labels[: memory.count, :] @ moves
        self._adopt(examples, frames.features * frames.lengths, labels)

    def _adopt(self, examples: Array, rows: Array, labels: Array) -> None:
        """Start from the (views, n, width) features of examples, and of frames with soft labels."""
        heads = self.layout
        self.state = state = self._new_state(*heads.frames(examples)[:2])
        if not labels.shape[0]:
            return
        frames = heads.frames(rows, [state.taught.lookalikes])
        unlabelled = self.xp.abs(1 - self.xp.sum(labels, axis=1, keepdims=True))
        labels = labels + unlabelled * probabilities(heads.frozen(frames))
        even_odds = heads.zeros(labels.shape[0], 1) + 1 / 2
        state.memory.add(frames, labels, even_odds, to_numpy(heads.keys(frames)))
        for _ in range(ADOPTING_ROUNDS * (state.memory.count >= FEWEST_NEW_FRAMES)):
            state.refit(heads)
