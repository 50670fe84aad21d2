"""A backbone is one declaration. Export, parity, engines and commands are shared by all."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, NDArray

from pgc_core import InputError
from pgc_core.head import Head
from pgc_export.graphs import Feed
from pgc_runtime.bundle.manifest import Graph, Network
from pgc_runtime.data.labels import Label, label_key, read_labels
from pgc_runtime.inference.result import NOTHING
from pgc_runtime.sensors.inputs import PICTURE, SOUND, Input
from pgc_runtime.sensors.waveform import Waveform, padded

Preprocess = Callable[[NDArray[Any]], ArrayLike]  # a whole picture, or a window, to one tensor

# For a model of one sensor: the names of its tensor and its graph, and its view in a pair.
TOWERS = {PICTURE: ("pixels", "image_tower", "video"), SOUND: ("sound", "audio_tower", "audio")}
WAVEFORM_SECONDS = 5  # for models that take any length


@dataclass(frozen=True)
class Style:
    """How a source should write a graph, which is then in fp32."""

    kernels: str  # names the function that chooses substitutes, which only torch modules use
    batched: bool  # for any number of frames at once, if the model allows
    varying: Collection[str]  # the inputs whose last axis may be shorter
    # Where a source may keep graphs that are slow to make, for the same model's other exports.
    traces: dict[object, ir.Model] = field(default_factory=dict)


class Source(Protocol):
    """Where a backbone's graphs, and the outputs that they are held to, come from."""

    def run(self, graph: Graph, feed: Feed) -> Feed: ...

    def to_onnx(self, graph: Graph, feeds: Sequence[Feed], style: Style) -> ir.Model: ...


@dataclass(frozen=True)
class Preprocessor:
    """A model's own preprocessing, and the recipe by which the runtime repeats it."""

    recipe: Input
    reference: Preprocess

    def with_fixed_shape(self) -> "Preprocessor":
        """Repeat a short sound to fill its window, which keeps a pooled feature near its own."""
        recipe = self.recipe
        if not (isinstance(recipe, Waveform) and recipe.varies):
            return self
        return Preprocessor(
            replace(recipe, padding="repeat"),
            lambda window: self.reference(padded(window, recipe.samples, "repeat")),
        )


@dataclass(frozen=True)
class Backbone:
    name: str
    source: Source
    network: Network
    preprocess: Mapping[str, Preprocess]  # the model's own, for each input of `network`
    heads: Mapping[str, Head]  # for each view, in float32; views may share one
    labels: list[Label]
    weights_id: str  # of all that decides the logits, the heads included
    graphs_id: str | None = None  # of the graphs alone, if they serve any labels
    remark: str = ""  # what the user should know about the export
    example: Path | None = None  # a clip that comes with the model, to check it on and try it with
    multi_label: bool = False  # whether each logit goes through a sigmoid of its own

    def with_fixed_shapes(self) -> "Backbone":
        fixed = {
            name: Preprocessor(recipe, self.preprocess[name]).with_fixed_shape()
            for name, recipe in self.network.inputs.items()
        }
        network = replace(self.network, inputs={name: x.recipe for name, x in fixed.items()})
        return replace(self, network=network, preprocess={n: x.reference for n, x in fixed.items()})


def one_view(
    name: str, source: Source, preprocessor: Preprocessor, head: Head, *others: Any, **named: Any
) -> Backbone:
    """Declare a model of one input and one graph, which are named in `TOWERS`."""
    tensor, tower, _ = TOWERS[preprocessor.recipe.sensor]
    network = Network({tensor: preprocessor.recipe}, [Graph(tower, [tensor], ["fused"])], ["fused"])
    preprocess = {tensor: preprocessor.reference}
    return Backbone(name, source, network, preprocess, {"fused": head}, *others, **named)


def class_labels(
    checkpoint: object, classes: int, file: Path | None, own: Sequence[Label] | None
) -> tuple[list[Label], str]:
    """Return the file's labels, or else the model's own, or else numbers and a remark."""
    labels = read_labels(file) if file else list(own or [])
    if not labels:
        remark = f"{checkpoint} holds no label names, so classes are numbered; see --labels."
        return [Label(str(index)) for index in range(classes)], remark
    if len(labels) != classes:
        raise InputError(
            f"{file or checkpoint} has {len(labels)} labels, but the model has {classes} "
            "classes; give --labels the list that it was trained with"
        )
    if in_order_of(own, labels) != labels:
        return labels, f"{file} gives the model's own names to other classes; check its order."
    return labels, ""


def in_order_of(own: Sequence[Label] | None, labels: list[Label]) -> list[Label]:
    """Labels that are not just the model's own names are left as they are."""
    keys, wanted = ([label_key(x.name) for x in y] for y in (labels, own or []))
    by_key = dict(zip(keys, labels, strict=True))
    return (
        [by_key[x] for x in wanted] if sorted(by_key) == sorted(keys) == sorted(wanted) else labels
    )


def labelled_head(
    checkpoint: object, head: Head, file: Path | None, own: Sequence[Label] | None
) -> tuple[Head, list[Label], str]:
    """As `class_labels`, but one logit is the second of two classes, and may have one name."""
    if len(head.bias) == 1:
        head = Head(*(np.concatenate([np.zeros_like(x), x]) for x in (head.weight, head.bias)))
        if len(named := read_labels(file) if file else own or []) == 1:
            return head, [Label(NOTHING), *named], ""
    return head, *class_labels(checkpoint, len(head.bias), file, own)


def fingerprint(tensors: Mapping[str, Any], *settings: object) -> str:
    """Hash a model's tensors or arrays, and the settings that change what it computes."""
    digest = hashlib.sha256(repr(settings).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(tensor).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
