"""Each domain's curve along one input, with its band, and their average."""

from dataclasses import dataclass

import numpy as np

from deconfuse.analysis.subsample import sample_of
from deconfuse.core.rows import Floats, Ints
from deconfuse.report.study import Axis, Study
from deconfuse.tables.columns import Columns
from deconfuse.tables.observations import Mask

BAND = 0.9  # of a domain's rows
# A lone input gets the model's own curve, with its kinks. Smoothed curves have no such detail.
EXACT_POINTS = 240
SMOOTHED_POINTS = 50
SMOOTHED_ROWS = 2_000  # of each domain; more do not move the line
ENOUGH_TIES = 20  # with so many rows at each value, such as an hour, its neighbours are not needed
EDGE = 0.002  # of the rows at each end are too sparse to carry a curve


@dataclass(frozen=True)
class Curves:
    """NaN where a domain has no rows."""

    x: Floats  # (points,)
    middle: Floats  # (K, points)
    band: Floats  # (K, 2, points)


def curves(study: Study, axis: Axis, target: int, detailed: bool = True) -> Curves:
    """With several inputs, a curve is the domain's average answer on its own rows near each value."""
    model, sample = study.model, study.sample
    grid, exact = _grid(study, axis)
    shape = (model.n_domains, len(grid))
    table = _table(study, axis, grid)
    middle = model.predict_all(table)[0][:, :, target].T if exact else np.full(shape, np.nan)
    band, inside = np.full((shape[0], 2, shape[1]), np.nan), np.zeros(shape, bool)
    for k in range(model.n_domains):
        rows = _usable(axis, ~sample.stray & (sample.domain == k) & ~np.isnan(sample.y[:, target]))
        if not len(rows):
            continue
        x, y = axis.x[rows], sample.y[rows, target]
        inside[k] = np.isin(grid, x) if axis.levels else (x.min() <= grid) & (grid <= x.max())
        near = _kernel(grid, x, axis, detailed)
        if not exact:
            middle[k] = _local_line(near, x - grid[:, None], sample.expected[rows, target])
        if detailed:
            band[k] = (middle[k] + _quantiles(near, y - np.interp(x, grid, middle[k]))).clip(y.min(), y.max())
    # The model's interval is for one exposure, and the rows have many.
    if detailed and exact and model.mixture.uncertainty is not None and study.exposure is None:
        band = model.intervals(table, BAND)[:, :, target].transpose(1, 2, 0)
    return Curves(grid, np.where(inside, middle, np.nan), np.where(inside[:, None], band, np.nan))


def blend(study: Study, axis: Axis, target: int) -> tuple[Floats, Floats]:
    """The average of the domains along an input, which is what one least-squares model tends to."""
    model, sample = study.model, study.sample
    grid, exact = _grid(study, axis)
    # The gate of groups reads their mean inputs, and says nothing of one value.
    if exact and not ((model.roles.group or model.options.gate_only) and not model.mixture.gate.constant):
        table = _table(study, axis, grid)
        shares, answers = model.gate_proba(table)[0], model.predict_all(table)[0]
        return grid, (shares * answers[:, :, target]).sum(axis=1)
    rows = _usable(axis, np.isin(sample.rows, study.random_rows))
    near = _kernel(grid, axis.x[rows], axis, detailed=True)
    return grid, _local_line(near, axis.x[rows] - grid[:, None], sample.expected[rows, target])


def _grid(study: Study, axis: Axis) -> tuple[Floats, bool]:
    """Where to draw, and whether the model can answer there, as it can if it has no other input."""
    model = study.model
    # An offset on the log odds cannot be divided out, so it acts as a second input.
    alone = model.expert_inputs == (axis.name,) and not (
        model.roles.offset and model.options.family == "binomial"
    )
    exact = alone and axis.levels is None and not axis.dated
    x = axis.x[~np.isnan(axis.x)]
    grid = np.unique(x)
    if axis.levels is None and len(grid) > SMOOTHED_POINTS:
        low, high = np.quantile(x, [EDGE, 1 - EDGE], method="nearest")
        grid = np.linspace(low, high, EXACT_POINTS if exact else SMOOTHED_POINTS)
    return np.unique(grid), exact


def _table(study: Study, axis: Axis, grid: Floats) -> Columns:
    """The columns that only the gate sees must be there, and any row's values will do."""
    first = np.zeros(len(grid), np.intp)
    return {name: study.columns[name][first] for name in study.model.options.gate_only} | {axis.name: grid}


def _usable(axis: Axis, wanted: Mask) -> Ints:
    return sample_of(np.flatnonzero(wanted & ~np.isnan(axis.x)), SMOOTHED_ROWS)


def _kernel(grid: Floats, x: Floats, axis: Axis, detailed: bool) -> Floats:
    """(points, rows) Epanechnikov weights that fall to 0 beyond each point's nearest rows."""
    distance = np.abs(x - grid[:, None])
    # The window grows more slowly than the rows, so that it narrows as they come.
    count = min(int(3 * len(x) ** 0.6), len(x) - 1)
    reach = np.partition(distance, count, axis=1)[:, count]
    if axis.levels or (detailed and len(x) >= ENOUGH_TIES * len(np.unique(x))):
        reach = distance.min(axis=1)
    reach += np.diff(grid).min() if len(grid) > 1 else 1.0
    return (1 - (distance / reach[:, None]) ** 2).clip(0)


def _local_line(near: Floats, offset: Floats, values: Floats) -> Floats:
    """Local linear regression at each point. A weighted mean would flatten at the ends."""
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
