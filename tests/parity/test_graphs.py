"""Each graph, and the whole calibrated stream, against the reference, on every device."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from clips import demo_moments
from devices import DEVICES, GPUS, need
from pgc_core import METHODS
from pgc_export.backbones import cav_mae
from pgc_export.exporter import export_bundle
from pgc_export.probes import make_probes
from pgc_export.reference import reference_tensors, reference_views
from pgc_models.adapgc import AdaPgc
from pgc_models.cav_mae import CavMae, CavMaeSize
from pgc_runtime import Classifier, Frame
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.engines import open_engine
from pgc_runtime.inference import parity
from tiny_models import write_plain_checkpoint

KINDS = ["cav-mae", "clip", "siglip"]


def target_for(device):
    need(device)
    return "cpu" if device == "cpu" else "tensorrt"


def assert_each_graph_matches(backbone, folder, device="cpu"):
    """Graphs get the reference's own tensors, so that a miss names the graph at fault."""
    bundle = Bundle(folder)
    engine, precision = open_engine(bundle, device), bundle.manifest.precision
    for probe in make_probes(backbone.network)[:3]:
        tensors = reference_tensors(backbone, probe)
        for graph in backbone.network.graphs:
            outputs = engine.run(graph, [tensors[name] for name in graph.inputs])
            for name, output in zip(graph.outputs, map(engine.fetch, outputs), strict=True):
                if precision == "fp32":
                    np.testing.assert_allclose(
                        output, tensors[name], rtol=0, atol=1e-3, err_msg=name
                    )
                else:
                    cosine = np.corrcoef(output.ravel(), tensors[name].ravel())[0, 1]
                    assert cosine > {"fp16": 0.999, "int8": 0.98}[precision], name


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_graph_for_a_gpu(backbone_of, bundle_of, kind, precision, device):
    need(device)
    assert_each_graph_matches(backbone_of(kind), bundle_of(kind, precision, "tensorrt"), device)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_each_graph_for_a_cpu(demo_backbone, bundle_of, precision):
    assert_each_graph_matches(demo_backbone, bundle_of("cav-mae", precision, "cpu"))


def test_each_graph_with_separate_norms(tiny_checkpoint, tmp_path):
    backbone = cav_mae.load(str(tiny_checkpoint), None, "separate")
    assert backbone.source.module.separate_norms
    assert backbone.weights_id != cav_mae.load(str(tiny_checkpoint), None).weights_id
    export_bundle(backbone, tmp_path)
    assert_each_graph_matches(backbone, tmp_path)


@pytest.mark.parametrize("device", DEVICES)
def test_the_whole_calibrated_stream(demo_backbone, bundle_of, device):
    head = (torch.tensor(x).double() for x in vars(demo_backbone.heads["fused"]).values())
    reference = AdaPgc(*head)
    bundle = bundle_of("cav-mae", "fp32", target_for(device))
    with Classifier(bundle, "adapgc", device=device) as classifier:
        for moment, _ in demo_moments()[:100]:
            views = reference_views(demo_backbone, moment)
            expected = reference.step({view: torch.tensor(x).double() for view, x in views.items()})
            result = classifier.step(moment.image, moment.audio, 16_000)
            np.testing.assert_allclose(result.logits, expected[0], rtol=0, atol=2e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_fp16_keeps_the_labels_of_real_samples(demo_backbone, bundle_of, device):
    need(device)
    encoder = Classifier(bundle_of("cav-mae", "fp16", "tensorrt"), device=device).encoder
    comparisons = [
        parity.Comparison(
            reference_views(demo_backbone, x),
            encoder(Frame(x.image, x.audio, 16_000)).features,
            True,
        )
        for x, _ in demo_moments()
    ]
    for figures in parity.measure(comparisons, demo_backbone.heads).values():
        assert figures["lowest cosine"] > 0.999
        assert figures["same label on samples"] >= 0.99


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("missing", ["image", "audio"])
def test_one_sensor_alone(demo_backbone, bundle_of, missing, device):
    moment = replace(demo_moments()[0][0], **{missing: None})
    [(view, expected)] = reference_views(demo_backbone, moment).items()
    classifier = Classifier(bundle_of("cav-mae", "fp32", target_for(device)), device=device)
    result = classifier.predict(moment.image, moment.audio, 16_000)
    assert result.views == (view,)
    np.testing.assert_allclose(result.features[view], expected[0], rtol=0, atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS)
def test_a_state_moves_between_numpy_and_cupy(demo_bundle, tmp_path, method):
    need("cupy")
    steady = Classifier(demo_bundle, method)
    for start, arrays in zip((0, 30, 60), ("cupy", "numpy", "cupy"), strict=True):
        with Classifier(demo_bundle, method, arrays=arrays, state=tmp_path / "state") as moved:
            for moment, _ in demo_moments()[start : start + 30]:
                ours, theirs = (x.step(moment.image, moment.audio, 16_000) for x in (moved, steady))
                np.testing.assert_allclose(ours.logits, theirs.logits, rtol=1e-3, atol=1e-2)


@pytest.mark.full
@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "fp32"),
        ("cpu", "int8"),
        *(pytest.param(*gpu.values, x, marks=gpu.marks) for gpu in GPUS for x in ("fp32", "fp16")),
    ],
)
def test_full_size_with_random_weights(tmp_path, device, precision):
    target = target_for(device)
    checkpoint = write_plain_checkpoint(tmp_path / "full.pth", CavMae(CavMaeSize(309)))
    backbone = cav_mae.load(str(checkpoint), None)
    export_bundle(backbone, tmp_path / "bundle", precision, target=target)
    assert_each_graph_matches(backbone, tmp_path / "bundle", device)
