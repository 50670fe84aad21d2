"""`pgc-export --fastest`, and bf16 on OpenVINO."""

import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from clips import error_line, invoke
from pgc_core import InputError
from pgc_export import exporter, fastest
from pgc_export.cli import export
from pgc_export.probes import make_probes
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.cli.main import main
from pgc_runtime.engines.cpu import CpuEngine
from pgc_runtime.engines.openvino import OpenVinoEngine, has_bf16
from pgc_runtime.inference.model import Model

needs_bf16 = pytest.mark.skipif(not has_bf16(), reason="this processor has no bf16")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def samples(backbone_of, tmp_path):
    (folder := tmp_path / "samples").mkdir()
    for index, probe in enumerate(make_probes(backbone_of("clip").network)[:3]):
        Image.fromarray(probe.image[::-1]).save(folder / f"{index}.png")
    return folder


def on_each_run(monkeypatch, kind, change):
    run = kind.run
    monkeypatch.setattr(kind, "run", lambda self, *given: change(self, run(self, *given)))


def spoil_bf16(monkeypatch):
    """Return a list that grows by one for each run in bf16."""
    runs = []

    def spoiled(engine, outputs):
        if not engine.identity.endswith("bf16"):
            return outputs
        runs.append(engine)
        return [-x for x in outputs]

    on_each_run(monkeypatch, OpenVinoEngine, spoiled)
    return runs


@needs_bf16
def test_fp16_runs_in_bf16_and_is_checked_once(bundle_of, monkeypatch):
    folder = bundle_of("clip", "fp16", "openvino")
    assert " in bf16\n" in invoke(main, "verify", folder).stdout
    runs = spoil_bf16(monkeypatch)
    for model in Model(folder).engine._models.values():
        kinds = [x.get_rt_info()["runtimePrecision"] for x in model.get_runtime_model().get_ops()]
        assert "bf16" in [x.astype(str) for x in kinds]
    assert not runs


@needs_bf16
def test_a_device_that_misses_in_bf16_runs_fp32_and_remembers(bundle_of, monkeypatch):
    folder = bundle_of("clip", "fp16", "openvino")
    runs = spoil_bf16(monkeypatch)
    result = invoke(main, "verify", folder)
    assert result.exit_code == 0
    assert " in f32\n" in result.stdout
    assert "since in bf16 parity missed" in result.stderr
    runs.clear()
    assert Model(folder).engine.identity.endswith("f32")
    assert not runs


