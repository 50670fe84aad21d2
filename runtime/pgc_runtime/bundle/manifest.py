"""A bundle's description of itself, as stored in manifest.json."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from pgc_core import InputError
from pgc_runtime.limits import LARGEST_MANIFEST, LONGEST_LABEL, MOST_LABELS, read_at_most
from pgc_runtime.sensors.picture import Pixels
from pgc_runtime.sensors.sound import SAMPLE_RATE, Filterbank

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
PRECISIONS = ("fp32", "fp16", "int8")
# The graphs' inputs, one a sensor.
FBANK, PIXELS = "fbank", "pixels"
BATCH_AXIS = "batch"  # the name of every input's first axis, in a batched bundle

Name = Annotated[str, Meta(pattern=r"\A\w[\w.-]{0,99}\Z")]  # so never a path
Names = Annotated[list[Name], Meta(min_length=1, max_length=4)]
Labels = Annotated[
    list[Annotated[str, Meta(max_length=LONGEST_LABEL)]], Meta(max_length=MOST_LABELS)
]


class BundleError(InputError):
    """A bundle is missing, damaged or too new."""


@dataclass(frozen=True)
class Graph:
    """Tensors are named across graphs: an input is a sensor's, or an earlier graph's output."""

    name: Name
    inputs: Names
    outputs: Names


@dataclass(frozen=True)
class Network:
    """How a picture and a sound become views. A view is a graph output of shape (n, width)."""

    graphs: Annotated[list[Graph], Meta(max_length=6)]
    views: Names
    pixels: Pixels
    filterbank: Filterbank | None

    @property
    def sees(self) -> bool:
        return self.pixels is not None

    @property
    def sample_rate(self) -> int:
        """The rate of the sound that the model takes."""
        return SAMPLE_RATE

    @property
    def window_samples(self) -> int | None:
        """The samples of sound that the model hears at once, if it hears at all."""
        return self.filterbank.samples if self.filterbank else None

    def sources(self, tensor: str) -> set[str]:
        """Return the sensor inputs that a tensor depends on."""
        for graph in self.graphs:
            if tensor in graph.outputs:
                return set().union(*map(self.sources, graph.inputs))
        return {tensor}


@dataclass(frozen=True)
class StoredFile:
    name: Name
    sha256: str


@dataclass(frozen=True)
class Manifest:
    backbone: str
    weights_id: str  # of the checkpoint's tensors, whatever the precision
    target: str
    precision: str
    labels: Labels
    label_ids: Labels  # the label file's `mid` of each class, or empty text
    network: Network
    files: dict[str, StoredFile]  # "head", "probes" and each graph
    parity: dict[str, dict[str, float]]  # per view, as measured at export
    tools: dict[str, str]
    batched: bool = False  # whether the graphs take several frames at once

    @property
    def model_id(self) -> str:
        """What a state file is tied to. Precision and device are left out on purpose."""
        preprocessing = [self.network.pixels, self.network.filterbank]
        identity = json.dumps([self.weights_id, self.labels, preprocessing], default=asdict)
        return hashlib.sha256(identity.encode()).hexdigest()

    def to_json(self) -> str:
        fields = {"format_version": FORMAT_VERSION} | asdict(self)
        return json.dumps(fields, indent=1, ensure_ascii=False) + "\n"


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise BundleError(
            f"{folder} is not a bundle: it has no {MANIFEST}; make one with pgc-export"
        )
    content = read_at_most(path, LARGEST_MANIFEST)
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version == FORMAT_VERSION:
            return _coherent(msgspec.json.decode(content, type=Manifest))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BundleError(
            f"{path} is damaged ({str(error)[:200]}); copy or export the bundle again"
        ) from error
    raise BundleError(f"{folder} has bundle format {version}; upgrade pgc-edge to read it")


@dataclass(frozen=True)
class _Versioned:
    format_version: int


def _coherent(manifest: Manifest) -> Manifest:
    network = manifest.network
    if manifest.precision not in PRECISIONS:
        raise ValueError(f"there is no precision {manifest.precision!r}")
    if sorted(manifest.files) != sorted(["head", "probes", *(x.name for x in network.graphs)]):
        raise ValueError("its files are not those of its graphs")
    sensors = {PIXELS, FBANK} if network.filterbank else {PIXELS}
    made: set[str] = set()
    for graph in network.graphs:
        if set(graph.inputs) - sensors - made or set(graph.outputs) & (sensors | made):
            raise ValueError(f"the {graph.name} graph does not follow from those before it")
        made.update(graph.outputs)
    if not made >= set(network.views) or len(set(network.views)) < len(network.views):
        raise ValueError("its views are not those of its graphs")
    return manifest
