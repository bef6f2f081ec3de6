"""Split CSV and its relatives into rows of text, of whatever lengths they have."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice

from deconfuse.errors import InputError

SEPARATORS = "\t;|,"  # on a tie the first wins: commas also occur inside numbers and text
SAMPLE_ROWS = 200
SAMPLE_CHARACTERS = 2_000_000

_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\r\n]')


def split_rows(text: str, separator: str | None) -> tuple[list[list[str]], str]:
    """The rows, and the separator that split them."""
    if declared := _EXCEL_HINT.match(text):
        separator = separator or declared[1]
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    separator = separator or max(SEPARATORS, key=lambda mark: _regularity(text[:SAMPLE_CHARACTERS], mark))
    # Strict, or a quote left open would swallow the rows after it.
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    rows: list[list[str]] = []
    try:
        rows.extend(reader)
    except csv.Error as error:
        raise InputError(
            f"Row {len(rows) + 1} has a quotation mark out of place ({error}). "
            "Put the whole cell in quotes and double those inside it, or pass --separator."
        ) from None
    return rows, separator


def _regularity(sample: str, separator: str) -> float:
    """How many of the first rows the separator splits into the same number of cells."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
        widths.update(len(row) for row in islice(reader, SAMPLE_ROWS) if len(row) > 1)
    # Rows of other widths count too, for less: some programs leave off a row's empty last cells.
    return (max(widths.values(), default=0) + widths.total()) / 2
