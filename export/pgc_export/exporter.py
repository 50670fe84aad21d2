"""From a backbone to a bundle, through the parity gate."""

import logging
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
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
from pgc_runtime.bundle.manifest import BATCH_AXIS, MISSED_IN_BF16, Manifest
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
    if precision not in (offered := target_named(target).precisions):
        choices = " or ".join(offered)
        raise InputError(
            f"{precision} is not for the target {target}; use {choices}, or another --target"
        )
    check_destination(folder)
    return Exporter(backbone, samples).write(folder, precision, target)


class Exporter:
    """Writes one model's bundles. They share its samples, its reference outputs and its traces."""

    def __init__(self, backbone: Backbone, samples: Path | None) -> None:
        self._backbone, self._probes = backbone, make_probes(backbone.network)
        self._samples = read_samples(samples, backbone.network) if samples else []
        self._references: dict[object, parity.Views] = {}
        self._traces: dict[object, Any] = {}
        if samples:
            expected = partial(self._expected, backbone)
            check_variety(
                backbone, samples, map(expected, self._probes), map(expected, self._samples)
            )

    def write(self, folder: Path, precision: str, target: str) -> Manifest:
        declared = target_named(target)
        backbone = self._backbone.with_fixed_shapes() if declared.batched else self._backbone
        network, lowering, probes = backbone.network, declared.precisions[precision], self._probes
        calibration = probes + self._samples[: lowering.samples]
        if precision == "int8" and not self._samples:  # most stand-ins are held out, for the gate
            stand_ins = self._stand_ins
            probes, calibration = probes + stand_ins, probes + stand_ins[: lowering.samples]
            lowering = replace(lowering, lower=partial(lowering.lower, is_real=False))
        recipe = (backbone.graphs_id, precision, target, _digests(calibration))
        expected = partial(self._expected, backbone)
        gate = _Gate(backbone, declared, precision, probes, self._samples, expected, recipe)
        varying = [name for name, x in network.inputs.items() if x.varies]
        style = Style(lowering.kernels, declared.batched, varying, self._traces)
        with drafting(folder) as draft:
            graphs = {graph.name: draft / f"{graph.name}.onnx" for graph in network.graphs}
            if not (backbone.graphs_id and recall_graphs(recipe, graphs) and gate.passes(graphs)):
                for remarks in _versions(backbone, declared, lowering, style, calibration, graphs):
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

    @cached_property
    def _stand_ins(self) -> list[Moment]:
        return make_stand_ins(self._backbone.network)

    def _expected(self, backbone: Backbone, moment: Moment) -> parity.Views:
        """Take one of its own moments. Fixed shapes can change how a sound is padded."""
        key = backbone.network == self._backbone.network, id(moment)
        if key not in self._references:
            self._references[key] = reference_views(backbone, moment)
        return self._references[key]


def _versions(
    backbone: Backbone,
    target: Target,
    precision: Precision,
    style: Style,
    moments: Sequence[Moment],
    paths: Mapping[str, Path],
) -> Iterator[list[str]]:
    """Write the graphs again and again, each time more carefully. Yield what to tell the user."""
    network, remarks = backbone.network, {}
    lowered: dict[str, Iterator[Any]] = {}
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
        expected: Callable[[Moment], parity.Views],
        recipe: object,
    ) -> None:
        self._backbone, self._precision, self._recipe = backbone, precision, recipe
        self._open, self._tries = target.engine, target.precisions[precision].bf16
        self._probes, self._samples, self._expected = probes, samples, expected

    def passes(self, graphs: Mapping[str, Path]) -> bool:
        first, *others = self._tries
        if self._passes(graphs, first):
            return True
        if not any(self._passes(graphs, bf16) for bf16 in others):
            return False
        # A device has only the probes to go by, and would not see a miss on the samples.
        log.info(f"Its floats will run in fp32, since in bf16 {cause_of(self.miss)}")
        self.figures = {view: x | {MISSED_IN_BF16: 1.0} for view, x in self.figures.items()}
        return True

    def _passes(self, graphs: Mapping[str, Path], bf16: bool) -> bool:
        network, is_exact = self._backbone.network, self._precision == "fp32"
        engine = partial(self._open, graphs, self._precision, bf16=bf16)
        encoder = cache(lambda: Encoder(network, engine(), is_exact))

        def compared(moments: Sequence[Moment], what: str) -> Iterator[list[parity.Views]]:
            for moment in progress(moments, f"Checking parity on {what}"):
                frame = Frame(moment.image, moment.audio, network.sample_rate)
                yield [self._expected(moment), encoder()(frame).features]

        def on_probes() -> Floats:
            """Return (probes, 2, the views' widths together)."""
            pairs = compared(self._probes, "probes")
            return np.array(
                [[np.hstack([x[v][0] for v in network.views]) for x in y] for y in pairs]
            )

        if self._backbone.graphs_id:  # graphs that serve any labels are run on the probes once
            found = remembered((self._recipe, bf16, [*map(sha256_of, graphs.values())]), on_probes)
        else:
            found = on_probes()
        self.on_probes = [parity.Comparison(self._by_view(x), self._by_view(y)) for x, y in found]
        on_samples = compared(self._samples, "samples")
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


def cause_of(error: Exception) -> str:
    """Leave out the remedy that follows it."""
    return str(error).partition("; ")[0]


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
