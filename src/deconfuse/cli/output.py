"""Where results may be written, and their way there."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from deconfuse.cli.lines import Lines
from deconfuse.core.errors import InputError
from deconfuse.core.files import whole_file
from deconfuse.tables.columns import Columns
from deconfuse.tables.reading.folders import table_files

STANDARD_OUTPUT = Path("-")


def check_output(path: Path, inputs: Sequence[Path | None], overwrite: bool) -> None:
    """Refuse, before any work, a file that must not or cannot be written."""
    for source in filter(None, inputs):
        if source.is_dir() and path.resolve().is_relative_to(source.resolve()) and table_files(source):
            raise InputError(f"{path} would become part of the data in {source}. Choose an --out outside it.")
    if path.is_file():
        if any(source and source.exists() and path.samefile(source) for source in inputs):
            raise InputError(f"{path} is an input of this command, and would be lost. Choose another --out.")
        if not overwrite:
            raise InputError(
                f"{path} already exists. Pass --overwrite to replace it, or choose another --out."
            )
    nearest = next(place for place in (path, *path.resolve().parents) if place.exists())
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write {path}: {nearest} is in the way or read-only. Choose another --out.")


def write_csv(path: Path, own: Columns, added: Columns) -> None:
    write_lines(path, [Lines.of(own, added)])


def write_lines(path: Path, parts: Iterable[Lines]) -> None:
    with ExitStack() as stack:
        file = sys.stdout.buffer
        if path != STANDARD_OUTPUT:
            file = stack.enter_context(stack.enter_context(whole_file(path)).open("wb"))
        for number, lines in enumerate(parts):
            lines.write(file, with_header=not number)
        file.flush()
