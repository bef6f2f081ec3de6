"""How the domains differ on other columns, corrected for wrong assignments (the BCH method).

Means by assigned domain are drawn towards each other, since each holds some groups of the others. BCH undoes
that with the inverse of the table of misclassification. That is a regression of the column on the domains'
probabilities with the assigned domain as the instrument, whose sandwich errors allow for the table's own.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from deconfuse.analysis.explain import Labels, readable
from deconfuse.core.checks import probability
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Ints
from deconfuse.tables.columns import Columns, n_rows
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


def compare(others: Columns, found: Labels, level: float = 0.95) -> Columns:
    """A row for each column, level and domain. Each group counts once, or by its weight."""
    tail = (1 + probability("level", level)) / 2
    if (n := n_rows(others)) != len(found.domain):
        raise InputError(f"other_columns has {n:,} rows, but X has {len(found.domain):,}. Give the same.")
    assert found.probabilities is not None
    group = np.arange(n) if found.group is None else found.group
    informed = (np.bincount(group, found.has_target)[group] > 0) & (
        True if found.weight is None else found.weight > 0
    )
    rows: list[tuple[Any, ...]] = []
    for name, values in others.items():
        if (coded := _coded(name, values)) is None:
            continue
        levels, numbers = coded
        own = np.flatnonzero(informed & ~np.isnan(numbers[:, 0]))
        if len(own):
            each = np.c_[np.ones(n) if found.weight is None else found.weight, found.probabilities, numbers][
                own
            ]
            weights, proba, means = np.split(
                _by_group(each, group[own]), [1, each.shape[1] - len(levels)], axis=1
            )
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
    from scipy.special import chdtrc, stdtrit

    assigned = proba.argmax(axis=1)[:, None] == np.arange(proba.shape[1])
    counts, instrument = assigned.sum(axis=0), assigned.T * weight
    live = counts > 1
    # (live domains, groups): each group's part in each domain's mean.
    share = proba[:, live] / (proba[:, live].sum(axis=1, keepdims=True) + 1e-300)
    parts = np.linalg.pinv(instrument[live] @ share) @ instrument[live]
    means = parts @ values
    spare = np.maximum(counts - 1, 1)
    residuals = (values - share @ means) * np.sqrt(assigned @ (counts / spare))[:, None]
    pulls = parts[:, None] * residuals.T
    # The shares of a category add up to 1, so its last level says nothing more.
    free = max(len(levels) - 1, 1)
    gaps, doubts = (
        (means[1:] - means[:1])[:, :free].ravel(),
        (pulls[1:] - pulls[:1])[:, :free].reshape(-1, len(values)),
    )
    statistic = (
        float(gaps @ np.linalg.pinv(doubts @ doubts.T, hermitian=True) @ gaps) if len(gaps) else np.nan
    )
    estimates, errors = np.full((2, len(live), len(levels)), np.nan)
    estimates[live], errors[live] = means, np.linalg.norm(pulls, axis=2)
    reach = stdtrit(spare, tail)[:, None] * errors
    shown = np.array([estimates, estimates - reach, estimates + reach])
    shown = shown if levels == [None] else shown.clip(0, 1)
    for i, k in np.ndindex(len(levels), len(live)):
        test = statistic, len(gaps), chdtrc(len(gaps), statistic)
        yield levels[i], k, counts[k], shown[0, k, i], errors[k, i], *shown[1:, k, i], *test
