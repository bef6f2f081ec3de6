"""New targets, drawn from a fitted mixture."""

from dataclasses import replace

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Rows
from deconfuse.core.sampling import drawn
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.experts import Experts, design


def under_each(experts: Experts, data: Chunk, rng: np.random.Generator) -> Floats:
    """(domains, outputs, rows), with new effects for each group, and held to any floor or cap."""
    raw, groups = experts.mean.at(design(experts.mean, data)), experts.groups(data)
    if groups is not None:
        standard = rng.normal(size=(*groups.between.shape[:-1], len(data.weight)))
        raw = raw + groups.to_rows(np.linalg.cholesky(groups.between) @ standard)
    return experts.within_bounds(experts.draw(data, raw, rng)[0])


def simulate(mixture: Mixture, rows: Rows, rng: np.random.Generator) -> Rows:
    """The same inputs and gaps, with each group's domain drawn from the gate unless it is known."""
    order = np.arange(len(rows.x))[rows.order_by_group()]
    data = Chunk.of(rows, order)
    domain = drawn(np.exp(mixture.log_prior(data)[0]), rng.random(len(data.weight)))
    domain = domain if data.known is None else np.where(data.known < 0, domain, data.known)
    y = np.empty(rows.y.shape)
    y[order] = under_each(mixture.experts, data, rng)[data.to_rows(domain), :, np.arange(len(data))]
    rows, before = replace(rows, y=np.where(np.isnan(rows.y), np.nan, y)), rows.y
    column = mixture.experts.censored_column
    return rows if column is None else _censored(rows, before, column, rng)


def _censored(rows: Rows, before: Floats, column: int, rng: np.random.Generator) -> Rows:
    """Censored as the given rows were: the conditional bootstrap of Davison and Hinkley (1997, 3.5)."""
    x, y, side = rows.x.copy(), rows.y[:, 0], rows.x[:, column]
    x[:, column] = 0
    for sign in (1, -1):
        limit = sign * _limits(sign * before[:, 0], side == sign, rng)
        beyond = sign * y > sign * limit
        y, x[beyond, column] = np.where(beyond, limit, y), sign
    return replace(rows, x=x, y=y[:, None])


def _limits(y: Floats, censored: np.ndarray, rng: np.random.Generator) -> Floats:
    """A censored row keeps its limit. Another draws a later one from their Kaplan-Meier estimate."""
    order = np.lexsort((censored, y))
    left = np.empty(len(y))
    left[order] = falling = np.cumprod(1 - censored[order] / np.arange(len(y), 0, -1))
    later = np.append(y[order], np.inf)[np.searchsorted(-falling, -left * rng.random(len(y)))]
    return np.where(censored, y, later)
