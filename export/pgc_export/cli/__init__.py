"""The workstation's commands, a file each. Each imports torch only when it runs."""

from pgc_export.cli.adapt_command import adapt
from pgc_export.cli.export_command import export
from pgc_export.cli.train_command import train

__all__ = ["adapt", "export", "train"]
