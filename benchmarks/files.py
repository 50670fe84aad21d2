"""`pgc run` on a 720p video, JPEG pictures and any further INPUTS, beside an earlier commit."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

import material
from commands import looped, pictures
from tables import row
from timing import processor

ROOT = Path(__file__).parents[1]
PACKAGES = ("", "runtime", "models", "export")
# The commands have moved between modules, and each tree's pyproject.toml says where they are.
LAUNCH = """
import importlib, pathlib, re, sys
tree, name = sys.argv.pop(1), sys.argv.pop(1)
found = re.search(f'(?m)^{name} = "(.+):(.+)"', pathlib.Path(tree, "pyproject.toml").read_text())
getattr(importlib.import_module(found[1]), found[2])()
"""


def seconds(tree: Path, *command: object) -> tuple[float, float]:
    """Return the time that a command of this tree takes, on the clock and on the processors."""
    path = os.pathsep.join(str(tree / package) for package in PACKAGES)
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, "-c", LAUNCH, tree, *map(str, command)],
        check=True,
        cwd=tree,
        env=os.environ | {"PYTHONPATH": path},
        stdout=subprocess.DEVNULL,
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, sum(after[:2]) - sum(before[:2])


@click.command(help=__doc__)
@click.argument("inputs", nargs=-1, type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--against", default="8d41ee3", help="The earlier commit.")
@click.option("--minutes", default=60, help="Of video.")
@click.option("--count", default=10_000, help="Of pictures.")
def main(inputs: tuple[Path, ...], against: str, minutes: int, count: int) -> None:
    jobs = {
        f"{minutes} minutes of 720p": looped(material.video(720, 12), 5 * minutes),
        f"{count:,} pictures": pictures(count),
        **{path.name: path for path in inputs},
    }
    print(f"{processor()}, {len(os.sched_getaffinity(0))} core(s)")
    with tempfile.TemporaryDirectory() as scratch:
        earlier, bundle = Path(scratch), Path(scratch, "bundle")
        archive = subprocess.check_output(["git", "archive", against], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        seconds(earlier, "pgc-export", "--backbone", "cav-mae", "-o", bundle)
        for tree in (earlier, ROOT):  # the first run compiles, and checks parity
            seconds(tree, "pgc", "run", bundle, next(pictures(count).rglob("*.jpg")))
        row("", [against, "now", "ratio", "in CPU time"])
        for name, path in jobs.items():
            (old, old_cpu), (new, new_cpu) = (
                seconds(tree, "pgc", "run", bundle, path) for tree in (earlier, ROOT)
            )
            row(
                name,
                [f"{old:.1f} s", f"{new:.1f} s", f"{old / new:.2f}", f"{old_cpu / new_cpu:.2f}"],
            )


if __name__ == "__main__":
    main()
