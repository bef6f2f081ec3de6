"""Where results may be written, and their way there."""

import gzip
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeVar

from deconfuse.cli.data import Results
from deconfuse.cli.lines import Delimited, Write
from deconfuse.cli.terminal import tell
from deconfuse.core.errors import InputError
from deconfuse.core.files import whole_file
from deconfuse.core.rows import Ints
from deconfuse.tables.columns import Columns
from deconfuse.tables.reading import Table
from deconfuse.tables.reading.folders import table_files

T = TypeVar("T")

STANDARD_OUTPUT = Path("-")

_SAME = {".parq": ".parquet", ".pq": ".parquet", ".ndjson": ".jsonl", ".tab": ".tsv"}
_TYPED = (".parquet", ".json", ".jsonl", ".xlsx")
# Names that promise something else. Any other, such as .txt or none, gets CSV.
_UNWRITTEN = (
    *(".xls", ".xlsm", ".xlsb", ".ods", ".feather", ".arrow", ".ipc", ".orc", ".avro", ".h5", ".hdf5"),
    *(".npy", ".npz", ".pkl", ".pickle", ".dta", ".sav", ".rds", ".db", ".sqlite", ".duckdb"),
    *(".html", ".xml", ".pdf", ".zip", ".bz2", ".xz", ".zst", ".lz4", ".7z", ".tar"),
)


class Format(Protocol):
    """Parts are made wherever their rows are, and written in one place."""

    def cells(self, table: Table) -> Columns:
        """The data's own columns, as `part` takes them."""

    def part(self, own: Columns, added: Columns) -> Any:
        """Some rows, with the data's columns and then ours. The result has `notices`."""

    def writer(self, file: BinaryIO) -> AbstractContextManager[Write]: ...


def suffix_of(path: Path) -> str:
    """The format that a file's name asks for, gzipped or not."""
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in _UNWRITTEN or name.endswith(".xlsx.gz"):
        raise InputError(
            f"Cannot write {path} in the format that its name says. "
            "End --out in .csv, .tsv, .jsonl or .json, with or without .gz, or in .parquet or .xlsx."
        )
    return _SAME.get(suffix, suffix)


def in_format(suffix: str, results: Results, write: Callable[[Format], T]) -> T:
    """`write` must write whole or not at all. It starts again if a late row needs a wider type."""
    if suffix not in _TYPED:
        return write(Delimited("\t" if suffix == ".tsv" else ","))
    from deconfuse.cli.typed import TooNarrowError, Typed, common_types, types_of

    with suppress(TooNarrowError):
        return write(Typed(suffix, next(results.beside_rows(types_of, parts=1)), guessed=True))
    return write(Typed(suffix, common_types(results.beside_rows(types_of))))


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


def write_results(path: Path, results: Results, overwrite: bool) -> None:
    """The data's rows with their answers, in the format that the name says."""

    def write_all(form: Format) -> None:
        with writing(path, form, overwrite) as write:
            for part in results.beside_rows(partial(_part, form)):
                write(part)

    in_format(suffix_of(path), results, write_all)


def write_table(path: Path, own: Columns, added: Columns, form: Format | None = None) -> None:
    form = form or Delimited()
    with writing(path, form) as write:
        write(form.part(own, added))


@contextmanager
def writing(path: Path, form: Format, overwrite: bool = True) -> Iterator[Callable[[Any], None]]:
    """Yield a function that takes each part in turn."""

    def write(part: Any) -> None:
        if first := not next(numbers):
            tell(part.notices)
        put(part, first)

    with ExitStack() as stack:
        numbers, file = count(), stack.enter_context(_opened(path, overwrite))
        if path.suffix.lower() == ".gz":
            # At gzip's own level, and without the time, so that equal results are equal files.
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        put = stack.enter_context(form.writer(file))
        yield write


@contextmanager
def _opened(path: Path, overwrite: bool) -> Iterator[Any]:
    if path != STANDARD_OUTPUT:
        with whole_file(path, overwrite) as staged, staged.open("wb") as file:
            yield file
    elif sys.stdout is None:
        raise InputError("Standard output is closed. Name a file with --out.")
    else:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


def _part(form: Format, table: Table, added: Columns, places: Ints) -> Any:
    return form.part(form.cells(table), added)
