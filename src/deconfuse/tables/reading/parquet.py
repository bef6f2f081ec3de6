"""Parquet files, whole or a range of their rows, as Arrow columns."""

import base64
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.reading.table import distinct_names

# Without a buffer, all of a row group is read at once, and some writers make one group of the whole table.
BUFFER_BYTES = 2**20

# An interval holds months, days and milliseconds. SQL takes a month for 30 days.
_INTERVAL_MILLISECONDS = np.array([30 * 86_400_000, 86_400_000, 1])


def read_parquet(source: Path | bytes, rows: range | None = None) -> tuple[dict[str, Any], list[Notice]]:
    with _opened(source) as file:
        table = file.read() if rows is None else _some_rows(file, rows)
        table.validate(full=True)
        columns = _as_declared(file, table)
    names, notices = table.column_names, list[Notice]()
    if len(set(names)) < len(names):
        names, notices = distinct_names(names)
    # pandas saves an index without a name as a column, which the user never saw as one.
    return {n: v for n, v in zip(names, columns, strict=True) if not n.startswith("__index_level_")}, notices


def parquet_shape(path: Path) -> tuple[list[int], int, int]:
    """The rows of each of its row groups, its columns, and how many of those are not numbers."""
    with _opened(path) as file:
        types = file.schema_arrow.types
        n_numbers = sum(pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in types)
        return _group_sizes(file), len(types), len(types) - n_numbers


def common_type(types: Iterable[Any]) -> Any:
    """The type that holds the values of all these, which as a last resort is text."""
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"": kind}) for kind in dict.fromkeys(types)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return pa.string()


def _group_sizes(file: Any) -> list[int]:
    return [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]


def _some_rows(file: Any, rows: range) -> Any:
    edges = np.cumsum([0, *_group_sizes(file)])
    groups = np.flatnonzero((edges[1:] > rows.start) & (edges[:-1] < rows.stop)).tolist()
    at, batches = int(edges[min(groups, default=0)]), []
    # Ranges are read side by side, so each takes one thread. A row group can only be read from its start.
    for group in groups:
        for batch in file.iter_batches(len(rows), [group], use_threads=False):
            if at + len(batch) > rows.start:
                batches.append(batch[max(rows.start - at, 0) : rows.stop - at])
            if (at := at + len(batch)) >= rows.stop:
                break
    return pa.Table.from_batches(batches, file.schema_arrow)


def _as_declared(file: Any, table: Any) -> list[Any]:
    """Arrow gives categories of numbers as plain numbers, and Parquet's enums and intervals as bytes."""
    saved = (file.metadata.metadata or {}).get(b"ARROW:schema")
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved))) if saved else table.schema
    categories = {field.name for field in schema if pa.types.is_dictionary(field.type)}
    logical = {column.path: str(column.logical_type) for column in file.schema}
    columns = []
    for name, values in zip(table.column_names, table.columns, strict=True):
        if logical.get(name) == "Enum":
            values = values.cast(pa.string()).dictionary_encode()
        elif logical.get(name) == "Interval":
            parts = np.frombuffer(b"".join(values.fill_null(bytes(12)).to_pylist()), "<u4").reshape(-1, 3)
            ticks = pa.array(parts @ _INTERVAL_MILLISECONDS, mask=values.is_null().to_numpy())
            values = pa.chunked_array([ticks.cast(pa.duration("ms"))])
        columns.append(values.dictionary_encode() if name in categories else values)
    return columns


@contextmanager
def _opened(source: Path | bytes) -> Iterator[Any]:
    with pa.OSFile(bytes(source)) if isinstance(source, Path) else pa.BufferReader(source) as data:
        try:
            # Spark's timestamps would overflow as nanoseconds, in a date such as 9999-12-31.
            yield pq.ParquetFile(
                data, buffer_size=BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
        except (pa.ArrowException, OSError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"It is a damaged Parquet file ({reason}). Copy or export it again.") from None
