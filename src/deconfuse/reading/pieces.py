"""Large files as pieces that can be read one at a time, in any order and in any process."""

import gzip
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from deconfuse.columns import hint
from deconfuse.errors import InputError
from deconfuse.reading.delimited import SEPARATORS, find_separator, split_rows, whole_rows
from deconfuse.reading.folders import table_files, with_partitions
from deconfuse.reading.formats import (
    JSON_OBJECT,
    as_table,
    decode,
    format_of,
    naming,
    read_file,
    require_rows,
    suggested_decimal,
)
from deconfuse.reading.layout import Head, find_body, find_head
from deconfuse.reading.parquet import parquet_shape, read_parquet
from deconfuse.reading.table import ReadOptions, Table

# Held whole, a table of this many cells takes about a gigabyte: as text in CSV, or in the arrays of a fit.
LARGE_CELLS = 10_000_000
# A piece takes some tens of megabytes once it is read, and its work far outweighs the cost of handing it out.
PIECE_CELLS = 2_500_000
PIECE_BYTES = 4_000_000
# A file of fewer bytes is one piece, and is not opened to be measured.
SMALL_BYTES = 200_000


@dataclass(frozen=True)
class Piece:
    """A whole file."""

    path: Path
    options: ReadOptions
    folder: Path | None = None  # that the user gave, if any
    names: tuple[str, ...] = ()  # the columns that all pieces must have, once they are known

    def read(self) -> Table:
        table = self._read()
        if self.folder is not None:
            table = with_partitions(table, self.path, self.folder)
            table = replace(table, notices=[f"{table.source}: {notice}" for notice in table.notices])
        return table.like(self.names) if self.names and table.n_rows else table

    def count(self) -> tuple[int, list[str]]:
        """Its rows, and the notices of reading them."""
        table = self.read()
        return table.n_rows, table.notices

    def _read(self) -> Table:
        return read_file(self.path, self.options)


@dataclass(frozen=True, kw_only=True)
class ParquetRows(Piece):
    stored: Path  # the file, or its unpacked copy
    rows: range

    def count(self) -> tuple[int, list[str]]:
        return len(self.rows), []

    def _read(self) -> Table:
        with naming(self.path):
            return as_table(self.path, read_parquet(self.stored, self.rows), [], None, self.options)


@dataclass(frozen=True, kw_only=True)
class TextRows(Piece):
    """The options hold the encoding, the separator and the decimal mark of the whole file."""

    stored: Path
    span: range  # of bytes
    n_above: int
    last: bool
    head: Head
    notices: list[str]

    def _read(self) -> Table:
        with naming(self.path):
            text, _ = decode(_bytes(self.stored, self.span), self.options.encoding)
            rows, separator = split_rows(text, self.options.separator, self.n_above)
            columns, notices = find_body(rows, self.head, self.n_above, self.last)
            notices = notices if self.n_above else self.notices + notices
            return as_table(self.path, columns, notices, suggested_decimal(separator), self.options)


def is_large(path: Path) -> bool:
    """Whether a file, or the tables in a folder, are better not held in memory. A pipe never is."""
    files = _files(path)
    sizes = [file.stat().st_size for file in files]
    if sum(sizes) < SMALL_BYTES:
        return False
    largest = files[sizes.index(max(sizes))]
    with naming(largest):
        return _cells(largest) * sum(sizes) / max(sizes) > LARGE_CELLS


def cut(path: Path, options: ReadOptions, scratch: Path | None) -> tuple[list[Piece], Table]:
    """The pieces in order, and the first rows. Long gzipped files are unpacked into `scratch`, if any."""
    if not (files := _files(path)):
        raise InputError(
            f"{path} cannot be read in pieces. Give a file, or a folder of Parquet or CSV files."
        )
    folder = path.absolute() if path.is_dir() else None
    pieces: list[Piece] = []
    for file in files:
        with naming(file):
            pieces += _pieces(Piece(file.absolute(), options, folder), scratch)
    first = next((table for piece in pieces if (table := piece.read()).n_rows), Table("", {}, []))
    require_rows(first.n_rows, str(path))
    return [replace(piece, names=tuple(first.columns)) for piece in pieces], replace(first, source=str(path))


