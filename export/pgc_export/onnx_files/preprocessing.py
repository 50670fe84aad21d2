"""What --preprocess takes: `imagenet`, a short JSON file, or a model's own configuration."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta
from PIL import Image

from pgc_core import InputError
from pgc_export.backbones import Preprocessor
from pgc_runtime.bundle.schema import Positive, Resample, Side
from pgc_runtime.data.tables import read_json
from pgc_runtime.sensors.picture import Picture, Pixels

EXAMPLE = (
    '{"size": 224, "resize": 256, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}'
)
IMAGENET_SIZE, IMAGENET_RESIZE = 224, 256
IMAGENET_LEVELS: dict[str, Any] = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
HF_KEYS = {"image_processor_type", "feature_extractor_type"}

# Not a tuple: beside a bounded int, one crashes msgspec 0.23.
Sides = Side | Annotated[list[Side], Meta(min_length=2, max_length=2)]


class Steps(msgspec.Struct, forbid_unknown_fields=True):
    """Resize, crop the centre, and give (level * scale - mean) / std."""

    size: Sides | None = None  # by default the graph's
    resize: Sides | None = None  # the shorter side, or both; by default `size`
    resample: Resample = "bilinear"
    color: Literal["rgb", "bgr"] = "rgb"
    scale: Positive = 1 / 255
    mean: float | Annotated[list[float], Meta(min_length=1, max_length=3)] = 0
    std: Positive | Annotated[list[Positive], Meta(min_length=1, max_length=3)] = 1


def read_preprocessing(
    name: str, colours: int, size: tuple[int, int] | None, seconds: float | None
) -> Preprocessor:
    """`colours` and `size` are what the graph says of its input, if it takes pictures."""
    if name.lower() == "imagenet" and not Path(name).is_file():
        size = size or (IMAGENET_SIZE, IMAGENET_SIZE)
        resize = round(max(size) * IMAGENET_RESIZE / IMAGENET_SIZE)
        return _stepped(name, Steps(list(size), resize, **IMAGENET_LEVELS), colours, size)
    settings = read_json(Path(name), dict[str, Any], EXAMPLE)
    if settings.keys() & HF_KEYS:
        from pgc_export.pretrained import loading
        from pgc_export.pretrained.hf_processors import described_processor, hf_preprocessor

        with loading(name, "a preprocessor"):
            return hf_preprocessor(described_processor(settings), seconds)
    if "input_size" in (settings := settings.get("pretrained_cfg", settings)):
        from timm.data.config import resolve_data_config

        from pgc_export.pretrained import loading
        from pgc_export.pretrained.timm_model import timm_preprocessor

        with loading(name, "timm's configuration"):
            return timm_preprocessor(resolve_data_config(pretrained_cfg=settings))
    return _stepped(name, read_json(Path(name), Steps, EXAMPLE), colours, size)


def _stepped(name: str, steps: Steps, colours: int, size: tuple[int, int] | None) -> Preprocessor:
    size = _pair(steps.size) if steps.size else size
    if size is None:
        raise InputError(f'the graph takes pictures of any size; give {name} a "size"')
    resized = _pair(steps.resize) if steps.resize else size
    if any(np.size(x) not in (1, colours) for x in (steps.mean, steps.std)):
        raise InputError(
            f"the graph takes {colours} colour{'s' * (colours > 1)}, and {name} has another "
            'number; give --preprocess a file such as {"mean": 0.5, "std": 0.5}'
        )
    mean, deviation = (
        tuple((np.broadcast_to(x, colours) / round(255 * steps.scale, 9)).tolist())
        for x in (steps.mean, steps.std)
    )
    keeps_shape, bgr = isinstance(steps.resize, int), steps.color == "bgr" and colours > 1
    try:
        recipe = Pixels(size, resized, keeps_shape, mean, deviation, steps.resample, bgr=bgr)
    except ValueError as error:
        raise InputError(f'{name}: {error}; raise its "resize"') from error
    return Preprocessor(recipe, partial(_literally, steps, recipe))


def _pair(sides: Sides) -> tuple[int, int]:
    return (sides, sides) if isinstance(sides, int) else (sides[0], sides[1])


def _literally(steps: Steps, recipe: Pixels, picture: Picture) -> Any:
    """The steps as torchvision takes them, for the gate to hold the recipe to."""
    image = Image.fromarray(picture).convert("L" if recipe.is_grey else "RGB")
    height, width = recipe.resized
    if recipe.keeps_shape:
        width, height = (int(height * side / min(image.size)) for side in image.size)
    image = image.resize((width, height), Image.Resampling[steps.resample.upper()])
    top, left = round((height - recipe.size[0]) / 2), round((width - recipe.size[1]) / 2)
    image = image.crop((left, top, left + recipe.size[1], top + recipe.size[0]))
    levels = np.atleast_3d(np.asarray(image))
    levels = levels[..., ::-1] if recipe.bgr else levels
    return ((levels * steps.scale - steps.mean) / np.asarray(steps.std)).transpose(2, 0, 1)
