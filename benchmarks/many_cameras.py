"""Many 720p cameras: the memory of one process against one each, and 32 in overload."""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import click
import psutil

from timing import processor

PGC = Path(sys.executable).with_name("pgc")
FEW, MANY = 8, 32
LONGEST_START = 300  # seconds


class Served:
    """`pgc serve` on cameras that all play one video, with the results so far by camera."""

    def __init__(self, bundle: Path, video: Path, cameras: int, folder: Path, top: str) -> None:
        tables = [f'[cameras.c{x}]\nsource = "{video.resolve()}"' for x in range(cameras)]
        folder.mkdir()
        lines = [f'bundle = "{bundle.resolve()}"', "preview = 0", 'watch = "scene"', top, *tables]
        (folder / "site.toml").write_text("\n".join(lines))
        command = [PGC, "serve", folder / "site.toml", "--results", "--format", "jsonl"]
        self.process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.results, self.cameras = defaultdict(list), cameras
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for result in map(json.loads, self.process.stdout):
            self.results[result["camera"]].append((time.monotonic(), result["picture_age"]))

    def await_results(self, count: int) -> None:
        deadline = time.monotonic() + LONGEST_START
        while sum(len(x) >= count for x in list(self.results.values())) < self.cameras:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise click.ClickException("pgc serve gave too few results")
            time.sleep(0.1)

    @property
    def megabytes(self) -> float:
        """Its proportional set size, in which libraries that processes share count once."""
        return self.process.memory_full_info().pss / 1e6

    def __enter__(self) -> "Served":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()


def memory(bundle: Path, video: Path, folder: Path) -> None:
    totals = []
    for processes in (1, FEW):
        with ExitStack() as stack:
            runs = []
            for index in range(processes):
                own = folder / f"{processes}-{index}"
                # Slowly, so that the video outlasts the start of the last process.
                served = Served(bundle, video, FEW // processes, own, "threads = 1\nhop = 2")
                runs.append(stack.enter_context(served))
            for run in runs:
                run.await_results(3)
            totals.append(sum(run.megabytes for run in runs))
    one, each = totals
    print(f"{FEW} cameras: {one:,.0f} MB in one process, {each:,.0f} in {FEW}: {one / each:.0%}")


def overload(bundle: Path, video: Path, folder: Path, cameras: int, seconds: float) -> None:
    with Served(bundle, video, cameras, folder / f"overload-{cameras}", "") as run:
        run.await_results(1)
        for half in ("first", "second"):
            start = time.monotonic()
            time.sleep(seconds / 2)
            ages = [[age for at, age in x if at > start] for x in run.results.values()]
            rates, every = [2 * len(x) / seconds for x in ages], [x for own in ages for x in own]
            print(
                f"{cameras} cameras, {half} half: {min(rates):.2f} to {max(rates):.2f} frames/s "
                f"each, {sum(rates):.1f} in all; a picture is {statistics.median(every):.2f} s "
                f"old, at worst {max(every):.2f}; {run.megabytes:,.0f} MB"
            )


@click.command(help=__doc__)
@click.option("--bundle", type=Path, help="[default: SigLIP base's shape, with random weights]")
@click.option("--video", type=Path, help="[default: H.264 at 720p and 30 frames a second]")
@click.option("--seconds", default=20.0, help="Of each overload.")
@click.option("--part", type=click.Choice(["memory", "overload"]), help="[default: both]")
def main(bundle: Path | None, video: Path | None, seconds: float, part: str | None) -> None:
    if not (bundle and video):
        import material

        bundle = bundle or material.exported(
            "siglip-4", lambda: material.random_siglip("full", 4), "int8", "cpu"
        )
        video = video or material.video(720, 120)
    print(processor())
    with tempfile.TemporaryDirectory() as folder:
        if part != "overload":
            memory(bundle, video, Path(folder))
        if part != "memory":
            for cameras in (FEW, MANY):
                overload(bundle, video, Path(folder), cameras, seconds)


if __name__ == "__main__":
    main()
