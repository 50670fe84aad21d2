"""Train a whole CAV-MAE, on all three views."""

import torch
from torch import Tensor
from torch.nn import functional

from pgc_export.training import augment
from pgc_export.training.descent import descend
from pgc_export.training.examples import Examples
from pgc_export.training.resume import Progress
from pgc_export.training.settings import Settings
from pgc_models.cav_mae import CavMae

BATCH_NUMBERS, SMALLEST_BATCH, LARGEST_BATCH = 2**22, 8, 96  # the first in tokens times width
FRESH_RATE, FINE_RATE = 2e-3, 1e-4
WEIGHT_DECAY = 0.05
BLANK_SHARE = 0.1  # of the frames lack a sound, as many a picture, and half as many both
PASSES, FEWEST_STEPS, MOST_STEPS = 40, 150, 4000  # the default length of a run


def fit_network(model: CavMae, examples: Examples, settings: Settings, saved: Progress) -> None:
    numbers = model.pos_embed_a.numel() + model.pos_embed_v.numel()
    batch = min(max(BATCH_NUMBERS // numbers, SMALLEST_BATCH), LARGEST_BATCH)
    usual = min(max(PASSES * len(examples.pairs) // batch, FEWEST_STEPS), MOST_STEPS)
    steps = settings.steps or usual
    from_nothing = not settings.starts
    peak = settings.learning_rate or (FRESH_RATE if from_nothing else FINE_RATE)
    optimisers, device = _optimisers(model, from_nothing), model.pos_embed_a.device

    def losses() -> dict[str, Tensor]:
        fbank, pixels, wanted = _draw(examples, batch, model.size.classes)
        with torch.autocast(device.type, torch.bfloat16, enabled=settings.bfloat16):
            views = model(fbank.to(device), pixels.to(device))
        return {
            view: functional.cross_entropy(model.head(views[view].float()), x.to(device))
            for view, x in wanted.items()
        }

    descend(model, optimisers, losses, steps, peak, saved, "network")


def _optimisers(model: CavMae, from_nothing: bool) -> list[torch.optim.Optimizer]:
    """From nothing, Muon trains the blocks' matrices; it is not meant for the other tensors."""
    named = dict(model.named_parameters())
    matrices = [named.pop(key) for key in list(named) if "blocks" in key and named[key].ndim == 2]
    others = torch.optim.AdamW(named.values(), weight_decay=0)
    if from_nothing:
        return [
            torch.optim.Muon(matrices, weight_decay=WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
            others,
        ]
    return [torch.optim.AdamW(matrices, weight_decay=WEIGHT_DECAY), others]


def _draw(examples: Examples, batch: int, classes: int) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """Pair any sound of a class with any picture of it, every class equally often.

    Returns filterbanks, pixels and each view's (n, classes) target. A view with nothing to go on
    is taught to be unsure.
    """
    targets = torch.randint(classes, (batch,))
    fbank, pixels = examples.inputs(examples.sounds.draw(targets), examples.pictures.draw(targets))
    fbank = augment.vary_sound(fbank, -examples.filterbank.mean / examples.filterbank.deviation)
    pixels = augment.vary_picture(pixels)
    lot = torch.rand(batch) / BLANK_SHARE
    deaf, blind = lot < 1.5, (lot > 1) & (lot < 2.5)
    fbank = torch.where(deaf[:, None, None], augment.blank_sound(fbank), fbank)
    if blind.any():
        pixels[blind] = augment.blank_picture(pixels[blind])
    certain = functional.one_hot(targets, classes).float()
    blanks = {"fused": deaf & blind, "audio": deaf, "video": blind}
    return (
        fbank,
        pixels,
        {view: certain.masked_fill(x[:, None], 1 / classes) for view, x in blanks.items()},
    )