@needs_bf16
def test_a_miss_at_export_keeps_every_device_from_bf16(backbone_of, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        spoil_bf16(patch)
        exporter.export_bundle(backbone_of("clip"), tmp_path / "bundle", "fp16", target="openvino")
    assert Model(tmp_path / "bundle").engine.identity.endswith("f32")


def test_no_view_in_fp32_runs_in_bf16(demo_bundle):
    assert Model(demo_bundle, device="openvino").engine.identity.endswith("f32")
    halved = replace(Bundle(demo_bundle).manifest, precision="fp16")
    assert halved.allows_bf16
    assert not replace(halved, fp32_views=["audio"]).allows_bf16


@pytest.mark.full
def test_the_quickest_that_passes_is_kept(folder_of, backbone_of, samples, tmp_path, monkeypatch):
    """ONNX Runtime is slowed, and OpenVINO is made wrong in all but fp32."""
    backbone_of("clip")  # which writes the labels
    monkeypatch.setattr(fastest, "ROUNDS", 3)
    on_each_run(monkeypatch, CpuEngine, lambda _, outputs: time.sleep(0.2) or outputs)
    opened = OpenVinoEngine.__init__

    def marked(engine, graphs, precision, *others, **named):
        opened(engine, graphs, precision, *others, **named)
        engine.sign = 1 if precision == "fp32" else -1

    monkeypatch.setattr(OpenVinoEngine, "__init__", marked)
    on_each_run(monkeypatch, OpenVinoEngine, lambda x, outputs: [x.sign * y for y in outputs])
    model, bundle = folder_of("clip"), tmp_path / "out" / "bundle"
    given = ["--checkpoint", model, "--labels", model / "labels.txt", "--samples", samples]
    result = invoke(export, *given, "--fastest", "-o", bundle)
    rows = {" ".join(x.split()[:2]): x for x in result.stdout.splitlines()[1:]}
    assert rows["openvino fp32"].endswith("kept")
    assert "times as long" in rows["cpu fp32"]
    assert "refused: parity missed" in rows["openvino fp16"]
    assert {"cuda", "tensorrt"} <= {name.split()[0] for name in rows}
    manifest = Bundle(bundle).manifest
    assert (manifest.target, manifest.precision) == ("openvino", "fp32")
    assert "same label on samples" in manifest.parity["fused"]
    assert list(bundle.parent.iterdir()) == [bundle]
    assert invoke(main, "run", bundle, samples).exit_code == 0


def test_candidates_share_a_trace_and_a_reference(backbone_of, samples, tmp_path, monkeypatch):
    calls, backbone = [], replace(backbone_of("clip"), graphs_id=None)  # so no graph is recalled

    def counted(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *x, **y: calls.append(name) or real(*x, **y))

    counted(torch.onnx, "export")
    counted(exporter, "reference_views")
    shared = exporter.Exporter(backbone, samples)
    first, *_, again = (
        shared.write(tmp_path / precision, precision, "openvino")
        for precision in ("fp32", "fp16", "int8", "fp32")
    )
    assert again.files == first.files  # none of them has changed the trace
    assert (calls.count("export"), calls.count("reference_views")) == (1, 8 + 3)


def test_a_busy_spell_does_not_choose(backbone_of, monkeypatch):
    """The machine is five times as slow for the first third of the frames."""
    clock = SimpleNamespace(now=0.0, frames=0)

    def taking(seconds):
        def step(*_):
            clock.frames += 1
            is_busy = clock.frames <= 2 * fastest.ROUNDS * fastest.FRAMES_A_TURN / 3
            clock.now += seconds * (5 if is_busy else 1)

        return step

    monkeypatch.setattr(fastest, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    candidates = [fastest.Candidate("quick"), fastest.Candidate("slow")]
    fastest._time(candidates, {"quick": taking(1), "slow": taking(1.2)}, backbone_of("clip"))
    np.testing.assert_allclose([x.frame_seconds for x in candidates], [1, 1.2])


def test_if_nothing_passes_nothing_is_written(backbone_of, samples, tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError("no such operator")

    monkeypatch.setattr(exporter.Exporter, "write", fail)
    with pytest.raises(InputError, match=r"nothing was written.*no such operator"):
        fastest.export_fastest(backbone_of("clip"), tmp_path / "out" / "bundle", samples)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give --samples"),
        (["--probes-only"], "leave out --probes-only"),
        (["--samples", ".", "--target", "cpu"], "leave out --target"),
        (["--samples", ".", "--precision", "fp32"], "leave out --precision"),
        (["--pair", ".", "."], "--fastest is not for --pair"),
    ],
)
def test_flags_are_refused_before_the_model_is_loaded(arguments, message):
    result = invoke(export, "--fastest", *arguments)  # with no model, which would be another error
    assert result.stderr.splitlines() == [error_line(result)]
    assert message in result.stderr


def test_a_plain_export_of_a_large_model_names_the_option(folder_of, backbone_of, monkeypatch):
    backbone_of("clip")
    model = folder_of("clip")

    def is_named(*flags):
        given = ["--checkpoint", model, "--labels", model / "labels.txt", "-o", model / "bundle"]
        result = invoke(export, *given, *flags)
        assert result.exit_code == 0
        return "--fastest --samples DIR" in result.stderr

    monkeypatch.setattr(fastest, "processor", lambda: "x86_64 ['flags : sse2 avx avx2']")
    assert not is_named()
    monkeypatch.setattr(fastest, "LARGE_GRAPHS", 1000)
    assert is_named()
    assert not is_named("--precision", "fp32")
    monkeypatch.setattr(fastest, "processor", lambda: "aarch64 ['Features : fp asimd']")
    assert not is_named()
