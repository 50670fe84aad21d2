"""The gate can fail: each of these faults is planted, and the export must be refused."""

import copy

import numpy as np
import pytest

from pgc_core.head import Head
from pgc_export import exporter
from pgc_export.backbones import cav_mae
from pgc_export.torch_graphs import TorchGraphs
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.engines import open_engine
from pgc_runtime.inference.parity import Comparison, ParityError, enforce, measure, verify
from pgc_runtime.sensors.picture import Pixels
from pgc_runtime.sensors.sound import Filterbank


def swap_colours(monkeypatch):
    right = Pixels.__call__
    monkeypatch.setattr(Pixels, "__call__", lambda self, square: right(self, square[..., ::-1]))


def transpose_filterbank(monkeypatch):
    right = Filterbank.finish
    monkeypatch.setattr(
        Filterbank, "finish", lambda self, rows: right(self, rows).T.reshape(self.rows, -1)
    )


def use_wrong_norm(monkeypatch):
    right = TorchGraphs.to_onnx

    def to_onnx(source, *arguments):
        model = copy.deepcopy(source.module)
        model.norm_a = model.norm
        return right(TorchGraphs(model), *arguments)

    monkeypatch.setattr(TorchGraphs, "to_onnx", to_onnx)


@pytest.mark.parametrize("plant", [swap_colours, transpose_filterbank, use_wrong_norm])
def test_the_export_is_refused(tiny_checkpoint, tmp_path, monkeypatch, plant):
    plant(monkeypatch)
    view = "video" if plant is swap_colours else "audio"
    with pytest.raises(
        ParityError, match=rf"{view}_tower graph, {view} view: largest error is \d.*at most 0.001"
    ):
        exporter.export_bundle(cav_mae.load(str(tiny_checkpoint), None), tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("plant", [swap_colours, transpose_filterbank])
@pytest.mark.parametrize("fixture", ["demo_bundle", "demo_int8_bundle"])
def test_the_device_check_fails(request, monkeypatch, fixture, plant):
    bundle = Bundle(request.getfixturevalue(fixture))
    plant(monkeypatch)
    with pytest.raises(ParityError, match="parity missed"):
        verify(bundle, open_engine(bundle))


@pytest.mark.parametrize("fixture", ["demo_bundle", "demo_int8_bundle"])
def test_an_engine_with_one_answer_for_every_input_is_rejected(request, fixture):
    bundle = Bundle(request.getfixturevalue(fixture))
    engine, first = open_engine(bundle), {}
    run = engine.run
    engine.run = lambda graph, inputs: first.setdefault(graph.name, run(graph, inputs))
    with pytest.raises(ParityError, match="parity missed in the audio_tower graph"):
        verify(bundle, engine)


@pytest.mark.parametrize(
    ("precision", "actual", "is_sample", "missed"),
    [
        ("fp32", [1, 0.9912], False, "largest error"),
        ("fp32", [np.nan, 0.99], False, "largest error"),
        ("fp16", [1, 0.89], False, "lowest cosine"),
        ("fp16", [0.99, 1], True, "same label"),
        ("int8", [0, 0], False, "lowest cosine"),
        ("int8", [1, 0.6], False, "lowest cosine"),
        ("int8", [1, 0.72], True, "mean cosine"),
        ("int8", [0.99, 1], True, "same label"),
    ],
)
def test_each_tolerance_bites(demo_backbone, precision, actual, is_sample, missed):
    pair = Comparison({"fused": np.array([[1, 0.99]])}, {"fused": np.array([actual])}, is_sample)
    figures = measure([pair], {"fused": Head(np.eye(2), np.zeros(2))})
    with pytest.raises(ParityError, match=missed):
        enforce(figures, {"fused": precision}, demo_backbone.network, "")


@pytest.mark.parametrize(
    ("actual", "passes"), [(0, True), (0.01, True), (1, False), (np.nan, False)]
)
def test_a_reference_of_zeros_must_stay_small_beside_the_others(actual, passes):
    rows = [np.array([[3.0, 4.0]]), np.zeros((1, 2)), np.full((1, 2), actual)]
    pairs = [Comparison({"fused": rows[x]}, {"fused": rows[y]}) for x, y in ((0, 0), (1, 2))]
    figures = measure(pairs, {"fused": Head(np.eye(2), np.zeros(2))})
    assert (figures["fused"]["lowest cosine"] > 0.98) == passes