def _files(path: Path) -> list[Path]:
    return table_files(path) if path.is_dir() else [path] if path.is_file() and str(path) != "-" else []


def _bytes(path: Path, span: range) -> bytes:
    with path.open("rb") as file:
        file.seek(span.start)
        return file.read(len(span))


def _cells(path: Path) -> float:
    """Exactly for Parquet, and for text as the first bytes suggest."""
    data = packed = _bytes(path, range(SMALL_BYTES))
    if format_of(data) == "parquet":
        n_rows, n_columns = parquet_shape(path)
        return n_rows * n_columns
    if format_of(data) == "gzip":
        data = zlib.decompressobj(wbits=31).decompress(packed)
    marks = max(data.count(mark.encode()) for mark in SEPARATORS) + data.count(b"\n")
    return 0 if format_of(data) == "workbook" else marks * path.stat().st_size / len(packed)


def _pieces(whole: Piece, scratch: Path | None) -> list[Piece]:
    stored = whole.path
    if stored.stat().st_size < SMALL_BYTES:
        return [whole]
    if scratch and format_of(_bytes(stored, range(SMALL_BYTES))) == "gzip" and _cells(stored) > PIECE_CELLS:
        with gzip.open(stored) as packed, tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
            shutil.copyfileobj(packed, copy)
        stored = Path(copy.name)
    kind = format_of(_bytes(stored, range(SMALL_BYTES)))
    if kind == "parquet":
        n_rows, n_columns = parquet_shape(stored)
        step = PIECE_CELLS // n_columns
        spans = (range(start, min(start + step, n_rows)) for start in range(0, n_rows, step))
        return [ParquetRows(**vars(whole), stored=stored, rows=rows) for rows in spans]
    return _text_pieces(whole, stored) if kind == "text" and stored.stat().st_size > PIECE_BYTES else [whole]


def _text_pieces(whole: Piece, stored: Path) -> list[Piece]:
    options, top = whole.options, _bytes(stored, range(PIECE_BYTES))
    # In UTF-16 and UTF-32, which are full of zero bytes, a line cannot be found without decoding.
    if b"\0" in top[:8] or top.startswith((b"\xff\xfe", b"\xfe\xff")):
        return [whole]
    text, _ = decode(b"".join(top.splitlines(keepends=True)[:-1]), options.encoding)
    if JSON_OBJECT.match(text):
        return [whole]
    separator, notices, spans = find_separator(text, options.separator), list[str](), []
    for span, n_above, data in _spans(stored, separator):
        spans.append((span, n_above))
        if not (options.encoding or notices or data.isascii()):
            _, notices = decode(data, None)
    encoding = options.encoding or ("cp1252" if notices else "utf-8")
    rows, _ = split_rows(decode(_bytes(stored, spans[0][0]), encoding)[0], separator)
    if (head := find_head(rows, options.header_row)) is None:
        return [whole]
    columns, _ = find_body(rows[: head.start + len(rows) // 10], head, last=False)
    first = as_table(whole.path, columns, [], suggested_decimal(separator), options)
    decimal = next((hint(values, "decimal") for values in first.columns.values()), options.decimal)
    whole = replace(whole, options=replace(options, encoding=encoding, separator=separator, decimal=decimal))
    piece = partial(TextRows, **vars(whole), stored=stored, head=head, notices=notices)
    return [piece(span=span, n_above=n_above, last=span is spans[-1][0]) for span, n_above in spans]


def _spans(path: Path, separator: str) -> Iterator[tuple[range, int, bytes]]:
    """Runs of whole rows, each with the number of rows before it and its bytes."""
    start, n_above, size = 0, 0, path.stat().st_size
    # The last run is never short, so that it holds all of a footer and some rows to compare it with.
    while size - start > 1.5 * PIECE_BYTES:
        data = _bytes(path, range(start, start + PIECE_BYTES))
        length, n_rows = whole_rows(data, separator)
        if not length:
            split_rows(data.decode("latin-1"), separator, n_above)  # a stray quote is the likely cause
            raise InputError(f"Row {n_above + 1} has over {PIECE_BYTES:,} bytes. Save the table as Parquet.")
        yield range(start, start + length), n_above, data[:length]
        start, n_above = start + length, n_above + n_rows
    yield range(start, size), n_above, _bytes(path, range(start, size))
