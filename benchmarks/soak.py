"""Watch the memory of `pgc run` while its RTSP server and its broker stall, die and come back."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import click
import numpy as np
import psutil

import material

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import PGC, Broker, RtspServer, free_port

HEALTHY, BROKEN = 24, 6  # seconds in turn; after a longer stall the server drops its publisher


@click.command(help=__doc__)
@click.option("--minutes", default=20)
def main(minutes: int) -> None:
    bundle, video, port = material.bundle("demo"), material.video(360, 60), free_port()
    with (
        tempfile.TemporaryDirectory() as scratch,
        RtspServer(Path(scratch), video) as camera,
        Broker(Path(scratch)) as broker,
        Path(scratch, "results").open("w") as results,
    ):
        outputs = ["--mqtt", broker.url, "--preview", str(port), "--format", "jsonl"]
        state = ["--state", Path(scratch, "site.state"), "--save-every", "10"]
        command = [PGC, "run", bundle, camera.url, "--threads", "1", *outputs, *state]
        environment = os.environ | {"PGC_PREVIEW_TOKEN": "soak"}
        run = psutil.Popen(command, stdout=results, stderr=subprocess.DEVNULL, env=environment)
        faults = itertools.cycle(
            [(x.stop, x.start) for x in (camera, broker)]
            + [(x.stall, x.resume) for x in (camera, broker)]
        )
        samples, written, recoveries = [], 0, 0
        try:
            for fail, recover in itertools.islice(faults, 60 * minutes // (HEALTHY + BROKEN)):
                time.sleep(HEALTHY)
                urllib.request.urlopen(f"http://127.0.0.1:{port}/api/v1/now?token=soak").read()
                samples.append((run.memory_info().rss / 1e6, run.num_threads(), run.num_fds()))
                recoveries += Path(results.name).stat().st_size > written
                fail()
                time.sleep(BROKEN)
                written = Path(results.name).stat().st_size
                recover()
        finally:
            run.terminate()
        status, frames = run.wait(), len(Path(results.name).read_text().splitlines())
    print(f"{frames:,} frames; results after {recoveries} of {len(samples)} starts; exit {status}")
    for quarter, part in enumerate(np.array_split(samples, 4), 1):
        megabytes, threads, files = np.median(part, axis=0)
        print(
            f"quarter {quarter}: {megabytes:.1f} MB, {threads:.0f} threads, {files:.0f} open files"
        )


if __name__ == "__main__":
    main()
