"""The commands and the HTTP API on a small and on a large site, with MobileNetV3's 1,000 classes.

The large site has 100 cameras with two zones each, and a history of 100,000 events. Its first
camera has 20,000 examples. The small one has two cameras, 100 events and 20 examples. Every camera
plays VIDEO, which should last ten minutes and be small enough for a hundred decoders. The last one
gives five results a second and the others one in all, so its pauses show what holds up a camera.
"""

import json
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

import click
import msgspec
import numpy as np
import psutil

import small_model
from pgc_runtime import Classifier
from pgc_runtime.outputs.stills import Caption
from tables import heading, row
from timing import processor

PGC = Path(sys.executable).with_name("pgc")
SIZES = {"Small": (2, 100, 20), "Large": (100, 100_000, 20_000)}  # cameras, events and examples
ZONES = "zones.left.region = [0, 0, 0.5, 1]\nzones.right.region = [0.5, 0, 0.5, 1]"
SLOW_HOP, QUICK_HOP = 600, 0.2  # seconds
LONGEST_WAIT = 300  # seconds


def seconds(task: Callable[[], object]) -> float:
    start = time.perf_counter()
    task()
    return time.perf_counter() - start


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + LONGEST_WAIT
    while not condition():
        if time.monotonic() > deadline:
            raise click.ClickException("pgc serve stopped giving results")
        time.sleep(0.01)


class Site:
    """`results` has the times of each camera's results so far."""

    def __init__(self, folder: Path, video: Path, cameras: int) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.folder, self.cameras = folder, cameras
        self.results: dict[str, list[float]] = {}
        lines = [f'bundle = "{small_model.bundle("cpu")}"\npreview = {self.port}']
        lines += [f"history_mb = 2000\nthreads = 1\nhop = {SLOW_HOP}"]
        for name in [*(f"c{x}" for x in range(cameras - 1)), "quick"]:
            own = {"c0": 'state = "taught.state"', "quick": f"hop = {QUICK_HOP}"}.get(name, "")
            lines += [f'[cameras.{name}]\nsource = "{video}"\n{own}\n{ZONES}']
        (self.folder / "site.toml").write_text("\n".join(lines))

    def start(self) -> None:
        command = [PGC, "serve", self.folder / "site.toml", "--results", "--format", "jsonl"]
        self.process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.results = {}
        threading.Thread(target=self._read, daemon=True).start()
        wait_for(lambda: len(self.results) == self.cameras)

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def reload(self) -> None:
        """Add a zone to the quick camera, which is the file's last."""
        with (self.folder / "site.toml").open("a") as file:
            file.write("\nzones.added.region = [0, 0, 1, 0.5]")
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "added" in self.results)

    def call(self, path: str, body: bytes | None = None) -> bytes:
        token = (self.folder / "site-state/token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}"}
        with urlopen(Request(f"http://127.0.0.1:{self.port}/{path}", body, headers)) as answer:
            return answer.read()

    def longest_pause(self, task: Callable[[], object]) -> tuple[float, float]:
        """Return the seconds of a task, and the quick camera's longest between two results."""
        times = self.results["quick"]
        first, spent = len(times) - 1, seconds(task)
        last = len(times)
        wait_for(lambda: len(times) > last)
        return spent, np.diff(times[first:]).max()

    def _read(self) -> None:
        for result in map(json.loads, self.process.stdout):
            name = "added" if result.get("zone") == "added" else result["camera"]
            self.results.setdefault(name, []).append(time.monotonic())


def store_examples(path: Path, count: int) -> None:
    with Classifier(small_model.bundle("cpu"), state=path) as classifier:
        rng, calibrator = np.random.default_rng(0), classifier.calibrator
        features = rng.exponential(0.3, (count, calibrator.width)).astype(np.float32)
        calibrator.teach({"fused": features}, rng.integers(calibrator.classes, size=count))


def store_events(path: Path, feeds: list[str], count: int) -> None:
    """Write their rows alone, in one transaction. No list reads the pictures."""
    with closing(sqlite3.connect(path)) as database, database:
        for index in range(count):
            caption = Caption(str(index), feeds[index % len(feeds)], index, [], None, 1, False)
            still = caption.id, caption.feed, index, msgspec.json.encode(caption)
            database.execute("INSERT INTO stills VALUES (?, ?, ?, 9000, 0, ?)", still)
            query = "INSERT INTO events (still, label, score, is_open) VALUES (?, ?, 1, 0)"
            database.execute(query, (caption.id, f"label {index % 7}"))


def measured(folder: Path, video: Path, size: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    cameras, events, examples = size
    state, bundle = folder / "taught.state", small_model.bundle("cpu")
    store_examples(state, examples)
    site = Site(folder, video, cameras)
    try:
        site.start()
        feeds = [x["key"] for x in json.loads(site.call("api/v1/feeds"))["items"]]
        (picture := folder / "picture.jpg").write_bytes(site.call("api/v1/snapshot?feed=c0"))
        site.stop()
        store_events(folder / "site-state/history.sqlite", feeds, events)
        for name, words in {
            "`pgc teach --list`": ["--list"],
            "`pgc teach --remove`": ["--remove", "1"],
        }.items():
            command = [PGC, "teach", bundle, "--state", state, *words]
            run = partial(subprocess.run, command, check=True, capture_output=True)
            yield name, f"{seconds(run):.1f} s"
        yield "`pgc serve`, until every camera has answered", f"{seconds(site.start):.1f} s"
        yield "Its memory", f"{site.process.memory_info().rss / 1e6:,.0f} MB"
        reading = ["feeds", "now", "events", "events?label=label+3&until=50", "examples?feed=c0"]
        for path in [*(f"api/v1/{x}" for x in reading), "metrics"]:
            spent = np.median([seconds(partial(site.call, path)) for _ in range(5)])
            yield f"`GET {path.removeprefix('api/v1/')}`", f"{1e3 * spent:.0f} ms"
        posted = partial(site.call, body=picture.read_bytes())
        zone = json.dumps({"feed": "c0", "name": "drawn", "region": [0, 0, 1, 0.5]}).encode()
        for name, task in {
            "Two seconds with no request": partial(time.sleep, 2),
            "`POST classify`": partial(posted, "api/v1/classify?feed=c0"),
            "`POST examples`": partial(posted, "api/v1/examples?feed=c0&label=new"),
            "The same for the quick camera": partial(posted, "api/v1/examples?feed=quick&label=a"),
            "`POST draw`": partial(site.call, "api/v1/draw", zone),
            "A reload": site.reload,
        }.items():
            yield name, "{:.2f} s; longest pause {:.2f} s".format(*site.longest_pause(task))
    finally:
        site.stop()


@click.command(help=__doc__)
@click.argument("video", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--only", type=click.Choice(SIZES))
def main(video: Path, only: str | None) -> None:
    print(processor())
    for name in [only] if only else SIZES:
        heading("Job", name)
        with tempfile.TemporaryDirectory() as folder:
            for job, figure in measured(Path(folder), video, SIZES[name]):
                row(job, [figure])


if __name__ == "__main__":
    main()
