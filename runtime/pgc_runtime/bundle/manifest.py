"""A bundle's description of itself. `schema.py` says how it is stored."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pgc_core import InputError
from pgc_runtime.sensors.inputs import PICTURE, SOUND, Input
from pgc_runtime.sensors.picture import Pixels
from pgc_runtime.sensors.sound import SAMPLE_RATE, Sound

MANIFEST = "manifest.json"
PRECISIONS = ("fp32", "fp16", "int8")
TEXT_BACKBONES = ("clip", "siglip", "clap")
BATCH_AXIS = "batch"  # the name of every input's first axis, in a batched bundle
MISSED_IN_BF16 = "missed in bf16"  # among a view's parity figures, as 1, if the export saw it miss


class BundleError(InputError):
    """A bundle is missing, damaged or too new."""


@dataclass(frozen=True)
class Graph:
    """Tensors are named across graphs: each is an input, or an earlier graph's output."""

    name: str
    inputs: list[str]
    outputs: list[str]


@dataclass(frozen=True)
class Network:
    """How a frame becomes views. A view is a graph output of shape (n, its own width)."""

    inputs: Mapping[str, Input]  # by tensor name, and at most one for each sensor
    graphs: list[Graph]
    views: list[str]

    def __post_init__(self) -> None:
        if len(self.sensors) < len(self.inputs):
            raise ValueError("it has two inputs for one sensor")
        made = set(self.inputs)
        for graph in self.graphs:
            if set(graph.inputs) - made or set(graph.outputs) & made:
                raise ValueError(f"the {graph.name} graph does not follow from those before it")
            made.update(graph.outputs)
        views = set(self.views)
        if not views <= made - self.inputs.keys() or len(views) < len(self.views):
            raise ValueError("its views are not those of its graphs")

    @cached_property
    def sensors(self) -> dict[str, Input]:
        """The inputs by sensor."""
        return {recipe.sensor: recipe for recipe in self.inputs.values()}

    @property
    def picture(self) -> Pixels | None:
        return recipe if isinstance(recipe := self.sensors.get(PICTURE), Pixels) else None

    @property
    def sound(self) -> Sound | None:
        return recipe if isinstance(recipe := self.sensors.get(SOUND), Sound) else None

    @property
    def sees(self) -> bool:
        return PICTURE in self.sensors

    @property
    def sample_rate(self) -> int:
        """The rate of the sound that the model takes."""
        return self.sound.sample_rate if self.sound else SAMPLE_RATE

    @property
    def window_samples(self) -> int | None:
        """The samples of sound that the model hears at once, if it hears at all."""
        return self.sound.samples if self.sound else None

    def sources(self, tensor: str) -> set[str]:
        """Return the sensors that a tensor depends on."""
        for graph in self.graphs:
            if tensor in graph.outputs:
                return set().union(*map(self.sources, graph.inputs))
        return {self.inputs[tensor].sensor}


@dataclass(frozen=True)
class StoredFile:
    name: str
    sha256: str


@dataclass(frozen=True)
class Manifest:
    backbone: str
    weights_id: str  # of the checkpoint's tensors, whatever the precision
    target: str
    precision: str
    labels: list[str]
    label_ids: list[str]  # the label file's `mid` of each class, or empty text
    network: Network
    files: dict[str, StoredFile]  # "head", "probes" and each graph
    parity: dict[str, dict[str, float]]  # per view, as measured at export
    tools: dict[str, str]
    batched: bool = False  # whether the graphs take several frames at once
    fp32_views: Sequence[str] = ()  # of a pair whose other half has a lower precision
    multi_label: bool = False  # whether each label is scored alone, so that any number can hold

    def __post_init__(self) -> None:
        if sorted(self.files) != sorted(["head", "probes", *(x.name for x in self.network.graphs)]):
            raise ValueError("its files are not those of its graphs")

    @property
    def precisions(self) -> dict[str, str]:
        """By view."""
        return {x: "fp32" if x in self.fp32_views else self.precision for x in self.network.views}

    @property
    def allows_bf16(self) -> bool:
        """Whether a processor may run the graphs' floats in bf16, if that passes its own check."""
        has_missed = any(MISSED_IN_BF16 in figures for figures in self.parity.values())
        return "fp32" not in self.precisions.values() and not has_missed

    @property
    def has_text_labels(self) -> bool:
        """Whether its head was embedded from the labels' words, and not trained."""
        return self.backbone in TEXT_BACKBONES

    @property
    def exact(self) -> bool:
        """Whether pictures need exact resizing. Lower precisions hide a level in a pixel."""
        sources = self.network.sources
        return any(x == "fp32" and PICTURE in sources(view) for view, x in self.precisions.items())

    @property
    def model_id(self) -> str:
        """What a state file is tied to. Precision and device are left out on purpose."""
        from pgc_runtime.bundle.schema import input_identity

        inputs = [input_identity(self.network.sensors.get(sensor)) for sensor in (PICTURE, SOUND)]
        kind = ["multi-label"] * self.multi_label
        identity = json.dumps([self.weights_id, self.labels, inputs, *kind])
        return hashlib.sha256(identity.encode()).hexdigest()
