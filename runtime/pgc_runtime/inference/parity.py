"""How close an export must be to its reference, and the check on the device."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgc_core.head import Head
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Manifest, Network
from pgc_runtime.engines import Engine
from pgc_runtime.engines.gpu import GpuEngine
from pgc_runtime.extras import DeviceError
from pgc_runtime.extras import ParityError as ParityError
from pgc_runtime.inference.encoder import Encoder
from pgc_runtime.inference.frame import Frame
from pgc_runtime.inference.gpu_encoder import GpuEncoder
from pgc_runtime.inference.launcher import Resident
from pgc_runtime.sensors.inputs import PICTURE, SOUND
from pgc_runtime.sensors.sound import Floats

Views = Mapping[str, Floats]  # (1, width) each
Figures = dict[str, dict[str, float]]  # by view, then by measure

PROBE_ARRAYS = {PICTURE: "pictures", SOUND: "sounds"}  # in the file of probes
LARGEST_ERROR = "largest error"
# The other measures are floors.
TOLERANCES = {
    "fp32": {LARGEST_ERROR: 1e-3},
    "fp16": {"lowest cosine": 0.999, "same label on samples": 0.99},
    "int8": {"lowest cosine": 0.98, "mean cosine on samples": 0.99, "same label on samples": 0.95},
}


@dataclass(frozen=True)
class Comparison:
    """One input's views from the reference and from the export."""

    expected: Views
    actual: Views
    is_sample: bool = False


@dataclass(frozen=True)
class Check:
    view: str
    precision: str
    measure: str
    measured: float
    allowed: float

    @property
    def bound(self) -> str:
        return "at most" if self.measure == LARGEST_ERROR else "at least"

    @property
    def passed(self) -> bool:
        """A NaN never does."""
        is_ceiling = self.measure == LARGEST_ERROR
        return self.measured <= self.allowed if is_ceiling else self.measured >= self.allowed

    def __str__(self) -> str:
        return (
            f"{self.measure} is {self.measured:.4g}, "
            f"and {self.precision} allows {self.bound} {self.allowed:g}"
        )


class MissError(ParityError):
    def __init__(self, text: str, figures: Figures) -> None:
        super().__init__(text)
        self.figures = figures


def measure(comparisons: Sequence[Comparison], heads: Mapping[str, Head]) -> Figures:
    figures: Figures = {}
    for view in dict.fromkeys(view for pair in comparisons for view in pair.expected):
        pairs = [pair for pair in comparisons if view in pair.expected]
        expected = np.concatenate([pair.expected[view] for pair in pairs], dtype=np.float64)
        actual = np.concatenate([pair.actual[view] for pair in pairs], dtype=np.float64)
        with np.errstate(all="ignore"):  # a NaN is reported as a miss
            cosines = _cosines(expected, actual)
            wanted, given = (heads[view](rows).argmax(axis=1) for rows in (expected, actual))
        measures = {LARGEST_ERROR: np.abs(expected - actual).max(), "lowest cosine": cosines.min()}
        if (samples := np.array([pair.is_sample for pair in pairs])).any():
            measures["mean cosine on samples"] = cosines[samples].mean()
            measures["same label on samples"] = (wanted == given)[samples].mean()
        figures[view] = {name: float(value) for name, value in measures.items()}
    return figures


def _cosines(expected: NDArray[Any], actual: NDArray[Any]) -> NDArray[Any]:
    """A reference of all zeros, as silence can give, has no direction to keep.

    Its figure is the cosine that an error of that size would leave of the longest reference.
    """
    wanted, given = (np.linalg.norm(rows, axis=1) for rows in (expected, actual))
    of_zeros = np.cos(np.arctan2(given, wanted.max()))
    return np.where(wanted == 0, of_zeros, (expected * actual).sum(axis=1) / (wanted * given))


