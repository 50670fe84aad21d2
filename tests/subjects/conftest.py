"""A small real model that knows two colours: magenta is "a person", and cyan is "a car"."""

from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest

from pgc_core.head import Head
from pgc_export.exporter import export_bundle
from pgc_export.registry import load_backbone
from pgc_runtime import Classifier, Model
from pgc_runtime.data.labels import Label

GRAPH = """<ir_version: 8, opset_import: ["" : 17]> g (float[N, 3, 32, 32] x) => (y) {
    tints = Conv(x, colours, thresholds)
    strong = Relu(tints)
    pooled = GlobalAveragePool(strong)
    features = Flatten(pooled)
    y = Gemm <transB = 1> (features, weight, bias)
}"""
# Magenta, cyan, violet, lime, and a constant; of pixels as ImageNet's models take them.
COLOURS = [[1, -2, 1], [-2, 1, 1], [-8, -8, 16], [-1, 2, -1], [0, 0, 0]]
THRESHOLDS = [-2, -2, -36, -2, 0.05]


@pytest.fixture(scope="session")
def colours_with(tmp_path_factory):
    """Exports the model with other labels. Each of `rows` weighs the five features for one."""
    folder, model = tmp_path_factory.mktemp("colours"), onnx.parser.parse_model(GRAPH)
    arrays = {"colours": np.reshape(COLOURS, (5, 3, 1, 1)), "thresholds": THRESHOLDS}
    for name, array in (arrays | {"weight": np.eye(2, 5), "bias": np.zeros(2)}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    onnx.save(model, folder / "model.onnx")
    (folder / "labels.txt").write_text("magenta\ncyan\n")
    backbone = load_backbone(
        "onnx", str(folder / "model.onnx"), folder / "labels.txt", preprocess="imagenet"
    )

    def export(labels, rows):
        head, bundle = Head(np.float32(rows), np.zeros(len(rows), "f4")), folder / "+".join(labels)
        export_bundle(
            replace(backbone, heads={"fused": head}, labels=[*map(Label, labels)]), bundle
        )
        return bundle

    return export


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
