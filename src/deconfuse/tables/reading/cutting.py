"""Which tables are large, and where their files are cut into pieces."""

import gzip
import shutil
import tempfile
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.encoding.numbers import has_fractions
from deconfuse.tables.reading.delimited import SEPARATORS, find_separator, split_rows, whole_rows
from deconfuse.tables.reading.folders import table_files
from deconfuse.tables.reading.formats import (
    decimal_mark,
    decode,
    format_of,
    naming,
    require_rows,
    suggested_decimal,
)
from deconfuse.tables.reading.layout import SAMPLE_ROWS, find_body, find_head
from deconfuse.tables.reading.pieces import Layout, ParquetRows, Piece, TextRows, bytes_of, floats_if_plain
from deconfuse.tables.reading.records import JSON_OBJECT
from deconfuse.tables.reading.table import ReadOptions, Table

if TYPE_CHECKING:
    from deconfuse.tables.reading.parquet import Bookmark

# Held whole, a table of this many cells takes about a gigabyte: as text in CSV, or in the arrays of a fit.
LARGE_CELLS = 10_000_000
# A piece takes some tens of megabytes once it is read, and its work far outweighs the cost of handing it out.
PIECE_CELLS = 2_500_000
PIECE_BYTES = 4_000_000
TEXT_WEIGHT = 3  # a cell of text takes the room of this many more numbers
# The first and last pieces of CSV hold the header and the footer. They are read slowly, so they are shorter.
END_SHARE = 1 / 8
# A file of fewer bytes is one piece, and is not opened to be measured.
SMALL_BYTES = 200_000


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
    from deconfuse.tables.reading.parquet import Bookmark

    folder = path.absolute() if path.is_dir() else None
    pieces, bookmark = list[Piece](), Bookmark()
    for file in files:
        with naming(file):
            pieces += _pieces(Piece(file.absolute(), options, folder), scratch, bookmark)
    first = next((table for piece in pieces if (table := piece.read()).n_rows), Table("", {}, []))
    require_rows(first.n_rows, str(path))
    return [replace(piece, names=tuple(first.columns)) for piece in pieces], replace(first, source=str(path))


def _files(path: Path) -> list[Path]:
    return table_files(path) if path.is_dir() else [path] if path.is_file() and str(path) != "-" else []


def _parquet_shape(path: Path) -> tuple[list[int], int, int]:
    from deconfuse.tables.reading.parquet import parquet_shape  # CSV starts faster without Arrow

    return parquet_shape(path)


def _cells(path: Path) -> float:
    """Exactly for Parquet, and for text as the first bytes suggest."""
    data = packed = bytes_of(path, range(SMALL_BYTES))
    if format_of(data) == "parquet":
        groups, n_columns, _ = _parquet_shape(path)
        return sum(groups) * n_columns
    if format_of(data) == "gzip":
        data = zlib.decompressobj(wbits=31).decompress(packed)
    marks = max(data.count(mark.encode()) for mark in SEPARATORS) + data.count(b"\n")
    return 0 if format_of(data) == "workbook" else marks * path.stat().st_size / len(packed)


def _pieces(whole: Piece, scratch: Path | None, bookmark: "Bookmark") -> list[Piece]:
    stored = whole.path
    if stored.stat().st_size < SMALL_BYTES:
        return [whole]
    if scratch and format_of(bytes_of(stored, range(SMALL_BYTES))) == "gzip" and _cells(stored) > PIECE_CELLS:
        with gzip.open(stored) as packed, tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
            shutil.copyfileobj(packed, copy)
        stored = Path(copy.name)
    kind = format_of(bytes_of(stored, range(SMALL_BYTES)))
    if kind == "parquet":
        groups, n_columns, n_texts = _parquet_shape(stored)
        spans = _runs(groups, PIECE_CELLS // (n_columns + TEXT_WEIGHT * n_texts))
        return [ParquetRows(**vars(whole), stored=stored, rows=rows, bookmark=bookmark) for rows in spans]
    return _text_pieces(whole, stored) if kind == "text" and stored.stat().st_size > PIECE_BYTES else [whole]


def _runs(groups: list[int], most: int) -> Iterator[range]:
    """Whole row groups, or even parts of a long one."""
    start, ends = 0, list(accumulate(groups, initial=0))
    while start < ends[-1]:
        beyond = bisect_right(ends, start + most)
        end = ends[beyond - 1] if ends[beyond - 1] > start else ends[beyond]
        step = ceil((end - start) / ceil((end - start) / most))
        yield from (range(at, min(at + step, end)) for at in range(start, end, step))
        start = end


def _text_pieces(whole: Piece, stored: Path) -> list[Piece]:
    options, top = whole.options, bytes_of(stored, range(PIECE_BYTES))
    # In UTF-16 and UTF-32, which are full of zero bytes, a line cannot be found without decoding.
    if b"\0" in top[:8] or top.startswith((b"\xff\xfe", b"\xfe\xff")):
        return [whole]
    text, _ = decode(b"".join(top.splitlines(keepends=True)[:-1]), options.encoding)
    if JSON_OBJECT.match(text):
        return [whole]
    separator, notices, spans = find_separator(text, options.separator), list[Notice](), []
    for span, places, data in _spans(stored, separator):
        spans.append((span, places))
        if not (options.encoding or notices or data.isascii()):
            _, notices = decode(data, None)
    encoding = options.encoding or ("cp1252" if notices else "utf-8")
    # Long notes or very long rows may push the header out of the first piece.
    enough = len(spans) == 1 or len(spans[0][1]) > SAMPLE_ROWS + (options.header_row or 0)
    top = bytes_of(stored, range(spans[0 if enough else 1][0].stop))
    rows = split_rows(decode(top, encoding)[0], separator)
    if (head := find_head(rows, options.header_row)) is None:
        return [whole]
    columns, _ = find_body(rows, head, last=False)
    decimal = options.decimal or decimal_mark(columns) or suggested_decimal(separator)
    # Whole numbers may be ids or codes, whose spelling counts.
    fractions = {name for name, values in columns.items() if has_fractions(floats_if_plain(values))}
    layout = Layout(separator, head, notices, frozenset(fractions if decimal == "." else ()))
    whole = replace(whole, options=replace(options, encoding=encoding, decimal=decimal))
    piece = partial(TextRows, **vars(whole), stored=stored, layout=layout)
    return [piece(span=span, rows=places, last=span is spans[-1][0]) for span, places in spans]


def _spans(path: Path, separator: str) -> Iterator[tuple[range, range, bytes]]:
    """Runs of whole rows: the places of their bytes and rows, and the bytes. The last is not counted."""
    start, n_above, size, end = 0, 0, path.stat().st_size, int(END_SHARE * PIECE_BYTES)
    # The last run is never tiny, so that it holds all of a footer and some rows to compare it with.
    while size - start > 2 * end:
        data = bytes_of(path, range(start, min(start + PIECE_BYTES, size - end)))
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
    yield range(start, size), range(n_above, n_above), bytes_of(path, range(start, size))
