"""Parquet for the command's models of format version 1: durations in ticks, and most types as text."""

import tempfile
from pathlib import Path

import numpy as np

from deconfuse.tables.columns import Columns, as_columns
from deconfuse.tables.reading.database import connect, literal

_KEPT = ("FLOAT", "DOUBLE", "INTEGER", "BIGINT", "BLOB", "STRUCT(bytes BLOB, path VARCHAR)")


def untyped_columns(source: Path | bytes, rows: range | None) -> Columns:
    with tempfile.TemporaryDirectory() as folder, connect(None if rows is None else 1) as database:
        path = source if isinstance(source, Path) else Path(folder, "table.parquet")
        if isinstance(source, bytes):
            path.write_bytes(source)
        table = database.read_parquet(literal(path), hive_partitioning=False)
        cells = [
            f"#{place}" if str(kind).replace('"', "") in _KEPT else f"#{place}::VARCHAR"
            for place, kind in enumerate(table.types, 1)
        ]
        wanted = table if rows is None else table.limit(len(rows), rows.start)
        named = zip(table.columns, wanted.project(", ".join(cells)).fetchnumpy().values(), strict=True)
    filled = {n: np.ma.filled(v, np.nan) if v.dtype.kind == "f" else v for n, v in named}
    return as_columns({name: v for name, v in filled.items() if not name.startswith("__index_level_")})
