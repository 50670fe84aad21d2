from pathlib import Path
from typing import Any

import click

from pgc_runtime.cli.commands import (
    WATCH,
    bundle_argument,
    device_option,
    picture_options,
    threads_option,
)
from pgc_runtime.cli.terminal import aligned, note, plain_errors


@click.command()
@bundle_argument
@click.argument("data", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--state",
    required=True,
    type=click.Path(path_type=Path),
    help="The file that keeps the examples; give the same one to pgc run. "
    "--export also takes a site's storage folder or site file.",
)
@click.option("--label", help="What DATA shows, if it is files or a folder of one label.")
@click.option(
    "--watch",
    type=WATCH,
    help="Teach whole pictures, or crops of subjects.  "
    "[default: subjects if the state holds only those, or else scene]",
)
@click.option("--list", "listing", is_flag=True, help="Print the examples, with their numbers.")
@click.option(
    "--remove",
    multiple=True,
    metavar="NUMBER",
    type=int,
    help="Remove the example with this number; repeat it.",
)
@click.option("--remove-label", multiple=True, metavar="LABEL", help="Remove all its examples.")
@click.option(
    "--export",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write the examples' pictures and sound as class folders, which teach another state.",
)
@picture_options
@device_option
@threads_option
@plain_errors
def teach(
    bundle: Path,
    data: tuple[Path, ...],
    label: str | None,
    watch: str | None,
    listing: bool,
    remove: tuple[int, ...],
    remove_label: tuple[str, ...],
    export: Path | None,
    **options: Any,
) -> None:
    """Show examples: class folders, a CSV list, or files of one --label, which may be new."""
    from pgc_core import InputError
    from pgc_runtime.bundle.schema import read_manifest
    from pgc_runtime.cli.site_teaching import RunningSite, running_storage
    from pgc_runtime.config.region import Region
    from pgc_runtime.inference import teaching
    from pgc_runtime.inference.classifier import Classifier
    from pgc_runtime.pipeline.example_export import check_room, export_examples, is_site

    is_change, state = bool(data or remove or remove_label), options["state"]
    if not (is_change or listing or export) or (label is not None and not data):
        raise InputError("give examples to teach, or --list, --export, --remove or --remove-label")
    if not data and not state.exists():
        raise InputError(f"{state} does not exist; check the path")
    if is_site(state) and (is_change or listing):
        raise InputError(f"{state} is not a state file; name one camera's, such as door.state")
    if export:
        read_manifest(bundle)  # which may be of any network
        check_room(export)
    if is_change:
        clips = teaching.example_clips(data, label)
        if storage := running_storage(state):
            network, region = read_manifest(bundle).network, options["region"]
            summary = RunningSite(storage, state).change_examples(
                network, clips, watch, region and Region.of(region), remove, remove_label
            )
        else:
            classifier = Classifier(bundle, **options)
            try:
                summary = teaching.change_examples(classifier, clips, watch, remove, remove_label)
            except BaseException:
                classifier.close(save=False)
                raise
            classifier.close()
        note(summary)
    if listing:
        click.echo(aligned(teaching.listed(bundle, state), left=4))
    if export:
        note(export_examples(state, export))
