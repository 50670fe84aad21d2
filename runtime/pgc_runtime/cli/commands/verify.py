from pathlib import Path

import click

from pgc_runtime.cli.commands import bundle_argument, device_option
from pgc_runtime.cli.terminal import note, plain_errors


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
@click.option(
    "--triton",
    "repository",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write a model repository for Triton Inference Server instead.",
)
@click.option("--force", is_flag=True, help="Build again what is there already.")
@plain_errors
def build(bundle: Path, device: str | None, repository: Path | None, force: bool) -> None:
    """Build and check BUNDLE's TensorRT engines now, or write its models for a Triton server."""
    if repository is None:
        _load_and_verify(bundle, device, rebuild=force)
    elif device:
        raise click.UsageError("--triton writes files and uses no device; leave out --device")
    else:
        _write_repository(bundle, repository, force)


def _write_repository(folder: Path, repository: Path, force: bool) -> None:
    import shlex

    from pgc_runtime.bundle.files import Bundle
    from pgc_runtime.engines.triton.layout import MOST_FRAMES
    from pgc_runtime.engines.triton.repository import write_repository

    bundle = Bundle(folder)
    names = write_repository(bundle, repository, force)
    batching = f"for batches of up to {MOST_FRAMES} frames"
    if not bundle.manifest.batched:
        batching = "for one frame at a time"
        note(
            f"The graphs of {folder} have no batch axis. For dynamic batching, export with "
            "--target cuda, which also runs on a server that has no GPU"
        )
    note(f"{repository} holds this bundle's {len(names)} models, {batching}. Next:")
    note(f"  tritonserver --model-repository {shlex.quote(str(repository))}")
    note(f"  pgc verify {shlex.quote(str(folder))} --device triton://HOST:8001")


def _load_and_verify(folder: Path, device: str | None, rebuild: bool) -> None:
    from pgc_runtime.bundle.files import Bundle
    from pgc_runtime.engines import open_engine
    from pgc_runtime.engines.plans import forget_plans
    from pgc_runtime.inference import parity

    bundle = Bundle(folder)
    if rebuild:
        for graph in bundle.graph_paths().values():
            forget_plans(graph)
    figures = parity.verify(bundle, open_engine(bundle, device, verify=parity.verify))
    click.echo(parity.describe(figures, bundle.manifest))
