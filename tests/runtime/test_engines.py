"""All of the GPU path that needs no GPU: real TensorRT builds, their cache, and the refusals."""

import json
import logging
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec

import numpy as np
import onnxruntime
import pytest

from clips import error_line, invoke
from host_engine import HostEngine
from pgc_export.probes import make_probes
from pgc_export.reference import reference_tensors
from pgc_runtime import extras
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.cli import doctor
from pgc_runtime.cli.main import main
from pgc_runtime.engines import plans
from pgc_runtime.extras import DeviceError

needs_builder = pytest.mark.skipif(
    not find_spec("tensorrt_rtx_bindings") and not os.environ.get("CI"),
    reason="needs TensorRT-RTX, which the dev extra installs on x86-64 Linux",
)


@pytest.fixture
def small_graph(bundle_of, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return Bundle(bundle_of("cav-mae", "fp16", "tensorrt")).path("joint")


@needs_builder
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("kind", ["cav-mae", "clip", "siglip"])
def test_every_graph_builds_with_the_right_names_shapes_and_types(
    backbone_of, bundle_of, kind, precision
):
    trt, backbone = plans.tensorrt(), backbone_of(kind)
    bundle = Bundle(bundle_of(kind, precision, "tensorrt"))
    tensors = reference_tensors(backbone, make_probes(backbone.network)[0])
    for graph in backbone.network.graphs:
        _builder, network, _parser = plans.parse(bundle.path(graph.name))
        ends = [network.get_input(i) for i in range(network.num_inputs)]
        ends += [network.get_output(i) for i in range(network.num_outputs)]
        assert [(x.name, tuple(x.shape), x.dtype) for x in ends] == [
            (name, tuple(tensors[name].shape), trt.float32) for name in graph.inputs + graph.outputs
        ]

        def types(kind, network=network):
            return [layer.get_output(0).dtype for layer in network if layer.type == kind]

        products = types(trt.LayerType.MATRIX_MULTIPLY)
        halves = products.count(trt.float16) / len(products)
        assert halves > 0.6 if precision == "fp16" else halves == 0
        assert set(types(trt.LayerType.NORMALIZATION)) == {trt.float32}
        assert set(types(trt.LayerType.REDUCE)) == {trt.float32}
        assert len(plans.build_plan(bundle.path(graph.name))) > 10_000


@needs_builder
@pytest.mark.parametrize(("kind", "graph"), [("cav-mae", "joint"), ("siglip", "image_tower")])
def test_a_graph_for_cuda_builds_for_a_batch(bundle_of, kind, graph):
    path = Bundle(bundle_of(kind, "fp16", "cuda")).path(graph)
    _builder, network, _parser = plans.parse(path, 4)
    assert network.get_input(0).shape[0] == network.get_output(0).shape[0] == 4
    assert len(plans.build_plan(path, 4)) > 10_000


@needs_builder
@pytest.mark.parametrize(
    "kind",
    [
        "timm-efficientnet",
        *(
            pytest.param(x, marks=pytest.mark.full)
            for x in ("hf-swin", "hf-wav2vec2", "hf-whisper", "clap")
        ),
    ],
)
def test_convolutions_build_in_fp16(bundle_of, kind):
    trt, [path] = plans.tensorrt(), Bundle(bundle_of(kind, "fp16", "cuda")).graph_paths().values()
    _builder, network, _parser = plans.parse(path, 4)
    heavy = (trt.LayerType.CONVOLUTION, trt.LayerType.MATRIX_MULTIPLY)
    types = [layer.get_output(0).dtype for layer in network if layer.type in heavy]
    assert types.count(trt.float16) > 0.6 * len(types)
    assert len(plans.build_plan(path, 4)) > 10_000


@needs_builder
@pytest.mark.skipif(find_spec("cupy") is not None, reason="checks a machine with no GPU")
def test_doctor_does_not_pass_a_tensorrt_that_builds_but_cannot_load(monkeypatch):
    monkeypatch.setattr(doctor, "gpu_name", lambda: "a GPU that it cannot use")
    assert plans.smallest_plan()
    finding = doctor.CHECKS["tensorrt"]()
    assert finding.status == doctor.BROKEN
    assert finding.text.endswith("or use --device cuda")


def test_a_jetson_is_not_sent_to_extras_that_would_replace_its_libraries(tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "JETSON_RELEASE", tmp_path)
    for module in ("cupy", "tensorrt"):
        assert "pip install" not in extras.install_hint(module)
        assert "docs/devices.md" in extras.install_hint(module)
    assert "'.[plots]'" in extras.install_hint("matplotlib")


@needs_builder
def test_a_plan_is_built_once_and_again_when_stale_or_damaged(small_graph, tmp_path, monkeypatch):
    built, build = [], plans.build_plan
    monkeypatch.setattr(plans, "build_plan", lambda *x: built.append(build(*x)) or built[-1])

    def builds_after_loading(gpu, load=bytes):
        assert plans.load_plan(small_graph, gpu, load)[0] == built[-1]
        return len(built)

    assert [builds_after_loading("Orin"), builds_after_loading("Orin")] == [1, 1]
    [path] = tmp_path.rglob("*.plan")
    path.write_bytes(path.read_bytes()[:-1])
    assert builds_after_loading("Orin") == 2
    assert builds_after_loading("Orin", lambda plan: plan if len(built) == 3 else None) == 3
    assert builds_after_loading("Thor") == 4
    monkeypatch.setattr(plans.tensorrt(), "__version__", "99")
    assert builds_after_loading("Thor") == 5
    assert plans.load_plan(small_graph, "Thor", bytes, 4)[0] == built[5]
    plans.forget_plans(small_graph)
    assert not list(tmp_path.rglob("*.plan"))


@needs_builder
def test_two_processes_share_one_build(small_graph, capfd):
    logged = partial(logging.basicConfig, level=logging.INFO)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), logged) as pool:
        runs = [pool.submit(plans.load_plan, small_graph, "Orin", len) for _ in range(2)]
    assert runs[0].result() == runs[1].result()
    assert capfd.readouterr().err.count("Built it") == 1


