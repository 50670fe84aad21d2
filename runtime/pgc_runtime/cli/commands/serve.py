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

    \b
    The smallest such file:
        bundle = "bundle"
        [cameras.door]
        source = "rtsp://admin:${DOOR_PASSWORD}@192.168.1.20/stream"
    """
    from pgc_runtime.cli import serving
    from pgc_runtime.config.file import read_site

    serving.serve(read_site(site), form, events_only=not results)
