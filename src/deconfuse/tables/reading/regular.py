"""The middle of a long CSV file, read by Arrow without a Python string for each cell."""

from codecs import BOM_UTF8
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from deconfuse.tables.arrow import arrow_labels, arrow_numbers, as_arrow, bytes_at, masked, text_bytes
from deconfuse.tables.encoding.cells import USUAL_GAPS
from deconfuse.tables.reading.delimited import plain_row_ends
from deconfuse.tables.reading.layout import Head
from deconfuse.tables.reading.totals import may_hold_totals, total_labels


def regular_columns(data: bytes, separator: str, n_rows: int, head: Head) -> list[Any] | None:
    """Arrow's text, from UTF-8. None if any row or cell needs a closer look."""
    import pyarrow as pa
    from pyarrow import csv

    quoted = b'"' in data
    if separator == " " or not separator.isascii() or (not data.isascii() and BOM_UTF8 in data):
        return None
    if quoted and plain_row_ends(data, separator) is None:
        return None
    names = [str(place) for place in range(len(head.names))]
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(delimiter=separator, newlines_in_values=quoted),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = table.columns
    if b" " in data and any((bytes_at(text, 0) == ord(" ")).any() for text in columns):
        if quoted:  # only the spaces outside quotes are padding
            return None
        columns = [import_module("pyarrow.compute").ascii_ltrim(text, " ") for text in columns]
    odd = len(table) != n_rows or _has_empty_row_or_header(columns, head)
    return None if odd or any(_has_totals(columns[place]) for place in head.label_places) else columns


def _has_empty_row_or_header(columns: list[Any], head: Head) -> bool:
    rows = np.ones(len(columns[0]), bool)
    for text, name in zip(columns, head.names, strict=True):
        firsts, sizes = bytes_at(text, 0), np.diff(text_bytes(text)[1])
        like_name = (firsts == (name.encode() + b"\0")[0]) & (sizes == len(name.encode()))
        rows &= (firsts <= ord(" ")) | (firsts > ord("~")) | like_name
        if not rows.any():
            return False
    cells = (text.take(as_arrow(np.flatnonzero(rows))).to_pylist() for text in columns)
    return any(list(row) == head.names or not "".join(row).strip() for row in zip(*cells, strict=True))


def _has_totals(text: Any) -> bool:
    joined = text_bytes(text)[0].tobytes().decode("latin-1")
    return may_hold_totals(joined) and bool(total_labels(arrow_labels(text.unique())))


def plain_floats(text: Any) -> np.ndarray | None:
    """None unless all cells are numbers as programs write them, or gaps."""
    import pyarrow as pa

    with suppress(pa.ArrowInvalid):
        numbers = without_gaps(text).cast(pa.float64())
        floats = arrow_numbers(numbers)
        if np.count_nonzero(np.isnan(floats)) == numbers.null_count:
            return floats
    return None


def without_gaps(text: Any) -> Any:
    """With null for each usual spelling of a gap. None of those ends in a digit."""
    if not len(rows := np.flatnonzero(bytes_at(text, -1) - ord("0") > 9)):
        return text
    words, present = text.take(as_arrow(rows)).combine_chunks().dictionary_encode(), np.ones(len(text), bool)
    gaps = np.array([word in USUAL_GAPS for word in words.dictionary.to_pylist()])
    present[rows] = ~gaps[arrow_numbers(words.indices)]
    return masked(text, present)
