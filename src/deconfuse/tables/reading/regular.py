"""The middle of a long CSV file, read by DuckDB without a Python string for each number."""

import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

from deconfuse.tables.encoding.cells import USUAL_GAPS
from deconfuse.tables.reading.database import borrow, literal

_QUERY = """
SELECT {} FROM read_csv($path, auto_detect = false, header = false, compression = 'none',
    hive_partitioning = false, sep = $separator, quote = '"', escape = '"', columns = $types)
"""
# The reader's own list of gaps would apply to labels too. Asking only after a failure saves most of the time.
_NUMBER = "coalesce(try_cast({0} AS DOUBLE), CASE WHEN NOT list_contains($gaps, {0}) THEN {0}::DOUBLE END)"


def regular_columns(
    text: str, separator: str, n_rows: int, width: int, numbers: Collection[int]
) -> list[np.ndarray] | None:
    """Floats at the places `numbers`, and text elsewhere. None if any row or cell needs a closer look."""
    import duckdb

    # DuckDB has its own rules for spaces beside a separator or a quote, and it reads '+-1' as a number.
    if separator == " " or any(sign in text for sign in (' "', '" ', "+-")):
        return None
    types = {f"c{place}": "VARCHAR" for place in range(width)}
    cells = (f"{_NUMBER.format(name)} AS {name}" if i in numbers else name for i, name in enumerate(types))
    query, given = (
        _QUERY.format(", ".join(cells)),
        {"separator": separator, "types": types, "gaps": list(USUAL_GAPS)},
    )
    with tempfile.TemporaryDirectory(prefix="deconfuse-") as folder, borrow() as database:
        (path := Path(folder, "rows.csv")).write_bytes(text.encode(errors="surrogatepass"))
        try:
            found = database.execute(query, given | {"path": literal(path)}).fetchnumpy().values()
        except duckdb.Error:
            return None
    columns = [np.ma.filled(values, np.nan if place in numbers else "") for place, values in enumerate(found)]
    return columns if len(columns[0]) == n_rows and not _has_empty_row(columns) else None


def _has_empty_row(columns: list[np.ndarray]) -> bool:
    rows = np.flatnonzero(np.all([np.isnan(values) for values in columns if values.dtype != object], axis=0))
    texts = [values for values in columns if values.dtype == object]
    return any(not any(values[row].strip() for values in texts) for row in rows.tolist())
