"""Ordered levels, by proportional odds: thresholds cut the raw output plus logistic noise into levels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.experts.families.family import FARTHEST, Family, Fit, logistic

# A target with more levels than this is a measurement, and each level costs a parameter.
MOST_LEVELS = 50


class Ordinal(Family):
    """y is the level's place from 0. The shape holds the logs of the gaps between the thresholds.

    They are the same in all domains, since the levels are those of one instrument.
    """

    link, support, common_shape = "logit", "ordered levels", True
    shape_range = (-7.0, 3.0)

    def levels_of(self, y: Floats, weight: Floats) -> Floats:
        present = ~np.isnan(y)
        values, codes = np.unique(y[present], return_inverse=True)
        counts = np.bincount(codes, np.broadcast_to(weight, y.shape)[present])
        return np.array([values, counts / counts.sum()])

    def first_shape(self) -> Floats:
        below = self._below()
        return np.log(np.diff(np.log(below / (1 - below)))).clip(*self.shape_range)

    def thresholds(self) -> Floats:
        """(..., levels - 1)"""
        return np.exp(self.shape) @ self._stretch()

    def allows(self, y: Floats, n: Floats) -> np.ndarray:
        return np.isin(y, self.levels[0]) if hasattr(self, "levels") else np.isfinite(y)

    def coded(self, y: Floats) -> Floats:
        return np.searchsorted((self.levels[0, 1:] + self.levels[0, :-1]) / 2, y).astype(float)

    def decoded(self, y: Floats) -> Floats:
        return self.levels[0].take(y.astype(np.intp), mode="clip")

    def mean(self, raw: Floats, n: Floats) -> Floats:
        return raw

    def expected(self, mean: Floats, d: Floats) -> Floats:
        return self.distribution(mean, d, d).average(self.levels[0])

    def deviation(self, mean: Floats, n: Floats, d: Floats) -> Floats:
        return self.distribution(mean, n, d).std(self.levels[0])

    def linked(self, y: Floats, n: Floats) -> tuple[Floats, Floats]:
        shares = self.levels[1]
        middle = np.cumsum(shares) - shares / 2
        z = np.log(middle / (1 - middle))
        both = np.array([z - shares @ z, np.gradient(z)], y.dtype)[:, y.astype(np.intp)]
        return both[0], both[1]

    def information(self, mean: Floats, n: Floats, d: Floats) -> Floats:
        chances = np.diff(self.distribution(mean, n, d).below(), prepend=0, append=1)
        return ((1 - (chances**3).sum(axis=-1)) / 3).clip(1e-6).astype(mean.dtype)

    def at(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> Fit:
        over, under = self._sides(y, mean)
        # The level's probability is `over * under * (1 - exp(-gap))`, which loses no digits in the tails.
        fall = -np.log(over * under) - 2 * np.log1p(np.exp(-self._gaps(y) / 2))
        weight = over * (1 - over) + under * (1 - under) + 1e-7
        return Fit(fall, under - over, weight, np.ones(1, mean.dtype))

    def fall(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> Floats:
        return self.at(y, mean, n, d).fall

    def peak(self, y: Floats, n: Floats, d: Floats) -> Floats:
        return np.log(np.tanh(self._gaps(y) / 4))

    def shape_slopes(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> list[Floats]:
        (over, under), codes = self._sides(y, mean), y.astype(np.intp)
        width = 1 / np.expm1(self._gaps(y))
        lower, upper = over - 1 - width, 1 - under + width
        moves = np.pad(self._stretch(), [(0, 0), (1, 1)]).astype(y.dtype)
        gaps = np.exp(self.shape).astype(y.dtype)
        return [gaps[..., i, None] * (lower * m[codes] + upper * m[codes + 1]) for i, m in enumerate(moves)]

    def line(self, y: Floats, raw: Floats, gap: Floats, n: Floats, d: Floats) -> tuple[Floats, ...]:
        law = self.given(self.shape[0, 0], self.levels)
        low, high = (law.distribution(mean, n, d) for mean in (raw, raw + gap))
        rise = high.mean() - low.mean()
        slope = gap / np.where(rise == 0, 1e-9, rise)
        variance = (low.std() ** 2 + high.std() ** 2 + 1e-9) / 2
        return (y - low.mean()) * slope, (1 / (slope**2 * variance)).clip(1e-9), slope**2 / 12

    def distribution(self, mean: Floats, n: Floats, d: Floats) -> Any:
        return _Levels(self.thresholds()[..., None, :] - mean[..., None])

    def _below(self) -> Floats:
        return np.cumsum(self.levels[1])[:-1].clip(1e-9, 1 - 1e-9)

    def _stretch(self) -> Floats:
        """(gaps, thresholds). Centred on the rows, so that a gap and the intercept hardly interact."""
        below = self._below()
        steps = np.tri(len(below), len(below) - 1, -1).T
        return steps - np.average(steps, 1, below * (1 - below), keepdims=True)

    def _ends(self, y: Floats) -> tuple[Floats, Floats]:
        """The thresholds below and above each row's level."""
        inner, codes = self.thresholds(), y.astype(np.intp)
        far = np.full((*inner.shape[:-1], 1), 1e3)
        cuts = np.concatenate([-far, inner, far], axis=-1).astype(y.dtype)
        outputs = np.arange(len(y))[:, None]
        return cuts[..., outputs, codes], cuts[..., outputs, codes + 1]

    def _gaps(self, y: Floats) -> Floats:
        lower, upper = self._ends(y)
        return np.minimum(upper - lower, 2 * FARTHEST)

    def _sides(self, y: Floats, mean: Floats) -> tuple[Floats, Floats]:
        """The probabilities of being over the level's lower threshold, and under its upper one."""
        lower, upper = self._ends(y)
        return logistic(mean - lower), logistic(upper - mean)


@dataclass(frozen=True)
class _Levels:
    log_odds: Floats  # (..., levels - 1) of being at each level or lower

    def below(self) -> Floats:
        return logistic(self.log_odds)

    def average(self, values: Floats) -> Floats:
        return values[-1] - self.below() @ np.diff(values)

    def mean(self) -> Floats:
        return logistic(-self.log_odds).sum(axis=-1)

    def std(self, values: Floats | None = None) -> Floats:
        values = np.arange(self.log_odds.shape[-1] + 1.0) if values is None else values - values[0]
        return np.sqrt((self.average(values**2) - self.average(values) ** 2).clip(0))

    def cdf(self, y: Floats) -> Floats:
        count = self.log_odds.shape[-1]
        return (self.below() * (y[..., None] == np.arange(count))).sum(axis=-1) + (y >= count)

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Floats:
        return (random_state.logistic(size=(*size, 1)) > self.log_odds).sum(axis=-1)
