"""All that pgc has learned from one camera, and when it learns more."""

import numpy as np

from pgc_core.arrays import Array, Numbers
from pgc_core.pgc.frames import KEY_WIDTH, Frames, Heads
from pgc_core.pgc.likelihood import Parameters
from pgc_core.pgc.memory import Memory
from pgc_core.pgc.options import PgcOptions
from pgc_core.pgc.refit import Refit
from pgc_core.pgc.runs import Runs
from pgc_core.pgc.taught import Contrast, Taught

WHOLE_FRAME = 0.999  # of novelty, so that ten tenths make one despite rounding
FEWEST_NEW_FRAMES = 2  # for a refit
QUICK_REFIT = 2**19  # numbers in the memory, up to which a whole refit runs in one frame


class State:
    def __init__(self, heads: Heads, taught: Taught, options: PgcOptions) -> None:
        classes = taught.labels.shape[1]
        self.taught, self.options = taught, options
        self.memory = Memory(heads, classes, options.capacity)
        self.fit, self.runs = Parameters(heads, classes, options.rank), Runs(classes)
        self.barred = heads.zeros(1, classes)  # far below 0 for a label that is not to be chosen
        self.last_key = np.zeros(KEY_WIDTH)  # of the last frame that was no repeat
        self.novelty = np.zeros(())  # gathered toward a whole frame
        self.new_frames = 0  # since the last refit began
        self.steps_left = 0  # of that refit
        self._contrast: Contrast | None = None  # made when it is first needed

    def lessons(self, heads: Heads, frames: Frames) -> Array:
        """Return what the examples, and the choice of labels, add to (n, classes) logits."""
        if self.taught.is_empty:
            return self.barred
        self._contrast = self._contrast or self.taught.contrast(heads, self.fit, self.options)
        return self.barred + self._contrast(heads, frames)

    def advance(self, novelty: float, key: Numbers) -> tuple[bool, bool]:
        """Tell whether a whole frame's worth is new, and whether that differs from the last."""
        self.novelty += novelty * key.any()
        if self.novelty < WHOLE_FRAME:
            return False, False
        self.novelty -= 1
        if has_moved := bool(np.square(key - self.last_key).sum() >= self.options.repeat):
            self.last_key = key.copy()
        return True, has_moved

    def remember(self, heads: Heads, frame: Frames, labels: Array, none: Array) -> None:
        """Keep the frame that has just moved the scene on, unless its like is in the memory."""
        if self.memory.admits(heads, frame, self.last_key, self.options):
            if self.memory.count == self.options.capacity:
                self.memory.make_room(heads)
            self.memory.add(frame, labels, none, self.last_key[None])
            self.new_frames += 1

    def learn(self, heads: Heads) -> None:
        """Begin a refit if one is due, and go on with it."""
        count, options = self.memory.count, self.options
        due = min(
            max(FEWEST_NEW_FRAMES, options.growth * (count - self.new_frames)), options.interval
        )
        if self.steps_left or self.new_frames >= due:
            size = count * heads.views * (heads.width + self.barred.shape[1])
            self.refit(heads, at_once=size <= QUICK_REFIT)

    def refit(self, heads: Heads, at_once: bool = True) -> None:
        """Run the next step of a round, or all that are left: the stream, each view, the labels."""
        if not self.steps_left:
            self.new_frames, self.steps_left = 0, heads.views + 2
        refit = Refit(heads, self.memory, self.fit, self.taught, self.runs.in_runs, self.options)
        for _ in range(self.steps_left if at_once else 1):
            self.steps_left -= 1
            if self.steps_left > heads.views:
                refit.fit_stream()
                self._contrast = None
            elif self.steps_left:
                refit.fit_view(self.steps_left - 1)
            else:
                refit.relabel(self.lessons(heads, refit.frames))
