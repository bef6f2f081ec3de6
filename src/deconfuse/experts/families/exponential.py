"""Counts, proportions and positive amounts: the families of generalised linear models."""

from typing import Any

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.experts.families.family import Family


class Poisson(Family):
    def information(self, mean: Floats, n: Floats, d: Floats) -> Floats:
        return mean

    def fall(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> Floats:
        return _divergence(y, mean)

    def peak(self, y: Floats, n: Floats, d: Floats) -> Floats:
        return _stirling(y, 1)

    def distribution(self, mean: Floats, n: Floats, d: Floats) -> Any:
        from scipy.stats import poisson

        return poisson(mean)


class Binomial(Family):
    link, has_trials, support = "logit", True, "whole numbers from 0 to the row's trials"

    def allows(self, y: Floats, n: Floats) -> np.ndarray:
        return super().allows(y, n) & (y <= n)

    def mean(self, raw: Floats, n: Floats) -> Floats:
        # Cut sooner, since 1 - p has no digits left below the rounding error.
        farthest = -np.log(10 * np.finfo(raw.dtype).eps)
        return n / (1 + np.exp(-raw.clip(-farthest, farthest)))

    def linked(self, y: Floats, n: Floats) -> tuple[Floats, Floats]:
        return np.log((y + 0.5) / (n - y + 0.5)), 1 / (y + 0.5) + 1 / (n - y + 0.5)

    def information(self, mean: Floats, n: Floats, d: Floats) -> Floats:
        return mean * (1 - mean / n)

    def deviation(self, mean: Floats, n: Floats, d: Floats) -> Floats:
        return np.sqrt(self.information(mean, n, d))

    def fall(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> Floats:
        return _divergence(y, mean) + _divergence(n - y, n - mean)

    def peak(self, y: Floats, n: Floats, d: Floats) -> Floats:
        return _stirling(y, 1) + _stirling(n - y, 1) - _stirling(n, 1)

    def distribution(self, mean: Floats, n: Floats, d: Floats) -> Any:
        from scipy.stats import binom

        return binom(n.astype(int), mean / n)


class NegativeBinomial(Family):
    """The variance is mean + d * mean ** 2."""

    dispersed = True

    def information(self, mean: Floats, n: Floats, d: Floats) -> Floats:
        return mean / (1 + d * mean)

    def slopes(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> tuple[Floats, Floats]:
        excess = 1 + d * mean
        return (y - mean) / excess, mean / excess * (1 + d * y) / excess

    def fall(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> Floats:
        return y * np.log(np.maximum(y, 1) / mean) - (y + 1 / d) * (np.log1p(d * y) - np.log1p(d * mean))

    def peak(self, y: Floats, n: Floats, d: Floats) -> Floats:
        return _stirling(y, 1) + _stirling(1 / d, 0) - _stirling(y + 1 / d, 0)

    def dispersion_slope(self, y: Floats, mean: Floats, d: Floats) -> Floats:
        from scipy.special import digamma

        size = 1 / d.astype(float)
        return size * (digamma(size) - digamma(y + size) + np.log1p(mean / size) + (y - mean) / (mean + size))

    def distribution(self, mean: Floats, n: Floats, d: Floats) -> Any:
        from scipy.stats import nbinom

        return nbinom(1 / d, 1 / (1 + d * mean))


class Gamma(Family):
    """The variance is d * mean ** 2."""

    whole, dispersed, support = False, True, "numbers above 0"

    def allows(self, y: Floats, n: Floats) -> np.ndarray:
        return y > 0

    def linked(self, y: Floats, n: Floats) -> tuple[Floats, Floats]:
        return np.log(y), 1 / y

    def information(self, mean: Floats, n: Floats, d: Floats) -> Floats:
        return np.ones_like(mean) / d

    def slopes(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> tuple[Floats, Floats]:
        return (y / mean - 1) / d, y / mean / d

    def fall(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> Floats:
        return (y / mean - 1 - np.log(y / mean)) / d

    def peak(self, y: Floats, n: Floats, d: Floats) -> Floats:
        return _stirling(1 / d, 0) - np.log(y)

    def dispersion_slope(self, y: Floats, mean: Floats, d: Floats) -> Floats:
        from scipy.special import digamma

        shape = 1 / d.astype(float)
        return self.fall(y, mean, y, d) + shape * (digamma(shape) - np.log(shape))

    def distribution(self, mean: Floats, n: Floats, d: Floats) -> Any:
        from scipy.stats import gamma

        return gamma(1 / d, scale=mean * d)


def _divergence(y: Floats, mean: Floats) -> Floats:
    return y * np.log(np.maximum(y, 1) / mean) + (mean - y)


def _stirling(value: Floats, shift: int) -> Floats:
    """v log v - v - log Gamma(v + shift), in double precision because the terms nearly cancel."""
    from scipy.special import gammaln, xlogy

    exact = value.astype(float)
    return (xlogy(exact, exact) - exact - gammaln(exact + shift)).astype(value.dtype)
