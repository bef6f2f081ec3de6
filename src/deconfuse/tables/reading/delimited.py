"""Split CSV and its relatives into rows of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.rows import Ints
from deconfuse.tables.reading.grid import Grid, Row

SEPARATORS = "\t;|,"  # on a tie the first wins: commas also occur inside numbers and text
# The separator is chosen on rows enough to outnumber any notes, or on fewer if they are very long.
SAMPLE_ROWS = 200
SAMPLE_CHARACTERS = 2_000_000

_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\r\n]')


def split_rows(text: str, separator: str, n_above: int = 0) -> Grid:
    """The file has `n_above` rows before this text."""

    text = text.replace("\n\ufeff", "\n")  # where files were joined, each keeps its byte order mark

    def rows() -> Iterator[Row]:
        number = n_above + 1
        try:
            for row in _reader(_lines(text), len(text), separator):
                yield row
                number += 1
        except csv.Error as error:
            raise InputError(
                f"Row {number} has a quotation mark out of place ({error}). "
                "Put the whole cell in quotes and double those inside it, or pass --separator."
            ) from None

    return Grid.of(rows())


def whole_rows(data: bytes, separator: str) -> tuple[int, int]:
    """How many of the bytes make up complete rows, and how many rows those are."""
    if (ends := plain_row_ends(data, separator)) is not None:
        return int(ends.max(initial=0)), len(ends)
    lines = data.splitlines(keepends=True)[:-1]
    reader = _reader((line.decode("latin-1") for line in lines), len(data), separator)
    n_lines = n_rows = 0
    with suppress(csv.Error):
        for _ in reader:
            n_lines, n_rows = reader.line_num, n_rows + 1
    return sum(map(len, lines[:n_lines])), n_rows


def plain_row_ends(data: bytes, separator: str) -> Ints | None:
    """Where each complete row ends. None unless all readers would agree: quotes enclose whole cells."""
    text = np.frombuffer(data, np.uint8)

    def places(mark: bytes) -> Ints:
        return np.flatnonzero(text == ord(mark)) if mark in data else np.empty(0, int)

    returns, ends, quotes = places(b"\r"), places(b"\n"), places(b'"')
    beside = text.take(np.concatenate([quotes[::2] - 1, quotes[1::2] + 1]), mode="clip")
    if not np.isin(beside, list(b'"\r\n' + separator.encode())).all():
        return None
    if (text[returns[returns < len(text) - 1] + 1] != ord("\n")).any():
        return None
    return ends[quotes.searchsorted(ends) % 2 == 0] + 1


def find_separator(text: str, separator: str | None) -> str:
    if declared := _EXCEL_HINT.match(text):
        separator = separator or declared[1]
    return separator or max(SEPARATORS, key=lambda mark: _regularity(text[:SAMPLE_CHARACTERS], mark))


def _lines(text: str) -> Iterable[str]:
    # A StringIO would take four bytes for each letter.
    return io.TextIOWrapper(
        io.BytesIO(text.encode(errors="surrogatepass")), "utf-8", "surrogatepass", newline=""
    )


def _reader(lines: Iterable[str], length: int, separator: str, strict: bool = True) -> Any:
    """Strict, or a quote left open would swallow the rows after it."""
    csv.field_size_limit(max(csv.field_size_limit(), min(length, 2**31 - 1)))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _regularity(sample: str, separator: str) -> float:
    """How many of the first rows the separator splits into the same number of cells."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        reader = _reader(_lines(sample), len(sample), separator, strict=False)
        widths.update(len(row) for row in islice(reader, SAMPLE_ROWS) if len(row) > 1)
    # Rows of other widths count too, for less: some programs leave off a row's empty last cells.
    return (max(widths.values(), default=0) + widths.total()) / 2
