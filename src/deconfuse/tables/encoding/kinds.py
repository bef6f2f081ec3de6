"""Whether a column holds numbers, dates or categories."""

import re
from typing import Literal

import numpy as np

from deconfuse.tables.columns import hint
from deconfuse.tables.encoding.cells import Cells, id_codes
from deconfuse.tables.encoding.dates import date_readings
from deconfuse.tables.encoding.labels import coded_labels
from deconfuse.tables.encoding.numbers import is_number, number_readings, plain_numbers

Kind = Literal["number", "date", "category"]

SAMPLE_TEXTS = 1_000  # distinct ones: plenty to tell a kind by

# Between NULs, 007 and 02134 are codes. Two digits, as in 07, are more often an hour or a month.
_CODE = re.compile(r"\x000\d{2,}\x00")


def kind_of(values: np.ndarray, weight: np.ndarray | None = None) -> Kind:
    if values.dtype.kind != "O":
        return "date" if values.dtype.kind == "M" else "number"
    if hint(values, "category"):
        return "category"
    if plain_numbers(values):
        return "category" if are_codes(values.tolist()) else "number"
    cells = Cells.of(values)
    if len(cells.texts) > 2 * SAMPLE_TEXTS:  # sampled in sorted order, so that row order has no say
        order = sorted(range(len(cells.texts)), key=cells.texts.__getitem__)
        rows = np.isin(cells.index, order[:: len(order) // SAMPLE_TEXTS])
        cells, weight = Cells.of(values[rows]), None if weight is None else weight[rows]
    if any(cells.mostly(~np.isnan(parsed), weight) for parsed in number_readings(cells).values()):
        return "category" if are_codes(cells.texts) else "number"
    if any(cells.mostly(~np.isnan(parsed), weight) for parsed in date_readings(cells).values()):
        return "date"
    return "category"


def is_missing(values: np.ndarray) -> np.ndarray:
    """For each row, as a column of its kind is read: 'none' is a label, and no number."""
    return (coded_labels("", values)[1] if kind_of(values) == "category" else id_codes(values)) < 0


def are_codes(cells: list) -> bool:
    """Whether texts that read as numbers are better taken as labels."""
    has_marks = any(("." in text or "," in text) and is_number(text) for text in map(str, cells))
    return not has_marks and bool(_CODE.search("\0".join(["", *map(str, cells), ""])))
