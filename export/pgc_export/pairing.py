"""Make one audio-visual bundle of a picture bundle and a sound bundle."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
from safetensors.numpy import save

from pgc_core import InputError
from pgc_core.head import Head, head_arrays
from pgc_export.backbones import TOWERS, fingerprint
from pgc_export.graphs import write_graph
from pgc_export.publish import check_destination, drafting, publish, seal
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Graph, Manifest, Network
from pgc_runtime.data.labels import label_key
from pgc_runtime.engines import open_engine
from pgc_runtime.inference import parity
from pgc_runtime.sensors.inputs import PICTURE, SOUND, Input


def pair_bundles(sources: Sequence[Path], folder: Path) -> Manifest:
    """Each keeps its graph, its head and its precision, as a view. The labels are the picture's."""
    bundles = _by_sensor([Bundle(source) for source in sources])
    if folder.exists() and any(map(folder.samefile, sources)):
        raise InputError(f"{folder} is one of the two bundles; give -o another folder")
    check_destination(folder)
    seen, heard = bundles[PICTURE].manifest, bundles[SOUND].manifest
    if seen.target != heard.target:
        raise InputError(
            f"one bundle is for {seen.target} and the other for {heard.target}; "
            "export both with the same --target"
        )
    if seen.multi_label != heard.multi_label:
        raise InputError("only one of the two bundles is multi-label; pair two of one kind")
    rows = {PICTURE: list(range(len(seen.labels))), SOUND: _rows(bundles[PICTURE], bundles[SOUND])}
    inputs: dict[str, Input] = {}
    probes: dict[str, Any] = {}
    graphs, heads, figures, precisions, files = [], {}, {}, {}, {}
    with drafting(folder) as draft:
        for sensor in (SOUND, PICTURE):
            bundle, (_, tower, view) = bundles[sensor], TOWERS[sensor]
            network = bundle.manifest.network
            [graph], [old_view] = network.graphs, network.views
            model = ir.load(bundle.path(graph.name))
            model.graph.outputs[0].name = view
            files[tower] = draft / f"{tower}.onnx"
            write_graph(model, files[tower])
            inputs.update(network.inputs)
            graphs.append(Graph(tower, graph.inputs, [view]))
            head, order = bundle.heads[old_view], rows[sensor]
            heads[view] = Head(head.weight[order], head.bias[order])
            probes |= bundle.arrays("probes")
            probes[f"view.{view}"] = probes.pop(f"view.{old_view}")
            figures[view], precisions[view] = (
                bundle.manifest.parity[old_view],
                bundle.manifest.precision,
            )
        for role, arrays in {"head": head_arrays(heads), "probes": probes}.items():
            files[role] = draft / f"{role}.safetensors"
            files[role].write_bytes(save(arrays))
        precision = next((x for x in precisions.values() if x != "fp32"), "fp32")
        manifest = replace(
            seen,
            backbone=f"{seen.backbone} + {heard.backbone}",
            weights_id=fingerprint({}, seen.weights_id, heard.weights_id, rows[SOUND]),
            precision=precision,
            label_ids=[
                x or heard.label_ids[i] for x, i in zip(seen.label_ids, rows[SOUND], strict=True)
            ],
            network=Network(inputs, graphs, list(heads)),
            files={role: seal(path) for role, path in files.items()},
            parity=figures,
            tools=heard.tools | seen.tools,
            batched=seen.batched and heard.batched,
            fp32_views=[view for view, own in precisions.items() if own != precision],
        )
        publish(draft, manifest, folder, lambda x: parity.verify(x, open_engine(x, "cpu")))
    return manifest


def _by_sensor(bundles: Sequence[Bundle]) -> dict[str, Bundle]:
    found = {" and ".join(x.manifest.network.sensors): x for x in bundles}
    if found.keys() != {PICTURE, SOUND}:
        takes = [f"{x.folder} takes {' and '.join(x.manifest.network.sensors)}" for x in bundles]
        raise InputError(f"{', and '.join(takes)}; pair one for pictures with one for sound")
    return found


def _rows(first: Bundle, second: Bundle) -> list[int]:
    """Return where each of the first bundle's labels is among the second's."""
    ours, theirs = ([label_key(label) for label in x.manifest.labels] for x in (first, second))
    if ours == theirs:
        return list(range(len(ours)))
    fix = "export both with the same labels"
    for bundle, other, keys in ((first, second, set(theirs)), (second, first, set(ours))):
        for label in bundle.manifest.labels:
            if label_key(label) not in keys:
                raise InputError(
                    f"{bundle.folder} has {label!r}, and {other.folder} has not; {fix}"
                )
    places = {key: index for index, key in enumerate(theirs)}
    if not len(ours) == len(theirs) == len(places):
        raise InputError(f"a label is repeated, and the two lists differ; {fix}, in one order")
    return [places[key] for key in ours]
