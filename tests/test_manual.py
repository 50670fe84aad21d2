"""What the README, the docs and the examples tell users to run, runs."""

import re
import runpy
import shutil
import subprocess
import sys
from importlib.metadata import entry_points

import click
import pytest
import yaml

from clips import demo_moments, write_clip
from manual import CHECKOUT, PAGES, blocks, commands, steps
from pgc_core import load_calibrator
from pgc_models import demo
from servers import program

CHANGELOG = CHECKOUT / "CHANGELOG.md"


def command_of(name):
    [script] = entry_points(group="console_scripts", name=name)
    return script.load()


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user's folder, with the video that the manual names."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(demo.VIDEO, "door.mp4")
    return tmp_path


def test_a_tutorial_runs_each_command_of_the_readme():
    """A tutorial's command may go on with more options."""
    taught = [words for page in PAGES for words in commands("".join(steps(page)))]
    shown = commands("".join(blocks(PAGES[0], "sh")))
    assert shown
    assert [x for x in shown if not any(x == y[: len(x)] for y in taught)] == []


def test_the_readme_links_to_every_page():
    assert [x for x in PAGES[1:] if f"](docs/{x.name}" not in PAGES[0].read_text()] == []


def test_the_changelog_starts_with_this_version():
    [version] = re.findall(r'^version = "(.*)"', (CHECKOUT / "pyproject.toml").read_text(), re.M)
    assert re.search("^## (.*)", CHANGELOG.read_text(), re.M)[1] == version


def test_the_quick_starts_workflow_gives_the_action_its_own_inputs():
    [workflow] = blocks(CHECKOUT / "docs/quickstart.md", "yaml")
    given = yaml.safe_load(workflow)["jobs"]["parity"]["steps"][-1]["with"]
    assert given.keys() <= yaml.safe_load((CHECKOUT / "action.yml").read_text())["inputs"].keys()


@pytest.mark.parametrize("page", [*PAGES, CHANGELOG], ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for name, *arguments in commands("".join(blocks(page, "sh"))):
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


@pytest.mark.full
def test_the_command_that_checks_a_gpu_runs_as_far_as_a_cpu_can_take_it():
    flags = ["--device", "cpu", "--size", "tiny", "--rounds", "10"]
    command = [sys.executable, CHECKOUT / "benchmarks/gpu.py", *flags]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count("lowest cosine") == 4
    assert ended.stdout.count("16 cameras") == 2
