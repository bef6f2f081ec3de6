"""The `deconfuse` command."""

import os

from deconfuse.cli.commands import main
from deconfuse.cli.reproduce import reproduce

main.add_command(reproduce)

# The command only draws to files. A notebook exports its own backend, which matplotlib in another environment
# rejects when it is imported.
os.environ.pop("MPLBACKEND", None)

__all__ = ["main"]
