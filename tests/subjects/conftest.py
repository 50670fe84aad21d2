"""A small real model that knows two colours: magenta is "a person", and cyan is "a car"."""

import numpy as np
import onnx
import onnx.parser
import pytest

from clips import invoke
from pgc_export.cli import export
from pgc_runtime import Classifier, Model

GRAPH = """<ir_version: 8, opset_import: ["" : 17]> g (float[N, 3, 32, 32] x) => (y) {
    tints = Conv(x, colours, thresholds)
    strong = Relu(tints)
    pooled = GlobalAveragePool(strong)
    features = Flatten(pooled)
    y = Gemm <transB = 1> (features, weight, bias)
}"""
# Magenta, cyan, blue over red, lime, and a constant; of pixels as ImageNet's models take them.
COLOURS = [[1, -2, 1], [-2, 1, 1], [-1, -1, 2], [-1, 2, -1], [0, 0, 0]]
THRESHOLDS = [-2, -2, -2, -2, 0.05]


def export_colours(folder, labels, rows):
    """Each of `rows` weighs the five features for one label."""
    model = onnx.parser.parse_model(GRAPH)
    arrays = {"colours": np.reshape(COLOURS, (5, 3, 1, 1)), "thresholds": THRESHOLDS}
    for name, array in (arrays | {"weight": rows, "bias": np.zeros(len(rows))}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    onnx.save(model, folder / "model.onnx")
    (folder / "labels.txt").write_text("\n".join(labels))
    given = ["--checkpoint", folder / "model.onnx", "--labels", folder / "labels.txt"]
    given += ["--preprocess", "imagenet", "-o", folder / "bundle"]
    result = invoke(export, "--backbone", "onnx", *given)
    assert result.exit_code == 0, result.stderr
    return folder / "bundle"


@pytest.fixture(scope="session")
def colours_with(tmp_path_factory):
    return lambda labels, rows: export_colours(tmp_path_factory.mktemp("colours"), labels, rows)


@pytest.fixture(scope="session")
def colours(colours_with):
    return Model(colours_with(["a person", "a car"], 200 * np.eye(2, 5)), threads=1)


@pytest.fixture
def classifier(colours):
    return Classifier(colours, watch="subjects")


@pytest.fixture
def batches(monkeypatch):
    """The number of pictures in each call to a model."""
    sizes, encode = [], Model.encode
    monkeypatch.setattr(Model, "encode", lambda *x, **k: sizes.append(len(x[2])) or encode(*x, **k))
    return sizes