def checks(figures: Figures, precisions: Mapping[str, str]) -> list[Check]:
    """Return each figure that its view's precision is held to."""
    return [
        Check(view, precisions[view], name, measures[name], limit)
        for view, measures in figures.items()
        for name, limit in TOLERANCES[precisions[view]].items()
        if name in measures
    ]


def enforce(figures: Figures, precisions: Mapping[str, str], network: Network, remedy: str) -> None:
    """Raise at the first graph that misses, since those after it inherit its error."""
    misses = [x for x in checks(figures, precisions) if not x.passed]
    for graph in network.graphs:
        for miss in (x for view in graph.outputs for x in misses if x.view == view):
            text = f"parity missed in the {graph.name} graph, {miss.view} view: {miss}; {remedy}"
            raise MissError(text, figures)


def describe(figures: Figures, manifest: Manifest) -> str:
    """Give the worst view's figure for each measure that its precision is held to."""
    sentences = []
    for precision, limits in TOLERANCES.items():
        views, parts = [x for x in figures if manifest.precisions.get(x) == precision], []
        for name, limit in limits.items():
            if values := [figures[view][name] for view in views if name in figures[view]]:
                worst = max(values) if name == LARGEST_ERROR else min(values)
                parts.append(f"{name} {worst:.4g} (limit {limit:g})")
        if views:
            sentences.append(f"for {', '.join(views)} in {precision}: {', '.join(parts)}")
    return f"Parity passed {'; '.join(sentences)}"


def verify(bundle: Bundle, engine: Engine) -> Figures:
    """Run the bundle's probes through this device's preprocessing and engine."""
    manifest = bundle.manifest
    try:
        figures = measure(_probe_comparisons(bundle, engine), bundle.heads)
    except DeviceError:
        raise
    except Exception as error:  # the engines' exceptions share no narrower base
        cause = " ".join(str(error).split())[:200]
        raise bundle.fault("probes", f"does not fit the graphs ({cause})") from error
    remedy = "try another --device, or another version of its engine"
    if manifest.precision != "fp32":
        remedy = f"export with --precision fp32, or {remedy}"
    receipt = bundle.receipt(engine.identity)
    with suppress(OSError):  # on a read-only disk the check is simply repeated at each start
        receipt.unlink(missing_ok=True)
    enforce(figures, manifest.precisions, manifest.network, remedy)
    with suppress(OSError):
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()
    return figures


def _probe_comparisons(bundle: Bundle, engine: Engine) -> list[Comparison]:
    network, probes = bundle.manifest.network, bundle.arrays("probes")
    pictures, sounds = (probes.get(PROBE_ARRAYS[sensor]) for sensor in (PICTURE, SOUND))
    indices = list(range(len(probes[f"view.{network.views[0]}"])))
    if not indices:
        raise ValueError("it is empty")
    frames = [
        Frame(
            None if pictures is None else pictures[index],
            None if sounds is None else sounds[index],
            network.sample_rate,
        )
        for index in indices
    ]
    encoder = Encoder(network, engine, bundle.manifest.exact)
    if isinstance(engine, GpuEngine):
        on_gpu = GpuEncoder(network, engine, bundle.manifest.exact)
        batches = [[x] for x in indices]
        if engine.batch > 1:
            batches.append(indices * engine.batch)
        indices, found = [index for batch in batches for index in batch], []
        for batch in batches:
            cameras = [Resident(encoder.sources) for _ in batch]
            found += [x.features for x in on_gpu.encode(cameras, [frames[x] for x in batch])]
    else:
        found = [encoder(frame).features for frame in frames]
    return [
        Comparison({view: probes[f"view.{view}"][None, index] for view in network.views}, actual)
        for index, actual in zip(indices, found, strict=True)
    ]


def verify_once(bundle: Bundle, engine: Engine) -> None:
    """Verify, unless this bundle has already passed on this processor with these libraries."""
    if not os.path.exists(bundle.receipt(engine.identity)):  # noqa: PTH110 - Path.exists can raise
        verify(bundle, engine)
