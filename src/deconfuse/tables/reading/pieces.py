"""Large files as pieces that can be read one at a time, in any order and in any process."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from deconfuse.core.notices import Notice
from deconfuse.tables.arrow import arrow_labels
from deconfuse.tables.columns import Columns, hinted
from deconfuse.tables.encoding.numbers import plain_numbers
from deconfuse.tables.reading.delimited import split_rows
from deconfuse.tables.reading.folders import with_partitions
from deconfuse.tables.reading.formats import as_table, decode, naming, parquet_table, read_file
from deconfuse.tables.reading.layout import Head, find_body, named_columns
from deconfuse.tables.reading.regular import plain_floats, regular_columns
from deconfuse.tables.reading.table import ReadOptions, Table


@dataclass(frozen=True)
class Piece:
    """A whole file."""

    path: Path
    options: ReadOptions
    folder: Path | None = None  # that the user gave, if any
    names: tuple[str, ...] = ()  # the columns that all pieces must have, once they are known
    wanted: frozenset[str] | None = None  # the other columns may stay in Arrow

    def read(self) -> Table:
        table = self._read()
        if self.folder is not None:
            table = with_partitions(table, self.path, self.folder)
            table = replace(table, notices=[notice.about(table.source) for notice in table.notices])
        return table.like(self.names) if self.names and table.n_rows else table

    def count(self) -> tuple[int, list[Notice]]:
        """Its rows, and the notices of reading them."""
        table = self.wanting(()).read()
        return table.n_rows, table.notices

    def parsing(self, names: Collection[str]) -> "Piece":
        """It may then give these columns as numbers where that is quicker, and gives the others as typed."""
        return self

    def wanting(self, names: Collection[str]) -> "Piece":
        return replace(self, wanted=frozenset(names))

    def _read(self) -> Table:
        return read_file(self.path, self.options)


@dataclass(frozen=True, kw_only=True)
class ParquetRows(Piece):
    stored: Path  # the file, or its unpacked copy
    rows: range
    bookmark: Any  # which the pieces of a table share

    def count(self) -> tuple[int, list[Notice]]:
        return len(self.rows), []

    def _read(self) -> Table:
        with naming(self.path):
            return parquet_table(self.path, self.stored, self.options, self.rows, self.bookmark, self.wanted)


@dataclass(frozen=True)
class Layout:
    """What all pieces of a CSV file share."""

    separator: str
    head: Head
    notices: list[Notice]
    fractions: frozenset[str]  # the columns whose first rows hold plain numbers with a decimal point


@dataclass(frozen=True, kw_only=True)
class TextRows(Piece):
    """The options hold the encoding and the decimal mark of the whole file."""

    stored: Path
    layout: Layout
    span: range  # of bytes
    rows: range  # their places among all rows of the file
    last: bool
    numbers: frozenset[str] = frozenset()  # the columns that need not come as typed

    def parsing(self, names: Collection[str]) -> Piece:
        return replace(self, numbers=self.layout.fractions.intersection(names))

    def wanting(self, names: Collection[str]) -> Piece:
        return replace(self, wanted=frozenset(names), numbers=self.numbers.intersection(names))

    def _read(self) -> Table:
        with naming(self.path):
            data = bytes_of(self.stored, self.span)
            columns, notices = self._regular(data) or self._row_by_row(data)
            notices = notices if self.rows.start else self.layout.notices + notices
            return as_table(self.path, columns, notices, None, self.options)

    def _regular(self, data: bytes) -> tuple[Columns, list[Notice]] | None:
        head, encoding = self.layout.head, self.options.encoding
        if self.last or self.rows.start < max(head.start, 1):
            return None
        if encoding != "utf-8" or not data.isascii():
            data = decode(data, encoding)[0].encode(errors="surrogatepass")
        if (texts := regular_columns(data, self.layout.separator, len(self.rows), head)) is None:
            return None
        columns, notices = named_columns(head.names, texts)
        return {name: self._converted(name, text) for name, text in columns.items()}, notices

    def _converted(self, name: str, text: Any) -> Any:
        # In Arrow, text has no hint of a decimal comma.
        if self.wanted is not None and name not in self.wanted and self.options.decimal in (".", None):
            return text
        if name not in self.numbers:
            return arrow_labels(text)
        numbers = plain_floats(text)
        return floats_if_plain(arrow_labels(text)) if numbers is None else hinted(numbers, decimal=".")

    def _row_by_row(self, data: bytes) -> tuple[Columns, list[Notice]]:
        rows = split_rows(decode(data, self.options.encoding)[0], self.layout.separator, self.rows.start)
        columns, notices = find_body(rows, self.layout.head, self.rows.start, self.last)
        return columns | {n: floats_if_plain(columns[n]) for n in self.numbers & columns.keys()}, notices


def floats_if_plain(values: np.ndarray) -> np.ndarray:
    """Text stays text unless it holds only plain numbers and gaps."""
    if (plain := plain_numbers(values)) and not len(plain[1]):
        values = plain[0]
    return hinted(values, decimal=".")


def bytes_of(path: Path, span: range) -> bytes:
    with path.open("rb") as file:
        file.seek(span.start)
        return file.read(len(span))
