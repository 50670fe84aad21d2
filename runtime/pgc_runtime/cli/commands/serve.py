import atexit
import queue
import signal
from pathlib import Path

import click

from pgc_runtime.cli.commands import results_format_option
from pgc_runtime.cli.terminal import plain_errors


@click.command()
@click.argument("site", type=click.Path(dir_okay=False, path_type=Path))
@results_format_option
@click.option("--results", is_flag=True, help="Print every result, rather than the events.")
@plain_errors
def serve(site: Path, form: str, results: bool) -> None:
    """Run the cameras and microphones of a site file, with the page and Home Assistant.

    SIGHUP applies a changed file or bundle, while the other cameras run on.

    \b
    The smallest such file:
        bundle = "bundle"
        [cameras.door]
        source = "rtsp://admin:${DOOR_PASSWORD}@192.168.1.20/stream"
    """
    # Before the slow imports, and until the process has gone, as SIGHUP would otherwise kill it.
    requests = queue.SimpleQueue[object]()
    signal.signal(signal.SIGHUP, lambda number, _: requests.put(number))
    atexit.register(signal.signal, signal.SIGHUP, signal.SIG_IGN)

    from pgc_runtime.cli import serving
    from pgc_runtime.cli.reloading import Reloader
    from pgc_runtime.config.file import read_site

    serving.serve(read_site(site), form, not results, Reloader(site, requests))
