"""A graph's preprocessing: as its file says, or by `imagenet`, JSON or a model's configuration."""

import logging
import math
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from PIL import Image

from pgc_core import InputError
from pgc_export.backbones import WAVEFORM_SECONDS, Preprocessor
from pgc_export.onnx_files.layout import colour_axis, declared_shape, picture_hints
from pgc_export.onnx_files.statements import IMAGENET, Statement
from pgc_runtime.bundle.schema import Positive, Rate, Resample, Side
from pgc_runtime.data.tables import read_json
from pgc_runtime.sensors.picture import Picture, Pixels
from pgc_runtime.sensors.waveform import SMALLEST_VARIANCE, Waveform

log = logging.getLogger(__name__)

Form = TypeVar("Form")

EXAMPLE = (
    '{"size": 224, "resize": 256, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}'
)
IMAGENET_SIZE, IMAGENET_RESIZE = 224, 256
LEVELS = ("scale", "mean", "std")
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


class Samples(msgspec.Struct, forbid_unknown_fields=True):
    """Sound as it is, from -1 to 1."""

    sample_rate: Rate
    standardise: bool = False  # each window, to a mean of 0 and a variance of 1


def read_preprocessing(
    name: str | None, given: Any, said: Statement, seconds: float | None
) -> Preprocessor:
    """`given` is the graph's input. `name` adds to what the file has `said`."""
    name = name or (str(said.processor) if said.processor else None)
    colours, size = picture_hints(given)
    settings: dict[str, Any] = {}
    if name and name.lower() == "imagenet" and not Path(name).is_file():
        if said.levels and not _agree(said.levels, IMAGENET):
            log.warning(f"{_takes(said)}, so --preprocess imagenet is not used")
            name = None
        else:
            size = size or (IMAGENET_SIZE, IMAGENET_SIZE)
            settings = {"resize": round(max(size) * IMAGENET_RESIZE / IMAGENET_SIZE), **IMAGENET}
    elif name:
        settings = read_json(Path(name), dict[str, Any], EXAMPLE)
        if configured := _configured(name, settings, seconds):
            _check_levels(name, configured.recipe, said)
            return configured
    where = name or "the model's metadata"
    if not name and said.sample_rate and not said.levels:
        settings = {"sample_rate": said.sample_rate}
    if "sample_rate" in settings:
        return _sampled(_checked(where, settings, Samples), given, seconds)
    if not (name or said.levels):
        raise InputError(f"the model does not say how its input is prepared; {_advice(given)}")
    stated = {"color": said.color or "rgb", "size": None if size else said.size}
    steps = _checked(where, stated | settings, Steps)
    if said.levels:
        steps = _with_stated_levels(where, steps, settings.keys(), said)
    size = _pair(steps.size) if steps.size else size
    if size is None:
        raise InputError(
            'the graph takes pictures of any size; give --preprocess a file with a "size"'
        )
    if not name and said.crops and size[0] == size[1]:
        steps.resize = size[0]
    preprocessor = _stepped(where, steps, colours, size)
    if not name:
        unsaid = "" if said.color or colours == 1 else ". RGB is assumed; see --preprocess"
        log.info(f"{_takes(said)}. Pictures are {preprocessor.recipe.summary}{unsaid}")
    return preprocessor


def _advice(given: Any) -> str:
    if len(declared_shape(given)) < 3 or declared_shape(given)[1:-1] == [1]:
        return 'give --preprocess a JSON file such as {"sample_rate": 16000}, as in docs/models.md'
    torch = "" if colour_axis(given) == 3 else "imagenet if it was trained with that recipe, or "
    return (
        f'give --preprocess {torch}a JSON file as in docs/models.md: {{"scale": 1}} is for levels '
        'from 0 to 255, {} for 0 to 1, and {"mean": 0.5, "std": 0.5} for -1 to 1'
    )


def _configured(name: str, settings: dict[str, Any], seconds: float | None) -> Preprocessor | None:
    """Take the configuration of transformers or timm, if the settings are that."""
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
    return None


def _check_levels(name: str, recipe: object, said: Statement) -> None:
    if not (isinstance(recipe, Pixels) and said.levels):
        return
    if not _agree(said.levels, {"mean": recipe.mean, "std": recipe.deviation}):
        raise InputError(
            f"{_takes(said)}, but {name} gives others; "
            'give --preprocess a file with only a "resize"'
        )


def _checked(where: str, settings: Mapping[str, Any], form: type[Form]) -> Form:
    try:
        return msgspec.convert(settings, form)
    except msgspec.ValidationError as error:
        raise InputError(f"{where} is not as expected ({error}); write {EXAMPLE}") from error


def _extremes(levels: Mapping[str, Any]) -> NDArray[Any]:
    """Return what black and white become, on average over the colours."""
    steps = _checked("the model's metadata", levels, Steps)
    return (np.array([0, 255 * steps.scale]) - np.mean(steps.mean)) / np.mean(steps.std)


def _agree(stated: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    ours, theirs = _extremes(stated), _extremes(given)
    return bool(np.abs(ours - theirs).max() < 0.1 * np.ptp(ours))


def _takes(said: Statement) -> str:
    black, white = _extremes(said.levels)
    return f"The model takes levels from {black:.3g} to {white:.3g}, as {said.evidence}"


def _with_stated_levels(where: str, steps: Steps, keys: Collection[str], said: Statement) -> Steps:
    """The file's scaling holds, unless the user writes out a `scale`."""
    if given := {key: getattr(steps, key) for key in LEVELS if key in keys}:
        if _agree(said.levels, given):
            return steps
        if "scale" in keys:
            log.warning(f'{_takes(said)}, but {where} gives others; its "scale" is obeyed')
            return steps
        log.warning(f"{_takes(said)}, so the mean and std in {where} are not used")
    stated = _checked("the model's metadata", said.levels, Steps)
    return msgspec.structs.replace(steps, **{key: getattr(stated, key) for key in LEVELS})


def _sampled(steps: Samples, given: Any, seconds: float | None) -> Preprocessor:
    """The window is the graph's, if it has one."""
    declared = declared_shape(given)
    samples = math.prod(x or 0 for x in declared[1:] or declared or [0])
    samples = samples or round(steps.sample_rate * (seconds or WAVEFORM_SECONDS))

    def literally(window: NDArray[Any]) -> NDArray[Any]:
        spread = np.sqrt(window.var() + SMALLEST_VARIANCE)
        return (window - window.mean()) / spread if steps.standardise else window

    return Preprocessor(Waveform(steps.sample_rate, samples, steps.standardise), literally)


def _stepped(name: str, steps: Steps, colours: int, size: tuple[int, int]) -> Preprocessor:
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
