"""From a backbone to a bundle, through the parity gate."""

import logging
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from safetensors.numpy import save

from pgc_core import InputError
from pgc_core.head import head_arrays
from pgc_export.backbones import Backbone, Style
from pgc_export.graphs import write_graph
from pgc_export.probes import KEPT_PROBES, make_probes, make_stand_ins, read_samples
from pgc_export.publish import check_destination, drafting, publish, seal
from pgc_export.reference import by_sensor, reference_tensors, reference_views
from pgc_export.reuse import recall_graphs, remember_graphs, remembered, tool_versions
from pgc_export.targets import Precision, Target, target_named
from pgc_export.variety import check_variety
from pgc_runtime.bundle.files import sha256_of
from pgc_runtime.bundle.manifest import BATCH_AXIS, Manifest
from pgc_runtime.inference import parity
from pgc_runtime.inference.encoder import Encoder
from pgc_runtime.media import Moment
from pgc_runtime.progress import progress
from pgc_runtime.sensors.inputs import Frame
from pgc_runtime.sensors.sound import Floats

log = logging.getLogger(__name__)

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
    declared = target_named(target)
    if precision not in declared.precisions:
        choices = " or ".join(declared.precisions)
        raise InputError(
            f"{precision} is not for the target {target}; use {choices}, or another --target"
        )
    check_destination(folder)
    backbone = backbone.with_fixed_shapes() if declared.batched else backbone
    network, lowering = backbone.network, declared.precisions[precision]
    probes = make_probes(network)
    moments = read_samples(samples, network) if samples else []
    calibration = probes + moments[: lowering.samples]
    if precision == "int8" and not samples:  # most stand-ins are held out, for the gate
        stand_ins = make_stand_ins(network)
        probes, calibration = probes + stand_ins, probes + stand_ins[: lowering.samples]
        lowering = replace(lowering, lower=partial(lowering.lower, is_real=False))
    recipe = (backbone.graphs_id, precision, target, _digests(calibration))
    gate = _Gate(backbone, declared, precision, probes, moments, recipe)
    if samples:
        check_variety(backbone, samples, *gate.references())
    with drafting(folder) as draft:
        graphs = {graph.name: draft / f"{graph.name}.onnx" for graph in network.graphs}
        if not (backbone.graphs_id and recall_graphs(recipe, graphs) and gate.passes(graphs)):
            for remarks in _versions(backbone, declared, lowering, calibration, graphs):
                if gate.passes(graphs):
                    for remark in remarks:
                        log.info(remark)
                    break
            else:
                raise gate.miss
            if backbone.graphs_id:
                remember_graphs(recipe, graphs)
        is_batched = declared.batched and all(map(_takes_batches, graphs.values()))
        files = graphs | {role: draft / f"{role}.safetensors" for role in ("head", "probes")}
        heads = head_arrays(backbone.heads)
        files["head"].write_bytes(save({x: np.ascontiguousarray(y) for x, y in heads.items()}))
        files["probes"].write_bytes(_probe_file(probes, gate.on_probes))
        manifest = Manifest(
            backbone.name,
            backbone.weights_id,
            target,
            precision,
            [label.name for label in backbone.labels],
            [label.mid for label in backbone.labels],
            network,
            {role: seal(path) for role, path in files.items()},
            gate.figures,
            tool_versions(),
            is_batched,
            multi_label=backbone.multi_label,
        )
        publish(draft, manifest, folder)
    return manifest


def _versions(
    backbone: Backbone,
    target: Target,
    precision: Precision,
    moments: Sequence[Moment],
    paths: Mapping[str, Path],
) -> Iterator[list[str]]:
    """Write the graphs again and again, each time more carefully. Yield what to tell the user."""
    network, remarks = backbone.network, {}
    lowered: dict[str, Iterator[Any]] = {}
    varying = [name for name, recipe in network.inputs.items() if recipe.varies]
    style = Style(precision.kernels, target.batched, varying)
    moments = moments if precision.samples else moments[:1]
    tensors = [reference_tensors(backbone, x, inputs_only=True) for x in moments]

    def advance(name: str) -> bool:
        if model := next(lowered[name], None):
            remarks[name] = model.meta.get("remark")
            write_graph(model, paths[name])
        return bool(model)

    for graph in progress(network.graphs, "Writing graphs"):
        feeds = [feed for feed in tensors if feed.keys() >= set(graph.inputs)]
        model = backbone.source.to_onnx(graph, feeds, style)
        target.check(model)
        lowered[graph.name] = precision.lower(model, feeds)
        advance(graph.name)
    while True:
        yield [f"{name}: {remark}" for name, remark in remarks.items() if remark]
        if not sum(map(advance, lowered)):
            return


