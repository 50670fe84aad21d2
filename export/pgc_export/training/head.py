"""Fit only a CAV-MAE's head, to features that are computed once."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pgc_export.training.examples import Examples
from pgc_export.training.resume import Progress
from pgc_models.adapgc_gradient import VIEWS
from pgc_models.cav_mae import CavMae
from pgc_runtime.progress import progress

BATCH_NUMBERS = 2**20  # tokens times width
PRIOR_VARIANCE = 30  # of a logit, before any clip is seen


@torch.no_grad()
def features_of(model: CavMae, examples: Examples, saved: Progress, stage: str) -> Tensor:
    """Return (pairs, views, width) on the CPU."""
    size = max(BATCH_NUMBERS // (model.pos_embed_a.numel() + model.pos_embed_v.numel()), 1)
    done: list[Tensor] = saved.stages.setdefault(stage, [])
    left = math.ceil(len(examples.pairs) / size) - len(done)
    for inputs in progress(examples.batches(size, len(done)), "Computing features", left):
        views = model(*(x.to(model.pos_embed_a.device) for x in inputs))
        done.append(torch.stack([views[view] for view in VIEWS], dim=1).cpu())
        saved.store_if_due()
    return torch.cat(done)


def fit_head(model: CavMae, features: Tensor, targets: Tensor) -> float:
    """Fit one logistic regression to all views, every class counting equally. Returns its loss."""
    rows, wanted = features.flatten(0, 1).double(), targets.repeat_interleave(features.shape[1])
    centre = rows.mean(dim=0)
    scale = (features - features.mean(dim=0)).norm(dim=2).mean().clamp(min=1e-9)
    rows, balance = (rows - centre) / scale, 1 / torch.bincount(wanted).double()
    weight = rows.new_zeros(model.size.classes, rows.shape[1], requires_grad=True)
    bias = rows.new_zeros(model.size.classes, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        penalty = weight.square().sum() / (2 * PRIOR_VARIANCE * len(targets))
        total = functional.cross_entropy(rows @ weight.T + bias, wanted, balance) + penalty
        total.backward()
        return total.detach()

    if features.isfinite().all():
        optimiser.step(loss)
    model.head.load_state_dict({"weight": weight / scale, "bias": bias - weight @ centre / scale})
    return float(loss())
