"""The order in which a solver returns its domains."""

from collections.abc import Sequence

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints


def by_share(data: Chunk, members: Floats, uses: np.ndarray) -> Ints:
    """The known domains, then the others by falling share. Ties go to the one with the first label."""
    shares = data.to_rows(members) @ data.copies / data.copies.sum()
    return known_first(np.lexsort((uses.argmax(axis=1), -shares.round(6))), data.n_known)


def known_first(order: Ints, n_known: int) -> Ints:
    return np.concatenate([np.arange(n_known), order[order >= n_known]])


def pairs_in(order: Ints, pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Pairs of domains under the numbers that they get in this order, sorted."""
    number = order.argsort().tolist()
    return sorted((min(number[a], number[b]), max(number[a], number[b])) for a, b in pairs)


def matching(overlap: Floats) -> Ints:
    """For each row of a wide or square table, its own column, such that the total overlap is greatest."""
    from scipy.optimize import linear_sum_assignment  # here, so that predicting does not load SciPy

    return linear_sum_assignment(overlap, maximize=True)[1]
