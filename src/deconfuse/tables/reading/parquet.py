"""Parquet files, whole or a range of their rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.tables.columns import Columns, as_columns
from deconfuse.tables.reading.database import connect, literal

# Numbers and bytes stay as they are, and so do the images of Hugging Face data sets. The rest becomes text.
_NUMBERS = ("FLOAT", "DOUBLE", "INTEGER", "BIGINT")
_KEPT = (*_NUMBERS, "BLOB", "STRUCT(bytes BLOB, path VARCHAR)")


def read_parquet(path: Path, rows: range | None = None) -> Columns:
    # Ranges are read side by side, so each takes one thread.
    with _opened(path, None if rows is None else 1) as table:
        exact = [
            f"#{place}" if str(kind).replace('"', "") in _KEPT else f"#{place}::VARCHAR"
            for place, kind in enumerate(table.types, 1)
        ]
        wanted = table if rows is None else table.limit(len(rows), rows.start)
        named = zip(table.columns, wanted.project(", ".join(exact)).fetchnumpy().values(), strict=True)
    # pandas saves an index without a name as a column, which the user never saw as one.
    return as_columns({n: _unmasked(array) for n, array in named if not n.startswith("__index_level_")})


def parquet_shape(path: Path) -> tuple[int, int, int]:
    """Its rows, its columns, and how many of those are not read as numbers."""
    with _opened(path, 1) as table:
        n_rows, n_columns = table.shape
        return n_rows, n_columns, sum(str(kind) not in _NUMBERS for kind in table.types)


def _unmasked(array: np.ndarray) -> np.ndarray:
    """The quick way for floats, which have a gap of their own."""
    return np.ma.filled(array, np.nan) if array.dtype.kind == "f" else array


@contextmanager
def _opened(path: Path, threads: int | None) -> Iterator[Any]:
    import duckdb

    with connect(threads) as database:
        try:
            yield database.read_parquet(literal(path), hive_partitioning=False)
        except duckdb.Error as error:
            path.open("rb").close()  # a file that is missing or forbidden is not damaged
            reason = str(error).replace(str(path.absolute()), path.name).splitlines()[0]
            raise InputError(f"It is a damaged Parquet file ({reason}). Copy or export it again.") from None