class _Gate:
    """Holds graphs to the reference. It keeps the last check's `figures`, or its `miss`."""

    on_probes: list[parity.Comparison]
    figures: parity.Figures
    miss: parity.ParityError

    def __init__(
        self,
        backbone: Backbone,
        target: Target,
        precision: str,
        probes: Sequence[Moment],
        samples: Sequence[Moment],
        recipe: object,
    ) -> None:
        self._backbone, self._precision, self._recipe = backbone, precision, recipe
        self._open = target.engine
        self._moments, self._probes = [*probes, *samples], len(probes)
        self._expected = cache(lambda index: reference_views(backbone, self._moments[index]))

    def references(self) -> tuple[Iterator[parity.Views], Iterator[parity.Views]]:
        """Return the source's views of the probes and of the samples, computed as they are read."""
        indices = range(len(self._moments))
        return map(self._expected, indices[: self._probes]), map(
            self._expected, indices[self._probes :]
        )

    def passes(self, graphs: Mapping[str, Path]) -> bool:
        network, is_exact = self._backbone.network, self._precision == "fp32"
        encoder = cache(lambda: Encoder(network, self._open(graphs, self._precision), is_exact))

        def compared(indices: range, what: str) -> Iterator[list[parity.Views]]:
            for index in progress(indices, f"Checking parity on {what}"):
                moment = self._moments[index]
                frame = Frame(moment.image, moment.audio, network.sample_rate)
                yield [self._expected(index), encoder()(frame).features]

        def on_probes() -> Floats:
            """Return (probes, 2, the views' widths together)."""
            pairs = compared(range(self._probes), "probes")
            return np.array(
                [[np.hstack([x[v][0] for v in network.views]) for x in y] for y in pairs]
            )

        if self._backbone.graphs_id:  # graphs that serve any labels are run on the probes once
            found = remembered((self._recipe, list(map(sha256_of, graphs.values()))), on_probes)
        else:
            found = on_probes()
        self.on_probes = [parity.Comparison(self._by_view(x), self._by_view(y)) for x, y in found]
        on_samples = compared(range(self._probes, len(self._moments)), "samples")
        return self._holds(self.on_probes) and self._holds(
            self.on_probes + [parity.Comparison(x, y, is_sample=True) for x, y in on_samples]
        )

    def _by_view(self, row: Floats) -> parity.Views:
        views, heads = self._backbone.network.views, self._backbone.heads
        ends = np.cumsum([heads[view].weight.shape[1] for view in views])
        return dict(zip(views, np.split(row[None], ends[:-1], axis=1), strict=True))

    def _holds(self, comparisons: Sequence[parity.Comparison]) -> bool:
        network = self._backbone.network
        self.figures = parity.measure(comparisons, self._backbone.heads)
        precisions = dict.fromkeys(network.views, self._precision)
        try:
            parity.enforce(self.figures, precisions, network, REMEDIES[self._precision])
        except parity.ParityError as miss:
            self.miss = miss
            return False
        return True


def _takes_batches(graph: Path) -> bool:
    axes = [x.type.tensor_type.shape.dim[0] for x in onnx.load(graph).graph.input]
    return all(axis.dim_param == BATCH_AXIS for axis in axes)


def _digests(moments: Sequence[Moment]) -> list[int]:
    return [zlib.crc32(x.tobytes()) for moment in moments for x in by_sensor(moment).values()]


def _probe_file(probes: Sequence[Moment], comparisons: Sequence[parity.Comparison]) -> bytes:
    """Only generated probes are stored: the user's samples never travel with a bundle."""
    kept, arrays = [by_sensor(probe) for probe in probes[:KEPT_PROBES]], {}
    for sensor in kept[0]:
        stacked = np.array([probe[sensor] for probe in kept])
        is_float = stacked.dtype.kind == "f"
        arrays[parity.PROBE_ARRAYS[sensor]] = (
            (stacked * 32768).astype(np.int16) if is_float else stacked
        )
    for view in comparisons[0].expected:
        rows = [pair.expected[view] for pair in comparisons[:KEPT_PROBES]]
        arrays[f"view.{view}"] = np.concatenate(rows)
    return save(arrays)
