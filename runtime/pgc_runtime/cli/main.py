"""The `pgc` command. Each subcommand imports its libraries only when it runs."""

import click

from pgc_runtime.cli.commands.address import address
from pgc_runtime.cli.commands.bench import bench
from pgc_runtime.cli.commands.doctor import doctor
from pgc_runtime.cli.commands.evaluate import evaluate
from pgc_runtime.cli.commands.inspect import inspect
from pgc_runtime.cli.commands.run import run
from pgc_runtime.cli.commands.serve import serve
from pgc_runtime.cli.commands.teach import teach
from pgc_runtime.cli.commands.verify import build, verify
from pgc_runtime.cli.streams import Program


@click.group(
    cls=Program,
    commands=[run, serve, address, teach, verify, build, bench, evaluate, inspect, doctor],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="pgc-edge")
def main() -> None:
    """Run a bundle from pgc-export, calibrated to what it sees and hears."""
