"""The numbers of domains: their order in a fit, and their match between two fits."""

from collections.abc import Sequence

import numpy as np

from deconfuse.core.rows import Floats, Ints


def numbering(rows: Floats, ties: np.ndarray, known: Ints | None) -> Ints:
    """The domain that takes each number. Known ones keep theirs, and the rest follow by falling `rows`."""
    order = np.lexsort((ties, -(rows / rows.sum()).round(6)))
    if known is None:
        return order
    numbers, free = np.arange(len(order)), ~np.isin(np.arange(len(order)), known)
    numbers[free] = order[free[order]]
    return numbers


def pairs_in(order: Ints, pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Renumber pairs of domains to match this order, and sort them."""
    number = order.argsort().tolist()
    return sorted((min(number[a], number[b]), max(number[a], number[b])) for a, b in pairs)


def matching(overlap: Floats) -> Ints:
    """The Hungarian assignment: for each row its own column, or -1, with the greatest total overlap."""
    from scipy.optimize import linear_sum_assignment  # here, so that predicting does not load SciPy

    rows, columns = linear_sum_assignment(overlap, maximize=True)
    matched = np.full(len(overlap), -1)
    matched[rows] = columns
    return matched
