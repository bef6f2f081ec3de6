"""Each domain's curve along one input, with its band, and their average."""

from dataclasses import dataclass

import numpy as np

from deconfuse.report.summarise import Axis, Study
from deconfuse.rows import Floats

BAND = 0.9  # of a domain's rows
# A lone input gets the model's own curve, with its kinks. Smoothed curves have no such detail.
EXACT_POINTS = 240
SMOOTHED_POINTS = 50
SMOOTHED_ROWS = 2_000  # of each domain; more do not move the line
ENOUGH_TIES = 20  # with so many rows at one value, such as an hour, its neighbours are not needed
EDGE = 0.002  # of the rows at each end are too lonely to carry a curve


@dataclass(frozen=True)
class Curves:
    """NaN where a domain has no rows."""

    x: Floats  # (points,)
    middle: Floats  # (K, points)
    band: Floats  # (K, 2, points)
    blend: Floats  # (points,) the average of the domains, which is what least squares tends to


def curves(study: Study, axis: Axis, target: int) -> Curves:
    """With several inputs, a curve is the domain's average answer on its own rows near each value."""
    model, sample = study.model, study.sample
    placed = ~np.isnan(axis.x)
    exact = model.roles.features == (axis.name,) and axis.levels is None and not axis.dated
    grid = np.unique(axis.x[placed])
    if axis.levels is None and len(grid) > SMOOTHED_POINTS:
        ends = np.quantile(axis.x[placed], [EDGE, 1 - EDGE], method="nearest")
        grid = np.linspace(*ends, EXACT_POINTS if exact else SMOOTHED_POINTS)
    shape = (model.n_domains, len(grid))
    middle = model.predict_all({axis.name: grid})[0][:, :, target].T if exact else np.full(shape, np.nan)
    band, density, inside = np.full((shape[0], 2, shape[1]), np.nan), np.zeros(shape), np.zeros(shape, bool)
    for k in range(model.n_domains):
        rows = np.flatnonzero(placed & ~sample.stray & (sample.domain == k))
        rows = rows[np.random.default_rng(0).permutation(len(rows))[:SMOOTHED_ROWS]]
        if not len(rows):
            continue
        x, y = axis.x[rows], sample.y[rows, target]
        inside[k] = np.isin(grid, x) if axis.levels else (x.min() <= grid) & (grid <= x.max())
        if not inside[k].any():
            continue
        near, reach = _nearness(grid, x, axis.levels is not None)
        if not exact:
            middle[k] = _local_line(near, x - grid[:, None], sample.expected[rows, target])
        band[k] = middle[k] + _quantiles(near, y - np.interp(x, grid, middle[k]))
        density[k] = study.counts[k] * near.mean(axis=1) / reach * inside[k]
    if exact and not model.mixture.describe()["gate"]:
        density[:] = study.counts[:, None]
    total = np.where(density.any(axis=0), density.sum(axis=0), np.nan)
    blend = np.nansum(density * middle, axis=0) / total
    return Curves(grid, np.where(inside, middle, np.nan), np.where(inside[:, None], band, np.nan), blend)


def _nearness(grid: Floats, x: Floats, levels: bool) -> tuple[Floats, Floats]:
    """(points, rows) weights that fall to 0 beyond each point's nearest rows, and how far that is."""
    distance = np.abs(x - grid[:, None])
    # The window grows more slowly than the rows, so that it narrows as they come.
    count = min(int(3 * len(x) ** 0.6), len(x) - 1)
    step = np.diff(grid).min() if len(grid) > 1 else 1.0
    reach = np.partition(distance, count, axis=1)[:, count] + step
    alone = (distance == 0).sum(axis=1) >= (1 if levels else ENOUGH_TIES)
    reach = np.where(alone, step, reach)
    return (1 - (distance / reach[:, None]) ** 2).clip(0), reach


def _local_line(near: Floats, offset: Floats, values: Floats) -> Floats:
    """At each point, the height of the weighted line. A weighted mean would flatten at the ends."""
    weight = near / near.sum(axis=1, keepdims=True)
    centre = (weight * offset).sum(axis=1)
    centred = offset - centre[:, None]
    variance = (weight * centred**2).sum(axis=1)
    slope = (weight * centred) @ values / np.where(variance > 0, variance, np.inf)
    return (weight @ values - slope * centre).clip(values.min(), values.max())


def _quantiles(near: Floats, residuals: Floats) -> Floats:
    order = np.argsort(residuals)
    below = near[:, order].cumsum(axis=1)
    shares = np.array([1 - BAND, 1 + BAND])[:, None, None] / 2
    return residuals[order][(below >= shares * below[:, -1:]).argmax(axis=2)]
