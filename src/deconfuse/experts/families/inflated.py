"""Counts with extra zeros: a share of the rows is 0 whatever the inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.experts.families.exponential import NegativeBinomial, Poisson
from deconfuse.experts.families.family import Family, Fit, logistic

# A fit starts with about a tenth of extra zeros.
FIRST_LOG_ODDS = -2.0


class ZeroInflated(Family):
    """Goes before a family of counts, whose mean is `mean`. The shape is the log odds of an extra zero."""

    def first_shape(self) -> Floats:
        return np.array([FIRST_LOG_ODDS])

    def expected(self, mean: Floats, d: Floats) -> Floats:
        return logistic(-self.shape) * mean

    def deviation(self, mean: Floats, n: Floats, d: Floats) -> Floats:
        return _deviation(mean, super().deviation(mean, n, d), logistic(self.shape))

    def at(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> Fit:
        count, odds = super().at(y, mean, n, d), np.exp(self.shape).astype(mean.dtype)
        zero = np.exp(-count.fall.clip(max=50))
        inlier = np.where(y > 0, 1, zero / (zero + odds))
        fall = np.where(y > 0, count.fall, np.log((1 + odds) / (zero + odds)))
        # The weight is EM's. The true curvature can be negative at a zero.
        return Fit(fall, inlier * count.gradient, inlier * count.weight, inlier)

    def peak(self, y: Floats, n: Floats, d: Floats) -> Floats:
        count = super().peak(y, n, d)  # type: ignore[safe-super]
        return count - (y > 0) * np.log1p(np.exp(self.shape)).astype(y.dtype)

    def shape_slopes(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> list[Floats]:
        inlier = self.at(y, mean, n, d).inlier
        of_counts = [inlier * slope for slope in super().shape_slopes(y, mean, n, d)]
        return [*of_counts, logistic(-self.shape).astype(mean.dtype) - inlier]

    def distribution(self, mean: Floats, n: Floats, d: Floats) -> Any:
        return _Inflated(super().distribution(mean, n, d), logistic(self.shape))  # type: ignore[safe-super]


class ZeroInflatedPoisson(ZeroInflated, Poisson):
    pass


class ZeroInflatedNegativeBinomial(ZeroInflated, NegativeBinomial):
    pass


@dataclass(frozen=True)
class _Inflated:
    counts: Any
    zeros: Floats

    def mean(self) -> Floats:
        return (1 - self.zeros) * self.counts.mean()

    def std(self) -> Floats:
        return _deviation(self.counts.mean(), self.counts.std(), self.zeros)

    def cdf(self, y: Floats) -> Floats:
        return self.zeros * (y >= 0) + (1 - self.zeros) * self.counts.cdf(y)

    def sf(self, y: Floats) -> Floats:
        return self.zeros * (y < 0) + (1 - self.zeros) * self.counts.sf(y)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Floats:
        return self.counts.rvs(size, random_state=random_state) * (random_state.random(size) > self.zeros)


def _deviation(mean: Floats, of_counts: Floats, zeros: Floats) -> Floats:
    return np.sqrt((1 - zeros) * (of_counts**2 + zeros * mean**2))
