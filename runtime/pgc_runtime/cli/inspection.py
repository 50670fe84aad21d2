"""A bundle or a state file, in words."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pgc_core import Calibrator
from pgc_core.head import Head
from pgc_core.learned import learned_gaussians
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.inference import parity
from pgc_runtime.inference.state import chosen_options
from pgc_runtime.sensors.inputs import PICTURE, SOUND

Facts = dict[str, str]
LISTED_CLASSES = 12


def _widths(heads: Mapping[str, Head]) -> str:
    widths = [str(head.weight.shape[1]) for head in heads.values()]
    return f"width {widths[0]}" if len(set(widths)) == 1 else f"widths {', '.join(widths)}"


def bundle_facts(bundle: Bundle) -> Facts:
    manifest, network = bundle.manifest, bundle.manifest.network
    inputs = {sensor: recipe.summary for sensor, recipe in network.sensors.items()}
    sizes = {name: path.stat().st_size for name, path in bundle.graph_paths().items()}
    return {
        "bundle": f"{manifest.backbone}, {manifest.precision}, for {manifest.target}",
        "model": manifest.model_id[:16],
        **{sensor: inputs.get(sensor, "none") for sensor in (PICTURE, SOUND)},
        "views": f"{', '.join(network.views)}; {_widths(bundle.heads)}",
        "graphs": ", ".join(f"{name} {size / 1e6:.1f} MB" for name, size in sizes.items()),
        "at export": parity.describe(manifest.parity, manifest),
        "made with": ", ".join(f"{tool} {version}" for tool, version in manifest.tools.items()),
        **({"scores": "multi-label: each label has its own"} if manifest.multi_label else {}),
        f"{len(manifest.labels)} labels": "; ".join(manifest.labels),
    }


def state_facts(path: Path, calibrator: Calibrator[Any]) -> Facts:
    labels = calibrator.labels
    options = [f"{name}={value}" for name, value in chosen_options(calibrator).items()]
    facts = {
        "state": ", ".join([calibrator.method, *options, f"{path.stat().st_size / 1e6:.1f} MB"]),
        "model": calibrator.model_id[:16],
        "head": f"{calibrator.classes} classes, {_widths(calibrator.heads)}",
        "views": ", ".join(calibrator.views),
    }
    if taught := Counter(example.label for example in calibrator.examples):
        facts["examples"] = "; ".join(f"{label} {count}" for label, count in taught.items())
    for view, learned in learned_gaussians(calibrator).items():
        total, commonest = learned.counts.sum(), np.argsort(-learned.counts)[:LISTED_CLASSES]
        shares = [f"{labels[i]} {learned.counts[i] / total:.0%}" for i in commonest if total]
        facts[view] = "; ".join([f"the weight of {total:,.0f} frames", *shares])
    return facts
