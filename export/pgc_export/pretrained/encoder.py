"""Any pretrained model as an encoder, cut at a layer of one's choice."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pgc_core import InputError
from pgc_export.pretrained import Pretrained
from pgc_export.registry import recognise

JOINED_BLOCKS = 3  # on ESC-10, two points better than one block, and as good as more


class Encoder(nn.Module):
    """Maps (n, *recipe.shape) to (n, width).

    With `layer` None that is the model's own summary. With 1 to `depth` it is the summaries of
    that block and those just below, side by side, and nothing above it runs or is exported.
    """

    def __init__(self, pretrained: Pretrained, layer: int | None = None) -> None:
        super().__init__()
        self.pretrained, self.layer, self.depth = pretrained, layer, len(pretrained.blocks)
        self.preprocessor = pretrained.preprocessor
        self.recipe = self.preprocessor.recipe
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        if self.layer is None:
            return self.pretrained.pooled(inputs)
        return joined(self.layers(inputs, self.layer), self.layer)

    image_tower = audio_tower = forward  # so that it can be a backbone's source as it is

    def layers(self, inputs: Tensor, last: int | None = None) -> dict[int | None, Tensor]:
        """Return, from one pass, each block's summary up to `last`, or all and the model's own."""
        found: dict[int | None, Tensor] = {}
        blocks = [self.pretrained.model.get_submodule(name) for name in self.pretrained.blocks]

        def keep(block: nn.Module, _inputs: object, output: Any) -> None:
            number = blocks.index(block) + 1
            found[number] = self._summary(output if isinstance(output, Tensor) else output[0])
            # The exporter cannot follow an exception, but drops what no output needs.
            if number == last and not torch.compiler.is_exporting():
                raise _Reached

        with ExitStack() as hooks, suppress(_Reached):
            for block in blocks:
                hooks.callback(block.register_forward_hook(keep).remove)
            found[None] = self.pretrained.pooled(inputs)
        return found

    @property
    def description(self) -> dict[str, Any]:
        """Plain values, which `restore_encoder` takes with the `used_tensors`."""
        return self.pretrained.description | {"layer": self.layer}

    @torch.no_grad()
    def used_tensors(self) -> dict[str, Tensor]:
        """Return the part of the state dict that `forward` reads."""
        state, was_training = self.state_dict(keep_vars=True), self.training
        blank = next(self.parameters()).new_zeros(1, *self.recipe.shape)
        with _Touched() as touched:
            self.eval()(blank)
        self.train(was_training)
        return {name: x.detach().contiguous() for name, x in state.items() if id(x) in touched.ids}

    def _summary(self, output: Tensor) -> Tensor:
        """The mean over positions, and the maximum, which keeps what is brief or small."""
        if output.ndim == 4 and not self.pretrained.channels_last:
            tokens, axis = output.flatten(2), 2
        else:
            tokens, axis = output.flatten(1, -2), 1
        return torch.cat([tokens.mean(dim=axis), tokens.amax(dim=axis)], dim=1)


def joined(summaries: Mapping[int | None, Tensor], layer: int | None) -> Tensor:
    """Return a layer's (n, width) features, from what `Encoder.layers` gave."""
    if layer is None:
        return summaries[None]
    blocks = range(max(layer - JOINED_BLOCKS, 0) + 1, layer + 1)
    return torch.cat([summaries[block] for block in blocks], dim=1)


class _Reached(Exception):
    """Ends a model's forward pass at the chosen layer."""


class _Touched(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for argument in (*args, *(kwargs or {}).values()):
            self.ids.update(map(id, argument if isinstance(argument, list | tuple) else [argument]))
        return func(*args, **(kwargs or {}))


def open_encoder(checkpoint: str, seconds: float | None = None) -> Encoder:
    """Load a timm or transformers model by name or from a folder, without any head that it has.

    `seconds` is the window of a model that hears, and means nothing to one that sees.
    """
    kind = recognise(checkpoint)
    if Path(checkpoint).is_file() and kind != "timm":
        raise InputError(f"{checkpoint} is a file; give a model's name, or its folder")
    if kind == "timm":
        from pgc_export.pretrained.timm_model import TimmModel

        return Encoder(TimmModel.open(checkpoint, classifier=False))
    from pgc_export.pretrained.hf_model import HfModel

    return Encoder(HfModel.open(checkpoint, classifier=False, seconds=seconds))


def restore_encoder(description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Encoder:
    """Build an encoder again, with no need of the network. Raise ValueError if they do not fit."""
    if description["library"] == "timm":
        from pgc_export.pretrained.timm_model import TimmModel

        encoder = Encoder(TimmModel.described(description), description["layer"])
    elif description["library"] == "cav-mae":
        from pgc_export.pretrained.cav_mae_tower import CavMaeTower

        encoder = Encoder(CavMaeTower.described(description), description["layer"])
    else:
        from pgc_export.pretrained.hf_model import HfModel

        encoder = Encoder(HfModel.described(description), description["layer"])
    shapes = [{name: x.shape for name, x in y.items()} for y in (encoder.used_tensors(), tensors)]
    if shapes[0] != shapes[1]:
        raise ValueError("its tensors are not those of the encoder that it describes")
    encoder.load_state_dict(tensors, strict=False)
    return encoder