@needs_builder
def test_a_graph_for_the_cpu_is_refused_by_name(demo_int8_bundle):
    with pytest.raises(DeviceError, match="export with --target tensorrt"):
        plans.parse(Bundle(demo_int8_bundle).path("joint"))


def test_bound_outputs_feed_the_next_graph_and_outlive_later_runs(demo_backbone, bundle_of):
    bundle = Bundle(bundle_of("cav-mae", "fp32", "tensorrt"))
    engine = HostEngine(bundle, 1)
    runs = []
    for probe in make_probes(demo_backbone.network)[:2]:
        expected = reference_tensors(demo_backbone, probe)
        tensors = {name: expected[name].copy() for name in demo_backbone.preprocess}
        for graph in demo_backbone.network.graphs:
            outputs = engine.run(graph, [tensors[x] for x in graph.inputs])
            tensors.update(zip(graph.outputs, outputs, strict=True))
        runs.append((tensors, expected))
    for tensors, expected in runs:
        np.testing.assert_allclose(engine.fetch(tensors["fused"]), expected["fused"], atol=1e-4)


@pytest.mark.skipif(find_spec("cupy") is not None, reason="checks a machine with no GPU libraries")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "pip install '.[tensorrt]'"),
        (["--device", "cuda"], "has no CUDA"),
        (["--device", "cpu", "--arrays", "cupy"], "cupy is not installed"),
    ],
)
def test_a_gpu_that_is_not_there_is_an_error_not_the_cpu(bundle_of, options, message):
    bundle = bundle_of("cav-mae", "fp16", "tensorrt")
    assert message in error_line(invoke(main, "bench", bundle, *options))


def test_a_cpu_bundle_is_not_sent_to_a_gpu(demo_bundle):
    assert "--target cuda" in error_line(invoke(main, "build", demo_bundle, "--device", "cuda"))


def test_bench_reports_every_stage(demo_bundle):
    figures = json.loads(
        invoke(main, "bench", demo_bundle, "--frames", 6, "--format", "jsonl").stdout
    )
    assert figures["rounds"] == 6
    assert {"whole frame", "audio_tower", "joint", "calibrator"} < figures["stages"].keys()
    assert all(0 < x["median_ms"] <= x["p99_ms"] for x in figures["stages"].values())
    assert figures["peak_megabytes"] > figures["calibrator_megabytes"] > 0
    assert "frames a second" in invoke(main, "bench", demo_bundle, "--frames", 1).stdout


def test_doctor_finds_both_onnxruntimes_and_a_library_that_crashes(tmp_path, monkeypatch):
    assert doctor.examine("cpu") == doctor.Finding("ok", f"onnxruntime {onnxruntime.__version__}")
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
        (tmp_path / f"{name}-1.0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (tmp_path / "sounddevice.py").write_text("import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = invoke(main, "doctor")
    assert result.exit_code == 1
    assert "pip uninstall onnxruntime onnxruntime-gpu" in result.stdout
    assert "microphone  BROKEN  it crashed" in result.stdout


def test_doctor_names_the_group_that_may_open_the_camera(tmp_path, monkeypatch):
    (tmp_path / "video0").touch(0o000)
    if os.geteuid() == 0:  # root may open anything
        monkeypatch.setattr(os, "access", lambda path, _: os.stat(path).st_mode & 0o777)  # noqa: PTH116
    assert f"usermod -aG {(tmp_path / 'video0').group()}" in doctor._camera(tmp_path).text
