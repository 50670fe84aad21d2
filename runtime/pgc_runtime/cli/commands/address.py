from pathlib import Path

import click

from pgc_runtime.cli.terminal import plain_errors


@click.command()
@click.argument("site", type=click.Path(path_type=Path, readable=False))
@plain_errors
def address(site: Path) -> None:
    """Show the address of a site's page, with its token.

    SITE is the file that pgc serve was given, or its storage folder.
    """
    from pgc_runtime.config.file import storage_of
    from pgc_runtime.web.access import kept_address

    click.echo(kept_address(storage_of(site) if site.is_file() else site))
