"""Means and standard deviations of values of any size."""

import numpy as np

from deconfuse.core.rows import Floats

# The squares of deviations between this and its inverse are far from the limits of even single precision.
SAFE = 1e-15


def moments(values: np.ndarray, weight: Floats | None = None) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation, rescaled first if its squares would overflow or vanish."""
    with np.errstate(over="ignore", invalid="ignore"):
        center, spread = _plain(values, weight)
    if (odd := ~((spread > SAFE) & (spread < 1 / SAFE))).any():
        own = values[:, odd].astype(float)
        power = np.frexp(np.abs(own).max(axis=0))[1]  # scaling by a power of two loses no digit
        center[odd], spread[odd] = np.ldexp(_plain(np.ldexp(own, -power), weight), power)
    return center, spread


def _plain(values: np.ndarray, weight: Floats | None) -> tuple[Floats, Floats]:
    center = np.average(values, axis=0, weights=weight)
    squares = (values - center) ** 2
    return center, np.sqrt(squares.mean(axis=0) if weight is None else weight @ squares / weight.sum())
