"""timm's models, by name or from a folder with a config.json."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import timm
from PIL import Image
from timm.data.config import resolve_data_config, resolve_model_data_config
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from timm.data.transforms_factory import create_transform
from torch import Tensor

from pgc_core import InputError
from pgc_export.backbones import Preprocessor
from pgc_export.pretrained import Pretrained, loading, no_classifier
from pgc_export.registry import read_config
from pgc_models.weights import WRAPPERS, CheckpointError, load_plain_data
from pgc_runtime.data.labels import Label
from pgc_runtime.sensors.picture import Pixels


class TimmModel(Pretrained):
    def __init__(self, model: Any, arguments: Mapping[str, Any]) -> None:
        super().__init__()
        self.model, settings = model, resolve_model_data_config(model)
        self.preprocessor, self.labels = timm_preprocessor(settings), _labels(model)
        self.description = {
            "library": "timm",
            "architecture": model.pretrained_cfg["architecture"],
            "arguments": dict(arguments) | {"num_classes": model.num_classes},
            "data": settings,
        }
        stages, modules = getattr(model, "feature_info", []), dict(model.named_modules())
        names = [x["module"] for x in getattr(stages, "info", stages)]
        self.blocks = [name for name in names if name in modules]
        self.channels_last = getattr(model, "output_fmt", None) == "NHWC"
        self.eval()

    @classmethod
    def open(cls, checkpoint: str, classifier: bool) -> "TimmModel":
        path, source = Path(checkpoint), "hf-hub:" * ("/" in checkpoint and ":" not in checkpoint)
        logging.getLogger("timm").setLevel(logging.ERROR)
        with loading(checkpoint, "timm"):
            if path.is_file():
                model, arguments = _from_training(path)
            else:
                name = f"local-dir:{path}" if path.is_dir() else source + checkpoint
                model = timm.create_model(name, pretrained=True)
                arguments = read_config(checkpoint.rpartition(":")[2]).get("model_args") or {}
        if classifier and not model.num_classes:
            raise no_classifier(checkpoint)
        return cls(model, arguments)

    @classmethod
    def described(cls, description: Mapping[str, Any]) -> "TimmModel":
        name, arguments = description["architecture"], description["arguments"]
        data = {x: tuple(y) if isinstance(y, list) else y for x, y in description["data"].items()}
        return cls(timm.create_model(name, pretrained_cfg_overlay=data, **arguments), arguments)

    def logits(self, inputs: Tensor) -> Tensor:
        return self.model(inputs)

    def pooled(self, inputs: Tensor) -> Tensor:
        return self.model.forward_head(self.model.forward_features(inputs), pre_logits=True)


def _from_training(path: Path) -> tuple[Any, dict[str, Any]]:
    """Return the model in a checkpoint of timm's train.py, and the arguments that build it.

    Averaged weights come first, as they are the ones that training scored.
    """
    try:
        stored = load_plain_data(path)
    except CheckpointError as error:
        raise InputError(str(error)) from error
    if not (isinstance(stored, dict) and stored.keys() >= {"arch", "state_dict"}):
        raise InputError(
            f"{path} does not say which architecture it is; give a checkpoint of timm's train.py, "
            "or a folder that timm.models._hub.save_for_hf wrote"
        )
    name = str(stored["arch"]).rpartition("/")[2]  # it may be a name on the hub
    if not timm.is_model(name):
        raise InputError(
            f"{path} holds a {name}, which timm {timm.__version__} does not have; "
            "export it to ONNX, and give that"
        )
    tensors = stored.get("state_dict_ema") or stored["state_dict"]
    state = {WRAPPERS.sub("", key): tensor for key, tensor in tensors.items()}
    flags: Any = getattr(stored.get("args"), "__dict__", stored.get("args") or {})
    colours = flags.get("in_chans") or (flags.get("input_size") or [3])[0]
    given = {"in_chans": colours, "global_pool": flags.get("gp"), "bn_eps": flags.get("bn_eps")}
    arguments = {x: y for x, y in given.items() if y is not None} | (
        flags.get("model_kwargs") or {}
    )
    usual: Any = timm.get_pretrained_cfg(name)
    layer = np.ravel(usual.classifier)[0]  # a distilled model has two
    classes = len(state.get(f"{layer}.weight", ()))
    sized: dict[str, Any] = arguments | {"num_classes": classes}
    model = timm.create_model(name, **sized)
    model.load_state_dict(state)
    model.pretrained_cfg = model.pretrained_cfg | resolve_data_config(flags, model=model)
    return model, arguments


def timm_preprocessor(settings: Mapping[str, Any]) -> Preprocessor:
    """Take what timm's `resolve_data_config` gives."""
    colours, height, width = settings["input_size"]
    if settings["crop_mode"] == "border" or settings["crop_pct"] > 1 or colours not in (1, 3):
        raise InputError(
            "the model pads its pictures, or takes neither grey nor RGB; choose another model"
        )
    down, across = (math.floor(x / settings["crop_pct"]) for x in (height, width))
    mean, deviation = ((tuple(settings[x]) * colours)[:colours] for x in ("mean", "std"))
    keeps_shape, resample = settings["crop_mode"] != "squash", settings["interpolation"]
    recipe = Pixels((height, width), (down, across), keeps_shape, mean, deviation, resample)
    transform = create_transform(**{**settings, "mean": mean, "std": deviation})
    mode = "L" if recipe.is_grey else "RGB"
    return Preprocessor(recipe, lambda picture: transform(Image.fromarray(picture).convert(mode)))


def _labels(model: Any) -> list[Label]:
    """As timm's own inference script names them."""
    names, described = (model.pretrained_cfg.get(x) for x in ("label_names", "label_descriptions"))
    if isinstance(names, Mapping):
        names = [names[key] for key in sorted(names, key=int)]
    if names:
        return [
            Label(described[x], str(x)) if x in (described or {}) else Label(str(x)) for x in names
        ]
    if subset := infer_imagenet_subset(model):
        imagenet = ImageNetInfo(subset)
        return [Label(imagenet.label_name_to_description(x), x) for x in imagenet.label_names()]
    return []
