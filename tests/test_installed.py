"""The device side, installed as users do in an environment of its own, with no torch."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from manual import CHECKOUT, blocks
from pgc_models import demo


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    return found[0] or pytest.skip(f"needs Python {version}")


def installed(folder, python, *requirements):
    """Return a function that calls a program of a new environment, outside the checkout."""

    def call(program, *arguments):
        command = [folder / "env/bin" / program, *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    subprocess.run([python, "-m", "venv", folder / "env"], check=True)
    ended = call("pip", "install", "--no-compile", *requirements)
    assert ended.returncode == 0, ended.stderr
    return call


@pytest.mark.parametrize(
    ("version", "requirements"),
    [
        (None, [f"{CHECKOUT}[cpu]"]),
        pytest.param("3.10", [f"{CHECKOUT}[cpu]", "numpy==1.24.*"], marks=pytest.mark.full),
        pytest.param(
            "3.13", [f"pgc-edge[cpu] @ git+file://localhost{CHECKOUT}"], marks=pytest.mark.full
        ),
    ],
)
def test_the_device_side_runs_without_torch(
    demo_bundle, demo_int8_bundle, tmp_path, version, requirements
):
    call = installed(tmp_path, find_python(version) if version else sys.executable, *requirements)
    assert "No module named 'torch'" in call("python", "-c", "import torch").stderr

    for bundle in (demo_bundle, demo_int8_bundle):
        assert "Parity passed" in call("pgc", "verify", bundle).stdout
    video = call("python", "-c", "from pgc_models import demo; print(demo.VIDEO)").stdout.strip()
    for method in ["pgc", "adapgc", "dota", "gda"] if version else ["pgc"]:
        options = ["--method", method, "--state", method, "--format", "jsonl"]
        lines = call("pgc", "run", demo_bundle, video, *options).stdout.splitlines()
        assert len(lines) == len(demo.video_labels())
        for key in ["source_label", "label"] if method == "pgc" else ["source_label"]:
            assert [json.loads(x)[key] for x in lines[:5]] == demo.video_labels()[:5]
        assert method in call("pgc", "inspect", method).stdout

    refused = call("pgc-export", "--backbone", "cav-mae")
    assert refused.returncode == 1
    [line] = refused.stderr.splitlines()
    assert "pip install '.[export,cpu]'" in line


@pytest.mark.full
@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_the_documented_wheels_for_aarch64_resolve_offline(tmp_path, version):
    [gather] = [x for x in blocks(CHECKOUT / "docs/devices.md", "sh") if "pip download" in x]
    gather = gather.replace("wheels .", f"wheels {CHECKOUT}").replace("3.10", version)
    offline = gather.replace("pip download --dest", "pip download --no-index --dest x --find-links")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for script in (gather, offline[offline.index("pip download") :]):
        subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True
        )
    names = [wheel.name for wheel in (tmp_path / "x").iterdir()]
    assert any(name.startswith("onnxruntime") for name in names)
    assert all("aarch64" in name or "none-any" in name for name in names)


@pytest.mark.full
def test_onnxruntime_gpu_without_cuda_is_an_error_and_not_the_cpu(bundle_of, tmp_path):
    call = installed(tmp_path, sys.executable, CHECKOUT, "onnxruntime-gpu")
    past_the_search_for_a_gpu = (
        "import os; os.environ['CUDA_VISIBLE_DEVICES'] = '';"
        "from pgc_runtime.engines import onnx_runtime; onnx_runtime.gpu_name = str;"
        "from pgc_runtime.cli.main import main; main()"
    )
    bundle = bundle_of("cav-mae", "fp32", "tensorrt")
    ended = call("python", "-c", past_the_search_for_a_gpu, "verify", bundle, "--device", "cuda")
    assert (ended.returncode, ended.stdout) == (1, "")
    assert ended.stderr.endswith("run pgc doctor\n")
