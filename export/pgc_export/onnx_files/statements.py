"""What an ONNX file says of itself: by its first operations, its metadata and its neighbours."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from pgc_core import InputError
from pgc_export.graphs import runner, tidy
from pgc_export.onnx_files.head import PRODUCTS, flowing_values
from pgc_export.onnx_files.layout import colour_axis, declared_shape
from pgc_export.registry import PROCESSOR_FILE, is_multi_label, read_config
from pgc_runtime.data.labels import Label, read_labels
from pgc_runtime.data.tables import read_json

IMAGENET: dict[str, Any] = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
BYTES, FRACTIONS = {"scale": 1}, {"scale": 1 / 255}
# ONNX's own words for a picture's levels and colours, which Custom Vision writes.
PIXEL_RANGES: dict[str, Mapping[str, float]] = {
    "nominalrange_0_255": BYTES,
    "nominalrange_16_235": {"scale": 219 / 255, "mean": -16},
    "normalized_0_1": FRACTIONS,
    "normalized_1_1": {"scale": 2 / 255, "mean": 1},
}
PIXEL_FORMATS = {"rgb8": "rgb", "bgr8": "bgr"}
NAME_KEYS = ("names", "labels", "classes", "class_names", "id2label")
CUSTOM_VISION_FILES = ("metadata_properties.json", "cvexport.manifest")
TRIAL_SIDE = 224  # of the pictures that the first operations are tried on, if any size will do


@dataclass
class Statement:
    """Whatever the file does not say is empty."""

    levels: Mapping[str, Any] = field(default_factory=dict)  # scale, mean and std
    evidence: str = ""  # for the levels
    color: str | None = None
    size: Any = None  # as stated, for a graph that takes any
    crops: bool = False  # the centre square, rather than squeezing the whole picture
    sample_rate: Any = None
    processor: Path | None = None  # transformers' configuration
    labels: list[Label] = field(default_factory=list)
    multi_label: bool = False


def read_statement(path: Path, model: ir.Model, names: Sequence[str], alone: bool) -> Statement:
    """What the graph does outranks its metadata. Unless `alone`, the folder's files count too."""
    said, metadata, folder = Statement(), dict(model.metadata_props), path.parent
    if not alone:
        config = read_config(str(folder))
        said.labels, said.multi_label = _labels(config.get("id2label")), is_multi_label(config)
        said.processor = x if (x := folder / PROCESSOR_FILE).is_file() else None
        if (beside := folder / CUSTOM_VISION_FILES[0]).is_file():
            stated = read_json(beside, dict[str, Any], "it as Custom Vision did")
            metadata = {key: str(value) for key, value in stated.items()} | metadata
        is_custom_vision = any((folder / name).is_file() for name in CUSTOM_VISION_FILES)
        if is_custom_vision and (folder / "labels.txt").is_file():
            said.labels = read_labels(folder / "labels.txt")
    texts = [metadata[key] for key in NAME_KEYS if key in metadata]
    lists = (_labels(_parsed(text) or re.split(r"\s*[,\n]\s*", text.strip())) for text in texts)
    said.labels = _labels(names) or next(filter(None, lists), said.labels)
    said.sample_rate = _parsed(metadata.get("sample_rate"))
    _read_ultralytics(said, metadata, path)
    _read_image_metadata(said, metadata)
    _read_first_operations(said, model)
    return said


def _parsed(text: str | None) -> Any:
    """Metadata is text, in which exporters write Python's or JSON's literals."""
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(text or "")
    return None


def _labels(names: Any) -> list[Label]:
    if isinstance(names, Mapping):
        by_number = {str(key): name for key, name in names.items()}
        names = [by_number.get(str(index)) for index in range(len(names))]
    is_list = isinstance(names, list | tuple) and None not in names
    return [Label(str(name)) for name in names] if is_list else []


def _read_ultralytics(said: Statement, metadata: Mapping[str, str], path: Path) -> None:
    if metadata.get("author") == "Ultralytics" or metadata.keys() >= {"task", "imgsz", "names"}:
        if (task := metadata.get("task", "classify")) != "classify":
            raise InputError(f"{path} is for Ultralytics' task {task}; give one for classify")
        said.levels, said.evidence = FRACTIONS, "it is from Ultralytics"
    elif metadata.keys() >= {"stride", "names"}:
        said.levels, said.evidence = IMAGENET, "it is from YOLOv5"
    else:
        return
    said.color, said.crops, said.size = "rgb", True, _parsed(metadata.get("imgsz"))


