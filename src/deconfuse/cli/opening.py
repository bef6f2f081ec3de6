"""Whether a command's DATA is held in memory or streamed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deconfuse.cli.data import Data, Held
from deconfuse.cli.inputs import open_table
from deconfuse.cli.terminal import tell
from deconfuse.cli.visits import lengthened
from deconfuse.core.errors import InputError
from deconfuse.tables.reading import ReadOptions
from deconfuse.tables.reading.cutting import is_large


@contextmanager
def open_data(
    path: Path,
    reading: ReadOptions,
    scheduler: str | None,
    held_for: str | None = None,
    wide: str | None = None,
) -> Iterator[Data]:
    """`held_for` names an option that needs all rows at once. `wide` names the columns of visits."""
    held_for = held_for if wide is None else "--wide"
    if held_for and scheduler:
        raise InputError(f"{held_for} works on one machine. Leave out either it or --scheduler.")
    large = bool(scheduler) or is_large(path)
    if large and not held_for:
        from deconfuse.cli.streaming import streamed  # small files start faster without it

        with streamed(path, reading, scheduler) as data:
            yield data
        return
    if large:
        tell([f"{path} is large, but {held_for} needs all of its rows in memory."])
    table = open_table(path, reading)
    yield Held(table if wide is None else lengthened(table, wide)[0])
