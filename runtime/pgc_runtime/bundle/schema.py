"""What manifest.json holds in each format. These names and limits do not follow the code's."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from pgc_runtime.bundle.manifest import MANIFEST, BundleError, Graph, Manifest, Network, StoredFile
from pgc_runtime.limits import (
    LARGEST_MANIFEST,
    LONGEST_LABEL,
    MOST_LABELS,
    SAMPLE_RATES,
    read_at_most,
)
from pgc_runtime.sensors.inputs import Input
from pgc_runtime.sensors.picture import Pixels
from pgc_runtime.sensors.sound import Filterbank
from pgc_runtime.sensors.spectrogram import Spectrogram
from pgc_runtime.sensors.waveform import Waveform

Name = Annotated[str, Meta(pattern=r"\A\w[\w.-]{0,99}\Z")]  # so never a path
Names = Annotated[list[Name], Meta(min_length=1, max_length=4)]
Labels = Annotated[
    list[Annotated[str, Meta(max_length=LONGEST_LABEL)]], Meta(max_length=MOST_LABELS)
]
Positive = Annotated[float, Meta(gt=0)]
Side = Annotated[int, Meta(ge=1, le=2048)]
Rows = Annotated[int, Meta(ge=1, le=8192)]
Bands = Annotated[int, Meta(ge=1, le=512)]
Rate = Annotated[int, Meta(ge=SAMPLE_RATES[0], le=SAMPLE_RATES[1])]
Samples = Annotated[int, Meta(ge=1, le=2**22)]
Resample = Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
Padding = Literal["zeros", "repeat", "whole repeats"]


class _Input(Struct, tag_field="kind"):
    pass


class _Picture(_Input, tag="picture"):
    size: tuple[Side, Side]
    resized: tuple[Side, Side]
    keeps_shape: bool
    mean: tuple[float, ...]
    deviation: tuple[Positive, ...]
    resample: Resample
    round_offset_down: bool
    bgr: bool


class _Filterbank(_Input, tag="filterbank"):
    rows: Rows
    mean: float
    deviation: Positive
    bands: Bands


class _Spectrogram(_Input, tag="spectrogram"):
    sample_rate: Rate
    samples: Samples
    padding: Padding
    fft_size: Annotated[int, Meta(ge=2, le=8192)]
    step: Samples
    rows: Rows
    bands: Bands
    hertz: tuple[Annotated[float, Meta(ge=0)], Positive]
    scale: Literal["slaney", "htk"]
    dynamic_range: Positive | None
    mean: float
    deviation: Positive


class _Waveform(_Input, tag="waveform"):
    sample_rate: Rate
    samples: Samples
    standardised: bool
    padding: Padding | None


KINDS: dict[type[Input], type[_Input]] = {
    Pixels: _Picture,
    Filterbank: _Filterbank,
    Spectrogram: _Spectrogram,
    Waveform: _Waveform,
}


class _Graph(Struct):
    name: Name
    inputs: Names
    outputs: Names


class _File(Struct):
    name: Name
    sha256: str


class _Graphs(Struct):
    graphs: Annotated[list[_Graph], Meta(max_length=6)]
    views: Names


class _Network(_Graphs):
    inputs: dict[Name, _Picture | _Filterbank | _Spectrogram | _Waveform]


class _Versioned(Struct):
    format_version: int


class _Shared(_Versioned):
    backbone: str
    weights_id: str
    target: str
    precision: Literal["fp32", "fp16", "int8"]
    labels: Labels
    label_ids: Labels
    files: dict[str, _File]
    parity: dict[str, dict[str, float]]
    tools: dict[str, str]


class _Format2(_Shared):
    network: _Network
    batched: bool
    fp32_views: list[Name]


class _Format3(_Format2):
    multi_label: bool


class _Pixels1(Struct):
    size: Side
    mean: tuple[float, float, float]
    deviation: tuple[Positive, Positive, Positive]
    shorter_side: Side | None
    resample: Resample = "bicubic"
    round_offset_down: bool = False

    def upgraded(self) -> _Picture:
        side, keeps_shape = self.shorter_side or self.size, self.shorter_side is not None
        levels, rounding = (self.mean, self.deviation), (self.resample, self.round_offset_down)
        return _Picture((self.size,) * 2, (side, side), keeps_shape, *levels, *rounding, False)


class _Filterbank1(Struct):
    rows: Rows
    mean: float
    deviation: Positive

    def upgraded(self) -> _Filterbank:
        return _Filterbank(self.rows, self.mean, self.deviation, 128)


class _Network1(_Graphs):
    pixels: _Pixels1
    filterbank: _Filterbank1 | None


class _Format1(_Shared):
    network: _Network1
    batched: bool = False

    def upgraded(self) -> _Format2:
        old = self.network
        network = _Network(old.graphs, old.views, {"pixels": old.pixels.upgraded()})
        if old.filterbank:
            network.inputs["fbank"] = old.filterbank.upgraded()
        fields: Any = msgspec.structs.asdict(self) | {"network": network, "fp32_views": []}
        return _Format2(**fields)


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise BundleError(
            f"{folder} is not a bundle: it has no {MANIFEST}; make one with pgc-export"
        )
    content = read_at_most(path, LARGEST_MANIFEST)
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version == 1:
            return _loaded(msgspec.json.decode(content, type=_Format1).upgraded())
        if form := {2: _Format2, 3: _Format3}.get(version):
            return _loaded(msgspec.json.decode(content, type=form))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BundleError(
            f"{path} is damaged ({str(error)[:200]}); copy or export the bundle again"
        ) from error
    raise BundleError(f"{folder} has bundle format {version}; upgrade pgc-edge to read it")


def manifest_json(manifest: Manifest) -> str:
    """Write the oldest format that can say it all, so that older releases read what they can."""
    version, form = (3, _Format3) if manifest.multi_label else (2, _Format2)
    inputs = {name: stored_input(recipe) for name, recipe in manifest.network.inputs.items()}
    network = {"graphs": manifest.network.graphs, "views": manifest.network.views, "inputs": inputs}
    fields = vars(manifest) | {"format_version": version, "network": network}
    stored = msgspec.convert(msgspec.to_builtins(fields), form)
    return json.dumps(msgspec.to_builtins(stored), indent=1, ensure_ascii=False) + "\n"


def stored_input(recipe: Input) -> _Input:
    """Raise msgspec's ValidationError if the recipe is past the format's limits."""
    return msgspec.convert(vars(recipe), KINDS[type(recipe)])


def input_identity(recipe: Input | None) -> Any:
    """State an input as the first format that could, so that no model's id ever changes."""
    stored = recipe and stored_input(recipe)
    older: _Pixels1 | _Filterbank1 | None = None
    if isinstance(stored, _Picture):
        side = stored.resized[0] if stored.keeps_shape else None
        levels: Any = stored.mean, stored.deviation
        older = _Pixels1(
            stored.size[0], levels[0], levels[1], side, stored.resample, stored.round_offset_down
        )
        older = older if len(stored.mean) == 3 else None
    elif isinstance(stored, _Filterbank):
        older = _Filterbank1(stored.rows, stored.mean, stored.deviation)
    elif isinstance(stored, _Waveform):
        stored.padding = None  # it depends on the target
    return msgspec.to_builtins(older if older and older.upgraded() == stored else stored)


def _loaded(stored: _Format2) -> Manifest:
    fields, recipes = msgspec.structs.asdict, {form: kind for kind, form in KINDS.items()}
    network = Network(
        {name: recipes[type(x)](**fields(x)) for name, x in stored.network.inputs.items()},
        [Graph(**fields(graph)) for graph in stored.network.graphs],
        stored.network.views,
    )
    files = {role: StoredFile(**fields(file)) for role, file in stored.files.items()}
    others: Any = {
        name: value for name, value in fields(stored).items() if name != "format_version"
    }
    return Manifest(**others | {"network": network, "files": files})
