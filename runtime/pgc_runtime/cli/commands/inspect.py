from pathlib import Path

import click

from pgc_runtime.cli.terminal import note, plain_errors, printable


@click.command(context_settings={"show_default": True})
@click.argument("path", metavar="BUNDLE|STATE", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--bundle", type=click.Path(path_type=Path), help="The state's bundle, for its labels."
)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw a state's covariances to this PNG, SVG or PDF.",
)
@click.option("--view", help="The view to draw.  [default: the first]")
@click.option(
    "--classes", type=click.IntRange(1, 100), default=10, help="How many of the commonest to draw."
)
@plain_errors
def inspect(
    path: Path, bundle: Path | None, plot: Path | None, view: str | None, classes: int
) -> None:
    """Describe a bundle or a state file, and plot what a state has learned."""
    from pgc_core import InputError, load_calibrator
    from pgc_core.learned import learned_gaussians
    from pgc_runtime.bundle.files import Bundle
    from pgc_runtime.cli.inspection import bundle_facts, state_facts
    from pgc_runtime.inference.calibration import fresh_calibrator
    from pgc_runtime.inference.state import continued

    if path.is_dir():
        if plot:
            raise InputError(
                "a bundle has learned nothing to plot; give the file of pgc run --state"
            )
        facts = bundle_facts(Bundle(path))
    else:
        calibrator = load_calibrator(path)
        if bundle:
            fresh = fresh_calibrator(Bundle(bundle), calibrator.method, "numpy", {})
            calibrator = continued(path, calibrator, fresh)
        facts = state_facts(path, calibrator)
        if plot:
            from pgc_runtime.evaluation.covariance_plot import plot_covariances

            view = view or calibrator.views[0]
            if view not in (views := learned_gaussians(calibrator)):
                raise InputError(
                    f"{calibrator.method} keeps Gaussians for {list(views)}, not {view}"
                )
            commonest = sorted((-views[view].counts).argsort()[:classes])
            plot_covariances(views[view], calibrator.labels, commonest, plot)
            note(f"Wrote {plot}")
    for name, fact in facts.items():
        click.echo(printable(f"{name:11} {fact}"))
