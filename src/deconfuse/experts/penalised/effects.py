"""Random effects: each group's own intercept and slopes around its domain, integrated out."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats


class Effects(NamedTuple):
    """What a group's rows tell of its effects, under each expert."""

    mean: Floats  # (..., effects, groups)
    covariance: Floats  # (..., effects, effects, groups)


@dataclass(frozen=True)
class Groups:
    """The groups of a chunk, with a Gaussian prior on their effects."""

    chunk: Chunk
    carriers: Floats  # (effects, rows): ones for the intercept, then the inputs whose slopes vary
    between: Floats  # (..., effects, effects) the prior's covariance

    def to_rows(self, effects: Floats) -> Floats:
        rows = self.chunk.to_rows(effects)
        return sum(
            (rows[..., i, :] * self.carriers[i] for i in range(1, len(self.carriers))), rows[..., 0, :]
        )

    def doubt(self, covariance: Floats) -> Floats:
        """(..., rows) the variance of what the effects add to each row."""
        return np.einsum("...ijn,ijn->...n", self.chunk.to_rows(covariance), self._products)

    def totals(self, values: Floats) -> Floats:
        """(..., effects, groups) the sums of (..., rows) along each carrier."""
        return self.chunk.total(values[..., None, :] * self.carriers)

    def step(
        self, weight: Floats, residual: Floats, start: Floats | None = None, longest: float = np.inf
    ) -> tuple[Effects, Floats]:
        """A Newton step from `start`, and what Laplace's approximation adds to the log-likelihood there.

        Both are exact for Gaussian noise.
        """
        (prior, log_volume), (covariance, log_curvature) = self._prior, self._covariance(weight)
        gradient = self.totals(weight * residual)
        start = np.zeros_like(gradient) if start is None else start
        pull = times(prior, start)
        move = times(covariance, gradient - pull)
        short = np.minimum(1, longest / (np.abs(move).max(axis=-2, keepdims=True) + 1e-9))
        gain = short * (2 - short) * move * (gradient - pull) - start * pull
        gain = gain.sum(axis=-2) - log_volume - log_curvature
        mean, covariance, gain = (
            a.astype(gradient.dtype) for a in (start + short * move, covariance, gain / 2)
        )
        return Effects(mean, covariance), gain

    def rough(self, residual: Floats, precision: Floats, present: Floats | None) -> Floats:
        """The effects under weights that a stray row cannot drag far."""
        between = self.doubt_before().astype(residual.dtype)

        def fitted(left: Floats, variance: Floats) -> Floats:
            weight = 9 * variance / (9 * variance + left * left)
            weight *= weight * (precision if present is None else precision * present)
            return times(self._covariance(weight)[0], self.totals(weight * residual)).astype(residual.dtype)

        first = fitted(residual, 1 / precision + between)
        return fitted(residual - self.to_rows(first), 1 / precision + 0.01 * between)

    def doubt_before(self) -> Floats:
        """(..., rows or 1) the variance of what the effects add to a row of a new group."""
        if len(self.carriers) == 1:
            return self.between[..., 0]
        return np.tensordot(self.between, self._products)

    def _covariance(self, weight: Floats) -> tuple[Floats, Floats]:
        """Of each group's effects, and the log of the determinant of its inverse."""
        if is_even(weight):
            curvature: Floats = weight[..., None, None, :1] * self.chunk.total(self._products)
        else:
            curvature = self.chunk.total(weight[..., None, None, :] * self._products)
        # Damped at the level of the rounding error, which a carrier that is constant in a group would expose.
        damping = 1 + 20 * np.finfo(curvature.dtype).eps * np.eye(len(self.carriers))[..., None]
        return inverse(curvature * damping + self._prior[0])

    @cached_property
    def _prior(self) -> tuple[Floats, Floats]:
        return inverse(self.between[..., None])

    @cached_property
    def _products(self) -> Floats:
        return self.carriers[:, None] * self.carriers


def is_even(weight: Floats) -> bool:
    """Whether it is one number broadcast over the rows, which then need not be summed for each expert."""
    return weight.strides[-1] == 0


def times(matrices: Floats, vectors: Floats) -> Floats:
    """(..., a, b, groups) by (..., b, groups)."""
    return np.einsum("...abg,...bg->...ag", matrices, vectors)


def inverse(matrices: Floats) -> tuple[Floats, Floats]:
    """The inverses of (..., size, size, groups), and the logs of their determinants.

    Gauss-Jordan steps over all groups at once: LAPACK's cost per call would swamp matrices this small.
    """
    if matrices.shape[-2] == 1:
        return 1 / matrices, np.log(matrices[..., 0, 0, :])
    inverse, log_determinant = matrices.copy(), np.zeros(1, matrices.dtype)
    for i in range(matrices.shape[-2]):
        pivot = np.maximum(inverse[..., i, i, :], 1e-12 * matrices[..., i, i, :])
        column = inverse[..., i, :].copy()
        inverse[..., i, :] = 0
        inverse[..., i, i, :] = 1
        row = inverse[..., i, :, :] / pivot[..., None, :]
        inverse -= column[..., None, :] * row[..., None, :, :]
        inverse[..., i, :, :] = row
        log_determinant = log_determinant + np.log(pivot)
    return inverse, log_determinant
