"""Which columns a target depends on, in its mean or in its spread."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.tables.leaks import leaks, renamings
from deconfuse.tables.profiles import Profile

# A number with fewer values than this is read as levels: each value would pass for a domain.
FEW_VALUES = 10
# A curve is straight between these quantiles of its input.
KNOTS = (0.03, 0.2, 0.4, 0.6, 0.8, 0.93, 0.985)
MOST_INPUTS = 6  # a search takes much longer with each, and the weakest change little
# What an input must add to the log-likelihood for each of its coefficients, besides the log of their number.
ENTRY_COST = 2.0


@dataclass(frozen=True)
class Column:
    name: str
    values: Floats  # numbers, days or codes, with NaN gaps
    kind: str  # "number", "date", "levels" of a number, or "category"
    jittered: Floats  # without gaps or ties, and at most about 1 in size
    basis: Floats  # (rows, size) orthonormal and centred; a number's straight line comes first

    @classmethod
    def of(cls, profile: Profile) -> Self:
        values, present = profile.numbers, profile.present
        kind = "levels" if profile.kind == "number" and profile.n_distinct < FEW_VALUES else str(profile.kind)
        if kind in ("levels", "category"):
            raw = (values[:, None] == np.unique(present)).astype(float)
        else:
            filled = np.where(np.isnan(values), np.median(present), values) / (np.abs(present).max() or 1)
            raw = np.maximum(filled[:, None], np.r_[-np.inf, np.quantile(filled, KNOTS)])
        basis, triangle = np.linalg.qr(raw := raw - raw.mean(axis=0))
        step = np.median(np.diff(np.unique(present))) * np.random.default_rng(0).uniform(size=len(values))
        jittered = (np.where(np.isnan(values), np.median(present), values) + step) / np.abs(present).max()
        independent = np.abs(triangle.diagonal()) > 1e-7 * np.abs(raw).max()
        return cls(profile.name, values, kind, jittered, basis[:, independent].astype(np.float32))

    @property
    def discrete(self) -> bool:
        return self.kind in ("levels", "category")


def inputs_of(target: Column, others: list[Column]) -> list[Column]:
    """The strongest first. Opposed functions cancel in the mean, and show only in the spread."""
    rows = ~np.isnan(target.values)
    if target.kind == "category":
        response = target.basis[rows]
    else:
        y = target.values[rows] / np.nanmax(np.abs(target.values))
        response = y.clip(*np.quantile(y, [0.01, 0.99]))[:, None]
    chosen, residual = _forward(response, others, rows)
    if leaking := _leaking(target, chosen):
        return inputs_of(target, [column for column in others if column.name not in leaking])
    spread = _forward(np.abs(residual), others, rows)[0] if target.kind != "category" else []
    names = {column.name for column in chosen}
    more = [column for column in spread if column.name not in names]
    return (chosen[: max(MOST_INPUTS - len(more), MOST_INPUTS // 2)] + more)[:MOST_INPUTS]


def _leaking(target: Column, chosen: list[Column]) -> list[str]:
    if target.kind == "category":
        return renamings({column.name: column.values for column in chosen}, target.values)
    copies, summands = leaks(
        {c.name: c.values for c in chosen if c.kind in ("number", "levels")}, target.values
    )
    return copies + summands


def _forward(response: Floats, others: list[Column], rows: np.ndarray) -> tuple[list[Column], Floats]:
    """Forward selection of curves, and the residuals (rows, responses)."""
    response = (response - response.mean(axis=0)) / (response.std() or 1)
    chosen, residual, left = list[Column](), response, list(others)
    while left and len(chosen) < MOST_INPUTS:
        padded = np.zeros((len(rows), response.shape[1]), np.float32)
        padded[rows] = residual / np.sqrt(np.mean(residual**2) * rows.mean() + 1e-30)
        gains = [_gain(column, (column.basis.T @ padded) ** 2 / 2) for column in left]
        if max(gains) < np.log(len(others)):
            break
        chosen.append(left.pop(int(np.argmax(gains))))
        design = np.hstack([column.basis[rows] for column in chosen]).astype(float)
        residual = residuals(design - design.mean(axis=0), response)
    return chosen, residual


def _gain(column: Column, parts: Floats) -> float:
    """The penalised log-likelihood that a column adds: as a curve, or as a line if that gains more."""
    costs = parts.sum(axis=1) - (ENTRY_COST + parts.shape[1] - 1)
    return float(costs.sum() if column.discrete else max(costs.sum(), costs[:1].sum()))


def residuals(design: Floats, response: Floats) -> Floats:
    gram = design.T @ design
    ridge = 1e-9 * (gram.max(initial=0) + 1) * np.eye(len(gram))
    return response - design @ np.linalg.solve(gram + ridge, design.T @ response)
