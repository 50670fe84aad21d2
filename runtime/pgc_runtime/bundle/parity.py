"""How close an export must be to the PyTorch reference, and the check on the device."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL

from pgc_core import PgcError
from pgc_runtime.bundle.cache import cache_folder, digest
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.engines import Engine
from pgc_runtime.engines.gpu import GpuEngine
from pgc_runtime.inference.encoder import Encoder
from pgc_runtime.inference.frame import Frame
from pgc_runtime.inference.gpu_encoder import GpuEncoder
from pgc_runtime.inference.launcher import Camera
from pgc_runtime.sensors.channels import to_mono
from pgc_runtime.sensors.sound import SAMPLE_RATE, Floats

Views = Mapping[str, Floats]  # (1, width) each
Figures = dict[str, dict[str, float]]  # by view, then by measure

LARGEST_ERROR = "largest error"
# The other measures are floors.
TOLERANCES = {
    "fp32": {LARGEST_ERROR: 1e-3},
    "fp16": {"lowest cosine": 0.999, "same label on samples": 0.99},
    "int8": {"lowest cosine": 0.98, "mean cosine on samples": 0.99, "same label on samples": 0.95},
}


class ParityError(PgcError):
    """An export or an engine does not reproduce the reference."""


@dataclass(frozen=True)
class Comparison:
    """One input's views from the reference and from the export."""

    expected: Views
    actual: Views
    is_sample: bool = False


def measure(comparisons: Sequence[Comparison], weight: Floats, bias: Floats) -> Figures:
    figures: Figures = {}
    for view in dict.fromkeys(view for pair in comparisons for view in pair.expected):
        pairs = [pair for pair in comparisons if view in pair.expected]
        expected = np.concatenate([pair.expected[view] for pair in pairs], dtype=np.float64)
        actual = np.concatenate([pair.actual[view] for pair in pairs], dtype=np.float64)
        with np.errstate(all="ignore"):  # a NaN is reported as a miss
            lengths = np.linalg.norm(expected, axis=1) * np.linalg.norm(actual, axis=1)
            cosines = (expected * actual).sum(axis=1) / lengths
            wanted, given = ((rows @ weight.T + bias).argmax(axis=1) for rows in (expected, actual))
        measures = {LARGEST_ERROR: np.abs(expected - actual).max(), "lowest cosine": cosines.min()}
        if (samples := np.array([pair.is_sample for pair in pairs])).any():
            measures["mean cosine on samples"] = cosines[samples].mean()
            measures["same label on samples"] = (wanted == given)[samples].mean()
        figures[view] = {name: float(value) for name, value in measures.items()}
    return figures


def enforce(figures: Figures, precision: str, network: Network, remedy: str) -> None:
    """Raise at the first graph that misses, since those after it inherit its error."""
    made = [(graph, view) for graph in network.graphs for view in graph.outputs if view in figures]
    for graph, view in made:
        measures = figures[view]
        for name, limit in TOLERANCES[precision].items():
            value = measures.get(name, limit)
            if not (value <= limit if name == LARGEST_ERROR else value >= limit):
                bound = "at most" if name == LARGEST_ERROR else "at least"
                raise ParityError(
                    f"parity missed in the {graph.name} graph, {view} view: {name} is {value:.4g}, "
                    f"and {precision} allows {bound} {limit:g}; {remedy}"
                )


def describe(figures: Figures, precision: str) -> str:
    """Give the worst view's figure for each measure that the precision is held to."""
    parts = []
    for name, limit in TOLERANCES[precision].items():
        if values := [measures[name] for measures in figures.values() if name in measures]:
            worst = max(values) if name == LARGEST_ERROR else min(values)
            parts.append(f"{name} {worst:.4g} (limit {limit:g})")
    return f"Parity passed for {', '.join(figures)} in {precision}: {', '.join(parts)}"


def verify(bundle: Bundle, engine: Engine) -> Figures:
    """Run the bundle's probes through this device's preprocessing and engine."""
    manifest = bundle.manifest
    try:
        figures = measure(_probe_comparisons(bundle, engine), bundle.weight, bundle.bias)
    except PgcError:
        raise
    except Exception as error:  # the engines' exceptions share no narrower base
        cause = " ".join(str(error).split())[:200]
        raise bundle.fault("probes", f"does not fit the graphs ({cause})") from error
    remedy = "try another --device, or another version of its engine"
    if manifest.precision != "fp32":
        remedy = f"export with --precision fp32, or {remedy}"
    receipt = _receipt(bundle, engine)
    with suppress(OSError):  # on a read-only disk the check is simply repeated at each start
        receipt.unlink(missing_ok=True)
    enforce(figures, manifest.precision, manifest.network, remedy)
    with suppress(OSError):
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()
    return figures


def _probe_comparisons(bundle: Bundle, engine: Engine) -> list[Comparison]:
    network, probes = bundle.manifest.network, bundle.arrays("probes")
    precision, pictures = bundle.manifest.precision, probes["pictures"]
    if not len(pictures):
        raise ValueError("it is empty")
    indices = list(range(len(pictures)))
    windows = [to_mono(probes["sounds"][None, x]) if network.filterbank else None for x in indices]
    encoder = Encoder(network, engine, precision)
    if isinstance(engine, GpuEngine):
        on_gpu, batches = GpuEncoder(network, engine, precision), [[x] for x in indices]
        if engine.batch > 1:
            batches.append(indices * engine.batch)
        indices, found = [index for batch in batches for index in batch], []
        for batch in batches:
            frames = [Frame(pictures[x], windows[x], SAMPLE_RATE) for x in batch]
            cameras = [Camera(encoder.sources) for _ in batch]
            found += [encoding.features for encoding in on_gpu.encode(cameras, frames)]
    else:
        found = [encoder.encode(encoder.read(pictures[x], windows[x])) for x in indices]
    return [
        Comparison({view: probes[f"view.{view}"][None, index] for view in network.views}, actual)
        for index, actual in zip(indices, found, strict=True)
    ]


def verify_once(bundle: Bundle, engine: Engine) -> None:
    """Verify, unless this bundle has already passed on this processor with these libraries."""
    if not os.path.exists(_receipt(bundle, engine)):  # noqa: PTH110 - Path.exists can raise
        verify(bundle, engine)


def _receipt(bundle: Bundle, engine: Engine) -> Path:
    setting = [bundle.manifest.to_json(), engine.identity, np.__version__, PIL.__version__]
    return cache_folder("verified") / digest(setting)
