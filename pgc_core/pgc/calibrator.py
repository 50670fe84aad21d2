"""pgc's steps in order: weigh a frame's evidence, choose and score a label, then learn."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pgc_core.arrays import Array, Numbers, probabilities, to_numpy
from pgc_core.calibrator import Calibrator, Features
from pgc_core.examples import Catalogue
from pgc_core.pgc import change, migration, scores, stored, teaching
from pgc_core.pgc.evidence import Evidence, weigh
from pgc_core.pgc.fit import Fit
from pgc_core.pgc.frames import Frames, Heads
from pgc_core.pgc.memory import KEY_WIDTH, Keys, Projected
from pgc_core.pgc.options import FEWEST_FRAMES, PgcOptions
from pgc_core.pgc.refit import Refit
from pgc_core.pgc.state import PgcState
from pgc_core.schema import Entry
from pgc_core.state_file import Snapshot

WHOLE_FRAME = 0.999  # of novelty, so that ten tenths make one despite rounding
CLASSES_A_FRAME = 15  # of a large head, which space its first refits as one frame would
QUICK_REFIT = 2**19  # numbers in the memory, up to which a whole refit runs in one frame


class Pgc(Calibrator[PgcState]):
    """The rows of one `step` are frames in order. `predict` judges each row on its own."""

    method = "pgc"
    Options = PgcOptions
    learns_examples = True
    takes_batches = False

    @classmethod
    def state_numbers(cls, classes: int, width: int, views: int, options: Any) -> int:
        row = views * (width + classes + options.rank + 2) + classes + KEY_WIDTH
        refit = 6 * options.capacity * classes
        fit = views * (width + 2 * classes) * (options.rank + KEY_WIDTH)
        return options.capacity * row + refit + fit + views * classes * width

    @property
    def reliability(self) -> dict[str, float]:
        """Each view's share of the class signal in the last answer."""
        return self._shares

    def cut(self) -> None:
        self.state.prior.cut()

    def example_features(self, view: str) -> Numbers:
        memory, span = self.state.memory, self.layout.spans[self.views.index(view)]
        return to_numpy(memory.frames.features[: memory.examples, span])[self.catalogue.first_rows]

    def example_rows(self, number: int) -> dict[str, Numbers]:
        rows = np.flatnonzero([x.number == number for x in self.catalogue.examples])
        frames = self.state.memory.frames.take(rows)
        features, lengths = to_numpy(frames.features), to_numpy(frames.lengths)
        spans = enumerate(zip(self.views, self.layout.spans, strict=True))
        return {v: features[:, x] * lengths[:, [i]] for i, (v, x) in spans if lengths[:, i].any()}

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot.format_version == 1:
            features, labels = migration.drawn_frames(snapshot, self.options.capacity)
            if len(labels):
                frames = self.layout.frames(self._checked(features))
                self._adopt(frames, self.layout.array(np.eye(self.classes)[labels]))
            return
        self.catalogue = Catalogue(snapshot.labels, self.catalogue.known, snapshot.examples)
        self.state = state = self._initial_state()
        state.memory.end = snapshot.numbers[stored.ROWS]
        if not 0 <= state.memory.count <= self.options.capacity:
            raise ValueError("the memory has another size")
        super().restore(snapshot)
        state.refit_steps = min(state.refit_steps, len(self._refit().steps()))

    def _entries(self) -> dict[str, Entry]:
        return stored.entries(self.state)

    def _initial_state(self) -> PgcState:
        self._shares: dict[str, float] = {}
        self._repeats = 0
        self._leading: dict[tuple[str, ...], Array] = {}
        self.layout = Heads(self.heads, self.classes)
        self._keys = Keys(self.layout)
        return PgcState.empty(self.layout, len(self.catalogue.examples), self.options)

    def _predict(self, features: Features) -> Array:
        prior, answers = self.state.prior, []
        belief, turnover = prior.drawn(prior.belief), float(self.state.turnover)
        for row in _rows(features):
            evidence, *_ = self._weigh(row)
            answers.append(scores.answer(evidence, prior, belief, turnover, self.options))
        return self.layout.array(answers)

    def _step(self, features: Features, novelty: Mapping[str, float]) -> Array:
        new = sum(novelty.values()) / len(features)
        return self.layout.array([self._step_frame(row, new) for row in _rows(features)])

    def _projected(self, frames: Frames) -> Projected:
        heads = self.layout
        return Projected(frames, self._keys(heads, frames), self.state.fit.points(heads, frames))

    def _weigh(self, features: Features) -> tuple[Evidence, Projected, Array]:
        """Return a frame's evidence; and the frame and its logits, on the device."""
        heads, given = self.layout, tuple(features)
        if given not in self._leading:
            present = heads.array([[view in given for view in self.views]])
            self._leading[given] = heads.leading(present)[0, :]
        frame = self._projected(heads.frames(features))
        evidence, logits = weigh(heads, self.state, frame, self._leading[given], self.options)
        shares = zip(self.views, evidence.reliability.tolist(), strict=True)
        self._shares = {view: share for view, share in shares if view in features}
        return evidence, frame, logits

    def _step_frame(self, features: Features, novelty: float) -> Numbers:
        state, options, prior = self.state, self.options, self.state.prior
        evidence, frame, logits = self._weigh(features)
        if self._is_outlier(evidence.lengths):
            return evidence.frozen
        state.novelty += novelty
        is_whole = state.novelty >= WHOLE_FRAME
        state.novelty -= is_whole
        # A repeat leaves the state alone, but the next frame that counts knows of the stillness.
        self._repeats += not novelty and not evidence.variety
        if is_whole:
            kept = options.prior_frames / (1 + options.prior_frames)
            state.turnover *= kept ** (1 + self._repeats)
            state.turnover += (1 - kept) * evidence.variety
            self._repeats = 0
        has_moved = is_whole and evidence.from_scene >= options.repeat
        belief = prior.belief if has_moved else prior.previous
        answer = scores.answer(evidence, prior, belief, float(state.turnover), options)

        if state.refit_steps:
            self._refit().steps()[-state.refit_steps]()
            state.refit_steps -= 1
            frame = self._projected(frame.frames)  # as the subspace may have moved
        if has_moved:
            state.scene[0:1] = frame.frames
            prior.learn(evidence.logits, options)
            if evidence.from_memory >= options.repeat or not state.memory.count:
                state.usual_lengths = np.where(
                    evidence.lengths, evidence.lengths, state.usual_lengths
                )
                self._remember(frame, probabilities(logits))
        return answer

    def _is_outlier(self, lengths: Numbers) -> bool:
        """Tell whether a frame is zeros, or out of all proportion. If most are, start afresh."""
        state, limit = self.state, self.options.outlier
        pairs = zip(lengths.tolist(), state.usual_lengths.tolist(), strict=True)
        if not any(x and usual and not 1 / limit < x / usual < limit for x, usual in pairs):
            is_blank = not lengths.any()
            state.outliers *= is_blank
            return is_blank
        state.outliers += 1
        if state.outliers >= state.memory.count:
            state.usual_lengths[:], state.outliers = 0, 0
            self._start_afresh(0)
        return True

    def _remember(self, frame: Projected, label: Array) -> None:
        heads, state, memory, options = self.layout, self.state, self.state.memory, self.options
        if memory.count == options.capacity:
            memory.make_room(heads, max(1, int(options.capacity * min(options.growth, 0.5))))
        memory.put(memory.end, frame, label)
        state.unfitted += 1
        state.untested += 1
        if state.untested * change.PARTS >= options.window and memory.count >= 2 * options.window:
            state.untested = 0
            if change.has_changed(heads, state.fit, memory, options):
                self._start_afresh(options.window)
        # With a large head, a refit is dear however few the frames are.
        size = max(memory.count, heads.classes / CLASSES_A_FRAME)
        if state.unfitted >= max(2, options.growth * size) and not state.refit_steps:
            self._begin_refit()

    def _start_afresh(self, kept: int) -> None:
        """Forget all but the examples and the newest frames."""
        heads, state, memory = self.layout, self.state, self.state.memory
        memory.keep(heads, np.arange(memory.count - kept, memory.count))
        state.fit = Fit.empty(heads, self.options.rank, memory.examples > 0)
        state.prior.counts[:] = 0
        self._begin_refit(at_once=True)

    def _refit(self) -> Refit:
        return Refit(self.layout, self.state.memory, self.state.fit, self.options)

    def _begin_refit(self, at_once: bool = False) -> None:
        state, memory, heads = self.state, self.state.memory, self.layout
        state.unfitted = state.refit_steps = 0
        if memory.end < FEWEST_FRAMES:
            if memory.examples:
                frozen = heads.frozen(memory.frames[: memory.examples])
                teaching.fit_contrasts(heads, state.fit, memory, frozen, heads.zero, self.options)
            return
        steps = self._refit().steps()
        if at_once or memory.end * (heads.spans[-1].stop + heads.classes) <= QUICK_REFIT:
            for step in steps:
                step()
        else:
            state.refit_steps = len(steps)

    def _carry_over(
        self, earlier: "Pgc", catalogue: Catalogue, new: Features | None = None
    ) -> None:
        before, memory, listed = earlier.state, earlier.state.memory, earlier.catalogue
        kept = {example.number for example in catalogue.examples}
        rows = np.flatnonzero([example.number in kept for example in listed.examples])
        places = listed.places_in(catalogue.labels)
        self.catalogue = catalogue
        self.state = self._initial_state()
        heads, state, classes = self.layout, self.state, np.arange(self.classes)
        parts = [heads.rescored(memory.frames.take(rows))] + ([heads.frames(new)] if new else [])
        start = 0
        for part in parts:
            indices = [x.index for x in catalogue.examples[start : start + len(part)]]
            labels = heads.array(np.array(indices, float)[:, None] == classes)
            state.memory.put(start, self._projected(part), labels)
            start += len(part)

        sources = {place: index for index, place in enumerate(places) if place is not None}
        columns = np.array([sources.get(index, 0) for index in range(self.classes)])
        is_kept = np.isin(classes, list(sources))
        state.prior.counts = before.prior.counts[columns] * is_kept
        state.prior.belief[:] = before.prior.belief.sum(axis=1, keepdims=True) / self.classes
        state.prior.cut()
        seen = slice(max(memory.examples, memory.end - self.options.capacity), memory.end)
        frames = heads.rescored(memory.frames[seen])
        columns = self.xp.asarray(columns, device=self.device)
        labels = self.xp.take(memory.labels[seen, :], columns, axis=1) * heads.array(is_kept)
        self._adopt(frames, labels)

    def _adopt(self, frames: Frames, labels: Array) -> None:
        """Fill an empty memory with frames and their (n, classes) labels, and fit to it."""
        state = self.state
        unlabelled = self.xp.abs(1 - self.xp.sum(labels, axis=1, keepdims=True))
        labels = labels + unlabelled / self.classes
        state.memory.put(state.memory.examples, self._projected(frames), labels)
        if len(frames):
            state.usual_lengths = to_numpy(frames.lengths[-1, :]).astype(np.float64)
        if state.memory.end >= FEWEST_FRAMES:
            self._refit().fit_to_labels()
        self._begin_refit(at_once=True)


def _rows(features: Features) -> Iterator[Features]:
    for index in range(next(iter(features.values())).shape[0]):
        yield {view: rows[index : index + 1, :] for view, rows in features.items()}
