"""The GitHub action's own steps, run as a runner would run them."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from clips import demo_moments, write_clip
from devices import need
from servers import program

CHECKOUT = Path(__file__).parents[1]
ACTION = yaml.safe_load((CHECKOUT / "action.yml").read_text())
WORKFLOW = CHECKOUT / ".github/workflows/parity.yml"
SCRIPTS = [x for x in ACTION["runs"]["steps"] if "run" in x]
needs_builder = pytest.mark.skipif(not find_spec("tensorrt_rtx_bindings"), reason="needs TensorRT")


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("GITHUB_ACTION_PATH", str(CHECKOUT))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    monkeypatch.setenv("GITHUB_OUTPUT", "outputs")
    stand_in("nvidia-smi", "exit 9")  # as with a driver and no GPU


def stand_in(name, script):
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
    Path("bin", name).chmod(0o755)


def filled(text, context):
    return re.sub(r"\$\{\{ (\S+) }}", lambda match: context[match[1]], text)


def run_action(inputs, skipped=()):
    """Return the last step that ran."""
    assert inputs.keys() <= ACTION["inputs"].keys()
    given = {name: x.get("default", "") for name, x in ACTION["inputs"].items()}
    given |= {"install": "false"} | inputs
    context = {f"inputs.{name}": str(x) for name, x in given.items()}
    for step in (x for x in SCRIPTS if x["name"] not in skipped):
        if "if" in step:
            name, wanted = re.fullmatch(r"(\S+) == '(.*)'", step["if"]).groups()
            if context[name] != wanted:
                continue
        assert "${{" not in step["run"]
        variables = {name: filled(x, context) for name, x in step["env"].items()}
        Path("outputs").write_text("")
        command = [step["shell"], "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        ended = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        if ended.returncode:
            break
        for name, value in re.findall(r"(\w+)=(.*)", Path("outputs").read_text()):
            context[f"steps.{step['id']}.outputs.{name}"] = value
    return ended


def report():
    return json.loads(Path("pgc-reports/verify.json").read_text())


@needs_builder
def test_with_no_gpu_it_builds_the_engines_and_says_that_it_ran_none(folder_of, demo_bundle):
    odd = "-my $(touch ran) 'own' *; `touch ran`"  # a name is only ever text
    Path(f"{odd}.txt").write_text("a cat\na dog\n")
    Path("prompt file").write_text("a sketch of {}\n")
    write_clip("clip.mkv", [(0, demo_moments()[0][0].image)])
    inputs = {"backbone": "siglip", "checkpoint": folder_of("siglip"), "labels": f"{odd}.txt"}
    inputs |= {"target": "tensorrt", "bundle": odd, "samples": "clip.mkv", "against": demo_bundle}
    ended = run_action(inputs | {"export-arguments": "--templates\nprompt file\n"})
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert re.search(r"built the engines \(\w+\) and ran none", Path("summary.md").read_text())
    found = report()
    assert (found["bundle"], found["target"], found["device"]) == (odd, "tensorrt", "cpu")
    assert found["against"]["labels_added"] == ["a cat", "a dog"]
    assert not Path("ran").exists()


def test_a_runner_with_a_gpu_never_falls_back_to_the_cpu(bundle_of, monkeypatch):
    stand_in("nvidia-smi", "echo 'GPU 0: one that CUDA cannot see'")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    inputs = {"target": "tensorrt", "bundle": bundle_of("cav-mae", "fp32", "tensorrt")}
    assert run_action(inputs, skipped=["Export"]).returncode
    assert (report()["device"], report()["engine"], report()["passed"]) == ("tensorrt", None, False)
    assert "Error: " in Path("summary.md").read_text()


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda", "tensorrt"])
def test_a_runner_with_a_gpu_runs_the_bundle_there(target):
    need(target)
    Path("bin/nvidia-smi").unlink()
    ended = run_action({"backbone": "cav-mae", "target": target, "precision": "fp16"})
    assert (ended.returncode, report()["device"]) == (0, target), ended.stdout


@pytest.mark.parametrize(
    ("target", "has_gpu", "packages"),
    [
        ("openvino", False, "[export,cpu,openvino]"),
        ("cuda", True, "[export,cuda]"),
        ("tensorrt", True, "[export,cpu,tensorrt]"),
        ("tensorrt", False, "[export,cpu] tensorrt-rtx-cu13-bindings tensorrt-rtx-cu13-libs"),
    ],
)
def test_it_asks_pip_for_the_engine_that_it_will_use(target, has_gpu, packages):
    stand_in("nvidia-smi", "echo GPU 0" if has_gpu else "exit 9")
    stand_in("python", 'echo "$@"')
    ended = run_action({"target": target, "install": "true"}, skipped=["Export", "Verify"])
    assert ended.stdout == f"-m pip install {CHECKOUT}{packages}\n"


@pytest.mark.full
@needs_builder
def test_every_job_of_the_workflow_passes():
    job = yaml.safe_load(WORKFLOW.read_text())["jobs"]["parity"]
    [step] = (x for x in job["steps"] if x["uses"] == "./")
    Path("models").symlink_to(CHECKOUT / "models")
    for row in job["strategy"]["matrix"]["include"]:
        matrix = {f"matrix.{name}": x for name, x in row.items()}
        ended = run_action({name: filled(x, matrix) for name, x in step["with"].items()})
        assert ended.returncode == 0, ended.stdout + ended.stderr
        assert row.items() <= report().items()


@pytest.mark.full
def test_the_linters_accept_it():
    """actionlint reads the action's inputs, but not its scripts."""
    subprocess.run([program("actionlint"), WORKFLOW], cwd=CHECKOUT, check=True)
    for step in SCRIPTS:
        command = [program("shellcheck"), "--shell=bash", "-"]
        subprocess.run(command, input=step["run"], text=True, check=True)
