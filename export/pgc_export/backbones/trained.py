"""What pgc-train makes of pretrained encoders: a tower for each sensor, in one safetensors file."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from pgc_core import InputError
from pgc_core.head import Head
from pgc_export.backbones import TOWERS, Backbone, Preprocessor, class_labels, fingerprint
from pgc_export.pretrained.encoder import Encoder, restore_encoder
from pgc_export.registry import TRAINED_KEY
from pgc_export.torch_graphs import TorchGraphs
from pgc_runtime.bundle.manifest import Graph, Network
from pgc_runtime.data.labels import Label
from pgc_runtime.sensors.picture import Picture, Pixels

VERSION = 1
WIDTH = 512  # of joined blocks, once mixed; some calibrators cost its cube
SIZE_FLOOR = 0.25  # of the median size, so that a feature which the clips left idle stays small


class _Version(msgspec.Struct):
    version: int


class _Notes(_Version):
    labels: list[str]
    label_ids: list[str]
    encoders: dict[str, dict[str, Any]]  # by sensor, which also starts its tensors' names


class Tower(nn.Module):
    """An encoder, its features scaled to about 1 and perhaps narrowed, and their head."""

    scale: Tensor
    mix: Tensor | None
    head: nn.Linear

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.preprocessor = _uncropped(encoder.preprocessor.with_fixed_shape())
        self.recipe = self.preprocessor.recipe
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.encoder(inputs) * self.scale
        return features if self.mix is None else features @ self.mix

    def set_head(self, features: Tensor, weight: Tensor, bias: Tensor) -> None:
        """Take the encoder's (n, width) features, and a head on them.

        A block's output has a few huge features, which would decide every cosine on the device.
        They are not centred, since a fixed camera's would then be little but noise.
        """
        sizes = features.square().mean(dim=0).sqrt()
        sizes = sizes + SIZE_FLOOR * torch.maximum(sizes.median(), sizes.mean() / 10) + 1e-12
        weight, mix, width = weight * sizes, None, max(WIDTH, 2 * len(bias))
        if self.encoder.layer and len(sizes) > width:
            basis, shrink = _basis(features / sizes, weight, width), (width / len(sizes)) ** 0.5
            weight, mix = weight @ basis / shrink, (basis * shrink).float().contiguous()
        self.restore(1 / sizes, weight, bias, mix)

    def restore(self, scale: Tensor, weight: Tensor, bias: Tensor, mix: Tensor | None) -> None:
        self.register_buffer("scale", scale.float())
        self.register_buffer("mix", mix)
        self.head = nn.Linear(len(scale) if mix is None else mix.shape[1], len(bias))
        self.head.load_state_dict({"weight": weight, "bias": bias})
        self.to(next(self.encoder.parameters()).device)

    def tensors(self, dtype: torch.dtype = torch.float32) -> dict[str, Tensor]:
        used = {
            f"encoder.{name}": x.to(dtype) if x.is_floating_point() else x
            for name, x in self.encoder.used_tensors().items()
        }
        tensors = (
            used | dict(self.named_buffers(recurse=False)) | self.head.state_dict(prefix="head.")
        )
        return {f"{self.recipe.sensor}.{name}": x.cpu().clone() for name, x in tensors.items()}


def _basis(features: Tensor, weight: Tensor, width: int) -> Tensor:
    """Return (features' width, width) orthonormal columns that span the head's rows.

    So the logits stay as they are. Of the other directions half are the clips' main ones, and the
    rest are random, for what the site will show that the clips did not.
    """
    count = min((width - len(weight)) // 2, len(features))
    main = torch.svd_lowrank(features, count)[2]
    others = torch.randn(len(main), width - len(weight) - count)
    basis = torch.linalg.qr(torch.cat([weight.T, main.double(), others.double()], dim=1))[0]
    turn = torch.linalg.qr(torch.randn(width, width).double())[0]  # which evens out their sizes
    return basis @ turn


def _uncropped(preprocessor: Preprocessor) -> Preprocessor:
    """Squeeze in the whole picture. A model's own crop loses half of a wide camera's view."""
    own = preprocessor.recipe
    if not isinstance(own, Pixels):
        return preprocessor
    recipe = replace(own, resized=own.size, keeps_shape=False)

    def reference(picture: Picture) -> Any:
        image = Image.fromarray(picture).convert("L" if recipe.is_grey else "RGB")
        image = image.resize(recipe.size[::-1], Image.Resampling[recipe.resample.upper()])
        levels = np.atleast_3d(np.asarray(image))[..., :: -1 if recipe.bgr else 1] / 255
        return ((levels - recipe.mean) / recipe.deviation).transpose(2, 0, 1).astype(np.float32)

    return Preprocessor(recipe, reference)


def write_trained(
    path: Path, towers: Sequence[Tower], labels: Sequence[Label], dtype: torch.dtype
) -> None:
    encoders = {tower.recipe.sensor: tower.encoder.description for tower in towers}
    notes = _Notes(VERSION, [x.name for x in labels], [x.mid for x in labels], encoders)
    tensors = {name: x for tower in towers for name, x in tower.tensors(dtype).items()}
    if not all(x.isfinite().all() for x in tensors.values()):
        raise InputError("the weights overflow; leave out --half, or lower --learning-rate")
    path.write_bytes(save(tensors, {TRAINED_KEY: json.dumps(msgspec.structs.asdict(notes))}))


def read_trained(path: Path) -> tuple[list[Tower], list[Label]]:
    path.stat()  # raises, with its name, if it is not there
    try:
        with safe_open(path, "pt") as file:
            stated = json.loads(file.metadata()[TRAINED_KEY])
            if msgspec.convert(stated, _Version).version > VERSION:
                raise InputError(f"{path} is from a newer pgc-train; upgrade pgc-edge")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        notes = msgspec.convert(stated, _Notes)
        labels = [Label(*x) for x in zip(notes.labels, notes.label_ids, strict=True)]
        return [_tower(*x, tensors) for x in sorted(notes.encoders.items())], labels
    except InputError:
        raise
    except (SafetensorError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"{path} is no whole checkpoint of pgc-train ({cause}); copy it, or train, again"
        ) from error


def _tower(sensor: str, description: dict[str, Any], tensors: dict[str, Tensor]) -> Tower:
    prefix = f"{sensor}.encoder."
    own = {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}
    tower = Tower(restore_encoder(description, own))
    scale, weight, bias = (tensors[f"{sensor}.{x}"] for x in ("scale", "head.weight", "head.bias"))
    tower.restore(scale, weight, bias, tensors.get(f"{sensor}.mix"))
    return tower


def load(checkpoint: str | None, labels: Path | None) -> Backbone:
    if not checkpoint:
        raise InputError("no model is given; give --checkpoint the file that pgc-train wrote")
    towers, own = read_trained(Path(checkpoint))
    names, _ = class_labels(checkpoint, towers[0].head.out_features, labels, own)
    module, graphs, inputs, heads = nn.Module(), [], {}, {}
    for tower in towers:
        tensor, graph, view = TOWERS[tower.recipe.sensor]
        view = view if len(towers) > 1 else "fused"
        module.add_module(graph, tower)
        graphs.append(Graph(graph, [tensor], [view]))
        inputs[tensor] = tower.preprocessor
        heads[view] = Head(*(x.detach().numpy() for x in (tower.head.weight, tower.head.bias)))
    return Backbone(
        "trained",
        TorchGraphs(module.eval()),
        Network({name: x.recipe for name, x in inputs.items()}, graphs, sorted(heads)),
        {name: x.reference for name, x in inputs.items()},
        heads,
        names,
        fingerprint({name: x for tower in towers for name, x in tower.tensors().items()}),
    )
