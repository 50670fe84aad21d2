from pathlib import Path

import click

from pgc_runtime.cli.commands import bundle_argument, device_option
from pgc_runtime.cli.terminal import plain_errors


@click.command()
@bundle_argument
@device_option
@plain_errors
def verify(bundle: Path, device: str | None) -> None:
    """Check that BUNDLE reproduces its reference on this device."""
    _load_and_verify(bundle, device, rebuild=False)


@click.command()
@bundle_argument
@device_option
@click.option("--force", is_flag=True, help="Build again what is already in the cache.")
@plain_errors
def build(bundle: Path, device: str | None, force: bool) -> None:
    """Build and check BUNDLE's TensorRT engines now, rather than at first use."""
    _load_and_verify(bundle, device, rebuild=force)


def _load_and_verify(folder: Path, device: str | None, rebuild: bool) -> None:
    from pgc_runtime.bundle import parity
    from pgc_runtime.bundle.files import Bundle
    from pgc_runtime.engines import open_engine
    from pgc_runtime.engines.plans import forget_plans

    bundle = Bundle(folder)
    if rebuild:
        for graph in bundle.graph_paths().values():
            forget_plans(graph)
    figures = parity.verify(bundle, open_engine(bundle, device))
    click.echo(parity.describe(figures, bundle.manifest))
