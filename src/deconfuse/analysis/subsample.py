"""Samples of rows for analyses and plots that need no more."""

import numpy as np

from deconfuse.core.rows import Ints


def sample_rows(n: int, most: int) -> Ints:
    """Up to `most` of `n` rows, in order and the same at each call.

    They are drawn at random, since every nth row would fall in step with any cycle in the table.
    """
    return np.arange(n) if n <= most else np.sort(np.random.default_rng(0).choice(n, most, replace=False))


def sample_of(values: np.ndarray, most: int) -> np.ndarray:
    return values[sample_rows(len(values), most)]
