"""Open a file of any supported format. Its contents decide which, since names and pipes do not tell."""

import gzip
import logging
import sys
import zlib
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.columns import Columns, as_columns, hinted
from deconfuse.tables.encoding.cells import Cells, best_readings
from deconfuse.tables.encoding.numbers import number_readings
from deconfuse.tables.reading.delimited import find_separator, split_rows
from deconfuse.tables.reading.folders import read_folder, table_files, with_partitions
from deconfuse.tables.reading.layout import find_table
from deconfuse.tables.reading.records import JSON_OBJECT, read_records
from deconfuse.tables.reading.table import ReadOptions, Table, stacked
from deconfuse.tables.reading.untyped import untyped_columns
from deconfuse.tables.reading.workbook import read_sheet, sheet_columns, stored_cells

MAX_COLUMNS = 20_000  # more than a spreadsheet can hold
DECIMAL_SAMPLE_ROWS = 200  # of every column, and one telling cell is enough

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # decode gives its own message


def read_table(path: str | Path, options: ReadOptions | None = None) -> Table:
    """Read CSV, TSV, JSON Lines, Parquet or a workbook, gzipped or not. The path '-' is standard input.

    A folder is read as its tables one after another, or as its images or texts, labelled by their subfolders.
    """
    path, options = Path(path), options or ReadOptions()
    if not path.is_dir():
        table = read_file(path, options)
    elif files := table_files(path):
        table = _joined(path, [with_partitions(read_file(file, options), file, path) for file in files])
    else:
        return read_folder(path)
    require_rows(table.n_rows, table.source)
    return table


def read_file(path: Path, options: ReadOptions) -> Table:
    data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    with naming(path):
        # A failed job leaves such files. An empty CSV file may be what a job meant to write.
        if not data and path.suffix.lower() in (".parquet", ".parq", ".pq"):
            raise InputError("It is empty, which no Parquet file is. Copy or export it again.")
        return _read(path, data, options)


def require_rows(n_rows: int, source: str) -> None:
    if not n_rows:
        raise InputError(f"There are no rows of data in {source}. Check that the export finished.")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which file an error is about."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {_source(path)}. It is a damaged gzip file ({error}). Copy or export it again."
        ) from None
    except InputError as error:
        raise InputError(f"Cannot read {_source(path)}. {error}") from None


def format_of(data: bytes) -> str:
    """From a file's first bytes: 'gzip', 'parquet', 'workbook' or 'text'."""
    if data.startswith(b"\x1f\x8b"):
        return "gzip"
    if data.startswith(b"PAR1\x15") or (data.startswith(b"PAR1") and data.endswith(b"PAR1")):
        return "parquet"
    return "workbook" if data.startswith(_WORKBOOK) else "text"


def suggested_decimal(separator: str) -> str | None:
    # Semicolons come from countries where 1.234 is over a thousand, but not only from those.
    return "either" if separator == ";" else None


