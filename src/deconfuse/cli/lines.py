"""Rows as CSV that gives back the user's cells, and that a spreadsheet will not run."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from deconfuse.tables.columns import Columns, as_numpy
from deconfuse.tables.encoding.cells import as_text
from deconfuse.tables.reading import Table
from deconfuse.tables.reading.database import borrow

# DuckDB writes floats three times as fast as Python. With this many in a part, more parts are likely to
# follow and repay its import.
MANY_FLOATS = 30_000
# On their way to bytes, lines are in memory five times over.
CELLS_AT_ONCE = 500_000

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A dash for a gap, or a signed number with its marks, exponent, currency or unit.
_HARMLESS = re.compile(r"-+|[-+]|[-+][$£¥€₹]?[\d.,'\s]+(?:[eE][-+]?\d+)?\s*(?:[%$£¥€₹]|°?[^\W\d_]*)\s*|-inf")
# In a column with a line for each cell: what may be a formula, which a plain negative number is not.
_SUSPECT = re.compile(r"\n(?:[=+@\t]|-(?![0-9.]++(?:e-[0-9]+)?\n))")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')  # in TSV too: a spreadsheet may split it at commas
# A whole number has no '.0', as in `as_text`, and a gap is an empty cell.
_FLOAT_SQL = (
    "CASE WHEN isnan({0}) THEN NULL WHEN {0} = trunc({0}) AND abs({0}) < 1e16 THEN {0}::BIGINT::VARCHAR "
    "ELSE {0}::DOUBLE::VARCHAR END"
)


# From a part of a table, and whether it is the first, to a file.
Write = Callable[[Any, bool], None]


class Lines(NamedTuple):
    header: bytes
    body: list[bytes]
    notices: list[str]


@dataclass(frozen=True)
class Delimited:
    separator: str = ","

    def cells(self, table: Table) -> Columns:
        return {name: as_written(table, name) for name in table.columns}

    def part(self, own: Columns, added: Columns) -> Lines:
        names, notices = free_names(own, added)
        notices += bytes_notices(
            {name: values for name, values in own.items() if values.dtype == object}, "CSV"
        )
        header = _joined([[_cell(name, self.separator)] for name in (*names, *added)], self.separator)
        columns = [*own.values(), *added.values()]
        step = CELLS_AT_ONCE // len(columns)
        parts = ([values[at : at + step] for values in columns] for at in range(0, len(columns[0]), step))
        return Lines(header, [_body(part, self.separator) for part in parts], notices)

    def writer(self, file: BinaryIO) -> AbstractContextManager[Write]:
        return nullcontext(lambda lines, first: file.writelines([lines.header] * first + lines.body))


def as_written(table: Table, name: str) -> np.ndarray:
    """A column as numbers, or as objects whose text is what its file holds. Durations are in seconds."""
    values, stored = table.columns[name], table.stored.get(name)
    if isinstance(stored, np.ndarray):
        values = stored if any(isinstance(cell, bool) for cell in stored) else values
    elif stored is not None and (texts := _spelt(stored)) is not None:
        return texts
    values = as_numpy(values)
    return values.astype("datetime64[us]").astype(object) if values.dtype.kind == "M" else values


def _spelt(stored: Any) -> np.ndarray | None:
    """The text of the Arrow columns that lose something on their way to NumPy: digits, a zone, or truth."""
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = stored.type
    has_clock = pa.types.is_timestamp(kind) or pa.types.is_time(kind)
    if not (has_clock or pa.types.is_date(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind)):
        return None
    zone = getattr(kind, "tz", None)
    texts = (stored.cast(pa.timestamp(kind.unit)) if zone else stored).cast(pa.string())
    if has_clock and kind.unit != "s":
        texts = pc.utf8_rtrim(pc.utf8_rtrim(texts, "0"), ".")
    if zone:
        texts = pc.binary_join_element_wise(texts, "+00", "")
    return texts.fill_null("").to_numpy()


def free_names(own: Columns, added: Columns) -> tuple[list[str], list[str]]:
    """Names for the data's own columns that the results do not have, and notices."""

    def free(name: str) -> str:
        new = name
        while new in added or (new != name and new in own):
            new += "_input"
        return new

    names = list(map(free, own))
    return names, [
        f"The results have a column {old!r}, so the data's own is written as {new!r}."
        for old, new in zip(own, names, strict=True)
        if old != new
    ]


def bytes_notices(own: Mapping[str, Iterable[Any]], form: str) -> list[str]:
    return [
        f"Column {name!r} holds bytes, such as images, which have no place in {form}. It is left empty."
        for name, values in own.items()
        if is_bytes(next(filter(None, values), None))
    ]


def is_bytes(cell: Any) -> bool:
    return isinstance(cell, bytes | bytearray) or (isinstance(cell, dict) and "bytes" in cell)


def _body(columns: list[np.ndarray], separator: str) -> bytes:
    texts = partial(_texts, separator=separator)
    if sum(len(values) for values in columns if values.dtype.kind == "f") < MANY_FLOATS:
        return _joined([texts(v) if v.dtype == object else _numbers(v) for v in columns], separator)
    parts: list[list[str]] = []
    with borrow() as database:
        for is_text, alike in groupby(columns, lambda values: values.dtype == object):
            run = list(alike)
            parts += map(texts, run) if is_text else [_many_numbers(database, run, separator)]
    return _joined(parts, separator)


def _joined(columns: list[list[str]], separator: str) -> bytes:
    return "\n".join([*map(separator.join, zip(*columns, strict=True)), ""]).encode(errors="backslashreplace")


def _numbers(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "b":
        return np.array(["false", "true"], object)[values.astype(np.intp)].tolist()
    return [text.removesuffix(".0") if text != "nan" else "" for text in map(str, values.tolist())]


def _many_numbers(database: Any, columns: Iterable[np.ndarray], separator: str) -> list[str]:
    """For each row, its cells of all these columns."""
    # Under names of ours, so that nothing of the user's becomes SQL.
    named = {
        f"c{i}": np.ascontiguousarray(values, float if values.dtype.kind == "f" else None)
        for i, values in enumerate(columns)
    }
    cells = (_FLOAT_SQL.format(name) if values.dtype.kind == "f" else name for name, values in named.items())
    line = f", chr({ord(separator)}), ".join(cells)
    return (
        database.register("rows", named)
        .table("rows")
        .project(f"concat({line}) AS line")
        .fetchnumpy()["line"]
        .tolist()
    )


def _texts(values: np.ndarray, separator: str) -> list[str]:
    cells = values.tolist()
    if not set(map(type, cells)) <= {str}:
        cells = ["" if is_bytes(cell) else as_text(cell) for cell in cells]
    # One search of the whole column spares most columns a look at each cell.
    whole = "\n".join(["", *cells, ""])
    has_marks = whole.count("\n") > len(cells) + 1 or any(mark in whole for mark in {*'",\r', separator})
    if has_marks or _SUSPECT.search(whole):
        return list(map(cache(partial(_cell, separator=separator)), cells))
    return cells


def _cell(text: str, separator: str) -> str:
    # An apostrophe keeps a spreadsheet from running text as a formula. Signed numbers need none.
    if text.startswith(_FORMULA_STARTS) and not _HARMLESS.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if separator in text or _NEEDS_QUOTES.search(text) else text
