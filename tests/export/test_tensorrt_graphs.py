"""What is exported for TensorRT keeps to its oldest version, and parses in the one that we have."""

import logging
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from clips import error_line, invoke
from host_engine import MainMemory
from pgc_export.cli import export
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.engines import plans
from pgc_runtime.engines.tensorrt import replay_of
from pgc_runtime.extras import DeviceError

FLOATS = "float[N, 3, 8, 8] raw"
SCATTER = """i = Constant <value = int64[1, 2] {0, 1}> () m = ReduceMean <keepdims = 0> (raw)
    s = Constant <value_ints = [1, 8, 8]> () u = Expand(m, s)
    x = ScatterND <reduction = "%s"> (raw, i, u)"""


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("steps.json").write_text('{"scale": 1}')


def exported(given, start, opset=18, target="tensorrt", precision="fp32"):
    body = "c = Conv(x, k) r = Relu(c) p = GlobalAveragePool(r) f = Flatten(p) y = MatMul(f, w)"
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{header} g ({given}) => (y) {{{start} {body}}}")
    for name, shape in (("k", (6, 3, 3, 3)), ("w", (6, 2))):
        array = np.random.default_rng(0).normal(0, 0.01, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, "model.onnx")
    options = ["--preprocess", "steps.json", "--target", target, "--precision", precision]
    return invoke(export, "--checkpoint", "model.onnx", *options)


@pytest.mark.parametrize(("target", "precision"), [("tensorrt", "fp32"), ("cuda", "fp16")])
@pytest.mark.parametrize(
    ("given", "start", "opset"),
    [
        ("uint8[N, 3, 8, 8] raw", "x = Cast <to = 1> (raw)", 13),
        (
            "uint8[1, 8, 8, 3] raw",
            "t = Transpose <perm = [0, 3, 1, 2]> (raw) x = Cast <to = 1> (t)",
            18,
        ),
        (FLOATS, SCATTER % "none", 18),
        (FLOATS, "x = Gelu(raw)", 23),
    ],
)
def test_graphs_are_brought_within_its_limits(given, start, opset, target, precision):
    assert "Parity passed" in exported(given, start, opset, target, precision).stderr
    path = Bundle("bundle").path("image_tower")
    model = onnx.load(path)
    attributes = [(x.name, x.i) for node in model.graph.node for x in node.attribute]
    assert not {("reduction", 0), ("to", onnx.TensorProto.UINT8)} & set(attributes)
    assert {x.domain: x.version for x in model.opset_import}[""] <= 20
    if find_spec("tensorrt_rtx_bindings"):
        assert plans.parse(path)[1].num_outputs == 1


@pytest.mark.parametrize(
    ("start", "opset", "obstacle"),
    [
        (SCATTER % "add", 18, "a ScatterND with a reduction"),
        ("b = Cast <to = 2> (raw) x = Cast <to = 1> (b)", 18, "bytes inside a graph"),
        ("g = Constant <value = float[1] {1}> () x = RMSNormalization(raw, g)", 23, "opset 23"),
    ],
)
def test_what_it_cannot_read_is_refused_at_export(start, opset, obstacle):
    assert f"TensorRT 10.3 cannot read {obstacle}" in error_line(exported(FLOATS, start, opset))
    assert "Parity passed" in exported(FLOATS, start, opset, "cpu").stderr


@pytest.mark.parametrize(
    "failure", [RuntimeError("cudaErrorStreamCaptureInvalidated"), DeviceError("")]
)
def test_an_engine_that_cannot_be_captured_runs_as_it_is(caplog, failure):
    class Refusing(MainMemory):
        def capture(self, work, *owners):
            raise failure

    runs = []
    with caplog.at_level(logging.INFO, "pgc_runtime"):
        replay_of(Refusing(np), "joint", lambda: runs.append(1))()
    assert len(runs) == 2
    assert "joint runs without a CUDA graph" in caplog.text
