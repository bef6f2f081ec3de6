"""Large files as pieces that can be read one at a time, in any order and in any process."""

import gzip
import shutil
import tempfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from deconfuse.columns import Columns, hint, hinted
from deconfuse.encoding.numbers import has_fractions, plain_numbers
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
from deconfuse.reading.layout import SAMPLE_ROWS, Head, find_body, find_head, named_columns
from deconfuse.reading.parquet import parquet_shape, read_parquet
from deconfuse.reading.regular import regular_columns
from deconfuse.reading.table import ReadOptions, Table, distinct_names

# Held whole, a table of this many cells takes about a gigabyte: as text in CSV, or in the arrays of a fit.
LARGE_CELLS = 10_000_000
# A piece takes some tens of megabytes once it is read, and its work far outweighs the cost of handing it out.
PIECE_CELLS = 2_500_000
PIECE_BYTES = 4_000_000
# The first and last pieces of CSV hold the header and the footer. They are read slowly, so they are shorter.
END_SHARE = 1 / 8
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

    def parsing(self, names: Collection[str]) -> "Piece":
        """It may then give these columns as numbers where that is quicker, and gives the others as typed."""
        return self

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
    """The options hold the encoding and the decimal mark of the whole file."""

    stored: Path
    separator: str
    span: range  # of bytes
    rows: range  # their places among all rows of the file
    last: bool
    head: Head
    notices: list[str]
    fractions: frozenset[str]  # the columns whose first rows hold plain numbers with a decimal point
    numbers: frozenset[str] = frozenset()

    def parsing(self, names: Collection[str]) -> Piece:
        return replace(self, numbers=self.fractions.intersection(names))

    def _read(self) -> Table:
        with naming(self.path):
            text, _ = decode(_bytes(self.stored, self.span), self.options.encoding)
            columns, notices = self._regular(text) or find_body(
                split_rows(text, self.separator, self.rows.start), self.head, self.rows.start, self.last
            )
            columns |= {name: _floats(columns[name]) for name in self.numbers & columns.keys()}
            notices = notices if self.rows.start else self.notices + notices
            return as_table(self.path, columns, notices, suggested_decimal(self.separator), self.options)

    def _regular(self, text: str) -> tuple[Columns, list[str]] | None:
        if not self.numbers or self.last or self.rows.start < max(self.head.start, 1):
            return None
        names, _ = distinct_names(self.head.names)
        places = {place for place, name in enumerate(names) if name in self.numbers}
        columns = regular_columns(text, self.separator, len(self.rows), len(names), places)
        return None if columns is None else named_columns(self.head.names, columns)


def _floats(values: np.ndarray) -> np.ndarray:
    """Text stays text unless it holds only plain numbers and gaps."""
    if (plain := plain_numbers(values)) and not len(plain[1]):
        values = plain[0]
    return hinted(values, decimal=".")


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
    for span, places, data in _spans(stored, separator):
        spans.append((span, places))
        if not (options.encoding or notices or data.isascii()):
            _, notices = decode(data, None)
    encoding = options.encoding or ("cp1252" if notices else "utf-8")
    # Long notes or very long rows may push the header out of the first piece.
    n_spans = 1 if len(spans[0][1]) > SAMPLE_ROWS + (options.header_row or 0) else 2
    rows = split_rows(decode(_bytes(stored, range(spans[:n_spans][-1][0].stop)), encoding)[0], separator)
    if (head := find_head(rows, options.header_row)) is None:
        return [whole]
    columns, _ = find_body(rows, head, last=False)
    first = as_table(whole.path, columns, [], suggested_decimal(separator), options)
    decimal = next((hint(values, "decimal") for values in first.columns.values()), options.decimal)
    # Whole numbers may be ids or codes, whose spelling counts.
    fractions = frozenset(
        name for name, values in columns.items() if decimal == "." and has_fractions(_floats(values))
    )
    whole = replace(whole, options=replace(options, encoding=encoding, decimal=decimal))
    piece = partial(
        TextRows,
        **vars(whole),
        stored=stored,
        separator=separator,
        head=head,
        notices=notices,
        fractions=fractions,
    )
    return [piece(span=span, rows=places, last=span is spans[-1][0]) for span, places in spans]


def _spans(path: Path, separator: str) -> Iterator[tuple[range, range, bytes]]:
    """Runs of whole rows: the places of their bytes and rows, and the bytes. The last is not counted."""
    start, n_above, size, end = 0, 0, path.stat().st_size, int(END_SHARE * PIECE_BYTES)
    # The last run is never tiny, so that it holds all of a footer and some rows to compare it with.
    while size - start > 2 * end:
        data = _bytes(path, range(start, min(start + PIECE_BYTES, size - end)))
        length, n_rows = (0, 0) if start else whole_rows(data[:end], separator)
        if not length:
            length, n_rows = whole_rows(data, separator)
        if not length and len(data) < PIECE_BYTES:
            break
        if not length:
            split_rows(data.decode("latin-1"), separator, n_above)  # a stray quote is the likely cause
            raise InputError(f"Row {n_above + 1} has over {PIECE_BYTES:,} bytes. Save the table as Parquet.")
        yield range(start, start + length), range(n_above, n_above + n_rows), data[:length]
        start, n_above = start + length, n_above + n_rows
    yield range(start, size), range(n_above, n_above), _bytes(path, range(start, size))
