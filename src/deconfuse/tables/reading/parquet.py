"""Parquet files, whole or a range of their rows, as Arrow columns."""

import base64
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.arrow import with_wide_codes
from deconfuse.tables.reading.table import distinct_names

# Without a buffer, all of a row group is read at once, and some writers make one group of the whole table.
BUFFER_BYTES = 2**20

# An interval holds months, days and milliseconds. SQL takes a month for 30 days.
_INTERVAL_MILLISECONDS = np.array([30 * 86_400_000, 86_400_000, 1])


class Bookmark:
    """A row group can only be read from its start, so the pieces of a long one share a reader."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.place: tuple[Path, range] | None = None  # of the batches last found
        self.found: list[Any] = []
        self.batches: Iterator[Any] = iter(())

    def __reduce__(self) -> tuple[Any, ...]:
        return Bookmark, ()

    def read(self, path: Path, group: int, whole: range, rows: range) -> list[Any]:
        """Some of the `whole` rows of a group, as batches."""
        with self.lock:
            if self.place == (path, rows):
                return self.found
            at, before, self.place, self.found = rows.start, self.place, None, []
            if at == whole.start or before is None or (before[0], before[1].stop) != (path, at):
                at, self.batches = whole.start, _batches(path, group, len(rows))
            while at < rows.stop and (batch := next(self.batches, None)) is not None:
                if at + len(batch) > rows.start:
                    self.found.append(batch[max(rows.start - at, 0) : rows.stop - at])
                at += len(batch)
            if at == whole.stop:
                self.batches = iter(())  # which closes the file
            self.place = (path, rows) if at == rows.stop else None
            return self.found


def read_parquet(
    source: Path | bytes, rows: range | None = None, bookmark: Bookmark | None = None
) -> tuple[dict[str, Any], list[Notice]]:
    """`rows` are whole row groups, or a part of one."""
    with _opened(source) as file:
        table = file.read() if rows is None else _some_rows(file, source, rows, bookmark or Bookmark())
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


def _some_rows(file: Any, path: Any, rows: range, bookmark: Bookmark) -> Any:
    edges = np.cumsum([0, *_group_sizes(file)])
    groups = np.flatnonzero((edges[1:] > rows.start) & (edges[:-1] < rows.stop)).tolist()
    if not groups or (edges[groups[0]], edges[groups[-1] + 1]) == (rows.start, rows.stop):
        return file.read_row_groups(groups, use_threads=False)  # ranges are read side by side
    batches = bookmark.read(path, groups[0], range(*edges[groups[0] : groups[0] + 2]), rows)
    return pa.Table.from_batches(batches, file.schema_arrow)


def _batches(path: Path, group: int, size: int) -> Iterator[Any]:
    with _opened(path) as file:
        yield from file.iter_batches(size, [group], use_threads=False)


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
        columns.append(with_wide_codes(values.dictionary_encode()) if name in categories else values)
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
