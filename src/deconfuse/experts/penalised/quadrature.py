"""Adaptive Gauss-Hermite quadrature over each group's random effects.

The nodes are centred on the group's likeliest effects and scaled by the curvature there, so one node is
Laplace's approximation. That is badly biased where a group's rows tell little, as a few 0/1 answers do.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import product

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.experts.penalised.effects import Effects, Groups, inverse, times

# The nodes of a group during the search. The last fit takes as many more as it needs.
FIRST_NODES = 7
# With fewer nodes along each effect, the mean of the gradient is not the gradient of the sum.
LEAST_POINTS = 3
# The corners of a grid that weigh less than this are left out.
NEGLIGIBLE = 1e-10
# Nodes are taken in blocks of about this many numbers, which stay in the processor's cache.
BLOCK = 150_000

# From what the effects add to the rows at some nodes: the rows' log-densities, and values to average.
Integrand = Callable[[Floats], tuple[Floats, list[Floats]]]


def points(nodes: int, effects: int) -> int:
    """Along each effect, for a grid of about so many nodes."""
    return max(round(nodes ** (1 / effects)), LEAST_POINTS)


def integrate(
    groups: Groups, laplace: Effects, nodes: int, integrand: Integrand
) -> tuple[Floats, Effects, list[Floats]]:
    """Each group's log-likelihood and effects, and the means of the integrand's values over those effects."""
    chunk, (prior, log_volume) = groups.chunk, inverse(groups.between[..., None])
    root, size = _cholesky(laplace.covariance), len(groups.carriers)
    prior, sums = prior.astype(root.dtype), list[Floats]()
    top, mass = np.full(1, -np.inf, root.dtype), np.zeros(1, root.dtype)
    for standard, log_weight in _blocks(size, nodes, laplace.mean[..., 0, 0].size * len(chunk), root):
        away = times(root, standard)
        effects = laplace.mean + away
        log_density, values = integrand(groups.to_rows(effects))
        joint = chunk.total(log_density) - (effects * times(prior, effects)).sum(axis=-2) / 2 + log_weight
        before, top = top, np.maximum(top, joint.max(axis=0))
        kept, weight = np.exp((before - top).clip(-50)), np.exp((joint - top).clip(-50))
        of_rows, moment = chunk.to_rows(weight), weight[..., None, :] * away
        new = [_weighted(of_rows, value) for value in values]
        new += [moment.sum(axis=0), (moment[..., None, :] * away[..., None, :, :]).sum(axis=0)]
        if sums:
            new = [n + old * k for n, old, k in zip(new, sums, _like(groups, kept, len(values)), strict=True)]
        mass, sums = mass * kept + weight.sum(axis=0), new
    *means, away, squares = (s / m for s, m in zip(sums, _like(groups, mass, len(values)), strict=True))
    volume = np.log(root.diagonal(0, -3, -2)).sum(axis=-1) - log_volume.astype(root.dtype) / 2
    found = Effects(laplace.mean + away, squares - away[..., None, :] * away[..., None, :, :])
    return top + np.log(mass) + volume, found, list(means)


def _weighted(weight: Floats, values: Floats) -> Floats:
    """The sum over the nodes, of values that may be the same at all of them."""
    return (
        np.einsum("j...,j...->...", weight, values) if values.ndim == weight.ndim else values * weight.sum(0)
    )


def _like(groups: Groups, factor: Floats, count: int) -> list[Floats]:
    """A number for each group, shaped for the rows' values and for the two moments of the effects."""
    return [groups.chunk.to_rows(factor)] * count + [factor[..., None, :], factor[..., None, None, :]]


def _blocks(size: int, nodes: int, cells: int, like: Floats) -> Iterator[tuple[Floats, Floats]]:
    grid = _grid(size, points(nodes, size)).astype(like.dtype)
    for block in np.array_split(grid, min(-(-len(grid) * cells // BLOCK), len(grid))):
        yield block[:, None, None, None, 1:, None], block[:, None, None, None, :1]


@cache
def _grid(size: int, count: int) -> Floats:
    """(nodes, 1 + size): the log of each node's weight over the standard density there, and its place."""
    places, weights = np.polynomial.hermite_e.hermegauss(count)
    index = np.array(list(product(range(count), repeat=size)))
    places, log_weight = places[index], np.log(weights / weights.sum())[index].sum(axis=1)
    grid = np.column_stack([log_weight + (places**2).sum(axis=1) / 2, places])
    return grid if size == 1 else grid[log_weight > np.log(NEGLIGIBLE)]


def _cholesky(matrices: Floats) -> Floats:
    """The lower factors of (..., size, size, groups)."""
    root, left = np.zeros_like(matrices), matrices
    for i in range(matrices.shape[-2]):
        pivot = np.sqrt(np.maximum(left[..., i, i, :], 1e-7 * matrices[..., i, i, :]) + 1e-30)
        root[..., i:, i, :] = left[..., i:, i, :] / pivot[..., None, :]
        root[..., i, i, :] = pivot
        left = left - root[..., i, None, :] * root[..., None, :, i, :]
    return root
