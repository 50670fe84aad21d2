"""What a manifest holds, the data that a graph may not leave outside, and the cache's place."""

import json
import os
import pwd

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from pgc_export import reuse
from pgc_runtime.bundle.cache import cache_folder
from pgc_runtime.bundle.external_data import has_external_data
from pgc_runtime.bundle.schema import manifest_json, read_manifest

PICTURE = {"kind": "picture", "size": [24, 32], "resized": [27, 36], "keeps_shape": True}
PICTURE |= {"mean": [0.5], "deviation": [0.25], "resample": "box", "round_offset_down": False}
SPECTROGRAM = {"kind": "spectrogram", "sample_rate": 48_000, "samples": 48_000, "padding": "zeros"}
SPECTROGRAM |= {"fft_size": 1024, "step": 480, "rows": 101, "bands": 64, "hertz": [50, 14_000]}
SPECTROGRAM |= {"scale": "htk", "dynamic_range": None, "mean": 0, "deviation": 1}
WAVEFORM = {"kind": "waveform", "sample_rate": 8000, "samples": 900, "standardised": True}
FILTERBANK = {"kind": "filterbank", "rows": 96, "mean": -5, "deviation": 4, "bands": 64}


@pytest.mark.parametrize(
    ("recipe", "model_id"),
    [
        (PICTURE | {"bgr": False}, "4f0977ca"),
        (SPECTROGRAM, "cafc1835"),
        (WAVEFORM | {"padding": None}, "43408603"),
        (WAVEFORM | {"padding": "repeat"}, "43408603"),
        (FILTERBANK, "87650863"),
    ],
)
def test_format_2_and_its_model_ids_stay_as_they_are(tmp_path, recipe, model_id):
    stored = {
        "format_version": 2,
        "backbone": "hf",
        "weights_id": "abc",
        "target": "cpu",
        "precision": "int8",
        "labels": ["a", "b"],
        "label_ids": ["", ""],
        "files": {role: {"name": role, "sha256": "0"} for role in ("head", "probes", "tower")},
        "parity": {"fused": {"lowest cosine": 0.99}},
        "tools": {"pgc-edge": "0.1.0"},
        "network": {
            "graphs": [{"name": "tower", "inputs": ["x"], "outputs": ["fused"]}],
            "views": ["fused"],
            "inputs": {"x": recipe},
        },
        "batched": False,
        "fp32_views": [],
    }
    (tmp_path / "manifest.json").write_text(json.dumps(stored))
    manifest = read_manifest(tmp_path)
    assert json.loads(manifest_json(manifest)) == stored
    assert manifest.model_id[:8] == model_id


def graph_of(nodes=(), tensors=(), **more):
    return helper.make_graph(nodes, "location", [], [], tensors, **more)


PLACES = {
    "initializer": lambda x: helper.make_model(graph_of(tensors=[x])),
    "attribute": lambda x: helper.make_model(graph_of([helper.make_node("A", [], [], value=x)])),
    "branch": lambda x: helper.make_model(
        graph_of([helper.make_node("If", [], [], then_branch=graph_of(tensors=[x]))])
    ),
    "sparse": lambda x: helper.make_model(
        graph_of(sparse_initializer=[helper.make_sparse_tensor(x, x, [2])])
    ),
    "function": lambda x: helper.make_model(
        graph_of(),
        functions=[
            helper.make_function("", "f", [], [], [helper.make_node("A", [], [], v=[x])], [])
        ],
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_external_data_is_found_anywhere_and_the_word_alone_is_not_it(tmp_path, place):
    tensor, path = numpy_helper.from_array(np.frombuffer(b"location", "u1")), tmp_path / "a.onnx"
    path.write_bytes(PLACES[place](tensor).SerializeToString())
    assert not has_external_data(path)
    onnx.external_data_helper.set_external_data(tensor, "weights")
    path.write_bytes(PLACES[place](tensor).SerializeToString())
    assert has_external_data(path)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(ValueError, match="does not end|runs past|wire type"):  # noqa: RUF043
        has_external_data(path)


def test_a_user_with_no_home_gets_a_private_cache(monkeypatch):
    monkeypatch.delenv("HOME")
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    folder = cache_folder("verified")
    assert folder.is_absolute()
    assert (folder.parent.stat().st_mode & 0o777, folder.parent.stat().st_uid) == (
        0o700,
        os.getuid(),
    )


@pytest.mark.parametrize("tool", ["pgc-edge", "onnxruntime"])
def test_another_version_does_not_reuse_what_was_cached(monkeypatch, tmp_path, tool):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [reuse.remembered("key", make)[0] for make in (lambda: [1], lambda: [2])] == [1, 1]
    monkeypatch.setitem(reuse.tool_versions(), tool, "99")
    assert reuse.remembered("key", lambda: [3])[0] == 3
