"""Fine-tune an encoder under the head that was fitted to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pgc_export.backbones.trained import Tower
from pgc_export.training import augment
from pgc_export.training.descent import descend
from pgc_export.training.frames import BATCHES
from pgc_export.training.probe import Targets
from pgc_export.training.resume import Progress
from pgc_export.training.settings import Settings
from pgc_runtime.sensors.sound import Sound

BATCH, RATE, WEIGHT_DECAY = 16, 2e-5, 0.05
PASSES, FEWEST_STEPS, MOST_STEPS = 5, 50, 2000  # the default length of a run

Shown = Sequence[NDArray[Any]]


def fine_tune(
    tower: Tower, shown: Shown, targets: Targets, settings: Settings, saved: Progress, stage: str
) -> None:
    """The tower stays in evaluation mode, since small batches would spoil its batch norms."""
    recipe, weights, wanted = tower.recipe, targets.weights, targets.doubted()

    def losses() -> dict[str, Tensor]:
        drawn = torch.multinomial(weights, BATCH, replacement=True)
        batch = [shown[index] for index in drawn.tolist()]
        if isinstance(recipe, Sound):
            rng = np.random.default_rng(int(torch.randint(2**31, ())))
            batch[::2] = [augment.vary_waveform(x, recipe.samples, rng) for x in batch[::2]]
        inputs = _inputs(tower, batch)
        if not isinstance(recipe, Sound):
            inputs[::2] = augment.vary_picture(inputs[::2])
        logits = _logits(tower, inputs, settings)
        return {recipe.sensor: functional.cross_entropy(logits, wanted[drawn])}

    steps = settings.steps or min(max(PASSES * len(shown) // BATCH, FEWEST_STEPS), MOST_STEPS)
    optimiser = torch.optim.AdamW(tower.parameters(), weight_decay=WEIGHT_DECAY)
    descend(tower, [optimiser], losses, steps, settings.learning_rate or RATE, saved, stage)


@torch.no_grad()
def logits_of(tower: Tower, shown: Shown, settings: Settings) -> Tensor:
    size = BATCHES[settings.device]
    starts = range(0, len(shown), size)
    return torch.cat(
        [_logits(tower, _inputs(tower, shown[x : x + size]), settings) for x in starts]
    )


def _inputs(tower: Tower, shown: Shown) -> Tensor:
    return torch.from_numpy(np.stack(list(map(tower.recipe, shown))))


def _logits(tower: Tower, inputs: Tensor, settings: Settings) -> Tensor:
    with torch.autocast(settings.device, torch.bfloat16, enabled=settings.bfloat16):
        features = tower(inputs.to(settings.device))
    return tower.head(features.float()).cpu()
