"""Gradient descent that can be stopped, and resumed to the same weights."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from pgc_export.runs import LossLog
from pgc_export.training.resume import Progress
from pgc_runtime.progress import progress

WARM_UP_SHARE = 0.05


def descend(
    model: nn.Module,
    optimisers: Sequence[Optimizer],
    next_losses: Callable[[], Mapping[str, Tensor]],
    steps: int,
    peak_rate: float,
    saved: Progress,
    stage: str,
) -> None:
    """`next_losses` draws a batch, with torch's generator alone."""
    parts: list[nn.Module | Optimizer] = [model, *optimisers]
    done, log = 0, LossLog(steps)
    if stored := saved.stages.get(stage):
        done, random_state, states = stored
        torch.set_rng_state(random_state)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    with saved.steps(stage) as between_steps:
        for step in progress(range(done + 1, steps + 1), "Training"):
            losses = next_losses()
            log.add(step, {name: loss.item() for name, loss in losses.items()})
            model.zero_grad()
            torch.stack(list(losses.values())).sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            rate = peak_rate * min(step / (WARM_UP_SHARE * steps), 1 - (step - 1) / steps)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = rate
                optimiser.step()
            between_steps((step, torch.get_rng_state(), [x.state_dict() for x in parts]))
