"""A bundle or a state file, in words."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from pgc_core import Calibrator
from pgc_core.learned import learned_gaussians
from pgc_runtime.bundle import parity
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.inference.state import chosen_options
from pgc_runtime.sensors.sound import SAMPLE_RATE

Facts = dict[str, str]
LISTED_CLASSES = 12


def bundle_facts(bundle: Bundle) -> Facts:
    manifest, network = bundle.manifest, bundle.manifest.network
    side, samples = network.pixels.size, network.window_samples
    sizes = {name: path.stat().st_size for name, path in bundle.graph_paths().items()}
    return {
        "bundle": f"{manifest.backbone}, {manifest.precision}, for {manifest.target}",
        "model": manifest.model_id[:16],
        "picture": f"{side} x {side}, "
        + ("cropped" if network.pixels.shorter_side else "squeezed"),
        "sound": f"{samples / SAMPLE_RATE:.2f} s" if samples else "none",
        "views": f"{', '.join(network.views)}; width {bundle.weight.shape[1]}",
        "graphs": ", ".join(f"{name} {size / 1e6:.1f} MB" for name, size in sizes.items()),
        "at export": parity.describe(manifest.parity, manifest.precision),
        "made with": ", ".join(f"{tool} {version}" for tool, version in manifest.tools.items()),
        f"{len(manifest.labels)} labels": "; ".join(manifest.labels),
    }


def state_facts(path: Path, calibrator: Calibrator[Any]) -> Facts:
    labels = calibrator.labels
    options = [f"{name}={value}" for name, value in chosen_options(calibrator).items()]
    facts = {
        "state": ", ".join([calibrator.method, *options, f"{path.stat().st_size / 1e6:.1f} MB"]),
        "model": calibrator.model_id[:16],
        "head": f"{calibrator.classes} classes, width {calibrator.width}",
        "views": ", ".join(calibrator.views),
    }
    if taught := Counter(example.label for example in calibrator.examples):
        facts["examples"] = "; ".join(f"{label} {count}" for label, count in taught.items())
    for view, learned in learned_gaussians(calibrator).items():
        total, commonest = learned.counts.sum(), np.argsort(-learned.counts)[:LISTED_CLASSES]
        shares = [f"{labels[i]} {learned.counts[i] / total:.0%}" for i in commonest if total]
        facts[view] = "; ".join([f"the weight of {total:,.0f} frames", *shares])
    return facts
