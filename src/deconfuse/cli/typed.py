"""Rows in the formats that have types: Parquet, JSON and xlsx. Each column keeps the type that it had."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from deconfuse.cli.lines import Write, as_written, bytes_notices, free_names, is_bytes
from deconfuse.core.errors import InputError
from deconfuse.tables.arrow import as_arrow, bytes_at
from deconfuse.tables.columns import Columns, hint
from deconfuse.tables.encoding.cells import as_text
from deconfuse.tables.reading import Table
from deconfuse.tables.reading.parquet import common_type
from deconfuse.tables.reading.regular import without_gaps

SHEET_ROWS, SHEET_COLUMNS = 1_048_575, 16_384  # Excel's limits, below a header
SHEET_WHOLE = 10**15  # Excel rounds longer numbers
FIRST_CELLS = 100  # a cast that fails is slow, and most fail on these already

# Text takes the first of these types that all of its cells have.
_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
# Codes, telephone numbers and long ids, which a number would not give back.
_CODE = r"^(-?0[\dxX]|\+\d+$)"
_LONG = r"^-?\d{16,}$"


class TooNarrowError(Exception):
    """A column has values that its guessed type cannot hold."""


class Records(NamedTuple):
    table: Any  # of Arrow
    notices: list[str]


@dataclass(frozen=True)
class Typed:
    suffix: str
    types: dict[str, Any] = field(default_factory=dict)  # of the data's columns
    guessed: bool = False  # whether those are only the types of the first rows

    def cells(self, table: Table) -> Columns:
        return {name: self._column(table, name, self.types[name]) for name in table.columns}

    def _column(self, table: Table, name: str, kind: Any) -> Any:
        if self.guessed and (kind != pa.string() or name in table.stored):
            own = _own_values(table, name)
            if own.type == kind:
                return own if isinstance(own, pa.ChunkedArray) else pa.chunked_array([own])
            if common_type([kind, own.type]) != kind:
                raise TooNarrowError
        return _as_type(table, name, kind)

    def part(self, own: dict[str, Any], added: Columns) -> Records:
        names, notices = free_names(own, added)
        arrays = [*own.values(), *map(as_arrow, added.values())]
        if self.suffix != ".parquet":
            firsts = {name: (cell.as_py() for cell in values) for name, values in own.items()}
            notices += bytes_notices(firsts, self.suffix[1:])
        return Records(pa.Table.from_arrays(arrays, [*names, *added]), notices)

    def writer(self, file: BinaryIO) -> Any:
        if self.suffix in (".json", ".jsonl"):
            return _json_writer(file, as_list=self.suffix == ".json")
        return _parquet_writer(file) if self.suffix == ".parquet" else _sheet_writer(file)


def common_types(parts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The types that hold a whole table, given the `types_of` its parts."""
    found = list(parts)
    return {name: common_type(part[name] for part in found) for name in found[0]}


def types_of(table: Table, *_: object) -> dict[str, Any]:
    return {name: _own_values(table, name).type for name in table.columns}


def _own_values(table: Table, name: str) -> Any:
    if (values := _typed(table, name)) is not None:
        return values
    text = _plain_text(table, name)
    if text.null_count == len(text):
        return pa.nulls(len(text))
    kinds = () if _has_codes(text) else _TYPES
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            values = (text[:FIRST_CELLS].cast(kind), text.cast(kind))[-1]
            if kind != pa.float64() or not _has_long_ids(text, values):
                return values
    return _text(table, name)


def _as_type(table: Table, name: str, kind: Any) -> Any:
    values = _typed(table, name)
    if kind == pa.string() and (values is None or values.type != kind):
        values = _text(table, name)
    try:
        values = _plain_text(table, name) if values is None else values
        values = pa.nulls(len(values)) if kind == pa.null() else values.cast(kind)
        return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"Column {name!r} has several types, and none holds all its values ({error}). Write CSV instead."
        ) from None


def _typed(table: Table, name: str) -> Any:
    """The column as its file has it, or None if that is as text or in several types."""
    values = table.stored.get(name, table.columns[name])
    if not isinstance(values, np.ndarray):
        return values if name in table.stored else None
    if values.dtype == object and name not in table.stored:
        return None
    if values.dtype == object and set(map(type, values.tolist())) >= {date, datetime}:
        return None  # a workbook gives midnight as a date, and Arrow would cut the others down to that
    with suppress(pa.ArrowException, OverflowError):
        return as_arrow(values)
    return None


