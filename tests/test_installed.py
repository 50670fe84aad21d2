"""The device side, installed as users do in an environment of its own, with no torch."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import PathDistribution, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manual import CHECKOUT
from pgc_models import demo
from pgc_runtime.extras import install_hint

LOCK = CHECKOUT / "requirements.lock"


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    return found[0] or pytest.skip(f"needs Python {version}")


def installed(folder, python, *requirements, is_locked=False):
    """Return a function that calls a program of a new environment, outside the checkout."""
    constraints = dict.fromkeys(["PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"], LOCK.as_uri())
    variables = os.environ | (constraints if is_locked else {})

    def call(program, *arguments):
        command = [folder / "env/bin" / program, *arguments]
        return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)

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
    python = find_python(version) if version else sys.executable
    call = installed(tmp_path, python, *requirements, is_locked=not version)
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
def test_jetpack_6s_pip_builds_the_wheel(tmp_path):
    """Its pip 22 lets a build see the system's packages, among them an old `packaging`."""
    real, system = Path(find_python("3.10")).resolve(), tmp_path / "usr/lib/python3.10"
    system.mkdir(parents=True)
    for part in (real.parents[1] / "lib/python3.10").iterdir():
        if part.name != "site-packages":
            (system / part.name).symlink_to(part)
    (tmp_path / "usr/bin").mkdir()
    python = shutil.copy(real, tmp_path / "usr/bin")
    subprocess.run([python, "-m", "venv", "--system-site-packages", tmp_path / "env"], check=True)
    for arguments in (
        ["install", "--target", system / "site-packages", "packaging==21.3"],
        ["install", "pip==22.0.2"],
        ["wheel", "--no-deps", CHECKOUT],
    ):
        subprocess.run([tmp_path / "env/bin/pip", *arguments], cwd=tmp_path, check=True)
    assert list(tmp_path.glob("pgc_edge-*.whl"))


def test_the_lock_pins_all_that_make_installs():
    """If not, run `make lock`. Each of its lines is one version, with no place to get it from."""
    lines = [x for x in LOCK.read_text().splitlines() if not x.startswith("#")]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+( ; .*)?", line) for line in lines)
    locked = [x for x in map(Requirement, lines) if not x.marker or x.marker.evaluate()]
    versions = {x.name: str(x.specifier).removeprefix("==") for x in locked}
    extras = re.search(r"^EXTRAS := (.*)", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)[1]
    for wanted in map(Requirement, requires("pgc-edge")):
        markers = ({"extra": extra} for extra in [*extras.split(","), "dev"])
        if not wanted.marker or any(map(wanted.marker.evaluate, markers)):
            assert versions[canonicalize_name(wanted.name)] in wanted.specifier, wanted


@pytest.fixture(scope="module")
def with_uv(tmp_path_factory):
    return installed(tmp_path_factory.mktemp("uv"), sys.executable, "uv", is_locked=True)


@pytest.mark.full
@pytest.mark.parametrize("version", ["3.10", "3.12"])
@pytest.mark.parametrize(
    "extras", ["cuda", "export,cuda", "export,dev,cuda,tensorrt", "export,dev,cpu,tensorrt"]
)
def test_the_gpu_extras_resolve_to_one_of_each_library(with_uv, version, extras):
    options = ["--python", sys.executable, "--python-version", version]
    options += ["--python-platform", "x86_64-manylinux_2_28"]
    options += [f"--extra={name}" for name in extras.split(",")]
    ended = with_uv("uv", "pip", "compile", CHECKOUT / "pyproject.toml", *options)
    assert ended.returncode == 0, ended.stderr
    for library in ("onnxruntime", "cupy", "nvidia-cudnn", "nvidia-cuda-runtime"):
        assert len(re.findall(rf"^{library}\S*==", ended.stdout, re.MULTILINE)) == 1, library


@pytest.mark.full
def test_onnxruntime_gpu_without_cuda_is_an_error_and_not_the_cpu(bundle_of, tmp_path):
    """The packages of the `cuda` extra, where CUDA's own libraries are missing."""
    call = installed(tmp_path, sys.executable, CHECKOUT)
    [ours] = tmp_path.glob("env/lib/*/site-packages/pgc_edge-*.dist-info")
    wanted = map(Requirement, PathDistribution(ours).requires)
    extra = [x for x in wanted if x.marker and x.marker.evaluate({"extra": "cuda"})]
    ended = call("pip", "install", "--no-compile", *(f"{x.name}{x.specifier}" for x in extra))
    assert ended.returncode == 0, ended.stderr
    arguments = ["verify", bundle_of("cav-mae", "fp32", "tensorrt"), "--device", "cuda"]
    no_gpu = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = '';"
    # CuPy notices first. Past it, the provider fails to load and ONNX Runtime offers the CPU.
    past_cupy = (
        "import contextlib, types, cupy;"
        "from pgc_runtime.engines import onnx_runtime; onnx_runtime.gpu_name = str;"
        "cupy.cuda.Stream = lambda **_: contextlib.nullcontext(types.SimpleNamespace(ptr=0));"
    )
    for setup, cause in (("", "CuPy finds no GPU"), (past_cupy, "Error: .*(to CPU EP|to the CPU)")):
        program = no_gpu + setup + "from pgc_runtime.cli.main import main; main()"
        ended = call("python", "-c", program, *arguments)
        assert (ended.returncode, ended.stdout) == (1, "")
        assert re.search(f"{cause}.*run pgc doctor\n$", ended.stderr), ended.stderr


@pytest.mark.parametrize("module", ["cupy", "tensorrt", "cv2"])
def test_a_jetson_is_not_sent_to_an_extra(monkeypatch, module):
    monkeypatch.setattr("platform.release", lambda: "5.15.148-tegra")
    assert install_hint(module).endswith("the steps for a Jetson in docs/devices.md")
