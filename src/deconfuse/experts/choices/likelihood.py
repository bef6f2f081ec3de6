"""The likelihood of each group's choices, integrated over its random coefficients."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints

# Differences of scores are clipped to this size, so that their exponentials cannot overflow.
LARGEST_DIFF = 60.0
# The points for a group's integral are placed at its mode, so the mode need not be exact.
MODE_STEPS, MODE_TOLERANCE = 40, 1e-2
# A logit's posterior has heavier tails than its Laplace approximation, so the proposal keeps only this share
# of the curvature.
FLATTENING = 0.85
# Their square roots generate the quasi-random points (a Richtmyer sequence), one for each random factor.
PRIMES = (2, 3, 5, 7, 11, 13)


class Nodes(NamedTuple):
    """Points at which each group's random factors are integrated out, under each domain."""

    values: Floats  # (groups, factors, domains, points)
    log_weight: Floats  # (groups, domains, points)

    def shifts(self, loads: Floats, group: Ints) -> Floats | int:
        """(rows, domains, points): what the factors add to scores that load (rows, factors) on them."""
        return sum(self.values[group, j] * own[:, None, None] for j, own in enumerate(loads.T))


@dataclass(frozen=True, eq=False)
class Comparisons:
    """Each rejected option, paired with the chosen one of its item. Unanswered items have none."""

    rejected: Ints  # (comparisons,) rows of the chunk
    chosen: Ints
    item: Ints  # among the answered items
    group: Ints
    weight: Floats
    answers: Ints  # (answered items,) the chosen row of each
    to_items: Any  # sparse sums: from comparisons to items,
    to_groups: Any  # and, weighted, from items to groups

    @classmethod
    def of(cls, chunk: Chunk) -> "Comparisons":
        return chunk.remember("comparisons", lambda: cls._of(chunk))

    @classmethod
    def _of(cls, chunk: Chunk) -> "Comparisons":
        item, answers = items_of(chunk), np.flatnonzero(chunk.y[0] == 1)
        place = np.full(len(chunk), -1)
        place[item[answers]] = np.arange(len(answers))
        rejected = np.flatnonzero((chunk.y[0] == 0) & (place[item] >= 0))
        own, group = place[item[rejected]], groups_of(chunk)
        weight = chunk.weighted(np.ones(len(chunk), chunk.dtype))[answers]
        to_items = sum_matrix(own, len(answers), np.ones(len(own), chunk.dtype))
        to_groups = sum_matrix(group[answers], len(chunk.weight), weight)
        return cls(rejected, answers[own], own, group[rejected], weight[own], answers, to_items, to_groups)

    def diffs(self, values: Floats) -> Floats:
        """From (rows, ...): each rejected option's value minus the chosen one's."""
        return values[self.rejected] - values[self.chosen]

    def by_item(self, values: Floats) -> Floats:
        return _summed(self.to_items, values)

    def by_group(self, of_items: Floats) -> Floats:
        return _summed(self.to_groups, of_items)

    def logit(self, diffs: Floats) -> tuple[Floats, Floats]:
        """From differences of scores: the groups' log-likelihoods, and each rejected option's probability."""
        odds = np.exp(diffs.clip(-LARGEST_DIFF, LARGEST_DIFF))
        total = 1 + self.by_item(odds)
        odds /= total[self.item]
        return -self.by_group(np.log(total)), odds

    def integrand(self, diffs: Floats, loads: Floats, nodes: Nodes) -> tuple[Floats, Floats]:
        """`logit` at each node, with its weight, for `diffs` (comparisons, domains)."""
        log_likelihood, proba = self.logit(diffs[..., None] + nodes.shifts(loads, self.group))
        return log_likelihood + nodes.log_weight, proba

    def nodes(self, diffs: Floats, loads: Floats, points: int) -> Nodes:
        """Importance sampling from the Laplace approximation to each group's posterior.

        There are `points` nodes for each factor.
        """
        shape, factors = (self.to_groups.shape[0], diffs.shape[1]), loads.shape[1]
        if not factors:
            values = np.zeros((shape[0], 0, shape[1], 1), diffs.dtype)
            return Nodes(values, np.zeros((*shape, 1), diffs.dtype))
        mode, curvature = self._modes(diffs.astype(float), loads.astype(float))
        points *= factors
        curvature = FLATTENING * curvature + (1 - FLATTENING) * np.eye(factors)
        root, standard = np.linalg.cholesky(np.linalg.inv(curvature)), _standard_points(factors, points)
        values = mode[..., None] + root @ standard
        log_weight = 0.5 * (standard**2 - values**2).sum(axis=2) - np.log(points)
        log_weight += np.log(root.diagonal(0, -2, -1)).sum(axis=-1, keepdims=True)
        return Nodes(np.ascontiguousarray(values.swapaxes(1, 2), diffs.dtype), log_weight.astype(diffs.dtype))

    def _modes(self, diffs: Floats, loads: Floats) -> tuple[Floats, Floats]:
        """Newton's method, in which each group halves its own step until it rises."""
        mode = np.zeros((self.to_groups.shape[0], diffs.shape[1], loads.shape[1]))
        step, best = np.zeros_like(mode), np.full(mode.shape[:2], -np.inf)
        for _ in range(MODE_STEPS):
            tried = mode + step
            loglik, proba = self.logit(diffs + np.einsum("nq,nkq->nk", loads, tried[self.group]))
            loglik -= 0.5 * (tried**2).sum(axis=-1)
            terms = proba[..., None] * loads[:, None]
            mean = self.by_item(terms)
            spread = (
                self.by_item(terms[..., None] * loads[:, None, None]) - mean[..., None] * mean[:, :, None]
            )
            curvature = self.by_group(spread) + np.eye(loads.shape[1])
            newton = -np.linalg.solve(curvature, (self.by_group(mean) + tried)[..., None])[..., 0]
            rose = (loglik >= best)[..., None]
            mode = np.where(rose, tried, mode)
            step = np.where(rose, newton, step / 2)
            best = best.clip(loglik)
            if np.abs(step).max(initial=0) < MODE_TOLERANCE:
                break
        return mode, curvature