def _text(table: Table, name: str) -> Any:
    return pc.if_else(pc.equal(text := _spelt(table, name), ""), None, text)


def _spelt(table: Table, name: str) -> Any:
    if name not in table.stored and not isinstance(table.columns[name], np.ndarray):
        return table.columns[name]
    cells = as_written(table, name).tolist()
    return pa.chunked_array(
        [cells if set(map(type, cells)) <= {str} else list(map(as_text, cells))], pa.string()
    )


def _plain_text(table: Table, name: str) -> Any:
    """With null for each spelling of a gap, and a decimal point."""
    text, own = without_gaps(_spelt(table, name)), table.columns[name]
    mark = hint(own, "decimal") if isinstance(own, np.ndarray) else None
    if mark in (",", "either"):  # a point may then set off thousands, and must not pass
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.(\d{3})$", r"\1?\2")
    return pc.replace_substring(text, ",", ".") if mark == "," else text


def _has_codes(text: Any) -> bool:
    """Their first bytes spare most columns a search."""
    first, second, third = (bytes_at(text, place) for place in range(3))
    minus = first == ord("-")
    lead, then = np.where(minus, second, first), np.where(minus, third, second)
    suspect = (lead == ord("+")) | ((lead == ord("0")) & (then >= ord("0")))
    return bool(suspect.any()) and _any_match(text, _CODE)


def _has_long_ids(text: Any, numbers: Any) -> bool:
    least, most = pc.min_max(numbers).as_py().values()
    return max(-least, most) >= SHEET_WHOLE and _any_match(text, _LONG)


def _any_match(text: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


@contextmanager
def _parquet_writer(file: BinaryIO) -> Iterator[Write]:
    writers: list[Any] = []

    def write(part: Records, first: bool) -> None:
        if first:
            # Measurements seldom repeat, and looking for repeats takes most of the time.
            labels = [column.name for column in part.table.schema if not pa.types.is_floating(column.type)]
            writer = pq.ParquetWriter(file, part.table.schema, use_dictionary=labels)
            writers.append(stack.enter_context(writer))
        writers[0].write_table(part.table)

    with ExitStack() as stack:
        yield write


@contextmanager
def _json_writer(file: BinaryIO, as_list: bool) -> Iterator[Write]:
    between = ",\n" if as_list else "\n"

    def write(part: Records, first: bool) -> None:
        names = part.table.column_names
        rows = (dict(zip(names, row, strict=True)) for row in _rows(part.table))
        lines = between.join(json.dumps(row, ensure_ascii=False, default=_json_value) for row in rows)
        file.write((("[\n" * as_list if first else between) + lines).encode())

    yield write
    file.write(b"\n]\n" if as_list else b"\n")


def _json_value(cell: Any) -> Any:
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


@contextmanager
def _sheet_writer(file: BinaryIO) -> Iterator[Write]:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, Cell

    book, n_rows = Workbook(write_only=True), 0
    sheet = book.create_sheet()

    def cell_of(value: Any) -> Any:
        if isinstance(value, datetime) and value.tzinfo:
            value = value.astimezone(UTC).replace(tzinfo=None)
        if isinstance(value, float | date | time | timedelta | None) or (
            isinstance(value, int) and abs(value) < SHEET_WHOLE
        ):
            return value
        cell = Cell(sheet, 1, 1, ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", str(value)))
        cell.data_type = "s"  # never a formula
        return cell

    def write(part: Records, first: bool) -> None:
        nonlocal n_rows
        if (n_rows := n_rows + len(part.table)) > SHEET_ROWS or part.table.num_columns > SHEET_COLUMNS:
            raise InputError(
                f"A sheet holds {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} columns. Write Parquet or CSV."
            )
        for row in [part.table.column_names] * first + list(_rows(part.table)):
            sheet.append(list(map(cell_of, row)))

    try:
        yield write
    except BaseException:
        sheet.close()
        raise
    book.save(file)


def _rows(table: Any) -> Iterator[tuple[Any, ...]]:
    return zip(*(map(_plain, values.to_pylist()) for values in table.columns), strict=True)


def _plain(cell: Any) -> Any:
    """As far as JSON and spreadsheets can hold it."""
    if isinstance(cell, Decimal):
        return int(cell) if cell == int(cell) else float(cell)
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    return None if is_bytes(cell) else cell
