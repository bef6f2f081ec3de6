"""The `deconfuse` command."""

from deconfuse.cli.commands import main
from deconfuse.cli.reproduce import reproduce

main.add_command(reproduce)

__all__ = ["main"]
