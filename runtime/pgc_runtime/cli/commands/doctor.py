import click


@click.command()
def doctor() -> None:
    """Report what is installed and usable, with the fix for whatever is broken."""
    from concurrent.futures import ThreadPoolExecutor

    from pgc_runtime.cli.doctor import BROKEN, CHECKS, examine

    broken = False
    with ThreadPoolExecutor(2) as pool:
        for check, finding in zip(CHECKS, pool.map(examine, CHECKS), strict=True):
            click.echo(f"{check:11} {finding.status:7} {finding.text}")
            broken |= finding.status == BROKEN
    raise SystemExit(int(broken))