def _source(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def _joined(folder: Path, tables: list[Table]) -> Table:
    filled = [table for table in tables if table.n_rows]
    parts = [table.like(list(filled[0].columns)).columns for table in filled]
    stored = _joined_stored([table.stored for table in filled])
    notices = [notice.about(table.source) for table in tables for notice in table.notices]
    return Table(str(folder), stacked(parts) if parts else {}, notices, stored)


def _joined_stored(parts: list[Columns]) -> Columns:
    """The Arrow columns that all files have, in a type that holds them all."""
    joined: Columns = {}
    for name in parts[0] if parts else ():
        arrays: list[Any] = [part.get(name) for part in parts]
        if all(hasattr(array, "chunks") for array in arrays):
            from deconfuse.tables.reading.parquet import common_type

            kind = common_type(array.type for array in arrays)
            with suppress(ValueError, NotImplementedError):
                joined |= stacked([{name: array.cast(kind)} for array in arrays])
    return joined


def as_table(
    path: Path, columns: Columns, notices: list[Notice], decimal: str | None, options: ReadOptions
) -> Table:
    """Give the columns of text what the file and the options say about them."""
    if len(columns) > MAX_COLUMNS:
        raise InputError(f"It has {len(columns):,} columns, and the limit is {MAX_COLUMNS:,}.")
    text = {name: v for name, v in columns.items() if isinstance(v, np.ndarray) and v.dtype.kind == "O"}
    hints = {"decimal": options.decimal or decimal_mark(text) or decimal, "date_order": options.date_order}
    hints["folder"] = str(path.absolute().parent)
    return Table(_source(path), columns | {name: hinted(v, **hints) for name, v in text.items()}, notices)


def parquet_table(
    path: Path,
    source: Path | bytes,
    options: ReadOptions,
    rows: range | None = None,
    bookmark: Any = None,
    wanted: Container[str] | None = None,
) -> Table:
    """Its columns are those that Python makes of the same Arrow table. Only the `wanted` need be made."""
    import pyarrow as pa

    from deconfuse.tables.reading.parquet import read_parquet

    stored, notices = read_parquet(source, rows, bookmark)
    left = {n: v for n, v in stored.items() if options.typed and wanted is not None and n not in wanted}
    if not options.typed:
        columns = untyped_columns(source, rows)
    elif len(left) == len(stored):
        columns = dict(left)
    else:
        # The first rows of any text may show the file's decimal mark.
        tops = as_columns(pa.table(left)[:DECIMAL_SAMPLE_ROWS]) if left else {}
        made = tops | as_columns(pa.table({n: v for n, v in stored.items() if n not in left}))
        columns = {name: made[name] for name in stored}
    table = as_table(path, columns, notices, None, options)
    return replace(
        table, columns=table.columns | left, stored=dict(zip(columns, stored.values(), strict=True))
    )


def _read(path: Path, data: bytes, options: ReadOptions) -> Table:
    if format_of(data) == "gzip":
        data = gzip.decompress(data)
    if format_of(data) == "parquet":
        return parquet_table(path, data, options)
    if format_of(data) == "workbook":
        rows, notices = read_sheet(data, options.sheet)
        columns, more = find_table(rows, options.header_row)
        stored = stored_cells(columns)
        columns = sheet_columns(stored, options.typed)
        return replace(as_table(path, columns, notices + more, None, options), stored=stored)
    text, notices = decode(data, options.encoding)
    if JSON_OBJECT.match(text):
        return as_table(path, read_records(text), notices, None, options)
    separator = find_separator(text, options.separator)
    columns, more = find_table(split_rows(text, separator), options.header_row)
    return as_table(path, columns, notices + more, suggested_decimal(separator), options)


def decode(data: bytes, encoding: str | None) -> tuple[str, list[Notice]]:
    # A byte-order mark, or else the first of these that fits. Statistical detectors garble short UTF-8 files.
    encodings = [encoding] if encoding else ["utf-8", "cp1252"]
    from bs4.dammit import UnicodeDammit  # here, since Parquet starts faster without it

    decoded = UnicodeDammit(data, user_encodings=encodings)
    text, used = decoded.unicode_markup or "", decoded.original_encoding
    if data and (
        used not in [decoded.detector.sniffed_encoding, *encodings] or decoded.contains_replacement_characters
    ):
        raise InputError(
            f"It is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. "
            "Name its encoding with --encoding, or save it as CSV in UTF-8."
        )
    notice = "The file is not Unicode, and is read as Windows-1252. If letters look wrong, pass --encoding."
    return text, [Notice(notice)] if used == "cp1252" and not encoding else []


def decimal_mark(columns: Columns) -> str | None:
    """The mark that the file's columns show, for the sake of those that would read either way."""
    marks = set()
    for values in columns.values():
        cells = Cells.of(values[:DECIMAL_SAMPLE_ROWS])
        readings = number_readings(cells)
        best = best_readings(readings)
        if len(best) == 1 and cells.mostly(~np.isnan(readings[best[0]])):
            marks.add(best[0])
    return "either" if len(marks) > 1 else next(iter(marks), None)
