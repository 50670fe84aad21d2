from pathlib import Path

import click

from pgc_runtime.cli.commands import bundle_argument, device_option
from pgc_runtime.cli.terminal import note, plain_errors

SUFFIXES = {".txt": "text", ".json": "json", ".xml": "junit"}
UNCHECKED = click.Path(readable=False, path_type=Path)  # so that a fault gets into the report


@click.command()
@bundle_argument
@device_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "junit"], case_sensitive=False),
    default="text",
    show_default=True,
)
@click.option(
    "--report",
    "reports",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Also write it to a .txt, .json or .xml (JUnit) file; repeat it.",
)
@click.option(
    "--against",
    type=UNCHECKED,
    metavar="OLD",
    help="Also list the answers on --samples that differ from this bundle's.",
)
@click.option("--samples", type=UNCHECKED, metavar="DIR", help="Your own clips, for --against.")
@click.option(
    "--max-changed",
    type=click.FloatRange(0, 100),
    metavar="PERCENT",
    help="Fail if more of the answers differ.  [default: 100]",
)
@plain_errors
def verify(
    bundle: Path,
    device: str | None,
    form: str,
    reports: tuple[Path, ...],
    against: Path | None,
    samples: Path | None,
    max_changed: float | None,
) -> None:
    """Check that BUNDLE reproduces its reference on this device."""
    from pgc_core import InputError
    from pgc_runtime.cli.verification import FORMATS, Verification

    found = Verification(bundle, device)
    try:
        for path in (x for x in reports if x.suffix not in SUFFIXES):
            raise InputError(f"{path} names no format; end it in {', '.join(SUFFIXES)}")
        if (against or samples or max_changed is not None) and not (against and samples):
            raise InputError("a comparison needs both --against OLD and --samples DIR; give both")
        found.check_parity()
        if against and samples:
            found.compare(against, samples, 100 if max_changed is None else max_changed)
    except BaseException as error:
        found.error = str(error) or type(error).__name__
        raise
    finally:
        if report := FORMATS[form](found):
            click.echo(report)
        for path in (x for x in reports if x.suffix in SUFFIXES):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{FORMATS[SUFFIXES[path.suffix]](found)}\n", "utf-8")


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
@click.option(
    "--no-run",
    is_flag=True,
    help="Only try whether TensorRT can build the engines. With TensorRT-RTX that needs no GPU.",
)
@plain_errors
def build(
    bundle: Path, device: str | None, repository: Path | None, force: bool, no_run: bool
) -> None:
    """Build and check BUNDLE's TensorRT engines now, or write its models for a Triton server."""
    if no_run and (device or repository):
        raise click.UsageError("--no-run is for TensorRT alone; leave out --device and --triton")
    if no_run:
        _build_only(bundle)
    elif repository is None:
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


def _build_only(folder: Path) -> None:
    """The plans are not kept, as a plan serves only the GPU that it was built for."""
    from pgc_runtime.bundle.files import Bundle
    from pgc_runtime.engines.plans import build_plan, tensorrt_version

    graphs = Bundle(folder).graph_paths()
    for graph in graphs.values():
        build_plan(graph)
    click.echo(f"{tensorrt_version()} built the engines ({', '.join(graphs)}) and ran none")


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
