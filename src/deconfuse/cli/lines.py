"""Rows as CSV that gives back the user's cells, and that a spreadsheet will not run."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from deconfuse.cli.terminal import tell
from deconfuse.tables.columns import Columns
from deconfuse.tables.encoding.cells import as_text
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
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_BYTES = (bytes, bytearray, dict)
# A whole number has no '.0', as in `as_text`, and a gap is an empty cell.
_FLOAT_SQL = (
    "CASE WHEN isnan({0}) THEN NULL WHEN {0} = trunc({0}) AND abs({0}) < 1e16 THEN {0}::BIGINT::VARCHAR "
    "ELSE {0}::DOUBLE::VARCHAR END"
)


class Lines(NamedTuple):
    """Some rows as CSV: the user's columns and then ours."""

    header: bytes
    body: list[bytes]
    notices: list[str]

    @classmethod
    def of(cls, own: Columns, added: Columns) -> Self:
        names = [_free(name, own, added) for name in own]
        notices = [
            f"The results have a column {old!r}, so the data's own is written as {new!r}."
            for old, new in zip(own, names, strict=True)
            if old != new
        ] + [
            f"Column {name!r} holds bytes, such as images, which have no place in CSV. It is left empty."
            for name, values in own.items()
            if values.dtype.kind == "O" and isinstance(next(filter(None, values), None), _BYTES)
        ]
        header = _joined([[_cell(name)] for name in (*names, *added)])
        columns = [*own.values(), *added.values()]
        step = CELLS_AT_ONCE // len(columns)
        parts = ([values[at : at + step] for values in columns] for at in range(0, len(columns[0]), step))
        return cls(header, list(map(_body, parts)), notices)

    def write(self, file: BinaryIO, with_header: bool) -> None:
        if with_header:
            tell(self.notices)
            file.write(self.header)
        file.writelines(self.body)


def _free(name: str, own: Columns, added: Columns) -> str:
    new = name
    while new in added or (new != name and new in own):
        new += "_input"
    return new


def _body(columns: list[np.ndarray]) -> bytes:
    if sum(len(values) for values in columns if values.dtype.kind == "f") < MANY_FLOATS:
        return _joined([_texts(values) if values.dtype == object else _numbers(values) for values in columns])
    parts: list[list[str]] = []
    with borrow() as database:
        for is_text, alike in groupby(columns, lambda values: values.dtype == object):
            run = list(alike)
            parts += map(_texts, run) if is_text else [_many_numbers(database, run)]
    return _joined(parts)


def _joined(columns: list[list[str]]) -> bytes:
    return "\n".join([*map(",".join, zip(*columns, strict=True)), ""]).encode(errors="backslashreplace")


def _numbers(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "b":
        return np.array(["false", "true"], object)[values.astype(np.intp)].tolist()
    return [text.removesuffix(".0") if text != "nan" else "" for text in map(str, values.tolist())]


def _many_numbers(database: Any, columns: Iterable[np.ndarray]) -> list[str]:
    """For each row, its cells of all these columns."""
    # Under names of ours, so that nothing of the user's becomes SQL.
    named = {f"c{i}": np.ascontiguousarray(values) for i, values in enumerate(columns)}
    cells = (_FLOAT_SQL.format(name) if values.dtype.kind == "f" else name for name, values in named.items())
    line = ", ',', ".join(cells)
    return (
        database.register("rows", named)
        .table("rows")
        .project(f"concat({line}) AS line")
        .fetchnumpy()["line"]
        .tolist()
    )


def _texts(values: np.ndarray) -> list[str]:
    cells = values.tolist()
    if not set(map(type, cells)) <= {str}:
        cells = ["" if isinstance(cell, _BYTES) else as_text(cell) for cell in cells]
    # One search of the whole column spares most columns a look at each cell.
    whole = "\n".join(["", *cells, ""])
    if whole.count("\n") > len(cells) + 1 or any(mark in whole for mark in '",\r') or _SUSPECT.search(whole):
        return list(map(cache(_cell), cells))
    return cells


def _cell(text: str) -> str:
    # An apostrophe keeps a spreadsheet from running text as a formula. Signed numbers need none.
    if text.startswith(_FORMULA_STARTS) and not _HARMLESS.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
