"""What the README, the docs and the examples tell users to run, runs."""

import re
import runpy
import shutil
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import click
import pytest
from PIL import Image

from clips import demo_moments, invoke, write_clip
from manual import CHECKOUT, PAGES, blocks, commands
from pgc_core import load_calibrator
from pgc_models import demo
from servers import Run, program


def command_of(name):
    [script] = entry_points(group="console_scripts", name=name)
    return script.load()


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user's folder, with the files that the manual names."""
    monkeypatch.chdir(tmp_path)
    for index, (moment, digit) in enumerate(demo_moments()[:40]):
        folder = tmp_path / "clips" / str(int(digit) % 2)
        folder.mkdir(parents=True, exist_ok=True)
        write_clip(folder / f"{index}.mkv", [(0, moment.image)], [(0, moment.audio)])
        (tmp_path / "sounds" / folder.name).mkdir(parents=True, exist_ok=True)
        write_clip(tmp_path / "sounds" / folder.name / f"{index}.wav", [], [(0, moment.audio)])
    shutil.copy(demo.VIDEO, "door.mp4")
    (tmp_path / "labels.txt").write_text("a digit\na cat\n")
    Image.fromarray(moment.image).save("photo.jpg")
    return tmp_path


@pytest.mark.parametrize("downloads", [False, pytest.param(True, marks=pytest.mark.full)])
def test_the_readme(home, downloads):
    """Only the one called `bundle` needs no download."""
    chosen = [words for words in commands(PAGES[0]) if ("bundle" in words) != downloads]
    assert chosen
    for name, *arguments in chosen:
        if "--microphone" in arguments:  # with any sensors or none, it runs until told to stop
            with Run(*arguments[1:]) as run:
                run.says("The microphone is")
                assert run.end() == 0
        else:
            result = invoke(command_of(name), *arguments)
            assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for name, *arguments in commands(page):
        command = command_of(name)
        if isinstance(command, click.Group):
            command = command.commands[arguments.pop(0)]
        command.make_parser(click.Context(command)).parse_args(arguments)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]


def test_the_python_page(home, demo_bundle, capsys):
    (home / "bundle").symlink_to(demo_bundle)
    for code in blocks(CHECKOUT / "docs/python.md", "python"):
        exec(code, {})
    assert len(capsys.readouterr().out.splitlines()) == 1 + len(demo.video_labels()) // 2
    assert load_calibrator("site.state").method == "pgc"


def test_the_examples(home, demo_bundle, monkeypatch, capsys):
    def output_of(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(CHECKOUT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    moment, digit = demo_moments()[0]
    video = write_clip(home / "still.mkv", [(index / 10, moment.image) for index in range(20)])
    assert f"start {digit}" in output_of("live.py", demo_bundle, video)
    assert "calibrated" in output_of("score_demo.py", demo_bundle)
    assert "%" in output_of("own_model.py")


def test_systemd_accepts_the_unit(tmp_path):
    unit = (CHECKOUT / "examples/pgc.service").read_text()
    (tmp_path / "pgc.service").write_text(unit.replace("/opt/pgc/venv", sys.prefix))
    command = [program("systemd-analyze"), "verify", tmp_path / "pgc.service"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, "pgc.service" in ended.stderr) == (0, False), ended.stderr


def test_the_parity_workflow_finds_its_samples_in_any_repository():
    """Only the second checkout is sure to be ours."""
    workflow = (CHECKOUT / ".github/workflows/parity.yml").read_text()
    ours = re.search(r"repository: .*\n +path: (.*)", workflow)[1]
    samples = re.search(r"samples:\n.*\n +default: (.*)", workflow)[1]
    assert CHECKOUT.joinpath(Path(samples).relative_to(ours)).is_file()


@pytest.mark.full
def test_the_command_that_checks_a_gpu_runs_as_far_as_a_cpu_can_take_it():
    flags = ["--device", "cpu", "--size", "tiny", "--rounds", "10"]
    command = [sys.executable, CHECKOUT / "benchmarks/gpu.py", *flags]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count("lowest cosine") == 4
    assert ended.stdout.count("16 cameras") == 2
