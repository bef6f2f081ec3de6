"""The `deconfuse` command."""

from deconfuse.cli.commands import main

__all__ = ["main"]