def _read_image_metadata(said: Statement, metadata: Mapping[str, str]) -> None:
    words = {key.lower(): value.lower() for key, value in metadata.items()}

    def step(name: str) -> str:
        return words.get(f"customvision.preprocess.{name}", "")

    said.color = PIXEL_FORMATS.get(words.get("image.bitmappixelformat", ""), said.color)
    if levels := PIXEL_RANGES.get(words.get("image.nominalpixelrange", "")):
        given = {key: x for key in ("mean", "std") if np.any(x := _parsed(step(f"normalize{key}")))}
        said.levels, said.evidence = {**levels, **given}, "its metadata says so"
    if all(size := [_parsed(step(f"target{side}")) for side in ("height", "width")]):
        said.size = size
    said.crops |= step("cropmethod") == "fullimageshorterside" and step("resizemethod") != "stretch"
    said.multi_label |= words.get("customvision.postprocess.method") == "classificationmultilabel"


def _read_first_operations(said: Statement, model: ir.Model) -> None:
    """A graph that takes away a mid grey, or divides by white, shows what white is."""
    [given] = model.graph.inputs
    if len(declared_shape(given)) not in (3, 4):
        return
    gain, mean = _first_scaling(model)

    def takes_grey(white: float) -> bool:
        return bool(np.all((mean > 0.1 * white) & (mean < 0.9 * white)))

    if given.dtype == ir.DataType.UINT8:
        white, said.evidence = 255, "its input is bytes"
    elif takes_grey(255) or np.allclose(gain, 1 / 255, rtol=0.01):
        white, said.evidence = 255, "its graph scales them itself"
    elif (takes_grey(1) and np.all(gain > 1.9)) or np.allclose(gain, 255, rtol=0.01):
        white, said.evidence = 1, "its graph scales them itself"  # a spread of one, or of less
    else:
        return
    said.levels = BYTES if white == 255 else FRACTIONS
    for color, order in (("rgb", 1), ("bgr", -1)):
        if len(mean) == 3 and np.allclose(mean[::order] / white, IMAGENET["mean"], atol=0.015):
            said.color = said.color or color


def _first_scaling(model: ir.Model) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return (colours,) twice, where the first layer with weights takes gain * (input - mean).

    They are measured on plain pictures, and are NaN if what comes before is not of that form.
    """
    front, unknown = model.clone(), np.full(1, np.nan)
    [given], flowing = front.graph.inputs, flowing_values(front.graph)
    taken = (x for node in front.graph if node.op_type in PRODUCTS for x in node.inputs if x)
    if (scaled := next((x for x in taken if x in flowing), given)) is given:
        return unknown, unknown
    front.graph.outputs.clear()
    front.graph.outputs.append(scaled)
    declared, axis = declared_shape(given), colour_axis(given)
    shape = [declared[0] or 1, *(x or TRIAL_SIDE for x in declared[1:])]
    colours = 1 if axis is None else declared[axis] or 3
    shape[axis or 0] = shape[0] if axis is None else colours
    dtype = (given.dtype or ir.DataType.FLOAT).numpy()

    def seen(colour: NDArray[Any]) -> NDArray[Any]:
        levels = colour.reshape([-1 if x == axis else 1 for x in range(len(shape))])
        [found] = run({str(given.name): np.broadcast_to(levels, shape).astype(dtype)}).values()
        return np.asarray(found, np.float64).ravel()

    if colours > 3:
        return unknown, unknown
    try:
        run = runner(tidy(front), frames=shape[0], optimised=False)
        black, grey = seen(np.zeros(colours)), seen(np.full(colours, 50))
        gains = np.array([seen(200 * colour) - black for colour in np.eye(colours)]) / 200
    except Exception:  # ONNX Runtime's errors share no narrower base, and are reported later
        return unknown, unknown
    places = np.abs(gains).argmax(axis=1)
    gain, offset = gains.sum(axis=0)[places], black[places]
    if not (gain.all() and np.allclose(grey[places] - offset, 50 * gain, rtol=0.01)):
        return unknown, unknown
    return gain, -offset / gain
