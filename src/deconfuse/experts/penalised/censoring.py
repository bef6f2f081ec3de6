"""Censored targets: of such a row it is known only that the true y lies beyond the given one."""

from collections.abc import Callable

import numpy as np

from deconfuse.core.rows import Floats

# A floor or a cap holds at least this share of the rows, this many of them, and this many times as many as
# any value near it.
PILED, LEAST_PILE, TOWERING = 0.02, 8, 2.5
# The rows run up to it if the gap is under this share of the range of so many nearest values. Where they do,
# chance leaves a wider one in 1 of 500 tables.
GAP, NEAREST = 0.75, 12
# The step of a central difference in a raw output or in the log of a parameter.
STEP = 1e-4
# Deviations beyond which the ratio of a density to its tail has lost its digits.
FARTHEST = 1e3


def sides(y: Floats, bounds: Floats | None, flags: Floats | None) -> Floats:
    """(outputs, rows): 1 where the true y is above, -1 where it is below, and else 0."""
    side = np.zeros(y.shape) if flags is None else flags * ~np.isnan(y)
    return (
        side
        if bounds is None
        else np.select([y == bounds[0, :, None], y == bounds[1, :, None]], [-1, 1], side)
    )


def piles(y: Floats, weight: Floats) -> Floats | None:
    """(2, outputs) the floors and caps on which the targets pile up, if there are any."""
    found = np.array([[-_cap(-own, weight), _cap(own, weight)] for own in y]).T
    return found if np.isfinite(found).any() else None


def _cap(y: Floats, weight: Floats) -> float:
    present = ~np.isnan(y)
    top = y[present].max(initial=-np.inf)
    if (pile := weight[y == top].sum()) < max(PILED * weight[present].sum(), LEAST_PILE):
        return np.inf
    values, codes = np.unique(y[y < top], return_inverse=True)
    if len(values) <= NEAREST or pile < TOWERING * np.bincount(codes, weight[y < top])[-NEAREST:].max():
        return np.inf
    return float(top) if top - values[-1] < GAP * (values[-1] - values[-NEAREST]) else np.inf


def of_noise(
    log_density: Floats,
    fall: Floats,
    residual: Floats,
    weight: Floats,
    precision: Floats,
    tails: Floats | None,
    side: Floats,
) -> list[Floats]:
    """The first four for Gaussian or Student noise, with those of the tail where a row is censored."""
    rows = np.flatnonzero(side.any(axis=0))
    side, root = side[:, rows], np.sqrt(of_rows(precision, rows))
    beyond = (side * of_rows(residual, rows) * root).clip(-FARTHEST, FARTHEST)
    tail = _log_tail(beyond, tails)
    if tails is None:
        hazard = np.exp(-beyond * beyond / 2 - np.log(2 * np.pi) / 2 - tail)
        bend = (hazard - beyond).clip(1 / FARTHEST)
    else:
        hazard = np.exp((of_rows(log_density, rows) - tail).clip(max=20)) / root
        # Far out the true curvature is negative, and this one makes the step end at the row.
        bend = np.maximum(hazard - (tails + 1) * beyond / (tails + beyond**2), 1 / (1 + np.abs(beyond)))
    parts = tail, -tail, side / (root * bend), (hazard * bend + 1e-9) * root**2
    plain = log_density, fall, residual, weight
    return [patched(whole, rows, side, part, fall.shape) for whole, part in zip(plain, parts, strict=True)]


def of_tails(slope: Floats, residual: Floats, tails: Floats, side: Floats) -> Floats:
    """The slope in the log of Student's degrees of freedom, with that of the tail where a row is censored."""
    rows = np.flatnonzero(side.any(axis=0))
    beyond = side[:, rows] * of_rows(residual, rows)
    part = difference(lambda step: _log_tail(beyond, tails * np.exp(step)))
    return patched(slope, rows, side[:, rows], part, slope.shape)


def _log_tail(beyond: Floats, tails: Floats | None) -> Floats:
    """The log of the probability that standard Gaussian or Student noise is greater."""
    from scipy.special import log_ndtr, stdtr

    return log_ndtr(-beyond) if tails is None else np.log(stdtr(tails, -beyond).clip(1e-300))


def difference(function: Callable[[float], Floats]) -> Floats:
    """The slope at 0."""
    return (function(STEP) - function(-STEP)) / (2 * STEP)


def patched(whole: Floats, rows: np.ndarray, side: Floats, part: Floats, shape: tuple[int, ...]) -> Floats:
    """`whole` at full shape, with `part` in the cells of these rows whose side is not 0."""
    result = np.array(np.broadcast_to(whole, shape))
    result[..., rows] = part if side.all() else np.where(side != 0, part, result[..., rows])
    return result


def of_rows(values: Floats, rows: np.ndarray) -> Floats:
    """In double precision, from values (..., rows or 1)."""
    return (values if values.shape[-1] == 1 else values[..., rows]).astype(float)


def clipped_mean(mean: Floats, deviation: Floats, low: Floats, high: Floats) -> Floats:
    """Of a Gaussian whose values beyond a bound are moved to it."""
    from scipy.special import ndtr

    def excess(beyond: Floats) -> Floats:
        t = (beyond / deviation).clip(max=40)
        return deviation * (np.exp(-t * t / 2) / np.sqrt(2 * np.pi) - t * ndtr(-t))

    return mean + excess(mean - low) - excess(high - mean)
