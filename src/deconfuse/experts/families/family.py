"""What a family tells the experts."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from deconfuse.core.rows import Floats

# Raw outputs are cut here, so that their exponentials fit single precision.
FARTHEST = 35.0


class Fit(NamedTuple):
    """How targets sit under a family."""

    fall: Floats  # the log-density at its peak, less that here
    gradient: Floats  # of the log-density in the raw output
    weight: Floats  # its curvature there
    inlier: Floats  # the probability that the raw output had a part in the target


class Family(ABC):
    """`n` is the number of trials, and `d` the dispersion, where the family has them.

    The link and the support are those of counts, unless a family has its own. `mean` is the raw output
    through the inverse link, which for most families is the mean of y: see `expected`.
    """

    link = "log"
    whole = True  # whether y is a whole number
    dispersed = False
    dispersion_name = "dispersion"
    has_trials = False
    support = "whole numbers, 0 or more"  # in the words of an error
    common_shape = False  # whether all domains have one shape
    shape_range = (-12.0, 6.0)

    shape: Floats  # (..., size) the parameters besides the mean and the dispersion
    levels: Floats  # (2, levels) the values of an ordered target, and their shares

    def given(self, shape: Floats | None, levels: Floats | None) -> Self:
        """The family with a fit's own parameters."""
        law = copy(self)
        vars(law).update(shape=shape, levels=levels)
        return law

    def levels_of(self, y: Floats, weight: Floats) -> Floats | None:
        return None

    def first_shape(self) -> Floats | None:
        """(size,) where a fit starts."""
        return None

    def shape_slopes(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> list[Floats]:
        """The gradient of the log-density in the log of the dispersion, and in each number of the shape."""
        return [self.dispersion_slope(y, mean, d)] if self.dispersed else []

    def allows(self, y: Floats, n: Floats) -> np.ndarray:
        return (y >= 0) & (y % 1 == 0)

    def coded(self, y: Floats) -> Floats:
        """Any numbers as the nearest that the other methods take."""
        return y.clip(0) if self.whole else y.clip(np.exp(-FARTHEST))

    def decoded(self, y: Floats) -> Floats:
        return y

    def mean(self, raw: Floats, n: Floats) -> Floats:
        return np.exp(raw.clip(-FARTHEST, FARTHEST))

    def expected(self, mean: Floats, d: Floats) -> Floats:
        """The mean of y."""
        return mean

    def deviation(self, mean: Floats, n: Floats, d: Floats) -> Floats:
        """The standard deviation of y."""
        return mean / np.sqrt(self.information(mean, n, d))

    def linked(self, y: Floats, n: Floats) -> tuple[Floats, Floats]:
        """y on the scale of the raw output, kept finite at the edge of its range, and the slope there."""
        return np.log(y + 0.5), 1 / (y + 0.5)

    def at(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> Fit:
        return Fit(self.fall(y, mean, n, d), *self.slopes(y, mean, n, d), np.ones(1, mean.dtype))

    def slopes(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> tuple[Floats, Floats]:
        """The gradient and the observed curvature of the log-density in the raw output."""
        return y - mean, self.information(mean, n, d)

    def dispersion_slope(self, y: Floats, mean: Floats, d: Floats) -> Floats:
        """The gradient of the log-density in the log of the dispersion."""
        return np.zeros_like(mean)

    def tail(self, y: Floats, mean: Floats, n: Floats, d: Floats, above: np.ndarray) -> Floats:
        """The log of the probability of a target above y or, where `above` is false, of one up to y."""
        law = self.distribution(mean, n, d)
        chance = law.sf(y) if above.all() else np.where(above, law.sf(y), law.cdf(y))
        return np.log(chance.clip(1e-300))

    def line(self, y: Floats, raw: Floats, gap: Floats, n: Floats, d: Floats) -> tuple[Floats, ...]:
        """Between two experts `gap` apart: y's distance from the first, its precision, and its rounding.

        Through the link's secant, so that the place is linear in y, as the ratio of likelihoods is.
        """
        low, high = self.mean(raw, n), self.mean(raw + gap, n)
        there, back = self.slopes(high, low, n, d[0])[0], self.slopes(low, high, n, d[1])[0]
        slope = gap / np.where(high == low, 1e-9, high - low)
        return (y - low) * slope, ((there - back) / (2 * gap)).clip(1e-9), slope**2 / 12 * self.whole

    @abstractmethod
    def information(self, mean: Floats, n: Floats, d: Floats) -> Floats:
        """Fisher's, on the raw output."""

    @abstractmethod
    def fall(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> Floats:
        """Half the deviance: the log-density where the mean is y, less that at this mean."""

    @abstractmethod
    def peak(self, y: Floats, n: Floats, d: Floats) -> Floats:
        """The log-density where the mean is y."""

    @abstractmethod
    def distribution(self, mean: Floats, n: Floats, d: Floats) -> Any:
        """One of SciPy's, or one with their `mean`, `std`, `cdf`, `sf` and `rvs`."""


def logistic(log_odds: Floats) -> Floats:
    return 1 / (1 + np.exp(-log_odds.clip(-FARTHEST, FARTHEST)))