def normalised(log_values: Floats) -> tuple[Floats, Floats]:
    """Along the last axis: the log of the sum, and each one's share of it."""
    top = log_values.max(axis=-1, keepdims=True)
    shares = np.exp((log_values - top).clip(-LARGEST_DIFF))
    total = shares.sum(axis=-1, keepdims=True)
    return (top + np.log(total))[..., 0], shares / total


def items_of(chunk: Chunk) -> Ints:
    """(rows,) codes from 0. Without items, each row is the only option of its own."""
    return np.arange(len(chunk)) if chunk.item is None else np.unique(chunk.item, return_inverse=True)[1]


def groups_of(chunk: Chunk) -> Ints:
    return chunk.to_rows(np.arange(len(chunk.weight)))


def sum_matrix(code: Ints, count: int, weight: Floats) -> Any:
    """The sparse matrix that adds up the rows with each code."""
    return csr_array((weight, (code, np.arange(len(code)))), shape=(count, len(code)))


def _summed(matrix: Any, values: Floats) -> Floats:
    flat = values.reshape(len(values), np.prod(values.shape[1:], dtype=int))
    return (matrix @ flat).reshape(matrix.shape[0], *values.shape[1:])


@cache
def _standard_points(factors: int, points: int) -> Floats:
    """(factors, points): quasi-random, with exactly the mean and covariance of a standard Gaussian."""
    half = ndtri(np.sqrt(PRIMES[:factors])[:, None] * np.arange(1, points // 2 + 1) % 1)
    both = np.hstack([half, -half])
    return np.linalg.solve(np.linalg.cholesky(both @ both.T / points), both)
