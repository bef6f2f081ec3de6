"""Rows as CSV, by DuckDB, which writes numbers several times as fast as Python."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from deconfuse.reading.parquet import connect

# A whole number has no '.0', as in `cells.as_text`, and a gap is an empty cell.
_FLOAT = "CASE WHEN isnan({0}) THEN NULL WHEN {0} = trunc({0}) AND abs({0}) < 1e16 THEN {0}::BIGINT::VARCHAR"
_FLOAT += " ELSE {0}::DOUBLE::VARCHAR END"
_CELL = {"f": _FLOAT, "O": "nullif({0}::VARCHAR, '')"}


def csv_rows(columns: Sequence[np.ndarray | list[str]]) -> bytes:
    """Without a header."""
    # Under names of ours, so that nothing of the user's becomes SQL.
    named = {f"c{i}": _array(values) for i, values in enumerate(columns)}
    cells = ", ".join(_CELL.get(values.dtype.kind, "{0}").format(name) for name, values in named.items())
    with tempfile.TemporaryDirectory(prefix="deconfuse-") as folder, connect(threads=1) as database:
        path = Path(folder, "rows.csv")
        database.register("rows", named).table("rows").project(cells).write_csv(str(path), header=False)
        return path.read_bytes()


def _array(values: np.ndarray | list[str]) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return np.ascontiguousarray(values)
    valid = [text if text.isascii() else text.encode(errors="backslashreplace").decode() for text in values]
    return np.array(valid, object)
