"""From a backbone to a bundle, through the parity gate."""

import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from pgc_core import InputError
from pgc_export.backbones import Backbone
from pgc_export.cuda_kernels import CUDA_KERNELS, fuse
from pgc_export.fp16 import CASTS, halved
from pgc_export.graphs import CPU_KERNELS, Style, write_graph
from pgc_export.int8 import quantised
from pgc_export.probes import KEPT_PROBES, MOST_SAMPLES, make_probes, read_samples
from pgc_export.publish import check_destination, publish, seal
from pgc_export.reference import reference_tensors, reference_views
from pgc_export.reuse import recall_graphs, remember_graphs, remembered
from pgc_runtime.bundle import parity
from pgc_runtime.bundle.files import sha256_of
from pgc_runtime.bundle.manifest import Manifest
from pgc_runtime.engines.onnx_runtime import CpuEngine
from pgc_runtime.inference.encoder import Encoder
from pgc_runtime.media import Moment
from pgc_runtime.progress import progress
from pgc_runtime.sensors.sound import Floats

TOOLS = ("pgc-edge", "torch", "onnx", "onnxscript", "numpy", "pillow")
CALIBRATION_SAMPLES = {"fp32": 0, "fp16": MOST_SAMPLES, "int8": 8}
PRECISIONS = {"cpu": ("fp32", "int8"), "cuda": ("fp32", "fp16"), "tensorrt": ("fp32", "fp16")}
REMEDIES = {
    "fp32": "nothing was written; check the checkpoint for huge weights, or report this",
    "fp16": "nothing was written; use --precision fp32",
    "int8": "nothing was written; use --precision fp32",
}


def export_bundle(
    backbone: Backbone,
    folder: Path,
    precision: str = "fp32",
    samples: Path | None = None,
    target: str = "cpu",
) -> Manifest:
    """Write a bundle, or raise and leave `folder` as it was."""
    if precision not in PRECISIONS[target]:
        choices = " or ".join(PRECISIONS[target])
        raise InputError(
            f"{precision} is not for the target {target}; use {choices}, or another --target"
        )
    check_destination(folder)
    folder = folder.resolve()
    network = backbone.network
    probes = make_probes(network)
    moments = read_samples(samples, network) if samples else []
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Inside an existing folder, which may be a mount point of its own.
    place = folder if folder.exists() else folder.parent
    with tempfile.TemporaryDirectory(prefix=".pgc-draft-", dir=place) as scratch:
        draft = Path(scratch, "bundle")
        draft.mkdir()
        graphs = {graph.name: draft / f"{graph.name}.onnx" for graph in network.graphs}
        tools = {tool: version(tool) for tool in TOOLS}
        calibration = moments[: CALIBRATION_SAMPLES[precision]]
        batched = target != "cpu"
        recipe = (backbone.graphs_id, precision, target, batched, tools, _digests(calibration))
        reused = backbone.graphs_id and recall_graphs(recipe, graphs)
        if not reused:
            _write_graphs(backbone, target, precision, batched, probes + calibration, graphs)

        comparisons = _compare(backbone, precision, graphs, probes, moments, recipe)
        figures = parity.measure(comparisons, backbone.weight, backbone.bias)
        parity.enforce(figures, precision, network, REMEDIES[precision])
        if backbone.graphs_id and not reused:
            remember_graphs(recipe, graphs)

        files = graphs | {role: draft / f"{role}.safetensors" for role in ("head", "probes")}
        files["head"].write_bytes(save({"weight": backbone.weight, "bias": backbone.bias}))
        files["probes"].write_bytes(_probe_file(probes[:KEPT_PROBES], comparisons[:KEPT_PROBES]))
        manifest = Manifest(
            backbone.name,
            backbone.weights_id,
            target,
            precision,
            [label.name for label in backbone.labels],
            [label.mid for label in backbone.labels],
            network,
            {role: seal(path) for role, path in files.items()},
            figures,
            tools,
            batched,
        )
        publish(draft, manifest, folder)
    return manifest


def _write_graphs(
    backbone: Backbone,
    target: str,
    precision: str,
    batched: bool,
    moments: Sequence[Moment],
    paths: Mapping[str, Path],
) -> None:
    # TensorRT reads only standard operators, and fuses them itself.
    model, substitutes = backbone.model, CPU_KERNELS if target == "cpu" else CASTS
    rewrite = None
    if precision == "fp16":
        model, safe_residuals = halved(backbone, moments)
        if target == "cuda":
            substitutes, rewrite = CUDA_KERNELS, partial(fuse, residuals=safe_residuals)
    elif precision == "int8":
        model, substitutes = quantised(backbone, moments)
    examples = reference_tensors(backbone, moments[0])
    for graph in progress(backbone.network.graphs, "Writing graphs"):
        write_graph(model, graph, examples, Style(substitutes, batched, rewrite), paths[graph.name])


def _compare(
    backbone: Backbone,
    precision: str,
    graphs: Mapping[str, Path],
    probes: Sequence[Moment],
    samples: Sequence[Moment],
    recipe: object,
) -> list[parity.Comparison]:
    """Graphs that serve any labels are run on the probes only once."""
    views = backbone.network.views
    encoder = cache(lambda: Encoder(backbone.network, CpuEngine(graphs, None), precision))

    def compared(moments: Sequence[Moment], description: str) -> Iterator[list[parity.Views]]:
        for moment in progress(moments, description):
            actual = encoder().encode(encoder().read(moment.image, moment.audio))
            yield [reference_views(backbone, moment), actual]

    def on_probes() -> Floats:
        """Return (probes, 2, views, 1, width)."""
        pairs = compared(probes, "Checking parity on probes")
        return np.array([[[side[view] for view in views] for side in pair] for pair in pairs])

    if backbone.graphs_id:
        found = remembered((recipe, [sha256_of(path) for path in graphs.values()]), on_probes)
    else:
        found = on_probes()
    return [
        parity.Comparison(
            dict(zip(views, expected, strict=True)), dict(zip(views, actual, strict=True))
        )
        for expected, actual in found
    ] + [
        parity.Comparison(expected, actual, is_sample=True)
        for expected, actual in compared(samples, "Checking parity on samples")
    ]


def _digests(moments: Sequence[Moment]) -> list[int]:
    return [zlib.crc32(x.tobytes()) for m in moments for x in (m.image, m.audio) if x is not None]


def _probe_file(probes: Sequence[Moment], comparisons: Sequence[parity.Comparison]) -> bytes:
    """Only generated probes are stored: the user's samples never travel with a bundle."""
    arrays = {"pictures": np.array([probe.image for probe in probes])}
    if probes[0].audio is not None:
        arrays["sounds"] = (np.array([probe.audio for probe in probes]) * 32768).astype(np.int16)
    for view in comparisons[0].expected:
        arrays[f"view.{view}"] = np.concatenate([pair.expected[view] for pair in comparisons])
    return save(arrays)
