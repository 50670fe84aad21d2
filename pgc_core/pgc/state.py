"""All that pgc has learned."""

from dataclasses import dataclass

import numpy as np

from pgc_core.arrays import Numbers
from pgc_core.pgc.fit import Fit
from pgc_core.pgc.frames import Frames, Heads
from pgc_core.pgc.memory import Memory
from pgc_core.pgc.options import PgcOptions
from pgc_core.pgc.prior import Prior


@dataclass
class PgcState:
    memory: Memory
    fit: Fit
    prior: Prior
    scene: Frames  # the last frame that counted, and a spare row for the nearest in the memory
    usual_lengths: Numbers  # (views,)
    novelty: Numbers  # 0-d: gathered since a frame last counted
    turnover: Numbers  # 0-d: the share of recent frames that were unlike the one before
    outliers: int = 0  # in a row
    unfitted: int = 0  # frames since the last refit began
    untested: int = 0  # and since the last test for a change
    refit_steps: int = 0  # left to run

    @classmethod
    def empty(cls, heads: Heads, examples: int, options: PgcOptions) -> "PgcState":
        views = len(heads.views)
        return cls(
            Memory.empty(heads, examples, options),
            Fit.empty(heads, options.rank, examples > 0),
            Prior.empty(heads.classes),
            heads.blank(2),
            np.zeros(views),
            np.zeros(()),
            np.zeros(()),
        )
