"""How the domains differ on other columns, corrected for wrong assignments (the BCH method).

Means by assigned domain are drawn towards each other, since each holds some groups of the others. BCH undoes
that with the inverse of the table of misclassification. That is a regression of the column on the domains'
probabilities with the assigned domain as the instrument, whose sandwich errors allow for the table's own.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from deconfuse.analysis.explain import readable
from deconfuse.analysis.memberships import Memberships, check_same_rows
from deconfuse.core.checks import probability
from deconfuse.core.rows import Floats, Ints
from deconfuse.tables.columns import Columns
from deconfuse.tables.encoding import medium_of
from deconfuse.tables.encoding.labels import coded_labels
from deconfuse.tables.observations import from_zero

MOST_LEVELS = 20  # a category with more is an id, or too fine to compare
FIELDS = (
    "column",
    "level",
    "domain",
    "n",
    "estimate",
    "std_error",
    "lower",
    "upper",
    "statistic",
    "df",
    "p_value",
)


def compare(others: Columns, found: Memberships, level: float = 0.95) -> Columns:
    """A row for each column, level and domain. Each group counts once, or by its weight."""
    tail = (1 + probability("level", level)) / 2
    check_same_rows(others, found.domain)
    group = np.arange(len(found.domain)) if found.group is None else found.group
    weight = np.ones(len(group)) if found.weight is None else found.weight
    informed = (np.bincount(group, found.has_target)[group] > 0) & (weight > 0)
    rows: list[tuple[Any, ...]] = []
    for name, values in others.items():
        if (coded := _coded(name, values)) is None:
            continue
        levels, numbers = coded
        own = np.flatnonzero(informed & ~np.isnan(numbers[:, 0]))
        if len(own):
            each = _by_group(np.c_[weight, found.probabilities, numbers][own], group[own])
            weights, proba, means = np.split(each, [1, -len(levels)], axis=1)
            rows += [(name, *row) for row in _compared(levels, means, proba, weights[:, 0], tail)]
    kinds = {"column": object, "level": object, "domain": int, "n": int, "df": int}
    return {key: np.array([row[i] for row in rows], kinds.get(key, float)) for i, key in enumerate(FIELDS)}


def _coded(name: str, values: np.ndarray) -> tuple[list[str | None], Floats] | None:
    """A column of numbers, or a 0/1 column for each level, with NaN gaps."""
    if medium_of(values) or (profile := readable(name, values)).kind == "date" or profile.n_distinct < 2:
        return None
    if profile.kind == "number":
        return None if profile.is_serial or profile.is_named_id else ([None], profile.numbers[:, None])
    labels, codes, _ = coded_labels(name, profile.values)
    if len(labels) > MOST_LEVELS:
        return None
    return [*sorted(labels)], np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.argsort(labels))


def _by_group(values: Floats, group: Ints) -> Floats:
    group = from_zero(group)
    return np.column_stack([np.bincount(group, column) for column in values.T]) / np.bincount(group)[:, None]


def _compared(
    levels: list[str | None], values: Floats, proba: Floats, weight: Floats, tail: float
) -> Iterator[tuple[Any, ...]]:
    """The rows of the table for one column, from its `values` (groups, levels), with Wald's test."""
    from scipy.special import chdtrc, stdtrit

    assigned = proba.argmax(axis=1)[:, None] == np.arange(proba.shape[1])
    counts, instrument = assigned.sum(axis=0), assigned.T * weight
    filled = counts > 1
    share = proba[:, filled] / (proba[:, filled].sum(axis=1, keepdims=True) + 1e-300)
    # (filled domains, groups): each group's weight in each domain's mean.
    estimator = np.linalg.pinv(instrument[filled] @ share) @ instrument[filled]
    means = estimator @ values
    df = np.maximum(counts - 1, 1)
    residuals = (values - share @ means) * np.sqrt(assigned @ (counts / df))[:, None]
    influence = estimator[:, None] * residuals.T
    # The shares of a category add up to 1, so its last level says nothing more.
    free = max(len(levels) - 1, 1)
    contrasts = (means[1:] - means[:1])[:, :free].ravel()
    contrast_influence = (influence[1:] - influence[:1])[:, :free].reshape(-1, len(values))
    covariance = contrast_influence @ contrast_influence.T
    statistic = (
        float(contrasts @ np.linalg.pinv(covariance, hermitian=True) @ contrasts)
        if len(contrasts)
        else np.nan
    )
    estimates, errors = np.full((2, len(filled), len(levels)), np.nan)
    estimates[filled], errors[filled] = means, np.linalg.norm(influence, axis=2)
    half_width = stdtrit(df, tail)[:, None] * errors
    shown = np.array([estimates, estimates - half_width, estimates + half_width])
    shown = shown if levels == [None] else shown.clip(0, 1)
    for i, k in np.ndindex(len(levels), len(filled)):
        test = statistic, len(contrasts), chdtrc(len(contrasts), statistic)
        yield levels[i], k, counts[k], shown[0, k, i], errors[k, i], *shown[1:, k, i], *test
