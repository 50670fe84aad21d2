"""Classifiers from timm and transformers, cut before their last linear layer."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pgc_core import InputError
from pgc_core.head import Head
from pgc_export.backbones import Backbone, fingerprint, labelled_head, one_view
from pgc_export.pretrained import Pretrained, no_classifier
from pgc_export.registry import is_multi_label, read_config
from pgc_export.torch_graphs import TorchGraphs

MOST_HEADS = 2  # a distilled model averages two


def load_timm(checkpoint: str | None, labels: Path | None, multi_label: bool = False) -> Backbone:
    from pgc_export.pretrained.timm_model import TimmModel

    checkpoint = _given(checkpoint, "timm/resnet18.a1_in1k")
    model = TimmModel.open(checkpoint, classifier=True)
    return _declared("timm", model, checkpoint, labels, multi_label)


def load_hf(
    checkpoint: str | None,
    labels: Path | None,
    audio_seconds: float | None = None,
    templates: Path | None = None,
    descriptions: Path | None = None,
    multi_label: bool = False,
) -> Backbone:
    from pgc_export.backbones.zero_shot import load_clap
    from pgc_export.pretrained.hf_model import HfModel

    checkpoint = _given(checkpoint, "microsoft/resnet-50")
    config = read_config(checkpoint)
    if config.get("model_type") == "clap":
        if multi_label:
            raise InputError("--multi-label is not for labels as text; leave it out")
        return load_clap(checkpoint, labels, templates, descriptions)
    if templates or descriptions:
        raise InputError("--templates and --descriptions are for labels as text; leave them out")
    model = HfModel.open(checkpoint, classifier=True, seconds=audio_seconds)
    return _declared("hf", model, checkpoint, labels, multi_label or is_multi_label(config))


def _given(checkpoint: str | None, example: str) -> str:
    if not checkpoint:
        raise InputError(f"no model is given; give --checkpoint a folder, or a name like {example}")
    return checkpoint


def _declared(
    name: str, model: Pretrained, checkpoint: str, labels: Path | None, multi_label: bool
) -> Backbone:
    body, head = _split(model, checkpoint)
    multi_label &= len(head.bias) > 1
    head, names, remark = labelled_head(checkpoint, head, labels, model.labels)
    if (recipe := model.preprocessor.recipe).varies:
        remark = f"It hears up to {recipe.summary}; --audio-seconds changes that. {remark}".strip()
    weights_id = fingerprint(model.state_dict())
    parts = TorchGraphs(body), model.preprocessor, head, names, weights_id
    return one_view(name, *parts, remark=remark, multi_label=multi_label)


class _Body(nn.Module):
    """Gives what a classifier's last layers take, side by side, and averaged over positions."""

    def __init__(self, model: Pretrained, heads: list[nn.Module]) -> None:
        super().__init__()
        self.model, self.heads = model, heads

    def forward(self, inputs: Tensor) -> Tensor:
        taken, _ = _calls(self.model, self.heads, inputs)
        return torch.cat([_per_frame(layer, taken[layer]) for layer in self.heads], dim=1)

    image_tower = audio_tower = forward


def _per_frame(layer: nn.Module, x: Tensor) -> Tensor:
    if x.ndim == 2:
        return x
    return x.flatten(1, -2).mean(dim=1) if isinstance(layer, nn.Linear) else x.mean(dim=(2, 3))


def _calls(
    model: Pretrained, layers: list[Any], inputs: Tensor
) -> tuple[dict[Any, Tensor], Tensor]:
    """Return what each of the layers took, in the order of their calls, and the logits."""
    taken: dict[Any, Tensor] = {}
    with ExitStack() as hooks:
        for layer in layers:
            hook = layer.register_forward_pre_hook(lambda layer, x: taken.update({layer: x[0]}))
            hooks.callback(hook.remove)
        return taken, model.logits(inputs)


@torch.no_grad()
def _split(model: Pretrained, checkpoint: str) -> tuple[_Body, Head]:
    """Find the last layers that, by themselves, give the model's logits."""
    shape, generator = model.preprocessor.recipe.shape, torch.Generator().manual_seed(0)
    inputs = torch.randn(1, *shape, generator=generator)
    layers = [x for x in model.modules() if isinstance(x, nn.Linear | nn.Conv2d)]
    try:
        taken, logits = _calls(model, layers, inputs)
    except (RuntimeError, ValueError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"{checkpoint} does not take what its preprocessing gives ({cause}); check its files"
        ) from error
    last = [
        layer
        for layer in taken
        if len(layer.weight) == logits.shape[1] and math.prod(layer.weight.shape[2:]) == 1
    ]
    for count in range(1, min(len(last), MOST_HEADS) + 1):
        heads = last[-count:]
        weight = torch.cat([x.weight.flatten(1) for x in heads], dim=1) / count
        bias = sum((x.bias for x in heads if x.bias is not None), torch.zeros(len(weight))) / count
        features = torch.cat([_per_frame(layer, taken[layer]) for layer in heads], dim=1)
        if (features @ weight.T + bias - logits).norm() <= 1e-4 * logits.norm():
            return _Body(model, heads), Head(weight.numpy(), bias.numpy())
    raise no_classifier(checkpoint, "does not end in a linear layer")
