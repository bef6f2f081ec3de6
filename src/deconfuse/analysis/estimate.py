"""One row of the table of coefficients."""

from typing import NamedTuple

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.tables.columns import Columns


class Estimate(NamedTuple):
    part: str
    domain: int
    target: str | None
    scale: str
    term: str
    estimate: float
    std_error: float = np.nan
    df: float = np.inf  # of its t interval
    inflation: float = 1.0  # the factor that removes the bias of its maximum-likelihood variance
    positive: bool = False  # as a variance is: its interval is on the log scale, and it has no p-value


def as_table(rows: list[Estimate]) -> Columns:
    kinds = {"domain": int, "positive": bool} | dict.fromkeys(("part", "target", "scale", "term"), object)
    return {
        name: np.array([row[i] for row in rows], kinds.get(name, float))
        for i, name in enumerate(Estimate._fields)
    }


def linear_errors(to_units: Floats, covariance: Floats) -> Floats:
    """The standard errors of `to_units @ coef`, or NaN for a column that is not used, such as a constant."""
    size = np.abs(to_units).max(axis=1)  # taken out, since its square may overflow or vanish
    size[size == 0] = np.nan
    rows = to_units / size[:, None]
    return size * np.sqrt((rows @ covariance * rows).sum(axis=-1).clip(0))
