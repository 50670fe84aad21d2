"""The OpenVINO engine and its export target."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx_ir as ir
import pytest

from clips import demo_moments, error_line, invoke
from pgc_export.graphs import constant, insert, runner, write_graph
from pgc_export.int8.choice import quantised
from pgc_export.int8.static import StaticLinearLayers
from pgc_runtime import Classifier, Frame
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Graph
from pgc_runtime.cli import doctor
from pgc_runtime.cli.main import main
from pgc_runtime.engines import open_engine
from pgc_runtime.engines.openvino import OpenVinoEngine, openvino
from pgc_runtime.engines.options import Options
from pgc_runtime.inference.encoder import Encoder


def frames(count):
    return [Frame(x.image, x.audio, 16_000) for x, _ in demo_moments()[:count]]


@pytest.mark.parametrize("target", ["cpu", "tensorrt"])
def test_fp32_stays_fp32_in_any_number_of_threads(bundle_of, target):
    """Left to itself, OpenVINO takes bf16 where it can, which is a hundred times further off."""
    bundle = Bundle(bundle_of("cav-mae", "fp32", target))
    ours, theirs = open_engine(bundle, "openvino", 1, callers=2), open_engine(bundle, "cpu")

    def features(frame, engine=ours):
        return Encoder(bundle.manifest.network, engine, True)(frame).features["fused"]

    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(features, frames(24)))
    np.testing.assert_allclose(found, [features(x, theirs) for x in frames(24)], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "precision"),
    [
        ("cav-mae", "int8"),
        *(
            pytest.param(*x, marks=pytest.mark.full)
            for x in [("siglip", "fp16"), ("timm-efficientnet", "int8"), ("hf-wav2vec2", "fp32")]
        ),
    ],
)
def test_an_export_runs_on_openvino_by_default(bundle_of, kind, precision):
    folder = bundle_of(kind, precision, "openvino")
    for options in ([], ["--device", "cpu"]):
        assert "Parity passed" in invoke(main, "verify", folder, *options).stdout
    classifier = Classifier(folder)
    assert isinstance(classifier.model.engine, OpenVinoEngine)
    assert classifier.step(*frames(1)[0]).label in classifier.labels
    if precision == "int8":  # and not merely rounded, and then multiplied as floats
        for model in classifier.model.engine._models.values():
            nodes = [x.get_rt_info() for x in model.get_runtime_model().get_ops()]
            heavy = [x for x in nodes if x["layerType"].astype(str).startswith(("Fully", "Conv"))]
            assert any(x["runtimePrecision"].astype(str) in ("u8", "i8") for x in heavy)


def linear_layer(weight):
    source = ir.val("x", ir.DataType.FLOAT, (1, 50, len(weight)))
    graph = ir.Graph([source], [], nodes=[], opset_imports={"": 18}, name="layer")
    product = insert(graph, "MatMul", [source, constant(graph, weight)])
    product.name, product.dtype = "y", ir.DataType.FLOAT
    graph.outputs.append(product)
    return ir.Model(graph, ir_version=8)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", ["huge channels", "a channel that wakes", "dead channels"])
def test_static_int8_holds_on_inputs_that_it_has_not_seen(seed, case, tmp_path):
    rng = np.random.default_rng(seed)
    weight = rng.standard_normal((128, 32), np.float32)
    inputs = rng.standard_normal((12, 1, 50, 128), np.float32)
    if case == "huge channels":
        inputs[..., :3] = 30 * inputs[..., :3] + 200
        weight[:3] /= 30
    elif case == "a channel that wakes":
        inputs = inputs.clip(0)
        inputs[:-1, ..., :8] /= 100
    else:
        inputs[..., :8], weight[8:16] = 0, 0
    feeds = [{"x": x} for x in inputs]
    model = next(quantised(linear_layer(weight), feeds[:-1], StaticLinearLayers))
    assert "QuantizeLinear" in {node.op_type for node in model.graph}
    write_graph(model, tmp_path / "layer.onnx")
    engine = OpenVinoEngine({"layer": tmp_path / "layer.onnx"}, "fp32", Options(threads=1))
    exact = inputs[-1] @ weight
    [ours] = engine.run(Graph("layer", ["x"], ["y"]), [inputs[-1]])
    for found in (ours, runner(model)(feeds[-1])["y"]):
        assert np.linalg.norm(found - exact) < 0.03 * np.linalg.norm(exact - exact.mean(axis=1))


@pytest.mark.parametrize("device", ["openvino:GPU.7", "openvino:AUTO", "openvino:HETERO:GPU,CPU"])
def test_no_other_device_stands_in_for_a_gpu(demo_bundle, device):
    assert "finds no GPU" in error_line(invoke(main, "verify", demo_bundle, "--device", device))


def test_its_telemetry_is_never_loaded(demo_bundle, tmp_path):
    """A package of the same name, which is found first, would tell."""
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was loaded')")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])

    def ended(*arguments):
        command, environment = [sys.executable, "-c", *arguments], os.environ | {"PYTHONPATH": path}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert "telemetry was loaded" in ended("import openvino").stderr
    pgc = "from pgc_runtime.cli.main import main; main()"
    assert "Parity passed" in ended(pgc, "verify", demo_bundle, "--device", "openvino").stdout


def test_doctor_lists_the_devices_and_the_client():
    finding = doctor.CHECKS["openvino"]()
    assert finding.status == doctor.CHECKS["triton"]().status == doctor.OK
    assert all(device in finding.text for device in openvino().Core().available_devices)
