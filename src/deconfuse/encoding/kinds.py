"""Whether a column holds numbers, dates or categories."""

import re
from typing import Literal

import numpy as np

from deconfuse.columns import hint
from deconfuse.encoding.cells import Cells
from deconfuse.encoding.dates import date_readings
from deconfuse.encoding.numbers import number_readings

Kind = Literal["number", "date", "category"]

# 007 and 02134 are codes. Two digits, as in 07, are more often an hour or a month.
_CODE = re.compile(r"0\d{2,}")


def kind_of(values: np.ndarray, weight: np.ndarray | None = None) -> Kind:
    if values.dtype.kind != "O":
        return "date" if values.dtype.kind == "M" else "number"
    if hint(values, "category"):
        return "category"
    cells = Cells.of(values)
    if any(cells.mostly(~np.isnan(parsed), weight) for parsed in number_readings(cells).values()):
        codes = any(map(_CODE.fullmatch, cells.texts)) and not any("." in t or "," in t for t in cells.texts)
        return "category" if codes else "number"
    if any(cells.mostly(~np.isnan(parsed), weight) for parsed in date_readings(cells).values()):
        return "date"
    return "category"
